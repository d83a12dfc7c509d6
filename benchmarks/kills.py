"""Kills `embed` at random moments, and checks that the same command then gives the uninterrupted result."""

import argparse
import random
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
from common import write_fasta


def rows(path: Path) -> np.ndarray:
    with h5py.File(path) as file:
        return file["embeddings"][:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    kills, rng = parser.parse_args().kills, random.Random(0)
    with TemporaryDirectory() as name:
        folder, bioseqlm = Path(name), [sys.executable, "-m", "bioseqlm"]
        genes = ["".join(rng.choices("ACGT", k=rng.randint(50, 3000))) for _ in range(250)]
        fasta, output = write_fasta(folder / "in.fasta", genes + genes[:20]), folder / "out.h5"
        subprocess.run(
            [*bioseqlm, "pretrain", fasta, "-o", folder / "model", "--max-steps", "1"],
            check=True,
            capture_output=True,
        )
        command = [*bioseqlm, "embed", folder / "model", fasta, "-o", output, "--device", "cpu"]

        def start() -> subprocess.Popen:
            """Until it begins to write. A kill before that has nothing to harm."""
            process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
            while process.poll() is None and not Path(f"{output}.unfinished").exists():
                time.sleep(0.002)
            return process

        process, started = start(), time.monotonic()
        while process.poll() is None and not output.exists():
            time.sleep(0.002)
        seconds, expected, same, carried_on = time.monotonic() - started, rows(output), 0, 0
        process.wait()
        for _ in range(kills):
            output.unlink()
            process = start()
            time.sleep(rng.uniform(0, seconds))
            process.kill()
            process.wait()
            if not output.exists():
                carried_on += (
                    "Carrying on"
                    in subprocess.run(command, check=True, capture_output=True, text=True).stderr
                )
            same += np.array_equal(rows(output), expected)
    print(f"{same} of {kills} killed runs ended bit for bit as the whole one; {carried_on} kept some rows.")


if __name__ == "__main__":
    main()

"""`pretrain` on 1 GB of random proteins, twice: how fast the file is prepared, and in what memory.

A run on a small file shows how long the program takes to start, which the rates leave out.
It needs Linux, for the memory figures, and 2.5 GB of temporary disk.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import cpu_name, print_table


def write_proteins(path: Path, size: float) -> None:
    """With headers as long as UniRef's, and 60 letters to a line."""
    rng = np.random.default_rng(0)
    letters = np.frombuffer(b"ACDEFGHIKLMNPQRSTVWY", np.uint8)
    with path.open("wb") as stream:
        while stream.tell() < size:
            lines = letters[rng.integers(20, size=(60_000, 61), dtype=np.uint8)]
            lines[:, -1] = ord("\n")
            for protein in np.split(lines, np.unique(rng.integers(1, len(lines), 10_000))):
                stream.write(b">P%010d a random protein n=1 Tax=none\n" % stream.tell() + protein.tobytes())


def pretrain(fasta: Path) -> tuple[float, float, float]:
    """Seconds until training starts, and the peak anonymous megabytes before and after that."""
    log = fasta.with_name("log")
    command = ["pretrain", fasta, "-o", fasta.with_name("model"), "--max-minutes", "0.2", "--force"]
    environment = os.environ | {"BIOSEQLM_CACHE": str(fasta.with_name("cache"))}
    started, seconds, peaks = time.monotonic(), 0.0, [0.0, 0.0]
    with (
        log.open("w") as stream,
        subprocess.Popen(
            [sys.executable, "-m", "bioseqlm", *command], stdout=stream, stderr=stream, env=environment
        ) as process,
    ):
        while process.poll() is None:
            if not (is_training := "Pretraining:" in log.read_text()):
                seconds = time.monotonic() - started
            if found := re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
                peaks[is_training] = max(peaks[is_training], int(found[1]) * 1024 / 1e6)
            time.sleep(0.05)
    if process.returncode:
        sys.exit(log.read_text())
    return seconds, peaks[0], peaks[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=1)
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        write_proteins(fasta := Path(folder, "proteins.fasta"), 1)
        start_up, _, _ = pretrain(fasta)
        write_proteins(fasta, arguments.gigabytes * 1e9)
        runs = {name: pretrain(fasta) for name in ("first", "cached")}
        megabytes = fasta.stat().st_size / 1e6
    print(f"{cpu_name()}; {megabytes:,.0f} MB; {start_up:.1f} seconds to start")
    print_table(
        ["run", "seconds until training", "MB/s", "peak MB, preparing", "peak MB, training"],
        (
            [
                name,
                f"{seconds:.1f}",
                f"{megabytes / (seconds - start_up):.0f}",
                f"{before:,.0f}",
                f"{after:,.0f}",
            ]
            for name, (seconds, before, after) in runs.items()
        ),
    )


if __name__ == "__main__":
    main()

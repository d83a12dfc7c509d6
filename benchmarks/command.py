"""The `embed` command as a user meets it: start-up, overhead, growth with the input, and a giant protein."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from common import cpu_name, natural_proteins, parser_with_data, print_table, write_fasta

COMMAND = ["-m", "bioseqlm"]
IN_MEMORY = """
import sys, time, bioseqlm
model, proteins = bioseqlm.load("esm2-8m"), open(sys.argv[1]).read().split()[1::2]
started = time.perf_counter()
bioseqlm.embed(model, proteins, device="cpu")
print(time.perf_counter() - started)
"""
WITH_TRANSFORMERS = """
import sys, torch
from transformers import AutoTokenizer, EsmModel
name, protein = "facebook/esm2_t6_8M_UR50D", open(sys.argv[1]).read().split()[1]
tokens = AutoTokenizer.from_pretrained(name, local_files_only=True)(protein, return_tensors="pt")
with torch.inference_mode():
    EsmModel.from_pretrained(name, local_files_only=True)(**tokens)
"""


class Run(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def python(*arguments: str | Path) -> Run:
    started = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(output)
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return Run(time.perf_counter() - started, usage.ru_maxrss / unit, output)


def embed(fasta: Path) -> Run:
    output = fasta.with_suffix(".h5")
    run = python(*COMMAND, "embed", "esm2-8m", fasta, "-o", output, "--device", "cpu")
    output.unlink()
    return run


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("--proteins", type=int, default=2000)
    arguments = parser.parse_args()
    proteins = natural_proteins(arguments.data, arguments.proteins)
    tenth = proteins[: len(proteins) // 10]
    print(cpu_name(), python(*COMMAND, "--version").output, sep="\n")

    with TemporaryDirectory() as folder:
        one, few, many, giant = (
            write_fasta(Path(folder, f"{len(part)}-{len(part[0])}.fasta"), part)
            for part in (proteins[:1], tenth, proteins, ["".join(proteins)[:35_000]])
        )
        embed(one)  # fetches the model
        starts = [
            (
                python(*COMMAND, "--help").seconds,
                embed(one).seconds,
                python("-c", WITH_TRANSFORMERS, one).seconds,
            )
            for _ in range(7)
        ]
        small, large, long = embed(few), embed(many), embed(giant)
        in_memory = float(python("-c", IN_MEMORY, many).output.splitlines()[-1])

    helping, first, their_first = map(statistics.median, zip(*starts, strict=True))
    runs = {f"{len(tenth):,} proteins": small, f"{len(proteins):,} proteins": large, "35,000 residues": long}
    print_table(
        ["input", "seconds", "peak MB"],
        ([name, f"{run.seconds:.1f}", f"{run.megabytes:,.0f}"] for name, run in runs.items()),
    )
    print(
        f"\n--help: {helping:.2f} s. One protein: {first:.2f} s, and {their_first:.2f} s with transformers."
    )
    print(f"In memory: {in_memory:.1f} s, so the command keeps {in_memory / large.seconds:.0%} of that rate.")
    print(
        f"With {sum(map(len, proteins)) / sum(map(len, tenth)):.1f}x the residues, the time after "
        f"start-up is {(large.seconds - first) / (small.seconds - first):.1f}x, and the memory "
        f"{large.megabytes / small.megabytes:.2f}x."
    )


if __name__ == "__main__":
    main()

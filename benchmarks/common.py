"""What the benchmarks share. Importing this does not import torch."""

import argparse
import gzip
import platform
import random
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from Bio.SeqIO.FastaIO import SimpleFastaParser

CONTEXT = 1022  # the peers cannot read more


def parser_with_data(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="the folder of data sets")
    return parser


def read_fasta(path: Path) -> list[str]:
    with gzip.open(path, "rt") as lines:
        return [text for _, text in SimpleFastaParser(lines)]


def write_fasta(path: Path, sequences: Iterable[str]) -> Path:
    path.write_text("".join(f">s{index}\n{text}\n" for index, text in enumerate(sequences)))
    return path


def natural_proteins(data: Path, count: int) -> list[str]:
    """A fixed random sample of distinct proteins that fit ESM-2's context."""
    corpus = read_fasta(data / "protein_corpus" / "train.fasta.gz")
    proteins = {text for text in corpus if len(text) <= CONTEXT}
    standard = sorted(text for text in proteins if re.fullmatch("[ACDEFGHIKLMNPQRSTVWY]+", text))
    return random.Random(0).sample(standard, count)


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", info.read_text(), re.MULTILINE)) if info.exists() else {}
    if "model name" not in fields:
        return platform.processor() or platform.machine()
    return f"{fields['model name']} (family {fields['cpu family']}, model {fields['model']})"


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """As Markdown, ready for docs/performance.md."""
    for cells in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(cells), "|")

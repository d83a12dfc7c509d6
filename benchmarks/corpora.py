"""The pretraining tasks. Each has sequences to train on, to choose settings on, and to report on."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from common import read_fasta, write_fasta

BLOCK = 10_000


class Task(NamedTuple):
    name: str
    objective: str
    train: Path
    tune: Path
    test: Path

    @property
    def unit(self) -> str:
        return "perplexity" if self.objective == "masked" else "bits_per_residue"


def protein(data: Path, folder: Path) -> Task:
    """The corpus's `valid` file shares no 10-mer with its `train` file."""
    train, tune = _every(50, read_fasta(data / "protein_corpus" / "train.fasta.gz"))
    test = read_fasta(data / "protein_corpus" / "valid.fasta.gz")
    return _task("protein", "masked", folder, train, tune, test)


def dna(data: Path, folder: Path) -> Task:
    """E. coli 536, with every 50th block of 10 kb held out. From block 25 on, a Markov model scores 1.93."""
    (genome,) = read_fasta(data / "dna_corpus" / "ecoli_536.fasta.gz")
    blocks = [genome[start : start + BLOCK] for start in range(0, len(genome), BLOCK)]
    rest, test = _every(50, blocks, first=25)
    return _task("dna", "causal", folder, *_every(50, rest), test)


def rna(data: Path, folder: Path) -> Task:
    """Non-coding RNAs, dealt at random, so the held-out ones have relatives in training."""
    rest, test = _every(20, sorted(set(read_fasta(data / "rna_nrc_family" / "train.fasta.gz"))))
    return _task("rna", "causal", folder, *_every(50, rest), test)


TASKS = {"protein": protein, "dna": dna, "rna": rna}


def _every(step: int, sequences: list[str], first: int = 0) -> tuple[list[str], list[str]]:
    """The rest, and every so-manyth."""
    return [text for index, text in enumerate(sequences) if index % step != first], sequences[first::step]


def _task(name: str, objective: str, folder: Path, *parts: Iterable[str]) -> Task:
    paths = [folder / f"{name}-{part}.fasta" for part in ("train", "tune", "test")]
    for path, sequences in zip(paths, parts, strict=True):
        write_fasta(path, sequences)
    return Task(name, objective, *paths)

"""Turns the bundled genome and its annotation into the files that a user would bring."""

from importlib.resources import as_file, files
from pathlib import Path

import numpy as np
import pandas as pd

from bioseqlm.sequences.fasta import read_fasta
from bioseqlm.sequences.text import read_blocks

# Whole contigs go to one split, so that no gene lies in two.
_SPLIT_CYCLE = ("train",) * 3 + ("test",) + ("train",) * 3 + ("valid",) + ("train",) * 2
_PIECE = 5000  # bases in a row of the table
_STRAND_LABELS = {"+": "F", "-": "R"}
_NO_GENE = "N"


def write_inputs(folder: Path) -> None:
    """Write train.fasta, valid.fasta, test.fasta, genes.csv with a label for every base, and config.yaml."""
    with as_file(files("bioseqlm.demo") / "genome.fasta.gz") as path:
        contigs = list(read_fasta(read_blocks(path), path.name))
    with as_file(files("bioseqlm.demo") / "genes.csv.gz") as path:
        genes = pd.read_csv(path)

    rows = []
    for contig, split in zip(contigs, np.resize(_SPLIT_CYCLE, len(contigs)), strict=True):
        labels = _base_labels(len(contig.sequence), genes[genes["contig"] == contig.id])
        for start in range(0, len(labels), _PIECE):
            piece = slice(start, min(start + _PIECE, len(labels)))
            rows.append(
                (f"{contig.id}:{start + 1}-{piece.stop}", contig.sequence[piece], labels[piece], split)
            )
    table = pd.DataFrame(rows, columns=["id", "sequence", "label", "split"])

    folder.mkdir()
    (folder / "config.yaml").write_bytes((files("bioseqlm.demo") / "config.yaml").read_bytes())
    table.to_csv(folder / "genes.csv", index=False)
    for name, part in table.groupby("split"):
        (folder / f"{name}.fasta").write_text("".join(">" + part["id"] + "\n" + part["sequence"] + "\n"))


def _base_labels(length: int, genes: pd.DataFrame) -> str:
    labels = np.full(length, _NO_GENE)
    for start, end, strand in zip(genes["start"], genes["end"], genes["strand"], strict=True):
        labels[start - 1 : end] = _STRAND_LABELS[strand]
    return "".join(labels)

"""FASTQ, GenBank, EMBL, Stockholm and Clustal records. Biopython parses them."""

import logging
import warnings
from collections.abc import Iterable, Iterator
from io import TextIOBase
from itertools import count, dropwhile
from typing import Any

from bioseqlm.errors import BioseqlmError, counted
from bioseqlm.sequences.records import Record

log = logging.getLogger(__name__)

# By how the first line starts.
FORMATS = {
    "@": "FASTQ",
    "LOCUS ": "GenBank",
    "ID   ": "EMBL",
    "# STOCKHOLM": "Stockholm",
    "CLUSTAL": "Clustal",
}

Entries = Iterator[tuple[str, str, str]]  # id, description and sequence


def read_format(kind: str, lines: Iterable[str], source: str, wants_proteins: bool) -> Iterator[Record]:
    """Where proteins are wanted, an annotated nucleotide record gives the translations of its CDS."""
    stream = _Stream(dropwhile(str.isspace, lines))
    if kind == "FASTQ":
        entries = _reads(stream)
    elif kind in ("GenBank", "EMBL"):
        entries = _annotated(stream, kind, source, wants_proteins)
    else:
        entries = _aligned(stream, kind)
    for number in count(1):
        try:
            entry = next(entries, None)
        except BioseqlmError:
            raise
        except Exception as error:  # Biopython's parsers raise many kinds on a damaged file
            raise BioseqlmError(
                f"{source}, record {number}: cannot read it as {kind} ({error}). Check for a truncated or "
                "edited file."
            ) from error
        if entry is None:
            break
        yield Record(*entry, f"record {number}")
    # Biopython takes the end of the file for the end of a record.
    if kind not in ("FASTQ", "Clustal") and not stream.last_line.startswith("//"):
        raise BioseqlmError(f"{source} does not end in '//', so it is truncated. Fetch it again.")


class _Stream(TextIOBase):
    """Lines that were already decompressed and decoded, as the file that Biopython wants."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines, self.last_line = lines, ""

    def read(self, size: int | None = -1) -> str:
        return "" if size == 0 else "".join(self)

    def readline(self, size: int = -1) -> str:  # type: ignore[override]
        line = next(self._lines, "")
        self.last_line = line if line.strip() else self.last_line
        return line


def _reads(stream: Any) -> Entries:
    from Bio.SeqIO.QualityIO import FastqGeneralIterator

    for header, sequence, _ in FastqGeneralIterator(stream):
        name, description, *_ = [*header.split(maxsplit=1), "", ""]
        yield name, description, sequence


def _aligned(stream: Any, kind: str) -> Entries:
    from Bio import AlignIO

    return (
        (row.id, "", str(row.seq)) for alignment in AlignIO.parse(stream, kind.lower()) for row in alignment
    )


def _annotated(stream: Any, kind: str, source: str, wants_proteins: bool) -> Entries:
    from Bio import BiopythonParserWarning, SeqIO

    records, untranslated = SeqIO.parse(stream, kind.lower()), 0
    while True:
        with warnings.catch_warnings(action="ignore", category=BiopythonParserWarning):
            record = next(records, None)
        if record is None:
            break
        if not wants_proteins or record.annotations.get("molecule_type") == "protein":
            if not record.seq.defined:
                raise BioseqlmError(f"{source}: {record.id} holds no sequence. Fetch it with its sequence.")
            yield record.id, record.description, str(record.seq)
            continue
        genes = [feature.qualifiers for feature in record.features if feature.type == "CDS"]
        untranslated += sum("translation" not in gene for gene in genes)
        for number, gene in enumerate(genes, start=1):
            if "translation" in gene:
                names = gene.get("protein_id") or gene.get("locus_tag") or [f"{record.id}_cds{number}"]
                yield names[0], gene.get("product", [""])[0], gene["translation"][0]
    if wants_proteins:
        log.info("%s: a nucleotide record is read as the translations of its CDS features.", source)
    if untranslated:
        log.warning("%s: skipped %s with no translation.", source, counted(untranslated, "CDS feature"))

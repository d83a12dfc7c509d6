"""Variants from a table, a plain list, a FASTA file of mutated sequences or a VCF file."""

import csv
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile, islice
from pathlib import Path

from bioseqlm.errors import BioseqlmError, first_few, shortened
from bioseqlm.options import Alphabet, StrPath
from bioseqlm.sequences.reading import open_file
from bioseqlm.sequences.table_formats import TABLES_BY_SUFFIX
from bioseqlm.sequences.tables import Key, Table
from bioseqlm.sequences.text import read_lines
from bioseqlm.sequences.variant_notation import parse_variant
from bioseqlm.sequences.variants import Change, Written

VariantSource = StrPath | Iterable[str]

_NOTATION_COLUMNS = ("mutant", "variant", "mutation", "mutants", "variants", "mutations", "hgvs")
_SEQUENCE_COLUMNS = ("mutated_sequence", "sequence")
_BASES = re.compile(r"[A-Za-z]+")
_LOOKS_LIKE_A_SEQUENCE = re.compile(r"[A-Z*-]{10,}")
_FILE_SUFFIX = re.compile(r"\.[a-z]+2?$", re.IGNORECASE)
_LOOKS_LIKE_A_VARIANT = re.compile(
    r"(\S+:)?[pcgnrm]\.\S+|wt|([a-z]|[a-z]{3})-?\d+[a-z*=_-][^,\t]*", re.IGNORECASE
)


@dataclass
class VariantTable:
    headings: list[str]
    rows: list[list[str]] = field(default_factory=list)
    written: list[Written | None] = field(default_factory=list)  # None for a row that spells out no variant
    is_vcf: bool = False


def read_variants(
    source: VariantSource, column: str | None, alphabet: Alphabet, reference_ids: Sequence[str]
) -> VariantTable:
    if not isinstance(source, str | os.PathLike):
        return _from_list(((f"variants[{index}]", str(text)) for index, text in enumerate(source)), alphabet)
    path = os.fspath(source)
    # Unlike Path.exists, this accepts a long list.
    is_no_file = not os.path.exists(path) and not _FILE_SUFFIX.search(path)  # noqa: PTH110
    if is_no_file and _LOOKS_LIKE_A_VARIANT.fullmatch(path.split(",")[0]):
        return _from_list((("--variants", text) for text in path.split(",")), alphabet)
    if path == "-" or Path(path).is_fifo():
        raise BioseqlmError(
            "The variants are read twice, so they cannot come from a pipe. Save them in a file."
        )
    if Path(path).suffix.lower() not in TABLES_BY_SUFFIX:
        head = [line.strip() for line in islice(read_lines(path), 50) if line.strip()]
        if any(line.lower().lstrip('"').startswith(("##fileformat=vcf", "#chrom")) for line in head):
            return _from_vcf(path, alphabet, reference_ids)
        first = next((line for line in head if line[0] != "#"), "")
        is_list = all(map(_LOOKS_LIKE_A_VARIANT.fullmatch, first.split(","))) or bool(
            _LOOKS_LIKE_A_SEQUENCE.fullmatch(first)
        )
        if is_list and not column:
            lines = enumerate(map(str.strip, read_lines(path)), start=1)
            return _from_list(((f"{path}, line {n}", x) for n, x in lines if x and x[0] != "#"), alphabet)
    names = (*_NOTATION_COLUMNS, "hgvs_pro" if alphabet == "protein" else "hgvs_nt", *_SEQUENCE_COLUMNS)
    opened = open_file(path, Key("variant", (column,) if column else names))
    if isinstance(opened, Table):
        return _from_table(opened, alphabet)
    table = VariantTable(["id"])
    for record in opened:
        table.rows.append([record.id])
        table.written.append(_parsed(record.sequence, f"{path}, {record.place}", alphabet))
    return table


def _parsed(text: str, place: str, alphabet: Alphabet) -> Written:
    try:
        return Written(text, place, parse_variant(text, alphabet))
    except BioseqlmError as error:
        raise BioseqlmError(f"{place}: {error}") from None


def _from_list(entries: Iterable[tuple[str, str]], alphabet: Alphabet) -> VariantTable:
    written = [_parsed(text, place, alphabet) for place, text in entries]
    return VariantTable(["mutant"], [[one.text] for one in written], [*written])


def _from_table(opened: Table, alphabet: Alphabet) -> VariantTable:
    table, width = VariantTable(opened.headings), len(opened.headings)
    # ProteinGym's tables of insertions and deletions leave the notation empty.
    spare = next((i for i, name in enumerate(opened.headings) if name.lower() in _SEQUENCE_COLUMNS), None)
    for row in opened.rows():
        text = row.cells[opened.key_column]
        if text.upper() in ("", "NA", "N/A", "NAN"):
            text = "" if spare in (None, opened.key_column) else row.cells[spare or 0]
        table.rows.append(row.cells[:width])
        table.written.append(_parsed(text, f"{opened.source}, row {row.number}", alphabet) if text else None)
    return table


def _from_vcf(path: str, alphabet: Alphabet, reference_ids: Sequence[str]) -> VariantTable:
    """A row for each alternative allele."""
    if alphabet == "protein":
        raise BioseqlmError(f"{path} is a VCF file, which needs a DNA model and its reference genome.")
    numbered = enumerate(read_lines(path), start=1)
    lines = dropwhile(lambda entry: not entry[1].upper().lstrip('"').startswith("#CHROM"), numbered)
    _, header = next(lines, (1, ""))
    # A spreadsheet may have saved it, with its own separator and quotes.
    separator = next((mark for mark in "\t,;" if mark in header), " ")

    def split(line: str) -> list[str]:
        cells = next(
            csv.reader([line.strip(" \r\n")], delimiter=separator, skipinitialspace=separator == " ")
        )
        return [cell.strip() for cell in cells]

    table = VariantTable(split(header.replace("#", "", 1)), is_vcf=True)
    if [name.upper() for name in table.headings[:5]] != ["CHROM", "POS", "ID", "REF", "ALT"]:
        raise BioseqlmError(f"{path} lacks the line '#CHROM POS ID REF ALT'. Add it above the records.")
    indices = {_plain(name): index for index, name in enumerate(reference_ids)}
    indices |= {name: index for index, name in enumerate(reference_ids)}
    counts = Counter(reference_ids)
    for number, line in lines:
        place, cells = f"{path}, line {number}", split(line)
        if not any(cells) or cells[0].startswith("#"):
            continue
        is_whole = len(cells) == len(table.headings) and re.fullmatch(r"\d{1,12}", cells[1])
        if not (is_whole and _BASES.fullmatch(cells[3])):
            raise BioseqlmError(f"{place} is not a whole VCF record. Check for a truncated or edited file.")
        if (reference := indices.get(cells[0], indices.get(_plain(cells[0])))) is None:
            raise BioseqlmError(
                f"{place}: the reference has no sequence {shortened(cells[0])!r}, only "
                f"{first_few(reference_ids)}. Give the genome that the variants were called on."
            )
        if counts[reference_ids[reference]] > 1:
            raise BioseqlmError(f"{place}: the reference has several sequences {cells[0]!r}. Keep one.")
        for allele, written in _alleles(cells, place, reference):
            table.rows.append([*cells[:4], allele, *cells[5:]])
            table.written.append(written)
    return table


def _alleles(cells: list[str], place: str, reference: int) -> Iterator[tuple[str, Written | None]]:
    start, old = int(cells[1]) - 1, cells[3].upper()
    for allele in cells[4].split(","):
        change = Change(start, start + len(old), allele, tuple(enumerate(old, start)))
        text = f"{cells[0]}:{cells[1]} {shortened(old, 20)}>{shortened(allele, 20)}"
        yield allele, Written(text, place, [change], reference) if _BASES.fullmatch(allele) else None


def _plain(chromosome: str) -> str:
    name = chromosome.lower().removeprefix("chr")
    return "m" if name == "mt" else name

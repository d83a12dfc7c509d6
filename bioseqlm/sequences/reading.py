"""The way in for sequences: a sequence file, a table, or strings."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from Bio.Seq import Seq

from bioseqlm.errors import BioseqlmError, shortened
from bioseqlm.options import Alphabet, StrPath
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.sequences.encoding import Sequences, encode_records
from bioseqlm.sequences.fasta import is_header, read_fasta
from bioseqlm.sequences.record_formats import FORMATS, read_format
from bioseqlm.sequences.records import Record
from bioseqlm.sequences.table_formats import TABLES_BY_SUFFIX, delimited_table, labelled_fasta_table
from bioseqlm.sequences.tables import Key, Table
from bioseqlm.sequences.text import lines_of, read_blocks
from bioseqlm.sequences.tokenizer import Tokenizer

SequenceSource = StrPath | Iterable[str]

_LINES_TO_FIND_FORMAT = 1000
_TABLE_SUFFIXES = {".csv", ".tsv"}
_A3M_ANNOTATIONS = {"ss_pred", "ss_conf", "ss_dssp", "sa_dssp", "aa_dssp"}


@dataclass(frozen=True)
class ReadingOptions:
    alphabet: Alphabet | None = None
    sequence_column: str | None = None
    id_column: str | None = None


def read_sequences(source: SequenceSource, tokenizer: Tokenizer | None, options: ReadingOptions) -> Sequences:
    """Read, check and tokenise all of `source`, so that no mistake in it waits for the computing."""
    if not isinstance(source, str | os.PathLike):
        return _read_strings(list(source), tokenizer, options.alphabet)
    name = os.fspath(source)
    # Unlike Path.exists, this accepts a name as long as a protein.
    if name.isalpha() and name.isupper() and not os.path.exists(name):  # noqa: PTH110
        raise BioseqlmError(
            f"{shortened(name)} does not exist. Check the path; in Python, a sequence goes in a list."
        )
    return encode_records(read_records(name, options, tokenizer), name, tokenizer, options.alphabet)


def open_table(path: str, sequence_column: str | None) -> Table:
    opened = open_file(path, Key.of_sequences(sequence_column))
    return opened if isinstance(opened, Table) else labelled_fasta_table(opened, path)


def read_records(path: str, options: ReadingOptions, tokenizer: Tokenizer | None) -> Iterator[Record]:
    wants_proteins = (tokenizer.alphabet if tokenizer else options.alphabet) == "protein"
    table = open_file(path, Key.of_sequences(options.sequence_column), wants_proteins)
    if not isinstance(table, Table):
        return table
    id_column = table.optional_column("id", options.id_column)
    return (table.record(row, id_column) for row in table.rows())


def open_file(path: str, key: Key, wants_proteins: bool = False) -> Table | Iterator[Record]:
    """A table, or a sequence file's records. Text is opened once, so it may come from a pipe."""
    if read_table := TABLES_BY_SUFFIX.get(Path(path).suffix.lower()):
        return read_table(path, key)
    blocks = read_blocks(path)
    first_block = next(block for block in blocks if not block.isspace())
    head = []
    for line in islice(lines_of([first_block]), _LINES_TO_FIND_FORMAT):
        head.append(line)
        if is_header(line):
            break
    first_line = next((line for line in head if not line.isspace()), "")
    blocks = chain([first_block], blocks)
    # Before FASTA, since a FASTQ quality line can start with ">".
    for mark, kind in FORMATS.items():
        if first_line.startswith(mark):
            return read_format(kind, lines_of(blocks), path, wants_proteins)
    # In a table, ids may have kept the ">" of the FASTA file that they came from.
    is_table = len(head) > 1 and _TABLE_SUFFIXES.intersection(Path(path.lower()).suffixes)
    if is_header(head[-1]) and not is_table:
        skipped = _A3M_ANNOTATIONS if ".a3m" in path.lower() else ()
        return (record for record in read_fasta(blocks, path) if record.id not in skipped)
    return delimited_table(lines_of(blocks), path, key)


def _read_strings(strings: list[str], tokenizer: Tokenizer | None, alphabet: Alphabet | None) -> Sequences:
    if not strings and tokenizer is not None:
        return Sequences([], [], Corpus.of([], tokenizer), [])
    for index, string in enumerate(strings):
        if not isinstance(string, str | Seq):
            raise BioseqlmError(f"sequences[{index}] is a {type(string).__name__}. Pass strings.")
    records = (Record(str(index), "", str(string), f"item {index}") for index, string in enumerate(strings))
    sequences = encode_records(records, "sequences", tokenizer, alphabet)
    # Results are matched to a list by position, which skipping would shift.
    if sequences.skipped:
        raise BioseqlmError(f"sequences[{sequences.skipped[0]}] has no residues. Leave it out.")
    return sequences

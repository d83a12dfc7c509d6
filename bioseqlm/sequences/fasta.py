"""FASTA records. Biopython parses; this file first removes what its parsers misread."""

import logging
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import dropwhile

from Bio.SeqIO.FastaIO import SimpleFastaParser

from bioseqlm.sequences.records import Record

log = logging.getLogger(__name__)

_COMMENT_MARKS = (";", "#")
_LONGEST_TITLE_WORD = 19


def is_header(line: str) -> bool:
    return _unindented(line).startswith(">")


def read_fasta(blocks: Iterable[str], source: str) -> Iterator[Record]:
    """`blocks` are pieces of the text that end at the ends of lines."""
    for number, (header, sequence) in enumerate(headers_and_sequences(blocks, source), start=1):
        words: list[str] = header.split(maxsplit=1)
        name, description, *_ = [*words, "", ""]
        yield Record(name, description, sequence, f"record {number}")


def headers_and_sequences(blocks: Iterable[str], source: str) -> Iterator[tuple[str, str]]:
    return SimpleFastaParser(dropwhile(partial(_is_title, source), _tidy_lines(blocks)))


def _tidy_lines(blocks: Iterable[str]) -> Iterator[str]:
    """Without comments and indents. Plain lines of residues pass as one, which is several times faster."""
    for block in blocks:
        for index, text in enumerate(f"\n{block}".split("\n>")):
            header, _, body = text.partition("\n")
            if index:
                yield f">{header}"
            if ">" in body or ";" in body or "#" in body:
                lines = map(_unindented, body.split("\n"))
                yield from (line for line in lines if line and not line.startswith(_COMMENT_MARKS))
            elif body:
                yield body


def _is_title(source: str, text: str) -> bool:
    if text.startswith(">"):
        return False
    if any(line.strip().isalpha() and len(line.strip()) > _LONGEST_TITLE_WORD for line in text.split("\n")):
        log.warning("%s: skipped a sequence above the first '>'. Give it a header to keep it.", source)
    return True


def _unindented(line: str) -> str:
    # Joining files with `cat` leaves their byte-order marks in the middle.
    return line.lstrip("\ufeff").lstrip()

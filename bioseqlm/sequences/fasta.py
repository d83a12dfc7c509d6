"""FASTA records. Biopython parses; this file first removes what its parsers misread."""

import logging
from collections.abc import Iterable, Iterator

from Bio.SeqIO.FastaIO import SimpleFastaParser

from bioseqlm.sequences.records import Record

log = logging.getLogger(__name__)

_COMMENT_MARKS = (";", "#")
_LONGEST_TITLE_WORD = 19


def is_header(line: str) -> bool:
    return _unindented(line).startswith(">")


def read_fasta(lines: Iterable[str], source: str) -> Iterator[Record]:
    for number, (header, sequence) in enumerate(SimpleFastaParser(_body(lines, source)), start=1):
        words: list[str] = header.split(maxsplit=1)
        name, description, *_ = [*words, "", ""]
        yield Record(name, description, sequence, f"record {number}")


def _body(lines: Iterable[str], source: str) -> Iterator[str]:
    """The lines from the first header on, without comments and blanks."""
    started = warned = False
    for line in map(_unindented, lines):
        if not line or line.startswith(_COMMENT_MARKS):
            continue
        started = started or line.startswith(">")
        if started:
            yield line
        elif not warned and line.rstrip().isalpha() and len(line.rstrip()) > _LONGEST_TITLE_WORD:
            log.warning("%s: skipped a sequence above the first '>'. Give it a header to keep it.", source)
            warned = True


def _unindented(line: str) -> str:
    # Joining files with `cat` leaves their byte-order marks in the middle.
    return line.lstrip("\ufeff").lstrip()

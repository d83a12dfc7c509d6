"""The lines of a text file, plain or compressed, with every way to fail turned into one message."""

import sys
from collections.abc import Iterable, Iterator
from io import StringIO
from itertools import chain
from pathlib import Path

from xopen import xopen

from bioseqlm.errors import BioseqlmError
from bioseqlm.options import StrPath


def read_lines(path: StrPath) -> Iterator[str]:
    return lines_of(read_blocks(path))


def lines_of(blocks: Iterable[str]) -> Iterator[str]:
    return chain.from_iterable(map(StringIO, blocks))


def read_blocks(path: StrPath) -> Iterator[str]:
    """The text in pieces of many whole lines. The path "-" stands for standard input."""
    not_text = BioseqlmError(
        f"{path} is not UTF-8 text: it is a binary file, or text in another encoding. "
        "Save it as UTF-8 FASTA or CSV."
    )
    blank = True
    try:
        with xopen(
            sys.stdin.buffer if str(path) == "-" else Path(path), "rt", encoding="utf-8-sig", threads=0
        ) as text:
            while block := text.read(2**18) + text.readline():
                if "\0" in block:
                    raise not_text
                blank = blank and block.isspace()
                yield block
    except BioseqlmError:
        raise
    except UnicodeDecodeError as error:
        raise not_text from error
    except FileNotFoundError as error:
        raise BioseqlmError(f"{path} does not exist. Check the path.") from error
    except (IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise BioseqlmError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    # Each decompressor, and each of its optional fast builds, has an error class of its own.
    except Exception as error:
        raise BioseqlmError(f"{path} is truncated or damaged ({error}). Fetch it again.") from error
    if blank:
        raise BioseqlmError(f"{path} is empty. Check the step that wrote it.")

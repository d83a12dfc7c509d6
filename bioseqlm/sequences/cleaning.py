"""From a sequence as someone typed it to one upper-case ASCII byte per residue."""

import string
import unicodedata
from typing import NamedTuple

from bioseqlm.errors import BioseqlmError

_LAYOUT = (string.whitespace + string.digits).encode()
_UPPER_CASE = bytes(range(256)).upper()
_GAPS = b"-."
# "*" and "?" are in no vocabulary, so each becomes one unknown residue.
_RESIDUES = (string.ascii_uppercase + "*?").encode()


class Cleaned(NamedTuple):
    letters: bytes
    gaps: int
    final_stops: int


def clean(sequence: str) -> Cleaned:
    if not sequence.isascii():
        sequence = sequence.translate({ord(char): _as_ascii(char) for char in set(sequence)})
    text = sequence.encode().translate(_UPPER_CASE, _LAYOUT)
    if text.isalpha():
        return Cleaned(text, 0, 0)
    ungapped = text.translate(None, _GAPS)
    letters = ungapped.removesuffix(b"*")
    if strays := letters.translate(None, _RESIDUES):
        raise _not_a_residue(chr(strays[0]))
    return Cleaned(letters, len(text) - len(ungapped), len(ungapped) - len(letters))


def _as_ascii(char: str) -> str:
    """What word processors and web pages put in place of spaces, dashes and letters."""
    if char.isascii():
        return char
    category = unicodedata.category(char)
    if category == "Cf" or char.isspace():
        return " "
    if category == "Pd":
        return "-"
    if char.isalpha():
        return "?"
    raise _not_a_residue(char)


def _not_a_residue(char: str) -> BioseqlmError:
    remedy = "A header must start its own line." if char == ">" else "Remove it, or write X or N."
    return BioseqlmError(f"the sequence holds {char!r}, which is neither a residue nor a gap. {remedy}")

"""Variants as people write them: A24G, A24G:L30P, the common forms of HGVS, or a whole sequence."""

import re

from Bio.Data.IUPACData import protein_letters_3to1_extended

from bioseqlm.errors import BioseqlmError, shortened
from bioseqlm.options import Alphabet
from bioseqlm.sequences.alphabets import LETTERS
from bioseqlm.sequences.cleaning import clean
from bioseqlm.sequences.variants import Change

_THREE_LETTERS = {name.upper(): letter for name, letter in protein_letters_3to1_extended.items()} | {
    "TER": "*"
}
_UNCHANGED = {"WT", "_WT", "WILDTYPE", "WILD-TYPE", "WILD TYPE", "=", "_SY"}
_ACCESSION = re.compile(r"(?![PCGNRM]\.)([^\s:]+):(?=[PCGNRM]\.)")
_KIND = re.compile(r"(?<!\w)([PCGNRM])\.")
_SITE = r"([A-Z]{3}|[A-Z]|)(-?\d{1,12})"
_CHANGE = re.compile(rf"{_SITE}(?:_{_SITE})?(.*)")
_SEPARATOR = re.compile(r"[:;,/+\s]+")


def parse_variant(text: str, alphabet: Alphabet) -> list[Change] | str:
    """Its changes or, if it is a whole sequence, that."""
    upper = text.strip().upper()
    if (accession := _ACCESSION.match(upper)) and not _change(accession[1], alphabet):
        upper = upper[accession.end() :]
    kinds = set(_KIND.findall(upper))
    if kinds - {"P"} if alphabet == "protein" else "P" in kinds:
        other = "nucleotides" if alphabet == "protein" else "a protein"
        raise BioseqlmError(f"{shortened(text)!r} is a change of {other}, which this model does not read.")
    if not re.search(r"[\d=]", upper) and upper not in _UNCHANGED:
        letters = clean(upper.partition("*")[0]).letters  # a protein ends at its first stop
        if letters:
            return letters.decode()
    bare = re.sub(r"[()\[\]'\"]", "", _KIND.sub("", upper))
    if bare in _UNCHANGED:
        return []
    changes = [_change(part, alphabet) for part in _SEPARATOR.split(bare) if part]
    if not changes or None in changes:
        raise BioseqlmError(
            f"cannot read the variant {shortened(text)!r}. Write such as A24G, A24G:L30P, p.Ala24Gly, "
            "A24del or A24_K25insGG; or, for a frameshift or an extension, the whole mutated sequence."
        )
    return [change for change in changes if change]


def _change(text: str, alphabet: Alphabet) -> Change | None:
    if not (match := _CHANGE.fullmatch(text)):
        return None
    first_name, first, last_name, last, action = match.groups()
    is_long = len(first_name) == 3

    def letters(spelt: str) -> str | None:
        if is_long and alphabet == "protein":
            parts = [
                _THREE_LETTERS.get(part, part if part in "*X" else "?")
                for part in re.findall(r"\w{1,3}|.", spelt)
            ]
            spelt = "".join(parts)
        known = LETTERS[alphabet]
        allowed = known.standard + known.rare + known.unknown + ("*" if alphabet == "protein" else "TU")
        return spelt if set(spelt) <= set(allowed) else None

    # HGVS has no position 0: before 1 comes -1. Its nucleotides are those with no letter before them.
    start, stop = (int(x) + (int(x) < 0 and not first_name) for x in (first, last or first))
    start -= 1
    parts = re.fullmatch(r"(?:(\w+)>|DEL(\w*?)INS|(DEL|DUP|INS|=|-$))?(.*)", action)
    assert parts is not None
    old, new = parts[1] or parts[2] or "", parts[4]
    if parts[3] in ("DEL", "DUP"):
        old, new = new, ""
    ends, old_letters, new_letters = (
        [letters(first_name), letters(last_name or "")],
        letters(old),
        letters(new),
    )
    if None in ends or old_letters is None or new_letters is None or stop <= start:
        return None
    if old_letters and not last:
        stop = start + len(old_letters)
    named = [*zip((start, stop - 1), ends, strict=True), *enumerate(old_letters, start)]
    stated = tuple((position, letter) for position, letter in named if letter)
    is_plain = not (parts[1] or parts[3]) and parts[2] is None
    if any(len(letter) > 1 for _, letter in stated) or (old_letters and len(old_letters) != stop - start):
        return None
    if is_plain and (last or not first_name or len(new_letters) != 1):
        return None
    if parts[3] in ("=", "DUP"):
        return None if new_letters else Change(start, stop, None, stated, 1 + (parts[3] == "DUP"))
    if parts[3] == "INS":
        if not new_letters or stop - start != (2 if last else 1):
            return None
        start = stop = start + 1
    if is_plain and alphabet == "protein" and new == "X":  # as clinicians write a stop
        new_letters = "*"
    if "*" in new_letters:  # the protein ends there
        return Change(start, None, new_letters.partition("*")[0], stated)
    return Change(start, stop, new_letters, stated)

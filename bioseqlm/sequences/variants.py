"""A variant as edits of a reference, and the check that it fits that reference."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bioseqlm.errors import BioseqlmError, counted, shortened
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.sequences.tokenizer import Tokenizer

_MOST_SHIFT = 300_000  # that is tried for a suggestion
_MOST_CHECKED_LETTERS = 200
_FITS = 0.9  # of the stated letters, for an offset to be suggested


class Change(NamedTuple):
    """As a user wrote it: `start:stop`, counted from 0, is replaced."""

    start: int
    stop: int | None  # None for the end of the sequence
    letters: str | None  # None for the stretch itself, `repeats` times
    stated: tuple[tuple[int, str], ...] = ()  # the wild-type letters that it names, by position
    repeats: int = 1


class Written(NamedTuple):
    text: str
    place: str  # the file and row, for messages
    changes: Sequence[Change] | str  # or the whole mutated sequence
    reference: int = 0


class Edit(NamedTuple):
    start: int
    stop: int
    tokens: bytes


class Variant(NamedTuple):
    """The edits are in order, and each changes something. A substitution is one residue long."""

    reference: int
    edits: tuple[Edit, ...]

    @property
    def growth(self) -> int:
        return sum(len(edit.tokens) - (edit.stop - edit.start) for edit in self.edits)

    @property
    def only_substitutes(self) -> bool:
        return all(len(edit.tokens) == 1 == edit.stop - edit.start for edit in self.edits)

    def applied_to(self, reference: np.ndarray, start: int, stop: int) -> np.ndarray:
        """What becomes of `reference[start:stop]`, which holds all the edits."""
        parts = []
        for edit in self.edits:
            parts += [reference[start : edit.start], np.frombuffer(edit.tokens, np.uint8)]
            start = edit.stop
        return np.concatenate([*parts, reference[start:stop]])

    def on_other_strand(self, length: int, tokenizer: Tokenizer) -> "Variant":
        edits = [
            Edit(
                length - stop,
                length - start,
                tokenizer.reverse_complement(np.frombuffer(new, np.uint8)).tobytes(),
            )
            for start, stop, new in reversed(self.edits)
        ]
        return Variant(self.reference, tuple(edits))


def resolve(written: Sequence[Written], references: Corpus, offset: int) -> list[Variant]:
    """`offset` is added to every written position."""
    _check_stated_letters(written, references, offset)
    variants = []
    for text, place, changes, index in written:
        reference, tokenizer = references[index], references.tokenizer
        if isinstance(changes, str):
            variants.append(
                Variant(index, tuple(_least_edits(reference, 0, len(reference), tokenizer.encode(changes))))
            )
            continue
        spans = []
        end = min((change.start for change in changes if change.stop is None), default=math.inf)
        for change in (change for change in changes if change.start <= end):  # nothing after a stop counts
            start, stop = (
                change.start + offset,
                len(reference) if change.stop is None else change.stop + offset,
            )
            if not 0 <= start <= stop <= len(reference):
                raise BioseqlmError(
                    f"{place}: {shortened(text)} lies outside the wild type's "
                    f"{counted(len(reference), 'residue')}. Check it, or shift the positions with --offset."
                )
            own = np.tile(reference[start:stop], change.repeats)
            spans.append((start, stop, own if change.letters is None else tokenizer.encode(change.letters)))
        spans.sort(key=lambda span: span[:2])
        if any(first[1] > second[0] for first, second in pairwise(spans)):
            raise BioseqlmError(
                f"{place}: {shortened(text)} changes one position twice. Keep one of the changes."
            )
        variants.append(
            Variant(index, tuple(edit for span in spans for edit in _least_edits(reference, *span)))
        )
    return variants


def _least_edits(reference: np.ndarray, start: int, stop: int, new: np.ndarray) -> list[Edit]:
    old = reference[start:stop]
    if len(old) == len(new):
        places = np.flatnonzero(old != new).tolist()
        return [Edit(start + place, start + place + 1, new[place : place + 1].tobytes()) for place in places]

    def shared(first: np.ndarray, second: np.ndarray) -> int:
        size = min(len(first), len(second))
        return int(np.append(first[:size] != second[:size], True).argmax())

    before = shared(old, new)
    after = shared(old[before:][::-1], new[before:][::-1])
    return [Edit(start + before, stop - after, new[before : len(new) - after].tobytes())]


def _check_stated_letters(written: Sequence[Written], references: Corpus, offset: int) -> None:
    tokenizer = references.tokenizer
    stated = [
        (one, position, letter)
        for one in written
        if not isinstance(one.changes, str)
        for change in one.changes
        for position, letter in change.stated
    ]
    for one, position, letter in stated:
        reference = references[one.reference]
        found = reference[position + offset :][:1] if position + offset >= 0 else reference[:0]
        if len(found) and found[0] == tokenizer.table[ord(letter)]:
            continue
        truth = tokenizer.decode(found) or f"only the positions {1 - offset:,} to {len(reference) - offset:,}"
        letters = {(place, text) for other, place, text in stated if other.reference == one.reference}
        raise BioseqlmError(
            f"{one.place}: {shortened(one.text)} expects {letter} at position {position + 1:,}, but the "
            f"wild type has {truth}. {_suggestion(sorted(letters), reference, tokenizer, offset)}"
        )


def _suggestion(
    letters: list[tuple[int, str]], reference: np.ndarray, tokenizer: Tokenizer, offset: int
) -> str:
    sample = letters[:: -(-len(letters) // _MOST_CHECKED_LETTERS)]
    # Those near the one in use, and those that put the first variant near the sequence's start.
    shifts = np.union1d(offset + np.arange(-_MOST_SHIFT, _MOST_SHIFT), np.arange(_MOST_SHIFT) - sample[0][0])
    shifts = shifts[np.argsort(np.abs(shifts - offset), kind="stable")]
    fitting = np.zeros(len(shifts))
    for position, letter in sample:
        places = position + shifts
        is_inside = (places >= 0) & (places < len(reference))
        fitting += is_inside & (reference.take(places, mode="clip") == tokenizer.table[ord(letter)])
    best, share = int(shifts[fitting.argmax()]), fitting.max() / len(sample)
    if share < _FITS:
        return "No offset fits the variants. Check that this is their wild type."
    if best == offset:
        return "The other variants fit as they are. Correct this one."
    if (fitting == fitting.max()).sum() > 1:
        return f"The nearest of several offsets that fit is --offset {best}."
    return f"{'All' if share == 1 else 'Nearly all'} of the variants fit with --offset {best}."

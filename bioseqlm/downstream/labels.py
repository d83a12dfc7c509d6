"""From the text of a label column to a task and its targets."""

import logging
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from bioseqlm.downstream.numbers import is_missing, is_number, number_reader
from bioseqlm.errors import BioseqlmError, counted, first_few, shortened
from bioseqlm.options import TaskName

log = logging.getLogger(__name__)

_MOST_NUMBERED_CLASSES = 20
# Too long to be meant as a number, even if a spreadsheet took it for one and dropped its leading zeros.
_DIGITS_FOR_RESIDUES = re.compile(r"[01]{8,}|\d{16,}")
_MASK_VALUES = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False}


class LabelCell(NamedTuple):
    label: str
    mask: str
    length: int  # of the row's cleaned sequence
    place: str  # the file and row, for messages


class Labels(NamedTuple):
    per_residue: bool
    classes: tuple[str, ...]  # empty for numbers
    targets: np.ndarray  # [rows, targets]; NaN where masked or missing
    names: tuple[str, ...] = ("label",)  # of the targets
    multi_label: bool = False


def parse_labels(cells: Sequence[LabelCell], task: TaskName | None) -> Labels:
    """Read one target as `task`, or as the task that it looks like."""
    per_residue = look_per_residue(cells) if task is None else task.startswith("residue-")
    rows = [unmasked_values(cell, per_residue) for cell in cells]
    counts = Counter(chain.from_iterable(rows))
    del counts[""]

    classes: tuple[str, ...] = ()
    read: Callable[[str], float]
    if _look_numeric(counts) if task is None else task.endswith("regression"):
        read = number_reader(counts)
    else:
        names = _class_names(counts, guess=task is None, per_residue=per_residue)
        classes = tuple(sorted(set(names.values()), key=_natural_order))
        indices = {name: index for index, name in enumerate(classes)}
        read = lambda text: indices[names[text]] if text in names else math.nan  # noqa: E731

    targets = []
    for cell, values in zip(cells, rows, strict=True):
        try:
            meanings = {text: read(text) for text in dict.fromkeys(values)}
        except BioseqlmError as error:
            raise BioseqlmError(f"{cell.place}: {error}") from None
        targets.append(np.fromiter(map(meanings.__getitem__, values), np.float64, len(values)))
    return Labels(per_residue, classes, np.concatenate(targets)[:, None])


def _residue_values(text: str, length: int) -> Sequence[str]:
    """One character per residue, or values between spaces, semicolons or commas."""
    if not re.search(r"[\s;,]", text) and (length > 1 or not is_number(text)):
        return text
    listed = text.strip("[] ")
    values = re.split(r"\s*;\s*|,?\s+", listed)
    if len(values) != length and "," in listed and ";" not in listed:
        values = re.split(r"\s*,\s*", listed)
    # Letters in blocks of ten, as alignment viewers print them.
    letters = "".join(text.split())
    if len(values) != length and len(letters) == length and letters.isalnum():
        return letters
    return [value.strip("'\"") for value in values]


def look_per_residue(cells: Sequence[LabelCell]) -> bool:
    labelled = [cell for cell in cells if cell.label]
    # Near misses count, so that labels which are all one too short are reported and not learned.
    fitting = [
        cell
        for cell in labelled
        if cell.length > 1
        and (
            abs(len(_residue_values(cell.label, cell.length)) - cell.length) <= cell.length // 20
            or _DIGITS_FOR_RESIDUES.fullmatch(cell.label)
        )
        and (cell.label.isdigit() or not is_number(cell.label))
    ]
    # "positive" and "negative" on peptides of eight residues fit by accident.
    few_words = len({cell.label for cell in labelled}) <= len(labelled) / 4 and all(
        cell.label.replace("_", " ").replace("-", " ").replace(" ", "").isalpha() for cell in fitting
    )
    by_accident = few_words and np.ptp([cell.length for cell in fitting] or [0]) <= 2
    return len(fitting) > len(labelled) / 2 and not by_accident


def unmasked_values(cell: LabelCell, per_residue: bool) -> Sequence[str]:
    """One text for each of the row's targets; empty where it has none."""
    size = cell.length if per_residue else 1

    def split(what: str, text: str) -> Sequence[str]:
        values = _residue_values(text, size) if per_residue else [text]
        if len(values) != size:
            raise BioseqlmError(
                f"{cell.place}: the {what} has {counted(len(values), 'value')} for "
                f"{counted(size, 'residue')}. Give one for each residue, and none for gaps or a final stop."
                + (" A spreadsheet may have dropped leading zeros." if text.isdigit() else "")
            )
        return values

    values = split("label", cell.label) if cell.label else [""] * size
    if not cell.mask:
        return values
    mask = split("mask", cell.mask.lower())
    if strays := set(mask) - _MASK_VALUES.keys():
        raise BioseqlmError(
            f"{cell.place}: the mask holds {shortened(min(strays))!r}. Write 1 to score, 0 to skip."
        )
    return [value if _MASK_VALUES[flag] else "" for value, flag in zip(values, mask, strict=True)]


def _mostly_numbers(counts: Counter[str]) -> bool:
    # A cell such as "12 %" or "1 200" is a number gone wrong, not the name of a class.
    numbers = sum(
        count
        for text, count in counts.items()
        if re.fullmatch(r"[^A-Za-z]*\d[^A-Za-z]*", text) or is_number(text)
    )
    return numbers > sum(count for text, count in counts.items() if not is_missing(text)) / 2


def _look_numeric(counts: Counter[str]) -> bool:
    """Numbers, unless they are a few whole ones that each recur: those number classes."""
    if not _mostly_numbers(counts):
        return False
    wholes = {_whole_number(text) for text in counts if not is_missing(text)}
    return None in wholes or len(wholes) > max(2, min(_MOST_NUMBERED_CLASSES, counts.total() / 4))


def _whole_number(text: str) -> str | None:
    """The one spelling of 1, 1.0, 1,0 and +1."""
    match = re.fullmatch(r"\+?(-?)(\d{1,15})([.,]0{1,2}|\.0*)?", text.replace("\u2212", "-"))
    return str(int(match[1] + match[2])) if match else None


def _class_names(counts: Counter[str], guess: bool, per_residue: bool) -> dict[str, str]:
    """The class that each text stands for. Where the user named the task, words stand as written."""
    marks = [text for text in counts if is_missing(text)]
    is_numbered = all(_whole_number(text) for text in counts if text not in marks)
    if is_numbered and (guess or not per_residue):
        if marks:
            log.warning("Read the labels %s as missing.", first_few(marks))
        return {text: name for text in counts if (name := _whole_number(text))}
    # NA is also neuraminidase, and "none" or "-" a fair name for a class.
    if marks and not per_residue:
        log.warning("Read the labels %s as classes. If they mean missing, empty them.", first_few(marks))
    if not guess:
        return {text: text for text in counts}
    commonest: dict[str, str] = {}
    names = {
        text: commonest.setdefault(text if per_residue else folded(text), text)
        for text, _ in counts.most_common()
    }
    if merged := [text for text, name in names.items() if text != name]:
        log.warning(
            "Read the labels %s as their commoner spelling. If case matters, give --task classification.",
            first_few(merged),
        )
    return names


def folded(name: str) -> str:
    """The same for names that differ only in case, in spacing, or in how their accents are stored."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _natural_order(name: str) -> tuple[int, str]:
    return int(_whole_number(name) or 0), name

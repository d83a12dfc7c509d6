"""Several targets at once: from several label columns, or from lists of labels in one."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from bioseqlm.downstream.labels import (
    LabelCell,
    Labels,
    folded,
    look_per_residue,
    parse_labels,
    unmasked_values,
)
from bioseqlm.downstream.numbers import is_missing
from bioseqlm.errors import BioseqlmError, shortened
from bioseqlm.options import TaskName

_CLASSES = ("absent", "present")
_FLAGS = {
    **dict.fromkeys(("0", "0.0", "0,0", "false", "no", "n", "negative", "absent"), 0.0),
    **dict.fromkeys(("1", "1.0", "1,0", "true", "yes", "y", "positive", "present", "+"), 1.0),
}
_NO_LABEL = {"none", "-", "[]"}
_MOST_LABELS = 1000
_MOST_LABEL_VALUES = 2**27  # rows times labels: 1 GB


def parse_targets(columns: Mapping[str, Sequence[LabelCell]], task: TaskName | None) -> Labels:
    """Read the label columns as `task`, or as the task that they look like."""
    if len(columns) > 1 or task == "residue-multi-label":
        return _from_columns(columns, task)
    ((name, cells),) = columns.items()
    if task == "multi-label" or (task is None and _look_like_lists(cells)):
        return _from_lists(cells)
    return parse_labels(cells, task)._replace(names=(name,))


def _from_columns(columns: Mapping[str, Sequence[LabelCell]], task: TaskName | None) -> Labels:
    everything = [cell for cells in columns.values() for cell in cells]
    per_residue = look_per_residue(everything) if task is None else task.startswith("residue-")
    if task is None or not task.endswith("regression"):
        try:
            flags = [_flags(cells, per_residue) for cells in columns.values()]
            return Labels(per_residue, _CLASSES, np.stack(flags, axis=1), tuple(columns), multi_label=True)
        except BioseqlmError:
            if task or not any(character.isdigit() for cell in everything for character in cell.label):
                raise
    kind: TaskName = "residue-regression" if per_residue else "regression"
    numbers = [parse_labels(cells, kind).targets for cells in columns.values()]
    return Labels(per_residue, (), np.concatenate(numbers, axis=1), tuple(columns))


def _flags(cells: Sequence[LabelCell], per_residue: bool) -> np.ndarray:
    # A dash means absent beside +, and not measured beside anything else.
    meanings = _FLAGS | ({"-": 0.0} if any("+" in cell.label for cell in cells) else {})
    flags = []
    for cell in cells:
        values = [value.lower() for value in unmasked_values(cell, per_residue)]
        if strays := [value for value in set(values) - _FLAGS.keys() if not is_missing(value)]:
            raise BioseqlmError(
                f"{cell.place}: the label is {shortened(min(strays))!r}. Several label columns hold numbers, "
                "or 1 and 0 for present and absent. For named classes, train a predictor for each column."
            )
        flags += [meanings.get(value, np.nan) for value in values]
    return np.array(flags)


def _separator(cells: Sequence[LabelCell]) -> str:
    return next((mark for mark in ";|" if any(mark in cell.label for cell in cells)), ",")


def _items(text: str, separator: str) -> list[str]:
    """Also of a list as Python prints it."""
    items = (item.strip().strip("'\"") for item in re.sub(r"^\[(.*)]$", r"\1", text).split(separator))
    return [item for item in items if item and item.lower() not in _NO_LABEL]


def _look_like_lists(cells: Sequence[LabelCell]) -> bool:
    """The first and last names of a list also stand alone, or at the other end. In a lineage they do not."""
    separator = _separator(cells)
    lists = {tuple(_items(folded(text), separator)) for text in {cell.label for cell in cells}} - {()}
    longer = [items for items in lists if len(items) > 1]
    if not longer or look_per_residue(cells):
        return False
    if separator == "," and not any(re.search(r"[^\d\s.,+\-\u2212eE]", "".join(items)) for items in longer):
        return False  # decimal commas
    firsts, lasts = {items[0] for items in lists}, {items[-1] for items in lists}
    return bool(np.mean([items[0] in lasts and items[-1] in firsts for items in longer]) >= 0.3)


def _from_lists(cells: Sequence[LabelCell]) -> Labels:
    separator = _separator(cells)
    texts = [unmasked_values(cell, per_residue=False)[0] for cell in cells]
    texts = ["" if is_missing(text) and text.lower() not in _NO_LABEL else text for text in texts]
    lists = [_items(text, separator) for text in texts]
    names: dict[str, str] = {}
    for name, _ in Counter(item for items in lists for item in items).most_common():
        names.setdefault(folded(name), name)
    if len(names) > _MOST_LABELS or len(names) * len(cells) > _MOST_LABEL_VALUES:
        raise BioseqlmError(
            f"{cells[0].place} and on: {len(names):,} different labels are too many for {len(cells):,} rows. "
            f"Keep the commonest {min(_MOST_LABELS, _MOST_LABEL_VALUES // len(cells)):,}."
        )
    columns = {key: column for column, key in enumerate(sorted(names))}
    targets = np.zeros((len(cells), len(columns)))
    for row, (text, items) in enumerate(zip(texts, lists, strict=True)):
        targets[row, [columns[folded(item)] for item in items]] = 1
        if not text:
            targets[row] = np.nan
    return Labels(False, _CLASSES, targets, tuple(names[key] for key in columns), multi_label=True)

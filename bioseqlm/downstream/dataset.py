"""A labelled table, read, checked and split."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bioseqlm import options
from bioseqlm.downstream.labels import LabelCell, Labels
from bioseqlm.downstream.scales import Scale
from bioseqlm.downstream.splits import SplitOptions, audit, complete_split, parse_split
from bioseqlm.downstream.targets import parse_targets
from bioseqlm.downstream.tasks import Labelled, Task
from bioseqlm.errors import BioseqlmError, counted, first_few
from bioseqlm.options import ClassWeights, TaskName
from bioseqlm.sequences.encoding import encode_records
from bioseqlm.sequences.reading import ReadingOptions
from bioseqlm.sequences.records import Record
from bioseqlm.sequences.tables import Table
from bioseqlm.sequences.tokenizer import Tokenizer

log = logging.getLogger(__name__)

_LOPSIDED = 4  # the commonest class over the rarest, from which `auto` weights them


@dataclass(frozen=True)
class LabelOptions:
    task: TaskName | None = None
    label_columns: Sequence[str] = ()
    mask_column: str | None = None
    both_strands: bool = False
    class_weights: ClassWeights = options.CLASS_WEIGHTS


@dataclass(frozen=True)
class Dataset:
    """`train` and `valid` are shuffled, so that any leading part of them is a fair sample."""

    task: Task
    train: Labelled
    valid: Labelled
    test: Labelled  # empty if the table's own split has none
    audit: dict[str, Any]  # of the split


def read_dataset(
    table: Table,
    tokenizer: Tokenizer,
    reading: ReadingOptions,
    labelling: LabelOptions,
    splitting: SplitOptions,
) -> Dataset:
    source = table.source
    id_column = table.optional_column("id", reading.id_column)
    if labelling.both_strands and tokenizer.alphabet == "protein":
        raise BioseqlmError("A protein has no other strand. Leave out --both-strands.")
    label_columns = table.columns("label", labelling.label_columns)
    columns = (
        table.optional_column("mask", labelling.mask_column),
        split_column := table.optional_column("split", splitting.column),
        *label_columns.values(),
    )
    rows: dict[str, list[str]] = {}

    def records() -> Iterator[Record]:
        for row in table.rows():
            record = table.record(row, id_column)
            rows[record.place] = ["" if column is None else row.cells[column] for column in columns]
            yield record

    sequences = encode_records(records(), source, tokenizer, reading.alphabet)
    places = np.delete(list(rows), sequences.skipped).tolist()
    cells = {
        name: [
            LabelCell(
                rows[place][column],
                rows[place][0],
                int(length),
                f"{source}, {place}" + (f", column {name!r}" if len(label_columns) > 1 else ""),
            )
            for place, length in zip(places, sequences.corpus.lengths, strict=True)
        ]
        for column, name in enumerate(label_columns, start=2)
    }
    labels = parse_targets(cells, labelling.task)
    data = Labelled(sequences.corpus, labels.targets, labels.per_residue)

    has_label = np.array([not np.isnan(data.targets_of(index)).all() for index in range(len(data))])
    if not has_label.any():
        raise BioseqlmError(f"{source} has no label in any row. Check the label and mask columns.")
    if unlabelled := [places[index] for index in np.flatnonzero(~has_label)]:
        log.warning(
            "%s: skipped %s with no label: %s.",
            source,
            counted(len(unlabelled), "row"),
            first_few(unlabelled),
        )
        data = data.select(np.flatnonzero(has_label))
        places = [places[index] for index in np.flatnonzero(has_label)]

    given = (
        None
        if split_column is None
        else [parse_split(rows[place][1], f"{source}, {place}") for place in places]
    )
    is_single_class = labels.classes and not (labels.per_residue or labels.multi_label)
    strata = data.targets[:, 0] if is_single_class else None
    split = complete_split(data.corpus, given, strata, source, splitting)
    # Only training rows decide what is predicted, and on which scale.
    labels = _as_training_has_them(labels._replace(targets=data.targets), data.select(split.train), source)
    data = replace(data, targets=labels.targets)
    train, valid, test = map(data.select, (split.train, split.valid, split.test))
    for name, part in (("validation", valid), ("test", test)):
        if len(part) and not part.is_known.any():
            raise BioseqlmError(f"{source}: no {name} row has a label that training teaches. Add some.")
    return Dataset(_task(labels, train, labelling), train, valid, test, audit(data.corpus, split, splitting))


def _as_training_has_them(labels: Labels, train: Labelled, source: str) -> Labels:
    seen = [np.unique(column[~np.isnan(column)]) for column in train.targets.T]
    varies = np.array([len(values) > 1 for values in seen])
    if not varies.any():
        raise BioseqlmError(f"{source}: every training label is the same, so there is nothing to learn.")
    if not varies.all():
        constant = first_few(np.array(labels.names)[~varies].tolist())
        log.warning("%s: left out %s, which training rows do not differ in.", source, constant)
        names = tuple(np.array(labels.names)[varies].tolist())
        return labels._replace(names=names, targets=labels.targets[:, varies])
    if labels.multi_label or not labels.classes:
        return labels

    classes, count = seen[0].astype(int), int(train.is_known.sum())
    if len(classes) > max(10, count / 2):
        raise BioseqlmError(
            f"{source}: {len(classes):,} classes for {count:,} training labels, such as "
            f"{first_few(labels.classes, 3)}. Check the label column, or say what it holds with --task."
        )
    unseen = np.setdiff1d(np.arange(len(labels.classes)), classes)
    if len(unseen):
        missing = first_few([labels.classes[index] for index in unseen])
        log.warning("%s: no training row has the class %s, so it is never predicted.", source, missing)
    # Unseen classes get the indices past the outputs, and so count as mistakes.
    renumbered = np.append(np.argsort(np.concatenate([classes, unseen])), np.nan)
    return labels._replace(
        classes=tuple(labels.classes[index] for index in classes),
        targets=renumbered[np.nan_to_num(labels.targets, nan=-1).astype(np.int64)],
    )


def _task(labels: Labels, train: Labelled, labelling: LabelOptions) -> Task:
    columns = [column[~np.isnan(column)] for column in train.targets.T]
    weights = (_class_weights(column, labelling.class_weights) for column in columns)
    return Task(
        per_residue=labels.per_residue,
        targets=labels.names,
        classes=labels.classes,
        multi_label=labels.multi_label,
        both_strands=labelling.both_strands,
        class_weights=tuple(weights) if labels.classes else (),
        scales=() if labels.classes else tuple(map(Scale.fitted_to, columns)),
    )


def _class_weights(classes: np.ndarray, choice: ClassWeights) -> tuple[float, ...]:
    """They average 1 over the rows. `auto` goes halfway to balance, since rare classes are noisy."""
    counts = np.bincount(classes.astype(int))
    power = {"none": 0, "balanced": 1, "auto": 0.5 * (counts.max() > _LOPSIDED * counts.min())}[choice]
    weights = counts.astype(float) ** -power
    return tuple((weights / np.average(weights, weights=counts)).tolist())

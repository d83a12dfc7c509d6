"""A labelled table, read, checked and split."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bioseqlm.downstream.labels import LabelCell, parse_labels
from bioseqlm.downstream.splits import SplitOptions, audit, complete_split, parse_split
from bioseqlm.downstream.tasks import Labelled, Task
from bioseqlm.errors import BioseqlmError, counted, first_few
from bioseqlm.options import TaskName
from bioseqlm.sequences.encoding import encode_records
from bioseqlm.sequences.reading import ReadingOptions
from bioseqlm.sequences.records import Record
from bioseqlm.sequences.tables import Table
from bioseqlm.sequences.tokenizer import Tokenizer

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelOptions:
    task: TaskName | None = None
    label_column: str | None = None
    mask_column: str | None = None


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
    columns = (
        table.column("label", labelling.label_column),
        table.optional_column("mask", labelling.mask_column),
        split_column := table.optional_column("split", splitting.column),
    )
    rows: dict[str, list[str]] = {}

    def records() -> Iterator[Record]:
        for row in table.rows():
            record = table.record(row, id_column)
            rows[record.place] = ["" if column is None else row.cells[column] for column in columns]
            yield record

    sequences = encode_records(records(), source, tokenizer, reading.alphabet)
    places = np.delete(list(rows), sequences.skipped).tolist()
    cells = [
        LabelCell(rows[place][0], rows[place][1], int(length), f"{source}, {place}")
        for place, length in zip(places, sequences.corpus.lengths, strict=True)
    ]
    labels = parse_labels(cells, labelling.task)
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
        else [parse_split(rows[place][2], f"{source}, {place}") for place in places]
    )
    classes = data.targets if labels.classes and not labels.per_residue else None
    split = complete_split(data.corpus, given, classes, source, splitting)
    train, valid, test = map(data.select, (split.train, split.valid, split.test))
    task = Task(labels.per_residue, labels.classes)
    dataset = Dataset(task, train, valid, test, audit(data.corpus, split, splitting))
    return _fitted_to_training(dataset, source)


def _fitted_to_training(dataset: Dataset, source: str) -> Dataset:
    """The classes, or the scale of the numbers, come from the training rows alone."""
    task, known = dataset.task, dataset.train.known_targets
    seen = np.unique(known)
    if len(seen) < 2:
        raise BioseqlmError(f"{source}: every training label is the same, so there is nothing to learn.")
    if not task.classes:
        return replace(dataset, task=replace(task, center=float(known.mean()), scale=float(known.std())))
    if len(seen) > max(10, len(known) / 2):
        raise BioseqlmError(
            f"{source}: {len(seen):,} classes for {len(known):,} training labels, such as "
            f"{first_few(task.classes, 3)}. Check the label column, or say what it holds with --task."
        )

    unseen = np.setdiff1d(np.arange(len(task.classes)), seen)
    if len(unseen):
        names = [task.classes[index] for index in unseen]
        log.warning(
            "%s: no training row has the class %s, so it is never predicted.", source, first_few(names)
        )
    # Unseen classes get the indices past the head's outputs, and so count as mistakes.
    renumbered = np.append(np.argsort(np.concatenate([seen, unseen])), np.nan)
    train, valid, test = (
        replace(part, targets=renumbered[np.nan_to_num(part.targets, nan=-1).astype(np.int64)])
        for part in (dataset.train, dataset.valid, dataset.test)
    )
    task = replace(task, classes=tuple(task.classes[int(index)] for index in seen))
    return Dataset(task, train, valid, test, dataset.audit)

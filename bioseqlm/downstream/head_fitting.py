"""Fits a head to fixed features, be they letters, counts or a frozen model's states."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bioseqlm.downstream.designs import Design
from bioseqlm.downstream.early_stopping import MOST_VALIDATIONS, EarlyStopping
from bioseqlm.downstream.loss import Loss
from bioseqlm.downstream.members.heads import Head, packed_rows
from bioseqlm.downstream.members.linear import linear_heads
from bioseqlm.downstream.members.member import Features, Member, Rows
from bioseqlm.downstream.tasks import Labelled, Task
from bioseqlm.downstream.workbench import Fitted, Workbench
from bioseqlm.nn.batch import Layout, PackedBatch, send
from bioseqlm.training.config import TrainingConfig
from bioseqlm.training.objectives import Example, random_crops

MOST_VALUES = 2**27  # of features held in memory: 512 MB
MOST_LINEAR_RESIDUES = 130_000  # more hardly change a linear head
_SMALLER_SAMPLES = (16, 4)  # for a linear head's learning curve, as divisors of the rows
_LEAST_LINEAR_SECONDS = 15
_MOST_RESIDUE_EPOCHS = 4
_FEWEST_STEPS = 200
_CROP = 512  # residues of one example, where each has its own target


class Examples(NamedTuple):
    """The features of the validation views, and of a leading part of the training views."""

    features: Features
    train: Labelled
    train_rows: Rows
    valid_rows: Rows

    @classmethod
    def of(cls, features: Features, bench: Workbench) -> "Examples":
        """Of as many training views as memory allows."""
        return cls._within(features, bench, np.inf)

    @classmethod
    def for_linear(cls, features: Features, bench: Workbench) -> "Examples":
        known = np.flatnonzero(bench.train.is_known)[:MOST_LINEAR_RESIDUES]
        return cls._within(features, bench, known[-1] + 1 if bench.task.per_residue else np.inf)

    @classmethod
    def _within(cls, features: Features, bench: Workbench, residues: float) -> "Examples":
        valid_rows = features(bench.valid.corpus)
        most = 4 * MOST_VALUES // valid_rows[0][0].nbytes
        is_pooled = sum(map(len, valid_rows)) < bench.valid.residues
        train = bench.train.head(rows=most) if is_pooled else bench.train.head(min(residues, most))
        return cls(features, train, features(train.corpus), valid_rows)


def fit_linear(bench: Workbench, examples: Examples, seconds: float, with_curve: bool = False) -> Fitted:
    """Only many rows with many targets make it slow enough for `seconds` to matter."""
    train, width = examples.train, examples.valid_rows[0].shape[1]
    most = min(MOST_VALUES // width, MOST_LINEAR_RESIDUES if train.per_residue else len(train))
    known = np.flatnonzero(train.is_known)[:most]

    def fit(rows: np.ndarray) -> Fitted:
        count = int(np.searchsorted(train.row_offsets, rows[-1], "right"))
        x = np.concatenate(examples.train_rows[:count])[rows].astype(np.float32, copy=False)
        deadline = time.monotonic() + max(seconds, _LEAST_LINEAR_SECONDS) * len(rows) / len(known)
        heads = linear_heads(bench.task, x, train.targets[rows], deadline)
        best, best_loss, worse = None, math.inf, 0
        for penalty, head in heads:
            outputs = head.outputs(examples.valid_rows)
            if (loss := bench.loss(outputs)) < best_loss:
                details = {"penalty": penalty, "training_share": len(rows) / int(bench.train.is_known.sum())}
                best, best_loss, worse = Fitted(Member(examples.features, head), outputs, details), loss, 0
            elif (worse := worse + 1) == 2:
                break
        assert best is not None
        if time.monotonic() > deadline:
            best.details["ended_by"] = "clock"
        return best

    fitted = fit(known)
    if with_curve:
        sizes = [len(known) // divisor for divisor in _SMALLER_SAMPLES if len(known) > 8 * divisor]
        fitted.details["by_training_share"] = [
            {"share": one.details["training_share"], "validation": bench.score(one.outputs)}
            for one in (*(fit(known[:size]) for size in sizes), fitted)
        ]
    return fitted


def fit_network(bench: Workbench, examples: Examples, design: Design, seconds: float) -> Fitted:
    train, rows = examples.train, examples.train_rows
    offsets, inputs = np.cumsum([0, *map(len, rows)]), rows[0].shape[1]
    head = design.new_head(bench, inputs)
    head.standardise(np.concatenate(rows[: np.searchsorted(offsets, MOST_VALUES // 8 // inputs) + 1]))
    # Enough targets for a steady gradient, and enough steps in a pass over a small table.
    wanted = 2048 if train.per_residue else np.clip(32 * offsets[-1] // len(train), 64, 4096)
    batch_tokens = int(max(1, min(wanted, offsets[-1] // 8)))
    # A pass over residues has many steps, so few passes do; over a small table, it has few.
    epochs = min(design.epochs, _MOST_RESIDUE_EPOCHS) if train.per_residue else design.epochs
    config = TrainingConfig(
        batch_tokens=batch_tokens,
        learning_rate=design.learning_rate,
        optimizer=design.optimizer,
        weight_decay=0.1,
        max_epochs=max(epochs, math.ceil(_FEWEST_STEPS * batch_tokens / offsets[-1])),
        max_minutes=seconds / 60,
    )
    started = time.monotonic()
    head.outputs(examples.valid_rows)
    validations = affordable_validations(seconds, time.monotonic() - started)
    stopping = EarlyStopping(bench, head, lambda: head.outputs(examples.valid_rows))
    objective = _HeadObjective(bench.task, train, rows, np.diff(offsets))
    outputs, details = stopping.train(
        objective, config, replace(bench.runtime, precision="fp32"), validations
    )
    details["training_share"] = train.residues / bench.train.residues
    return Fitted(Member(examples.features, head), outputs, details)


def affordable_validations(seconds: float, seconds_for_one: float) -> int:
    return int(np.clip(0.15 * seconds / seconds_for_one, 1, MOST_VALIDATIONS))


@dataclass(frozen=True)
class HeadBatch:
    inputs: Tensor | PackedBatch  # features, or what a model makes them from
    layout: Layout  # of the rows that the head reads
    targets: Tensor
    rows: Tensor | None = None  # those of the model's states that the head reads

    @property
    def tokens(self) -> int:
        return sum(self.layout.lengths)

    def to(self, device: torch.device) -> "HeadBatch":
        inputs = send(self.inputs, device) if isinstance(self.inputs, Tensor) else self.inputs.to(device)
        rows = None if self.rows is None else send(self.rows, device)
        return HeadBatch(inputs, self.layout.to(device), send(self.targets, device), rows)


@dataclass
class LabelObjective:
    """Sequences with their targets; or crops, if each residue has its own."""

    task: Task
    data: Labelled

    def __post_init__(self) -> None:
        self._loss = Loss(self.task)
        self._targets = self.task.learned(self.data.targets)
        self._offsets, self._known = self.data.row_offsets, np.append(0, self.data.is_known.cumsum())

    def labelled_spans(self, lengths: np.ndarray, crop: int, rng: np.random.Generator) -> np.ndarray:
        if not self.task.per_residue:
            return np.stack([np.arange(len(lengths)), np.zeros_like(lengths), lengths], axis=1)
        crops = random_crops(lengths, crop, rng)
        return crops[np.ptp(self._known[self._offsets[crops[:, :1]] + crops[:, 1:]], axis=1) > 0]

    def targets(self, examples: Sequence[Example]) -> Tensor:
        if not self.task.per_residue:
            return torch.from_numpy(self._targets[[example.sequence for example in examples]])
        spans = (self._targets[self._offsets[index] :][start:stop] for index, start, stop, _ in examples)
        return torch.from_numpy(np.concatenate(list(spans)))


@dataclass
class _HeadObjective(LabelObjective):
    rows: Rows
    lengths: np.ndarray

    def examples(self, rng: np.random.Generator) -> np.ndarray:
        return self.labelled_spans(self.lengths, _CROP, rng)

    def batch(self, examples: Sequence[Example]) -> HeadBatch:
        inputs = packed_rows([self.rows[index][start:stop] for index, start, stop, _ in examples])
        return HeadBatch(*inputs, self.targets(examples))

    def loss(self, head: Head, batch: HeadBatch) -> tuple[Tensor, int]:
        return self._loss(head(batch.inputs, batch.layout), batch.targets)

"""What every member is fitted on and judged by. It holds no test row."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bioseqlm.downstream.blending import Blender
from bioseqlm.downstream.members.homologue import TrainingSet
from bioseqlm.downstream.members.member import Member
from bioseqlm.downstream.metrics import Scorer, main_metric
from bioseqlm.downstream.tasks import Labelled, Task
from bioseqlm.downstream.views import Views
from bioseqlm.inference.runtime import Runtime
from bioseqlm.training.run_folder import RunFolder

_USUAL_SHARE = 0.9


class Fitted(NamedTuple):
    member: Member
    outputs: np.ndarray  # for the rows of the validation views
    details: dict[str, Any]  # for metrics.json


@dataclass
class Workbench:
    training: TrainingSet
    validation: Labelled
    runtime: Runtime
    seed: int
    folder: RunFolder

    def __post_init__(self) -> None:
        self._views = Views(self.validation.corpus, self.task)
        self.train, self.valid = self.training.views, self._views.labelled(self.validation)
        self.blender = Blender(self.task, self.training.constant, self.validation)
        self.scorer = Scorer(self.task, self.validation)

    @property
    def task(self) -> Task:
        return self.training.task

    def joined(self, outputs: np.ndarray) -> np.ndarray:
        """From the rows of the validation views to those of their sequences."""
        return np.concatenate(list(self._views.joined(np.split(outputs, self.valid.row_offsets[1:-1]))))

    def loss(self, outputs: np.ndarray) -> float:
        return self.blender.loss(self.joined(outputs))

    def score(self, outputs: np.ndarray) -> float:
        return self.scorer.scores(self.joined(outputs))[main_metric(self.task)]

    @cached_property
    def length(self) -> int:
        """That of nearly all the sequences, where a position may mean the same in each; or else 0."""
        lengths = self.training.data.corpus.lengths
        usual = int(np.median(lengths))
        is_usual = np.mean(lengths == usual) >= _USUAL_SHARE and usual in self.train.corpus.lengths
        return usual if is_usual and not self.task.per_residue else 0

    @cached_property
    def sites(self) -> tuple[int, ...]:
        """The positions at which the training sequences of that length differ."""
        if not self.length:
            return ()
        tokens = np.stack([one for one in self.train.corpus if len(one) == self.length])
        return tuple(np.flatnonzero(np.ptp(tokens, axis=0)).tolist())

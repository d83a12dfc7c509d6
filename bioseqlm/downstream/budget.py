"""How much time there is, what scoring the test set will take of it, and what a model's passes cost."""

import time
from dataclasses import dataclass, replace

from pydantic import PositiveFloat, PositiveInt

from bioseqlm.downstream.journal import Journal
from bioseqlm.downstream.members.homologue import Homologue
from bioseqlm.downstream.members.member import RESIDUES_AT_ONCE
from bioseqlm.downstream.members.states import Embeddings, States
from bioseqlm.downstream.workbench import Fitted, Workbench
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.settings import STRICT
from bioseqlm.training.config import TrainingConfig

LEAST_SHARE = 1 / 3  # of the time, for what must be trained, however long the rest takes

_TRAINING_COST = 3.5  # of a training pass, in embedding passes
_REPORT_SECONDS = 5
_TIMED_RESIDUES = 4096


@dataclass(frozen=True)
class Limits:
    __pydantic_config__ = STRICT

    max_minutes: PositiveFloat
    max_epochs: PositiveInt
    learning_rate: PositiveFloat | None

    def applied_to(self, config: TrainingConfig, minutes: float) -> TrainingConfig:
        rate = self.learning_rate or config.learning_rate
        return replace(config, learning_rate=rate, max_minutes=minutes, max_epochs=self.max_epochs)


def embedding_rate(source: Embeddings, corpus: Corpus) -> float:
    """Residues per second."""
    source.compute(corpus.head(64))  # the first call also prepares the weights
    sample, started = corpus.head(_TIMED_RESIDUES), time.monotonic()
    source.compute(sample)
    return len(sample.tokens) / (time.monotonic() - started)


@dataclass
class Budget:
    """In seconds. Of the test set it knows only the size."""

    total: float
    bench: Workbench
    journal: Journal
    residues_per_second: float
    scored_residues: int

    def left(self) -> float:
        """After setting aside the time to score the members so far, and at least one model."""
        scoring = sum(fitted.details["scoring_seconds"] for fitted in self.journal.fitted.values())
        scoring += max(1, self._models) * self.embedding(self.scored_residues)
        return self.total - self.journal.seconds - scoring - min(_REPORT_SECONDS, self.total / 10)

    def embedding(self, residues: float) -> float:
        return residues / self.residues_per_second

    def validating(self) -> float:
        return self.embedding(self.bench.valid.residues)

    def scoring_another_model(self) -> float:
        return self.embedding(self.scored_residues) if self._models else 0.0

    def tuning_once(self) -> float:
        """One pass of training, one of validation and one over the test set."""
        return (
            self.embedding(_TRAINING_COST * self.bench.train.residues + self.scored_residues)
            + self.validating()
        )

    def scoring(self, fitted: Fitted) -> float:
        """For the test set, beside any pass of a model."""
        valid = self.bench.valid
        if isinstance(fitted.member.features, States):
            return 0.0
        if isinstance(fitted.member.features, Homologue):  # it would remember a sample
            return fitted.details["seconds"] * self.scored_residues / valid.residues
        sample, started = valid.corpus.head(RESIDUES_AT_ONCE), time.monotonic()
        fitted.member.outputs(sample)
        return (time.monotonic() - started) * self.scored_residues / len(sample.tokens)

    @property
    def _models(self) -> int:
        features = (fitted.member.features for fitted in self.journal.fitted.values())
        return len({states.source for states in features if isinstance(states, States)})

"""Spends the time on baselines and methods, one member after another. A finished one is never redone."""

import logging
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from pydantic import PositiveFloat, PositiveInt

from bioseqlm.downstream import baselines
from bioseqlm.downstream.head_fitting import affordable_validations
from bioseqlm.downstream.journal import Journal
from bioseqlm.downstream.members.states import Embeddings, States
from bioseqlm.downstream.metrics import main_metric
from bioseqlm.downstream.probing import Probes, frozen_embeddings
from bioseqlm.downstream.tuning import default_training, tune
from bioseqlm.downstream.workbench import Fitted, Workbench
from bioseqlm.errors import Diverged
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.options import Method
from bioseqlm.sequences import homology
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.settings import STRICT
from bioseqlm.training.config import TrainingConfig

log = logging.getLogger(__name__)

_TRAINING_COST = 3.5  # of a training pass, in embedding passes
_LEAST_SHARE = 1 / 3  # of the time, to share out however long the rest takes
_LEAST_SECONDS = 1.5  # for a step that may be left out
_REPORT_SECONDS = 5
_LARGEST_FULLY_TUNED = 10**8  # weights; past that, `auto` tries LoRA first
_MOST_TUNING_SHARE = 0.5  # of the time, for one pass; or `auto` leaves it all to the probes
_TIMED_RESIDUES = 4096
_NO_TIME = "for lack of time"

# How the time that is left is shared out. Most steps end sooner, and pass on the rest.
_CLAIMS = {"one-hot-mlp": 5, "cnn": 10, "word2vec": 3, "rnn": 5}
_HEAD_CLAIMS = {"mlp": 5, "sites": 8, "attention": 5, "convolution": 18}
_EMBEDDING_CLAIM = 75
_TUNING_CLAIM = 90


@dataclass(frozen=True)
class Limits:
    __pydantic_config__ = STRICT

    max_minutes: PositiveFloat
    max_epochs: PositiveInt
    learning_rate: PositiveFloat | None

    def applied_to(self, config: TrainingConfig, minutes: float) -> TrainingConfig:
        rate = self.learning_rate or config.learning_rate
        return replace(config, learning_rate=rate, max_minutes=minutes, max_epochs=self.max_epochs)


class _Step(NamedTuple):
    name: str
    fit: Callable[[float], Fitted]  # within so many seconds
    claim: float = 0.0
    least_seconds: float = 0.0  # with less, it is left out


def is_method(name: str) -> bool:
    """Whether the member of that name uses the pretrained model. The others are baselines."""
    return name.startswith("probe-") or name in ("lora", "full")


def embedding_rate(source: Embeddings, corpus: Corpus) -> float:
    """Residues per second."""
    source.compute(corpus.head(64))  # the first call also prepares the weights
    sample, started = corpus.head(_TIMED_RESIDUES), time.monotonic()
    source.compute(sample)
    return len(sample.tokens) / (time.monotonic() - started)


class Search:
    """Of the test set it knows only the size, so as to leave time for scoring it."""

    def __init__(
        self,
        bench: Workbench,
        base: Embeddings,
        journal: Journal,
        limits: Limits,
        residues_per_second: float,
        scored_residues: int,
    ) -> None:
        self._bench, self._journal, self._limits = bench, journal, limits
        self._model, self._probes, self._fitted = base.model, Probes(bench, base), journal.fitted
        self._rate, self._scored_residues = residues_per_second, scored_residues

    def run(self, method: Method, wanted: Collection[str]) -> None:
        """`wanted` are the choices of --baselines."""
        self._run_cheap_baselines()
        is_probing = method in ("auto", "probe")
        is_large = self._model.parameter_count() > _LARGEST_FULLY_TUNED
        tunings = {"auto": ["lora", "full"] if is_large else ["full", "lora"], "probe": []}.get(
            method, [method]
        )
        # Settled before the probes take their time, which depends on it.
        is_open = method == "auto" and "probe-linear" not in self._fitted
        if is_open and self._least_for_tuning() > _MOST_TUNING_SHARE * self._left(passes=1):
            log.info("No time to fine-tune: that takes %.1f minutes or more.", self._least_for_tuning() / 60)
            for name in tunings:
                self._journal.leave_out(name, _NO_TIME)
        tunings = [name for name in tunings if name not in self._journal.left_out]

        steps = self._learned_baselines(wanted)
        if is_probing:
            probe = partial(self._probe, self._probes)
            heads = [
                _Step(f"probe-{head}", partial(probe, head), _HEAD_CLAIMS[head], _LEAST_SECONDS)
                for head in self._probes.heads
            ]
            steps = [_Step("probe-linear", partial(probe, "linear"), _EMBEDDING_CLAIM), *steps, *heads]
        if tunings:
            steps.append(self._tuning_step(tunings[0], may_be_left_out=method == "auto"))
        # The control repeats the best method, and may take as long.
        has_control = not {"auto", "all", "untrained"}.isdisjoint(wanted)
        is_asked = not {"all", "untrained"}.isdisjoint(wanted)
        spare_claim = max(step.claim for step in steps) if is_asked else 0
        for index, step in enumerate(steps):
            self._run(step, step.claim / (sum(later.claim for later in steps[index:]) + spare_claim))
        if has_control:
            self._run(self._control_step(is_asked), 1.0)
        for name in tunings[1:]:
            self._run(self._tuning_step(name, may_be_left_out=True), 1.0)

    def _run_cheap_baselines(self) -> None:
        bench = self._bench
        self._run(_Step("k-mers", partial(baselines.kmers, bench)))
        if baselines.suits_one_hot(bench):
            self._run(_Step("one-hot", partial(baselines.one_hot, bench)))
        if bench.train.residues <= homology.MOST_RESIDUES:
            self._run(_Step("homologue", partial(baselines.homologue, bench)))

    def _learned_baselines(self, wanted: Collection[str]) -> list[_Step]:
        fits = {"word2vec": baselines.word2vec, "rnn": baselines.rnn, "cnn": baselines.cnn}
        if baselines.suits_one_hot(self._bench):
            fits = {"one-hot-mlp": baselines.one_hot_mlp} | fits
        asked = set(fits) if "all" in wanted else set(wanted)
        return [
            _Step(name, partial(fit, self._bench), _CLAIMS[name], 0 if name in asked else _LEAST_SECONDS)
            for name, fit in fits.items()
            if name in asked or "auto" in wanted
        ]

    def _probe(self, probes: Probes, head: str, seconds: float) -> Fitted:
        started = time.monotonic()
        if not probes.is_embedded:
            # After a restart, the cache gives back in moments what the linear probe had time for.
            probes.embed(seconds if head == "linear" else seconds / 2, self._rate)
        return probes.fit(head, max(seconds - (time.monotonic() - started), seconds / 4))

    def _tuning_step(self, name: str, may_be_left_out: bool) -> _Step:
        least = self._least_for_tuning() if may_be_left_out else 0
        return _Step(name, partial(self._tune, self._model, name), _TUNING_CLAIM, least)

    def _least_for_tuning(self) -> float:
        """One pass of training, one of validation and one over the test set."""
        residues = _TRAINING_COST * self._bench.train.residues + self._bench.valid.residues
        return (residues + self._scored_residues) / self._rate

    def _tune(self, model: LanguageModel, method: str, seconds: float) -> Fitted:
        validation = self._bench.valid.residues / self._rate
        # The time includes the new model's pass over the test set, unless that is set aside already.
        test = self._scored_residues / self._rate if self._model_passes() else 0
        seconds = max(seconds - test - validation, seconds * _LEAST_SHARE)
        config = default_training(model, self._bench.train.corpus, lora=method == "lora")
        config = self._limits.applied_to(config, seconds / 60)
        return tune(self._bench, model, method == "lora", config, affordable_validations(seconds, validation))

    def _control_step(self, is_asked: bool) -> _Step:
        best = min(
            filter(is_method, self._fitted), key=lambda name: self._bench.loss(self._fitted[name].outputs)
        )
        needed = self._fitted[best].details["seconds"]
        if best.startswith("probe-"):
            # Its own time leaves out the embedding, or had it from the cache.
            read = self._fitted[best].details["training_share"] * self._bench.train.residues
            needed = needed * (best != "probe-linear") + (read + self._bench.valid.residues) / self._rate

        def fit(seconds: float) -> Fitted:
            model = LanguageModel.new(self._model.config, self._model.tokenizer, self._bench.seed)
            if best.startswith("probe-"):
                probes = Probes(self._bench, frozen_embeddings(model, self._bench.runtime, None))
                probes.embed(max(seconds, needed), self._rate)
                fitted = probes.fit(best.removeprefix("probe-"), seconds)
            else:
                # An adapter cannot do much with random weights, so all of them train.
                fitted = self._tune(model, "full", max(seconds, needed))
            return fitted._replace(details={"repeats": best} | fitted.details)

        return _Step(
            "untrained", fit, least_seconds=0 if is_asked else needed + self._scored_residues / self._rate
        )

    def _run(self, step: _Step, share: float = 1.0) -> None:
        if step.name in self._fitted or step.name in self._journal.left_out:
            return
        seconds = share * self._left(passes=max(1, self._model_passes()))
        folder = self._bench.folder
        # A checkpoint is this step's, since all before it are finished or left out.
        if seconds < step.least_seconds and not folder.checkpoint():
            self._journal.leave_out(step.name, _NO_TIME)
            return
        seconds = max(
            seconds, share * _LEAST_SHARE * 60 * self._limits.max_minutes * (not step.least_seconds)
        )
        started = time.monotonic()
        try:
            fitted = step.fit(max(seconds, 1e-3))
            score = self._bench.score(fitted.outputs)
        except Diverged as error:
            if not step.least_seconds:
                raise
            log.warning("%s: %s It is left out.", step.name, error)
            folder.remove_checkpoints()
            self._journal.leave_out(step.name, "since training diverged")
            return
        fitted.details["seconds"] = time.monotonic() - started
        fitted.details["scoring_seconds"] = self._scoring_seconds(step.name, fitted)
        metric = main_metric(self._bench.task)
        log.info("%s: validation %s %.3f, in %.0f s.", step.name, metric, score, fitted.details["seconds"])
        folder.remove_checkpoints()
        self._journal.add(step.name, fitted)

    def _left(self, passes: int) -> float:
        """After setting aside the time to score the members so far, with so many passes of a model."""
        scoring = sum(fitted.details["scoring_seconds"] for fitted in self._fitted.values())
        scoring += passes * self._scored_residues / self._rate
        budget = 60 * self._limits.max_minutes
        return budget - self._journal.seconds - scoring - min(_REPORT_SECONDS, budget / 10)

    def _model_passes(self) -> int:
        features = (fitted.member.features for fitted in self._fitted.values())
        return len({states.source for states in features if isinstance(states, States)})

    def _scoring_seconds(self, name: str, fitted: Fitted) -> float:
        """For the test set, beside any pass of a model."""
        valid = self._bench.valid
        if isinstance(fitted.member.features, States):
            return 0.0
        if name == "homologue":  # it remembers these sequences
            return fitted.details["seconds"] * self._scored_residues / valid.residues
        sample, started = valid.corpus.head(8 * _TIMED_RESIDUES), time.monotonic()
        fitted.member.outputs(sample)
        return (time.monotonic() - started) * self._scored_residues / len(sample.tokens)

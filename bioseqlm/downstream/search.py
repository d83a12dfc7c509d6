"""Spends the time on baselines and methods, one member after another. A finished one is never redone."""

import logging
import math
import time
from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple

import torch

from bioseqlm.downstream import baselines
from bioseqlm.downstream.budget import LEAST_SHARE, Budget, Limits
from bioseqlm.downstream.head_fitting import affordable_validations
from bioseqlm.downstream.members.states import Embeddings
from bioseqlm.downstream.metrics import main_metric
from bioseqlm.downstream.probing import Probes, frozen_embeddings
from bioseqlm.downstream.tuning import default_training, tune
from bioseqlm.downstream.workbench import Fitted
from bioseqlm.errors import BioseqlmError, Diverged
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.options import Method
from bioseqlm.reports.names import METRIC_NAMES
from bioseqlm.sequences import homology

log = logging.getLogger(__name__)

_LEAST_SECONDS = 1.5  # for a step that may be left out
_LARGEST_FULLY_TUNED = 5e6  # weights; past that, LoRA does as well, and `auto` tries it first
_MOST_TUNING_SHARE = 0.5  # of the time, for one pass; or `auto` leaves it all to the probes
_CHEAP_SHARE = 0.1  # of the time, for each cheap baseline
_NO_TIME = "for lack of time"

# How the time that is left is shared out. Most steps end sooner, and pass on the rest.
_BASELINE_CLAIMS = {"one-hot-mlp": 5, "cnn": 10, "word2vec": 3, "rnn": 5}
_HEAD_CLAIMS = {"linear": 75, "mlp": 5, "sites": 8, "attention": 5, "convolution": 18}  # the first embeds
_TUNING_CLAIM = 90


class _Step(NamedTuple):
    name: str
    fit: Callable[[float], Fitted]  # within so many seconds
    claim: float = 0.0
    least_seconds: float = 0.0  # with less, it is left out; with 0, it never is


def is_method(name: str) -> bool:
    """Whether the member of that name uses the pretrained model. The others are baselines."""
    return name.startswith("probe-") or name in ("lora", "full")


class Search:
    def __init__(self, base: Embeddings, budget: Budget, limits: Limits) -> None:
        self._model, self._budget, self._limits = base.model, budget, limits
        self._bench, self._journal = budget.bench, budget.journal
        self._probes = Probes(self._bench, base)

    def run(self, method: Method, wanted: Collection[str]) -> None:
        """`wanted` are the choices of --baselines."""
        for step in self._cheap_baselines():
            self._run(step, _CHEAP_SHARE)
        tunings = self._tunings(method)
        probes = self._probe_steps() if method in ("auto", "probe") else []
        steps = [*probes[:1], *self._learned_baselines(wanted), *probes[1:], *tunings[:1]]
        # The control repeats a method, and may take as long.
        asks_control = "all" in wanted or "untrained" in wanted
        control_claim = max(step.claim for step in steps) if asks_control else 0
        for index, step in enumerate(steps):
            self._run(step, step.claim / (sum(later.claim for later in steps[index:]) + control_claim))
        if asks_control or "auto" in wanted:
            self._run(self._control(asks_control), 1.0)
        for step in tunings[1:]:
            self._run(step, 1.0)

    def _cheap_baselines(self) -> list[_Step]:
        fits = {"k-mers": baselines.kmers}
        if baselines.suits_one_hot(self._bench):
            fits["one-hot"] = baselines.one_hot
        if self._bench.train.residues <= homology.MOST_RESIDUES:
            fits["homologue"] = baselines.homologue
        return [_Step(name, partial(fit, self._bench)) for name, fit in fits.items()]

    def _learned_baselines(self, wanted: Collection[str]) -> list[_Step]:
        fits = {"word2vec": baselines.word2vec, "rnn": baselines.rnn, "cnn": baselines.cnn}
        if baselines.suits_one_hot(self._bench):
            fits = {"one-hot-mlp": baselines.one_hot_mlp} | fits
        asked = set(fits) if "all" in wanted else set(wanted)
        return [
            _Step(
                name, partial(fit, self._bench), _BASELINE_CLAIMS[name], _LEAST_SECONDS * (name not in asked)
            )
            for name, fit in fits.items()
            if name in asked or "auto" in wanted
        ]

    def _probe_steps(self) -> list[_Step]:
        def fit(head: str, seconds: float) -> Fitted:
            started = time.monotonic()
            embed = partial(self._probes.embed_within, 0.9 * seconds, self._budget.residues_per_second)
            residues = self._journal.decided("embedded residues", embed)
            if not self._probes.is_embedded:  # after a restart, from the cache
                self._probes.embed(residues)
                started = time.monotonic()
            return self._probes.fit(head, max(seconds - (time.monotonic() - started), seconds / 10))

        return [
            _Step(
                f"probe-{head}", partial(fit, head), _HEAD_CLAIMS[head], _LEAST_SECONDS * (head != "linear")
            )
            for head in ("linear", *self._probes.heads)
        ]

    def _tunings(self, method: Method) -> list[_Step]:
        """The second gets only the time that is left over."""
        if method != "auto":
            return [] if method == "probe" else [_Step(method, partial(self._tune, method), _TUNING_CLAIM)]
        is_large = self._model.parameter_count() > _LARGEST_FULLY_TUNED
        names, least = ["lora", "full"] if is_large else ["full", "lora"], self._budget.tuning_once()
        # Settled before the probes take their time, which depends on it.
        if "probe-linear" not in self._journal.fitted and least > _MOST_TUNING_SHARE * self._budget.left():
            log.info("No time to fine-tune: one pass and its scoring take about %.1f minutes.", least / 60)
            for name in names:
                self._journal.leave_out(name, _NO_TIME)
        names = [name for name in names if name not in self._journal.left_out]
        return [_Step(name, partial(self._tune, name), _TUNING_CLAIM, least) for name in names]

    def _tune(self, method: str, seconds: float, model: LanguageModel | None = None) -> Fitted:
        model, validating = model or self._model, self._budget.validating()
        seconds = max(seconds - self._budget.scoring_another_model() - validating, seconds * LEAST_SHARE)
        config = default_training(model, self._bench.train.corpus, lora=method == "lora")
        config = self._limits.applied_to(config, seconds / 60)
        return tune(self._bench, model, method == "lora", config, affordable_validations(seconds, validating))

    def _control(self, is_asked: bool) -> _Step:
        """The best method that there is time to repeat, on the same network with random weights."""
        fitted, budget = self._journal.fitted, self._budget

        def cost(name: str) -> float:
            seconds, details = budget.scoring_another_model(), fitted[name].details
            if name.startswith("probe-"):  # its own time lacks the embedding, or had it from the cache
                seconds += budget.embedding(details["training_share"] * self._bench.train.residues)
                seconds += budget.validating()
            return seconds + details["seconds"] * (name != "probe-linear")

        ranked = sorted(filter(is_method, fitted), key=lambda name: self._bench.loss(fitted[name].outputs))
        affordable = (name for name in ranked if is_asked or cost(name) < budget.left())
        repeated = self._journal.decided("repeated method", lambda: next(affordable, ranked[0]))

        def fit(seconds: float) -> Fitted:
            model = LanguageModel.new(self._model.config, self._model.tokenizer, self._bench.seed)
            seconds = max(seconds, cost(repeated))
            if repeated.startswith("probe-"):
                probes = Probes(self._bench, frozen_embeddings(model, self._bench.runtime, None))
                deadline = time.monotonic() + seconds - budget.scoring_another_model()
                probes.embed(
                    math.ceil(fitted[repeated].details["training_share"] * self._bench.train.residues)
                )
                left = max(deadline - time.monotonic(), fitted[repeated].details["seconds"])
                control = probes.fit(repeated.removeprefix("probe-"), left)
            else:
                # An adapter can do little with random weights, so all of them train.
                control = self._tune("full", seconds, model)
            return control._replace(details={"repeats": repeated} | control.details)

        return _Step("untrained", fit, least_seconds=0 if is_asked else cost(repeated))

    def _run(self, step: _Step, share: float) -> None:
        if step.name in self._journal.fitted or step.name in self._journal.left_out:
            return
        seconds, folder = share * self._budget.left(), self._bench.folder
        if not step.least_seconds:
            seconds = max(seconds, share * LEAST_SHARE * self._budget.total)
        # A checkpoint is this step's, since all before it are finished or left out.
        if seconds < step.least_seconds and not folder.checkpoint():
            self._journal.leave_out(step.name, _NO_TIME)
            return
        started = time.monotonic()
        try:
            fitted = step.fit(max(seconds, step.least_seconds))
        except BioseqlmError as error:
            lacks_memory = isinstance(error.__cause__, torch.OutOfMemoryError)
            if not step.least_seconds or not (lacks_memory or isinstance(error, Diverged)):
                raise
            log.warning("%s: %s It is left out.", step.name, error)
            folder.remove_checkpoints()
            self._journal.leave_out(
                step.name, "for lack of memory" if lacks_memory else "since training diverged"
            )
            return
        fitted.details["seconds"] = time.monotonic() - started
        fitted.details["scoring_seconds"] = self._budget.scoring(fitted)
        folder.remove_checkpoints()
        self._journal.add(step.name, fitted)
        metric, score = METRIC_NAMES[main_metric(self._bench.task)], self._bench.score(fitted.outputs)
        log.info("%s: validation %s %.3f, in %.0f s.", step.name, metric, score, fitted.details["seconds"])

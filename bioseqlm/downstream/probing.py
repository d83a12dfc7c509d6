"""Heads on a frozen language model. They share one pass over the sequences."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from bioseqlm.downstream.designs import ATTENTION, CONVOLUTION, MLP, STATES_MLP
from bioseqlm.downstream.head_fitting import (
    MOST_LINEAR_RESIDUES,
    MOST_VALUES,
    Examples,
    fit_linear,
    fit_network,
)
from bioseqlm.downstream.members.array_cache import ArrayCache
from bioseqlm.downstream.members.member import RESIDUES_AT_ONCE
from bioseqlm.downstream.members.states import Embeddings, Pooling, States
from bioseqlm.downstream.tasks import Labelled
from bioseqlm.downstream.workbench import Fitted, Workbench
from bioseqlm.inference.runtime import Runtime
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.progress import progress_bar
from bioseqlm.sequences.corpus import Corpus

log = logging.getLogger(__name__)

_DESIGNS = {"sites": MLP, "mlp": STATES_MLP, "attention": ATTENTION, "convolution": CONVOLUTION}
_MOST_SITE_INPUTS = 4096
_ROWS_TO_CHOOSE = {False: 3000, True: 50_000}  # a layer and a pooling: sequences, or residues
# Whose states are kept one by one. Each part of them holds a file open.
_MOST_RESIDUES = 128 * RESIDUES_AT_ONCE
_MOST_RESIDUE_BYTES = 2**32


def frozen_embeddings(model: LanguageModel, runtime: Runtime, cache: ArrayCache | None) -> Embeddings:
    """The last layer is not always the best: it is shaped by the pretraining task."""
    layers = {math.ceil(share * model.config.layers) for share in (0.5, 0.75, 1)}
    return Embeddings(model, runtime, tuple(sorted(layers)), cache=cache)


class Probes:
    """`embed` comes first. It keeps pooled states of all the candidate layers, and the residues' of one."""

    def __init__(self, bench: Workbench, source: Embeddings) -> None:
        self._bench, self.source = bench, source
        self._train = bench.train
        self._train_rows: dict[States, list[np.ndarray]] = defaultdict(list)
        self._valid_rows: dict[States, list[np.ndarray]] = defaultdict(list)
        self._by_residue = [States(source, layer, "none") for layer in source.layers]
        poolings: tuple[Pooling, ...] = () if bench.task.per_residue else ("mean", "max")
        self._pooled = [States(source, layer, how) for layer in source.layers for how in poolings]
        fits_sites = 0 < len(bench.sites) * source.model.config.width <= _MOST_SITE_INPUTS
        self._by_site = [States(source, layer, "none", bench.sites) for layer in source.layers if fits_sites]
        self.is_embedded = False

    @property
    def heads(self) -> list[str]:
        """Beside the linear one."""
        for_sequences = ["sites"] * bool(self._by_site) + ["attention"] * bool(self._pooled)
        return ["mlp", *for_sequences, "convolution"]

    def embed_within(self, seconds: float, residues_per_second: float) -> int:
        """As many training residues as time and space allow. What is cached takes no time."""
        deadline, affordable = time.monotonic() + seconds, seconds * residues_per_second

        def has_time(residues: int) -> bool:
            return time.monotonic() + residues / residues_per_second < deadline

        return self.embed(affordable if affordable < RESIDUES_AT_ONCE else math.inf, has_time)

    def embed(self, most: float, has_time: Callable[[int], bool] = lambda _: True) -> int:
        """The validation set, and up to `most` training residues. Gives their number."""
        most_residues = min(_MOST_RESIDUES, _MOST_RESIDUE_BYTES // (2 * self.source.model.config.width))
        train = self._train.head(most, most_residues if self._train.per_residue else self._most_sequences)
        count = residues = 0
        with progress_bar("Embedding", self._bench.valid.residues + train.residues) as bar:
            for part in self._bench.valid.corpus.parts(RESIDUES_AT_ONCE):
                self._read(part, self._pooled + self._by_site + self._by_residue, self._valid_rows)
                bar.update(len(part.tokens))
            for part in train.corpus.parts(RESIDUES_AT_ONCE):
                if count and not has_time(len(part.tokens)):
                    break
                if residues >= MOST_LINEAR_RESIDUES and len(self._by_residue) > 1:
                    self._choose_layer(train.first(count))
                by_residue = self._by_residue if residues < most_residues else []
                self._read(part, self._pooled + self._by_site + by_residue, self._train_rows)
                count, residues = count + len(part), residues + len(part.tokens)
                bar.update(len(part.tokens))
        self._train, self.is_embedded = train.first(count), True
        if (share := residues / self._bench.train.residues) < 1:
            log.info("Time and space allow the probes a random %.3g%% of the training set.", 100 * share)
        return residues

    def fit(self, head: str, seconds: float) -> Fitted:
        if head in ("linear", "mlp") and self._pooled:
            features = self._best_pooled
        elif head == "sites":
            features = self._best_of(self._by_site, self._train)
        else:
            features = self._choose_layer(self._train)
        examples = self._examples(features, self._train)
        if head == "linear":
            fitted = fit_linear(self._bench, examples, seconds, with_curve=True)
        else:
            fitted = fit_network(self._bench, examples, _DESIGNS[head], seconds)
        pooling = "sites" if features.sites else features.pooling
        return fitted._replace(details={"layer": features.layer, "pooling": pooling} | fitted.details)

    @property
    def _most_sequences(self) -> int:
        rows = len(self._pooled) + len(self._by_site) * len(self._bench.sites)
        return int(2 * MOST_VALUES / (rows * self.source.model.config.width))

    @cached_property
    def _best_pooled(self) -> States:
        return self._best_of(self._pooled, self._train)

    def _choose_layer(self, train: Labelled) -> States:
        """The one layer whose residues are kept."""
        if len(self._by_residue) > 1:
            means = [features for features in self._pooled if features.pooling == "mean"]
            layer = self._best_of(means or self._by_residue, train).layer
            for features in [features for features in self._by_residue if features.layer != layer]:
                self._by_residue.remove(features)
                del self._train_rows[features], self._valid_rows[features]
        return self._by_residue[0]

    def _best_of(self, candidates: Iterable[States], train: Labelled) -> States:
        """By a linear head on a sample."""
        bench, sample = self._bench, train.head(rows=_ROWS_TO_CHOOSE[train.per_residue])

        def loss(features: States) -> float:
            return bench.loss(fit_linear(bench, self._examples(features, sample), seconds=0).outputs)

        return min(candidates, key=loss)

    def _examples(self, features: States, train: Labelled) -> Examples:
        rows = self._train_rows[features][: len(train)]
        return Examples(features, train.first(len(rows)), rows, self._valid_rows[features])

    @staticmethod
    def _read(part: Corpus, wanted: Iterable[States], rows: dict[States, list[np.ndarray]]) -> None:
        for features in wanted:
            rows[features] += features(part)

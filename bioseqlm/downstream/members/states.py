"""A language model's states as features. One pass over the sequences serves all members that read them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import NonNegativeInt
from torch import Tensor
from tqdm import tqdm

from bioseqlm.downstream.members.array_cache import ArrayCache
from bioseqlm.downstream.members.member import RESIDUES_AT_ONCE, Rows, at_sites
from bioseqlm.inference.runner import Runner
from bioseqlm.inference.runtime import Runtime
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.nn.lora import merged
from bioseqlm.sequences.corpus import Corpus

Pooling = Literal["none", "mean", "max"]

_LARGEST_HALF = np.finfo(np.float16).max


class Embeddings:
    """Of `model` or, given an `adapter`, of the two merged. `layers` are all that may be asked for."""

    def __init__(
        self,
        model: LanguageModel,
        runtime: Runtime,
        layers: tuple[int, ...],
        adapter: Mapping[str, Tensor] | None = None,
        cache: ArrayCache | None = None,
    ) -> None:
        self.model, self.layers, self.adapter = model, layers, adapter
        self._runtime, self._cache = runtime, cache
        self._last: tuple[str, np.ndarray] = "", np.empty(0)

    def __call__(self, corpus: Corpus, layer: int, pooling: Pooling, sites: tuple[int, ...]) -> np.ndarray:
        """[residues, width] in fp16, which halves the cache; or pooled before that, [sequences, width]."""
        fingerprint = corpus.fingerprint()

        def compute() -> np.ndarray:
            if self._last[0] != fingerprint:
                self._last = fingerprint, self.compute(corpus)
            states, starts = self._last[1][self.layers.index(layer)], corpus.offsets[:-1]
            if pooling == "none" and not sites:
                return states.clip(-_LARGEST_HALF, _LARGEST_HALF).astype(np.float16)
            parts = np.split(states, starts[1:])
            if sites:
                return np.concatenate([at_sites(part, sites) for part in parts])
            pooled = [part.max(0) if pooling == "max" else part.mean(0, np.float64) for part in parts]
            return np.array(pooled, np.float32)

        if self._cache is None:
            return compute()
        array = self._cache.get((self._identity, fingerprint, layer, pooling, sites), compute)
        # A mapped array holds its file open, which only the large ones are worth.
        return array if array.dtype == np.float16 else array.copy()

    def compute(self, corpus: Corpus) -> np.ndarray:
        """[layers, residues, width]"""
        states = np.empty((len(self.layers), len(corpus.tokens), self.model.config.width), np.float32)
        pieces = self._runner.pieces(corpus, range(len(corpus)), tqdm(disable=True))
        for piece, rows in self._runner.states(pieces, self.layers):
            start = corpus.offsets[piece.sequence] + piece.window.keep_start
            states[:, start : start + len(rows)] = rows.swapaxes(0, 1)
        return states

    @cached_property
    def _runner(self) -> Runner:
        return Runner(merged(self.model, self.adapter) if self.adapter else self.model, self._runtime)

    @cached_property
    def _identity(self) -> str:
        assert not self.adapter, "only a base model's states are cached"
        return repr((self.model.fingerprint(), self.model.config, self.model.tokenizer, self._runtime))


@dataclass(frozen=True)
class States:
    source: Embeddings
    layer: int
    pooling: Pooling
    sites: tuple[NonNegativeInt, ...] = ()  # if given, only these positions, side by side in one row

    def __call__(self, corpus: Corpus) -> Rows:
        rows: list[np.ndarray] = []
        for part in corpus.parts(RESIDUES_AT_ONCE):
            states = self.source(part, self.layer, self.pooling, self.sites)
            rows += np.split(states, len(part) if len(states) == len(part) else part.offsets[1:-1])
        return rows

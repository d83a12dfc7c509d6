"""A smoothed n-gram model: what counting short words achieves, and a language model has to beat."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bioseqlm.sequences.alphabets import LETTERS
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.sequences.tokenizer import Tokenizer

MOST_COUNTED = 2**25  # residues; more would hardly change a table of this size
_LARGEST_TABLE = 2**21  # order 8 for nucleotides, and 3 for proteins
# How many counts' worth of trust each order puts in the one below it.
_SMOOTHINGS = (1.0, 10.0, 100.0, 1000.0)
_PIECE = 2**20


@dataclass(frozen=True, eq=False)
class NGram:
    """Its symbols are the standard letters, and one more for all others and for "before the start"."""

    tokenizer: Tokenizer
    table: np.ndarray  # [symbols] * (order + 1): the log-probability of the last, given those before it

    @staticmethod
    def shape(tokenizer: Tokenizer, order: int) -> tuple[int, ...]:
        return (len(tokenizer.standard_ids) + 1,) * min(order + 1, 32)

    @classmethod
    def fit(
        cls, tokenizer: Tokenizer, training: Iterable[np.ndarray], held_out: Iterable[np.ndarray]
    ) -> "NGram":
        """With the order and smoothing that predict `held_out` best."""
        seen, unseen = _count_words(tokenizer, training), _count_words(tokenizer, held_out)
        tables = (table for smoothing in _SMOOTHINGS for table in _tables(seen, smoothing))
        asked = {length: _last(unseen, length) for length in range(1, unseen.ndim + 1)}
        return cls(
            tokenizer, max(tables, key=lambda table: np.sum(table * asked[table.ndim])).astype(np.float32)
        )

    @property
    def order(self) -> int:
        """How many earlier residues a prediction depends on."""
        return self.table.ndim - 1

    def loss(self, corpus: Corpus, sequence: int, residues: np.ndarray, two_sided: bool) -> float:
        """The summed loss in nats of some residues of a sequence, given those before, or all the others."""
        if not len(residues):
            return 0.0
        order, symbols, table = self.order, len(self.table), self.table.ravel()
        first = max(0, residues.min() - order)
        tokens = corpus[sequence][first : residues.max() + order + 1]
        residues, codes = residues - first, self._codes[tokens]
        words = _words(codes, order, symbols)
        if two_sided:
            # Each candidate is scored by every word that it would be part of.
            ends = residues[:, None] + np.arange(order + 1)
            counts = ends < len(tokens)
            ends = np.where(counts, ends, residues[:, None])
            counts &= tokens[ends] != self.tokenizer.unknown_id
            changes = np.arange(symbols) - codes[residues][:, None]
            candidates = (
                words[ends][..., None] + changes[:, None] * symbols ** (ends - ends[:, :1])[..., None]
            )
            scores = (table[candidates] * counts[..., None]).sum(1, np.float64)
            chosen = scores[np.arange(len(scores)), codes[residues]] - np.logaddexp.reduce(scores, axis=1)
        else:
            chosen = table[words[residues]]
        # The rare letters share one symbol's probability.
        rare = np.count_nonzero(codes[residues] == symbols - 1)
        return float(rare * np.log(len(LETTERS[self.tokenizer.alphabet].rare)) - chosen.sum(dtype=np.float64))

    @cached_property
    def _codes(self) -> np.ndarray:
        return _symbol_codes(self.tokenizer)


@dataclass(frozen=True)
class CrossFitted:
    """For a model whose training data we lack: each half of a corpus is predicted from the other."""

    middle: int
    for_first: NGram
    for_second: NGram

    @classmethod
    def of(cls, corpus: Corpus) -> "CrossFitted":
        middle = len(corpus.tokens) // 2
        cuts = np.union1d(corpus.offsets, middle)

        def half(start: int, stop: int) -> list[np.ndarray]:
            stop = min(stop, start + MOST_COUNTED)
            return np.split(corpus.tokens[start:stop], cuts[(start < cuts) & (cuts < stop)] - start)

        first, second = half(0, middle), half(middle, len(corpus.tokens))
        return cls(
            middle, NGram.fit(corpus.tokenizer, second, first), NGram.fit(corpus.tokenizer, first, second)
        )

    @property
    def order(self) -> int:
        return max(self.for_first.order, self.for_second.order)

    def loss(self, corpus: Corpus, sequence: int, residues: np.ndarray, two_sided: bool) -> float:
        early = corpus.offsets[sequence] + residues < self.middle
        parts = (self.for_first, residues[early]), (self.for_second, residues[~early])
        return sum(ngram.loss(corpus, sequence, part, two_sided) for ngram, part in parts)


def _symbol_codes(tokenizer: Tokenizer) -> np.ndarray:
    codes = np.full(256, len(tokenizer.standard_ids))
    codes[tokenizer.standard_ids] = np.arange(len(tokenizer.standard_ids))
    return codes


def _words(codes: np.ndarray, order: int, symbols: int) -> np.ndarray:
    """The index in a flat table of the word that ends at each residue."""
    padded = np.concatenate([np.full(order, symbols - 1), codes])
    return sliding_window_view(padded, order + 1) @ symbols ** np.arange(order, -1, -1)


def _count_words(tokenizer: Tokenizer, sequences: Iterable[np.ndarray]) -> np.ndarray:
    """Of the highest order. Words that end in an unknown residue are left out, as in a model's loss."""
    codes, symbols = _symbol_codes(tokenizer), len(tokenizer.standard_ids) + 1
    order = int(np.log(_LARGEST_TABLE) / np.log(symbols)) - 1
    gap = np.full(order, tokenizer.unknown_id, np.uint8)
    flat = np.concatenate([gap, *(part for sequence in sequences for part in (sequence, gap))])
    counts = np.zeros(symbols ** (order + 1))
    for start in range(0, len(flat), _PIECE):
        tokens = flat[start : start + order + _PIECE]
        words = _words(codes[tokens], order, symbols)[order:]
        counts += np.bincount(words[tokens[order:] != tokenizer.unknown_id], minlength=len(counts))
    return counts.reshape(NGram.shape(tokenizer, order))


def _last(counts: np.ndarray, length: int) -> np.ndarray:
    """The counts of the words' last `length` symbols."""
    return counts.reshape(-1, *counts.shape[:length]).sum(0)


def _tables(counts: np.ndarray, smoothing: float) -> Iterator[np.ndarray]:
    """The table of each order from 0 up, each drawn towards the one before."""
    probabilities = np.array(1 / len(counts))
    for length in range(1, counts.ndim + 1):
        seen, trust = _last(counts, length), 1.0 if length == 1 else smoothing
        probabilities = (seen + trust * probabilities) / (seen.sum(-1, keepdims=True) + trust)
        yield np.log(probabilities)

"""Finds the sequences that share many short words with a query, without looking at the others."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bioseqlm.sequences.alignment import Pieces
from bioseqlm.sequences.alphabets import LETTERS

_HOLDERS_PER_WORD = 32  # a large family links up through its first members, and a repeat costs little
_MOST_FOUND = 32  # the aligner scores this many at once


class WordIndex:
    def __init__(self, targets: Pieces) -> None:
        letters = LETTERS["protein" if targets.is_protein else "dna"].standard
        self._size = 5 if targets.is_protein else 12
        self._place_values = len(letters) ** np.arange(self._size)
        possible_words = len(letters) ** self._size
        # So low that a word with an unknown residue comes out negative.
        self._codes = np.full(256, -possible_words)
        self._codes[list(letters.encode())] = np.arange(len(letters))

        entries = np.concatenate([self._words(text) << 32 | i for i, text in enumerate(targets.texts)])
        entries.sort()
        self._holders = entries.astype(np.int32)
        entries >>= 32
        self._ends = np.bincount(entries + 1, minlength=possible_words + 1).cumsum(dtype=np.int32)

    def sharing_most(self, query: bytes) -> np.ndarray:
        words = self._words(query)
        places = self._ends[words, None] + np.arange(_HOLDERS_PER_WORD)
        targets, shared = np.unique(
            self._holders[places[places < self._ends[words + 1, None]]], return_counts=True
        )
        return targets[np.argsort(-shared, kind="stable")[:_MOST_FOUND]]

    def _words(self, text: bytes) -> np.ndarray:
        """The numbers of its distinct words."""
        if len(text) < self._size:
            return np.empty(0, np.int64)
        words = (
            sliding_window_view(self._codes[np.frombuffer(text, np.uint8)], self._size) @ self._place_values
        )
        return np.unique(words[words >= 0])

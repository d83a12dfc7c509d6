"""Recognises a library of variants of one sequence, in which everything is related to everything."""

import numpy as np

from bioseqlm.sequences.corpus import Corpus

_LEAST_VARIANTS = 0.9  # of the sequences
_MOST_MUTATED = 0.2  # of a variant's positions
_SAMPLED_RESIDUES = 10**6  # to find the consensus


def mutated_positions(corpus: Corpus) -> list[np.ndarray] | None:
    """Where each sequence differs from the consensus, from 0; or None if they are no library.

    A sequence of another length is not aligned, and gets no positions.
    """
    length = int(np.median(corpus.lengths))
    alike = np.flatnonzero(corpus.lengths == length)
    if len(alike) < _LEAST_VARIANTS * len(corpus):
        return None
    size = min(len(alike), max(10, _SAMPLED_RESIDUES // length))
    sample = np.stack(
        [corpus[index] for index in np.random.default_rng(0).choice(alike, size, replace=False)]
    )
    consensus = np.argmax([(sample == token).sum(0) for token in range(len(corpus.tokenizer))], axis=0)
    if np.quantile((sample != consensus).mean(1), _LEAST_VARIANTS) > _MOST_MUTATED:
        return None
    return [np.flatnonzero(len(tokens) == length and tokens != consensus) for tokens in corpus]

"""Which residues are hidden from a model, in training and in evaluation."""

from typing import NamedTuple

import numpy as np

from bioseqlm.sequences.tokenizer import Tokenizer

MASKED_SHARE = 0.15
MOST_SPANS = 32  # in a window; beyond that, the spans grow longer
_MEAN_SPAN = 3


def choose_masked(
    tokens: np.ndarray, unknown_id: int, rng: np.random.Generator, share: float = MASKED_SHARE
) -> np.ndarray:
    """Sorted indices of a share of the known residues, and of at least one if any is known."""
    known = np.flatnonzero(tokens != unknown_id)
    count = max(1, round(share * len(known)))
    return np.sort(rng.permutation(known)[:count])


class Noised(NamedTuple):
    source: np.ndarray  # the tokens, with one mark in place of each hidden span
    target: np.ndarray  # what a decoder should write
    hidden: np.ndarray  # the indices of the hidden residues among the tokens
    places: np.ndarray  # and in `target`


def hide_spans(
    tokens: np.ndarray, among: range, tokenizer: Tokenizer, sentinels: bool, rng: np.random.Generator
) -> Noised:
    """Hide 15% of the residues `among` the tokens, in spans that do not touch.

    With `sentinels`, the marks are numbered and the target is each mark and its span. Without, the mark
    is <mask> and the target is all of `tokens`.
    """
    total = max(1, round(MASKED_SHARE * len(among)))
    count = int(np.clip(round(total / _MEAN_SPAN), 1, MOST_SPANS))
    # Each span's first index among the hidden residues, and how many visible ones come before it.
    firsts = np.append(0, np.sort(rng.choice(total - 1, count - 1, replace=False)) + 1)
    visible = among.start + np.sort(rng.choice(len(among) - total + 1, count, replace=False))
    spans = np.repeat(np.arange(count), np.diff(firsts, append=total))
    hidden = visible[spans] + np.arange(total)
    marks = tokenizer.sentinel_ids[:count] if sentinels else tokenizer.mask_id
    source = np.insert(np.delete(tokens, hidden), visible, marks)
    if not sentinels:
        return Noised(source, tokens, hidden, hidden)
    return Noised(source, np.insert(tokens[hidden], firsts, marks), hidden, np.arange(total) + spans + 1)

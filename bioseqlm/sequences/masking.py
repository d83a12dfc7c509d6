"""Which residues a masked model is asked for, in training and in evaluation."""

import numpy as np

MASKED_SHARE = 0.15


def choose_masked(tokens: np.ndarray, unknown_id: int, rng: np.random.Generator) -> np.ndarray:
    """Sorted indices of 15% of the known residues, and of at least one if any is known."""
    known = np.flatnonzero(tokens != unknown_id)
    count = max(1, round(MASKED_SHARE * len(known)))
    return np.sort(rng.permutation(known)[:count])

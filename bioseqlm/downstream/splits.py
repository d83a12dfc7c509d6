"""Which rows train, which choose the settings, and which give the score."""

from collections.abc import Sequence

import numpy as np

from bioseqlm.downstream.tasks import Labelled
from bioseqlm.errors import BioseqlmError, shortened

_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "val", "dev", "validation"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# Dealt round and round. Training comes first, so that the rarest class gets there.
_DEALING_ORDER = ("train", "train", "valid", "train", "test", "train", "train", "train", "train", "train")


def parse_split(text: str, place: str) -> str:
    if text.lower() not in _SPELLINGS:
        raise BioseqlmError(f"{place}: the split is {shortened(text)!r}. Write train, valid or test.")
    return _SPELLINGS[text.lower()]


def complete_splits(
    data: Labelled, given: Sequence[str] | None, by_class: bool, source: str, rng: np.random.Generator
) -> np.ndarray:
    """The split of each sequence. The user's are kept; what they lack is drawn at random.

    Identical sequences are never drawn apart.
    """
    splits = np.array(["train"] * len(data) if given is None else given, dtype="U5")
    if "train" not in splits:
        raise BioseqlmError(f"{source} has no labelled row in the train split. Mark some rows as train.")
    if "valid" in splits:
        return splits

    training = np.flatnonzero(splits == "train")
    originals, groups = np.unique(data.corpus.select(training).first_copies(), return_inverse=True)
    if len(originals) < len(_DEALING_ORDER):
        raise BioseqlmError(
            f"{source} has {len(originals)} distinct labelled sequences to split, and that takes "
            f"{len(_DEALING_ORDER)}. Add rows, cut long sequences into pieces, or mark train, valid and "
            "test rows in a split column."
        )
    order = rng.permutation(len(originals))
    if by_class:
        order = order[np.argsort(data.targets[training[originals[order]]], kind="stable")]
    dealt = np.empty(len(order), "U5")
    dealt[order] = np.resize(_DEALING_ORDER, len(order))
    if given is not None:
        dealt[dealt == "test"] = "train"
    splits[training] = dealt[groups]
    return splits


def split_origin(given: Sequence[str] | None) -> str:
    return (
        "random" if given is None else "table" if "valid" in given else "table, with random validation rows"
    )

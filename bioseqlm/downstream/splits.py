"""Which rows of a table train, which choose the settings and which give the score; and what leaks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bioseqlm.downstream.dealing import SPLITS, draw_split, draw_validation
from bioseqlm.errors import BioseqlmError, check_seed, shortened
from bioseqlm.sequences import homology
from bioseqlm.sequences.corpus import Corpus

_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "val", "dev", "validation"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_MOST_AUDITED = 300


@dataclass(frozen=True)
class SplitOptions:
    seed: int
    identity: float | None = None
    column: str | None = None

    def __post_init__(self) -> None:
        check_seed(self.seed)
        if self.identity is not None and not 0 < self.identity <= 1:
            raise BioseqlmError(
                f"The identity cannot be {self.identity:g}. Give a share such as 0.3, up to 1."
            )


class Split(NamedTuple):
    """Indices of rows. `train` and `valid` are shuffled, so that any leading part is a fair sample."""

    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray  # empty if the table's own split has none
    origin: str


def parse_split(text: str, place: str) -> str:
    if text.lower() not in _SPELLINGS:
        raise BioseqlmError(f"{place}: the split is {shortened(text)!r}. Write train, valid or test.")
    return _SPELLINGS[text.lower()]


def complete_split(
    corpus: Corpus,
    given: Sequence[str] | None,
    classes: np.ndarray | None,
    source: str,
    options: SplitOptions,
) -> Split:
    """The user's split is kept, and what it lacks is drawn."""
    rng = np.random.default_rng(options.seed)
    if given is None:
        splits, _, origin = draw_split(corpus, classes, options.identity, source, rng)
        names = SPLITS[splits]
    else:
        if "train" not in given:
            raise BioseqlmError(f"{source} has no labelled row in the train split. Mark some rows as train.")
        names, origin = np.array(given, SPLITS.dtype), "table"
        if "valid" not in given:
            rows = np.flatnonzero(names == "train")
            drawn = draw_validation(
                corpus.select(rows), None if classes is None else classes[rows], source, rng
            )
            names[rows], origin = SPLITS[drawn], "table, with random validation rows"
    train, valid, test = (np.flatnonzero(names == name) for name in SPLITS)
    return Split(rng.permutation(train), rng.permutation(valid), test, origin)


def audit(corpus: Corpus, split: Split, options: SplitOptions) -> dict[str, Any]:
    """The split's sizes, and how many of the scored sequences have a copy or a relative in training."""
    scored, train = split.test if len(split.test) else split.valid, corpus.select(split.train)
    valid, relatives = corpus.select(split.valid), None
    if len(train.tokens) <= homology.MOST_RESIDUES:
        sample = corpus.select(np.random.default_rng(options.seed).permutation(scored)[:_MOST_AUDITED])
        identity = homology.DEFAULT_IDENTITY[corpus.tokenizer.alphabet]
        if options.identity not in (None, 1):
            identity = options.identity
        found = homology.have_relatives(sample, train, identity)
        relatives = {"identity": identity, "checked": len(found), "found": int(found.sum())}
    return {
        "origin": split.origin,
        "train": len(split.train),
        "valid": len(split.valid),
        "test": len(split.test),
        "scored_sequences_also_in_train": corpus.select(scored).count_also_in(train),
        "valid_sequences_also_in_train": valid.count_also_in(train),
        "test_sequences_also_in_valid": corpus.select(split.test).count_also_in(valid),
        "scored_sequences_with_relatives_in_train": relatives,
    }

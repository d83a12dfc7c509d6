"""Which rows of a table train, which choose the settings and which give the score; and what leaks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bioseqlm.downstream.dealing import SPLITS, draw_split, draw_validation
from bioseqlm.errors import BioseqlmError, check_seed, shortened
from bioseqlm.sequences import homology
from bioseqlm.sequences.corpus import Corpus

FEW_RELATIVES = 0.1  # of the test sequences

_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("valid", "val", "dev", "validation"), "valid"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_MOST_AUDITED = 300
_MOST_CLUSTERED_UNASKED = 2_000_000  # residues: about a minute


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
            pool, test = corpus.select(rows), np.flatnonzero(names == "test")
            identity = options.identity or _identity_apart(corpus, pool, test, options)
            drawn, how = draw_validation(
                pool, None if classes is None else classes[rows], identity, source, rng
            )
            names[rows], origin = SPLITS[drawn], f"table, with validation rows drawn {how}"
    train, valid, test = (np.flatnonzero(names == name) for name in SPLITS)
    return Split(rng.permutation(train), rng.permutation(valid), test, origin)


def audit(corpus: Corpus, split: Split, options: SplitOptions) -> dict[str, Any]:
    """The split's sizes, and how many of the scored sequences have a copy or a relative in training."""
    scored, train = split.test if len(split.test) else split.valid, corpus.select(split.train)
    valid = corpus.select(split.valid)
    return {
        "origin": split.origin,
        "train": len(split.train),
        "valid": len(split.valid),
        "test": len(split.test),
        "scored_sequences_also_in_train": corpus.select(scored).count_also_in(train),
        "valid_sequences_also_in_train": valid.count_also_in(train),
        "test_sequences_also_in_valid": corpus.select(split.test).count_also_in(valid),
        "scored_sequences_with_relatives_in_train": _relatives(corpus, scored, train, options),
    }


def _relatives(
    corpus: Corpus, rows: np.ndarray, train: Corpus, options: SplitOptions
) -> dict[str, Any] | None:
    """At the default identity or under it. At the split's own, a loose split would seem to leak nothing."""
    if len(train.tokens) > homology.MOST_RESIDUES:
        return None
    sample = corpus.select(np.random.default_rng(options.seed).permutation(rows)[:_MOST_AUDITED])
    identity = min(homology.DEFAULT_IDENTITY[corpus.tokenizer.alphabet], options.identity or 1)
    found = homology.have_relatives(sample, train, identity)
    return {"identity": identity, "checked": len(found), "found": int(found.sum())}


def _identity_apart(corpus: Corpus, train: Corpus, test: np.ndarray, options: SplitOptions) -> float:
    """Validation rows should be as new to the predictor as the test rows are. 1 stands for a random draw."""
    if not len(test) or len(train.tokens) > _MOST_CLUSTERED_UNASKED:
        return 1
    relatives = _relatives(corpus, test, train, options)
    return (
        relatives["identity"]
        if relatives and relatives["found"] < FEW_RELATIVES * relatives["checked"]
        else 1
    )

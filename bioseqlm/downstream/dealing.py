"""New splits, drawn so that the test set is as new to a predictor as its future queries will be."""

import logging
from typing import NamedTuple

import numpy as np
import pandas as pd

from bioseqlm.errors import BioseqlmError, counted
from bioseqlm.sequences import homology
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.sequences.libraries import mutated_positions

log = logging.getLogger(__name__)

SPLITS = np.array(["train", "valid", "test"])
_SHARES = np.array([0.8, 0.1, 0.1])
_SHARES_WITHOUT_TEST = np.array([0.9, 0.1, 0.0])
_FEWEST_SEQUENCES = 10
_FALLBACK_IDENTITIES = (0.6, 0.9, 1.0)
_MOSTLY_SINGLE = 0.8  # of a library's variants, for a split by position
_MOST_HELD_OUT = 0.75  # of a library's variants, for a split by mutation count


class Dealt(NamedTuple):
    splits: np.ndarray  # of each sequence: an index into SPLITS
    clusters: np.ndarray  # of each sequence, from 0; none lies in two splits
    origin: str


def draw_split(
    corpus: Corpus, classes: np.ndarray | None, identity: float | None, source: str, rng: np.random.Generator
) -> Dealt:
    """About 80/10/10, and so within each of the sequences' `classes` if they have any."""
    copies = _distinct(corpus, source)
    if identity != 1 and (positions := mutated_positions(corpus)) is not None:
        dealt = _by_position(positions, rng) or _by_mutation_count(positions, copies, rng)
        log.warning("%s holds variants of one consensus sequence, so the split is %s.", source, dealt.origin)
        return dealt
    if identity != 1 and len(corpus.tokens) > homology.MOST_RESIDUES:
        raise BioseqlmError(
            f"{source} has {len(corpus.tokens):,} residues, and a split by homology takes up to "
            f"{homology.MOST_RESIDUES:,}. Split it with another program, or at random with --identity 1."
        )
    default = homology.DEFAULT_IDENTITY[corpus.tokenizer.alphabet]
    for threshold in [identity] if identity else [default, *(x for x in _FALLBACK_IDENTITIES if x > default)]:
        clusters = copies if threshold == 1 else homology.clusters(corpus, threshold)
        splits = _deal(clusters, classes, _SHARES, rng)
        if _fills_all(splits) or (threshold == 1 and len(set(splits)) == len(SPLITS)):
            origin = "random" if threshold == 1 else f"by homology at {100 * threshold:g}% identity"
            return Dealt(splits, clusters, origin)
        sizes = np.bincount(clusters)
        trouble = (
            f"At {100 * threshold:g}% identity, {source} falls into {counted(len(sizes), 'cluster')}, "
            f"the largest with {sizes.max() / len(clusters):.0%} of the sequences. "
            "That leaves too little to hold out."
        )
        if identity or threshold == 1:
            break
        log.warning("%s Trying a higher identity, so the test sequences will have relatives.", trouble)
    raise BioseqlmError(f"{trouble} {'Add sequences' if threshold == 1 else 'Raise --identity'}.")


def draw_validation(
    corpus: Corpus, classes: np.ndarray | None, identity: float, source: str, rng: np.random.Generator
) -> tuple[np.ndarray, str]:
    """A tenth validates and the rest trains; and how. Relatives stay together if they can, and copies do."""
    copies = _distinct(corpus, source)
    if identity < 1 and len(corpus.tokens) <= homology.MOST_RESIDUES and mutated_positions(corpus) is None:
        splits = _deal(homology.clusters(corpus, identity), classes, _SHARES_WITHOUT_TEST, rng)
        if splits.mean() >= _SHARES_WITHOUT_TEST[1] / 2:
            return splits, "by homology"
    splits = _deal(copies, classes, _SHARES_WITHOUT_TEST, rng)
    if not splits.any():
        raise BioseqlmError(f"{source} has too few distinct sequences to spare any. Mark some rows as valid.")
    return splits, "at random"


def _distinct(corpus: Corpus, source: str) -> np.ndarray:
    copies = pd.factorize(corpus.first_copies())[0]
    if copies.max() + 1 < _FEWEST_SEQUENCES:
        raise BioseqlmError(
            f"{source} has {counted(copies.max() + 1, 'distinct sequence')} to split, and that takes "
            f"{_FEWEST_SEQUENCES}. Add rows, cut long sequences into pieces, or mark train, valid and "
            "test rows in a split column."
        )
    return copies


def _deal(
    groups: np.ndarray, classes: np.ndarray | None, shares: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Class by class and largest first, each group goes to the split that is furthest short of its share."""
    _, firsts, members, sizes = np.unique(groups, return_index=True, return_inverse=True, return_counts=True)
    strata = np.zeros(len(sizes)) if classes is None else classes[firsts]
    dealt, shortfall, last_stratum = np.zeros(len(sizes), int), np.zeros(len(shares)), None
    for group in np.lexsort((rng.permutation(len(sizes)), -sizes, strata)):
        shortfall += shares * sizes[group]
        # However rare a class is, training gets to see it.
        if strata[group] == last_stratum:
            dealt[group] = np.where(shares > 0, shortfall, -np.inf).argmax()
        shortfall[dealt[group]] -= sizes[group]
        last_stratum = strata[group]
    return dealt[members]


def _fills_all(splits: np.ndarray) -> bool:
    return bool(np.all(np.bincount(splits, minlength=len(SPLITS)) >= _SHARES / 2 * len(splits)))


def _by_position(positions: list[np.ndarray], rng: np.random.Generator) -> Dealt | None:
    """No variant in training has a mutation at a held-out position."""
    if np.mean([len(places) <= 1 for places in positions]) < _MOSTLY_SINGLE:
        return None
    mutated = np.concatenate(positions)
    of_position = np.zeros(mutated.max(initial=0) + 1, int)
    of_position[mutated] = _deal(mutated, None, _SHARES, rng)
    splits = np.array([of_position[places].max(initial=0) for places in positions])
    clusters = pd.factorize(pd.Series([tuple(places) for places in positions]))[0]
    return Dealt(splits, clusters, "by mutated position") if _fills_all(splits) else None


def _by_mutation_count(positions: list[np.ndarray], copies: np.ndarray, rng: np.random.Generator) -> Dealt:
    """The most mutated variants are the test set: all from some count up, unless they are too many."""
    counts = np.array(list(map(len, positions)))[np.unique(copies, return_index=True)[1]]
    fewest = np.quantile(counts, 1 - _SHARES[2], method="higher")
    is_test = counts >= fewest
    origin = f"by mutation count, with {fewest} or more in the test set"
    if is_test.mean() > _MOST_HELD_OUT:
        is_test = np.lexsort((rng.random(len(counts)), -counts)).argsort() < _SHARES[2] * len(counts)
        origin = (
            f"by mutation count, but with {counted(fewest, 'mutation')} on both sides, as most have that many"
        )
    splits = np.full(len(counts), 2)
    others = rng.permutation(np.flatnonzero(~is_test))
    splits[others] = np.arange(len(others)) < _SHARES[1] * len(others)
    return Dealt(splits[copies], copies, origin)

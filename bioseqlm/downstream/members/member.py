"""One way from sequences to outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from bioseqlm.downstream.members.heads import Head
from bioseqlm.sequences.corpus import Corpus

# For each sequence an array [residues, width], or [1, width] if the features sum it up.
Rows = Sequence[np.ndarray]

RESIDUES_AT_ONCE = 32_768


class Features(Protocol):
    """A dataclass whose fields are plain settings, except for one that may be called `source`."""

    def __call__(self, corpus: Corpus) -> Rows: ...


@dataclass(frozen=True)
class Member:
    features: Features
    head: Head | None  # None where the features are outputs already

    def outputs(self, corpus: Corpus) -> np.ndarray:
        """[rows, targets, classes or 1]"""
        parts = map(self.features, corpus.parts(RESIDUES_AT_ONCE))
        return np.concatenate(
            [np.concatenate(x) if self.head is None else self.head.outputs(x) for x in parts]
        )

    @property
    def reads_positions(self) -> bool:
        """Whether it takes the nth residue of a query for the nth of the training sequences."""
        return bool(getattr(self.features, "sites", ()) or (self.head and self.head.config.length))


def at_sites(rows: np.ndarray, sites: Sequence[int]) -> np.ndarray:
    """The rows at `sites` side by side [1, sites * width], with zeros for those past the end."""
    chosen = rows.take(sites, axis=0, mode="clip")
    chosen[np.greater_equal(sites, len(rows))] = 0
    return chosen.reshape(1, -1)

"""What is predicted, and the sequences and targets that it is learned from."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from bioseqlm.sequences.corpus import Corpus
from bioseqlm.settings import STRICT

_FEWEST_TARGETS = 32


@dataclass(frozen=True)
class Task:
    __pydantic_config__ = STRICT

    per_residue: bool
    classes: tuple[str, ...] = ()  # empty when a number is predicted
    # A head learns numbers of unit size; these turn them back into the user's.
    center: float = 0.0
    scale: float = 1.0

    @property
    def name(self) -> str:
        return ("residue-" if self.per_residue else "") + ("classification" if self.classes else "regression")

    @property
    def outputs(self) -> int:
        return len(self.classes) or 1

    def head_targets(self, targets: np.ndarray) -> np.ndarray:
        """What a head is trained on: class indices, or numbers of unit size."""
        if self.classes:
            return targets.astype(np.int64)
        return ((targets - self.center) / self.scale).astype(np.float32)

    def interpret(self, outputs: np.ndarray) -> np.ndarray:
        """From a head's outputs [rows, outputs] to probabilities [rows, classes] or numbers [rows]."""
        outputs = outputs.astype(np.float64)
        return softmax(outputs, axis=1) if self.classes else outputs[:, 0] * self.scale + self.center


@dataclass(frozen=True)
class Labelled:
    """Sequences with a target for each row. A row is a sequence or, per residue, a residue."""

    corpus: Corpus
    targets: np.ndarray  # float64 [rows]: a number or a class's index; NaN where there is none
    per_residue: bool

    def __len__(self) -> int:
        return len(self.corpus)

    @property
    def residues(self) -> int:
        return len(self.corpus.tokens)

    @property
    def known_targets(self) -> np.ndarray:
        return self.targets[~np.isnan(self.targets)]

    def targets_of(self, index: int) -> np.ndarray:
        start, stop = self.corpus.offsets[index : index + 2] if self.per_residue else (index, index + 1)
        return self.targets[start:stop]

    def select(self, indices: Iterable[int]) -> "Labelled":
        indices = list(indices)
        targets = np.concatenate([np.empty(0), *map(self.targets_of, indices)])
        return Labelled(self.corpus.select(indices), targets, self.per_residue)

    def head(self, residues: float = np.inf, targets: float = np.inf) -> "Labelled":
        """The leading part with about so many residues and known targets, whichever is less."""
        row_ends = np.arange(1, self.residues + 1) if self.per_residue else self.corpus.offsets[1:]
        known = np.cumsum(~np.isnan(self.targets))
        rows = min(np.searchsorted(row_ends, residues, "right"), np.searchsorted(known, targets, "right"))
        # However little time there is, nothing can be fitted or compared on a handful of targets.
        rows = max(rows, np.searchsorted(known, _FEWEST_TARGETS, "right"))
        return Labelled(self.corpus.head(row_ends[rows - 1]), self.targets[:rows], self.per_residue)

"""What is predicted, and the sequences and targets that it is learned from."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from pydantic import PositiveFloat
from scipy.special import softmax

from bioseqlm.downstream.scales import Scale
from bioseqlm.errors import BioseqlmError
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.settings import STRICT

_FEWEST_TARGETS = 32


@dataclass(frozen=True, kw_only=True)
class Task:
    """Every predictor's outputs are [rows, targets, classes or 1]: logits, or numbers on their scale."""

    __pydantic_config__ = STRICT

    per_residue: bool
    targets: tuple[str, ...]
    classes: tuple[str, ...] = ()  # of every target; empty when numbers are predicted
    multi_label: bool = False  # each target is a label, and its classes are absent and present
    both_strands: bool = False
    # Of each target's classes. They tilt the outputs, and so the choice of a class, but no probability.
    class_weights: tuple[tuple[PositiveFloat, ...], ...] = ()
    scales: tuple[Scale, ...] = ()  # of each number

    def __post_init__(self) -> None:
        sizes = [len(weights) for weights in self.class_weights] + [0] * len(self.scales)
        if sizes != [len(self.classes)] * len(self.targets):
            raise BioseqlmError("each target needs a scale, or a weight for each class.")

    @property
    def name(self) -> str:
        kind = "multi-label" if self.multi_label else "classification" if self.classes else "regression"
        return f"residue-{kind}" if self.per_residue else kind

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.targets), len(self.classes) or 1

    def learned(self, targets: np.ndarray) -> np.ndarray:
        """Targets [rows, targets] as they are trained on."""
        if self.classes:
            return targets.astype(np.float32)
        scaled = [scale.forward(column) for scale, column in zip(self.scales, targets.T, strict=True)]
        return np.stack(scaled, axis=1, dtype=np.float32)

    def probabilities(self, outputs: np.ndarray) -> np.ndarray:
        return softmax(outputs - np.log(self.class_weights), axis=2)

    def predictions(self, outputs: np.ndarray) -> np.ndarray:
        """[rows, targets]: the index of a class, or a number in the user's units."""
        if self.classes:
            return outputs.argmax(2)
        numbers = [scale.back(column) for scale, column in zip(self.scales, outputs[:, :, 0].T, strict=True)]
        return np.stack(numbers, axis=1)


@dataclass(frozen=True)
class Labelled:
    """Sequences with targets for each row. A row is a sequence or, per residue, a residue."""

    corpus: Corpus
    targets: np.ndarray  # float64 [rows, targets]: a number or a class's index; NaN where there is none
    per_residue: bool

    def __len__(self) -> int:
        return len(self.corpus)

    @property
    def residues(self) -> int:
        return len(self.corpus.tokens)

    @property
    def is_known(self) -> np.ndarray:
        """For each row, whether it has any target."""
        return ~np.isnan(self.targets).all(1)

    @property
    def row_offsets(self) -> np.ndarray:
        """The first row of each sequence, and the end."""
        return self.corpus.offsets if self.per_residue else np.arange(len(self) + 1)

    def targets_of(self, index: int) -> np.ndarray:
        start, stop = self.corpus.offsets[index : index + 2] if self.per_residue else (index, index + 1)
        return self.targets[start:stop]

    def select(self, indices: Iterable[int]) -> "Labelled":
        indices = list(indices)
        targets = np.concatenate([self.targets[:0], *map(self.targets_of, indices)])
        return Labelled(self.corpus.select(indices), targets, self.per_residue)

    def first(self, count: int) -> "Labelled":
        return Labelled(
            self.corpus.part(slice(0, count)), self.targets[: self.row_offsets[count]], self.per_residue
        )

    def head(self, residues: float = np.inf, rows: float = np.inf) -> "Labelled":
        """The leading part with about so many residues and rows, whichever is less."""
        row_ends = np.arange(1, self.residues + 1) if self.per_residue else self.corpus.offsets[1:]
        kept = int(min(int(np.searchsorted(row_ends, residues, "right")), rows))
        # However little time there is, nothing can be fitted or compared on a handful of targets.
        kept = max(kept, int(np.searchsorted(self.is_known.cumsum(), _FEWEST_TARGETS, "right")))
        return Labelled(self.corpus.head(row_ends[kept - 1]), self.targets[:kept], self.per_residue)

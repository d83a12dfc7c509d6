"""Sequences laid end to end. Every activation is [tokens, width]; there is no padding anywhere."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Layout:
    """Which rows belong to which sequence."""

    lengths: tuple[int, ...]  # on the host, so that splitting rows never waits for a GPU
    positions: Tensor  # [tokens] each token's position in its sequence
    owners: Tensor  # [tokens] the index of its sequence

    @classmethod
    def of(cls, lengths: Sequence[int], first_positions: Sequence[int] | int = 0) -> "Layout":
        owners = np.repeat(np.arange(len(lengths)), lengths)
        shifts = np.cumsum(lengths) - lengths - np.asarray(first_positions)
        positions = np.arange(len(owners)) - shifts[owners]
        return cls(tuple(lengths), torch.from_numpy(positions), torch.from_numpy(owners))

    def to(self, device: torch.device) -> "Layout":
        return replace(self, positions=self.positions.to(device), owners=self.owners.to(device))

    def mean(self, values: Tensor) -> Tensor:
        """The mean of `values` [tokens] over each token's own sequence: [tokens]."""
        zeros = values.new_zeros(len(self.lengths))
        sums = zeros.index_add(0, self.owners, values)
        return (sums / zeros.index_add(0, self.owners, torch.ones_like(values)))[self.owners]


@dataclass(frozen=True)
class PackedBatch:
    """The only model input, and the only code that knows where start and end tokens sit."""

    tokens: Tensor  # [tokens]
    layout: Layout

    @classmethod
    def pack(cls, sequences: Sequence[np.ndarray], bos_id: int, eos_id: int) -> "PackedBatch":
        tokens = np.concatenate([part for sequence in sequences for part in ([bos_id], sequence, [eos_id])])
        layout = Layout.of([len(sequence) + 2 for sequence in sequences])
        return cls(torch.from_numpy(tokens.astype(np.int64)), layout)

    def to(self, device: torch.device) -> "PackedBatch":
        return PackedBatch(self.tokens.to(device), self.layout.to(device))

    def rows(self, residues: Sequence[np.ndarray], *, predicting: bool = False) -> Tensor:
        """The rows of the given residues of each sequence, counted from 0.

        With `predicting`, the rows from which a causal model predicts them; there the index L
        stands for the end token.
        """
        firsts = np.cumsum(self.layout.lengths) - self.layout.lengths + (0 if predicting else 1)
        rows = np.concatenate([first + indices for first, indices in zip(firsts, residues, strict=True)])
        return torch.from_numpy(rows).to(self.tokens.device)

"""Sequences laid end to end. Every activation is [tokens, width]; there is no padding anywhere."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Like `Tensor.to`, but the host does not wait for the work that a GPU has queued."""
    to_gpu = tensor.is_cpu and device.type == "cuda"
    return tensor.pin_memory().to(device, non_blocking=True) if to_gpu else tensor.to(device)


@dataclass(frozen=True)
class Layout:
    """Which rows belong to which sequence."""

    lengths: tuple[int, ...]  # on the host, so that splitting rows never waits for a GPU
    positions: Tensor  # [tokens] each token's position in its sequence
    owners: Tensor  # [tokens] the index of its sequence
    boundaries: Tensor  # int32 [sequences + 1] the first row of each sequence, and the end

    @classmethod
    def of(cls, lengths: Sequence[int], first_position: int = 0) -> "Layout":
        owners = np.repeat(np.arange(len(lengths)), lengths)
        boundaries = np.cumsum([0, *lengths], dtype=np.int32)
        positions = np.arange(len(owners)) - boundaries[owners] + first_position
        return cls(tuple(lengths), *map(torch.from_numpy, (positions, owners, boundaries)))

    def to(self, device: torch.device) -> "Layout":
        return Layout(
            self.lengths, *(send(x, device) for x in (self.positions, self.owners, self.boundaries))
        )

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

    def filled(self, multiple: int) -> "PackedBatch":
        """With one more sequence, of start tokens, if the rows need it to reach a multiple."""
        if not (spare := -len(self.tokens) % multiple):
            return self
        tokens = torch.cat([self.tokens, self.tokens[:1].expand(spare)])
        return PackedBatch(tokens, Layout.of([*self.layout.lengths, spare]))

    def to(self, device: torch.device) -> "PackedBatch":
        return PackedBatch(send(self.tokens, device), self.layout.to(device))

    def rows(self, residues: Sequence[np.ndarray], *, predicting: bool = False) -> Tensor:
        """The rows of the given residues of each sequence, counted from 0.

        With `predicting`, the rows from which a causal model predicts them; there the index L
        stands for the end token.
        """
        firsts = np.cumsum(self.layout.lengths) - self.layout.lengths + (0 if predicting else 1)
        rows = np.concatenate([first + indices for first, indices in zip(firsts, residues, strict=False)])
        return send(torch.from_numpy(rows), self.tokens.device)

    def aligned_rows(self, target: "PackedBatch", ratio: int) -> Tensor:
        """For each target token, the row that its next residue stands for, with each row cut in `ratio`."""
        bounds, owners = self.layout.boundaries.long(), target.layout.owners
        rows = (bounds[owners] + 1) * ratio + target.layout.positions
        return rows.minimum(bounds[owners + 1] * ratio - 1)

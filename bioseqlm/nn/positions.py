"""The ways to tell a stack where a token is: added to its input, or applied in attention."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

# From the distances key minus query [queries, keys] to what is added to the scores [heads, queries, keys].
AttentionBias = Callable[[Tensor], Tensor]


class Relative(NamedTuple):
    """What a stack's self-attention layers share in one pass."""

    rotation: Tensor | None
    bias: AttentionBias | None


class Rotary(nn.Module):
    """Neighbouring features form a complex number, so a rotation is one product."""

    frequencies: Tensor  # [head_size / 2]; stored, since imported models trained with rounded ones

    def __init__(self, head_size: int, base: float) -> None:
        super().__init__()
        frequencies = [base ** (-index / head_size) for index in range(0, head_size, 2)]
        self.register_buffer("frequencies", torch.tensor(frequencies))

    def forward(self, positions: Tensor) -> Tensor:
        """The unit complex numbers to rotate by: [tokens, 1, head_size / 2]."""
        angles = positions[:, None, None] * self.frequencies.float()
        return torch.complex(angles.cos(), angles.sin())


def rotate(x: Tensor, rotation: Tensor | None) -> Tensor:
    """Rotate `x` [tokens, heads, head_size], in fp32 whatever its type."""
    if rotation is None:
        return x
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * rotation).flatten(-2).to(x.dtype)


class Sinusoidal(Rotary):
    def forward(self, positions: Tensor) -> Tensor:
        """[tokens, width]: a sine and a cosine for each frequency."""
        return torch.view_as_real(super().forward(positions)).flip(-1).flatten(1)


class Learned(nn.Module):
    def __init__(self, positions: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(positions, width).uniform_(-(width**-0.5), width**-0.5))

    def forward(self, positions: Tensor) -> Tensor:
        return nn.functional.embedding(positions, self.weight)


class DistanceBias(nn.Module):
    """A learned score for each head and bucket of distances: one for each near distance, then wider ones."""

    BUCKETS = 32
    FARTHEST = 128

    def __init__(self, heads: int, causal: bool) -> None:
        super().__init__()
        self.causal = causal
        self.weight = nn.Parameter(torch.zeros(self.BUCKETS, heads))

    def forward(self, distances: Tensor) -> Tensor:
        side = self.BUCKETS if self.causal else self.BUCKETS // 2
        near, size = side // 2, distances.abs()
        far = torch.log(size.clamp(min=near) / near) / math.log(self.FARTHEST / near) * (side - near)
        buckets = torch.where(size < near, size, (near + far.long()).clamp(max=side - 1))
        if not self.causal:
            buckets = buckets + side * (distances > 0)
        return nn.functional.embedding(buckets, self.weight).permute(2, 0, 1)

"""Rotary positions. Neighbouring features form a complex number, so a rotation is one product."""

import torch
from torch import Tensor, nn


class Rotary(nn.Module):
    frequencies: Tensor  # [head_size / 2]; stored, since imported models trained with rounded ones

    def __init__(self, head_size: int, base: float) -> None:
        super().__init__()
        frequencies = [base ** (-index / head_size) for index in range(0, head_size, 2)]
        self.register_buffer("frequencies", torch.tensor(frequencies))

    def forward(self, positions: Tensor) -> Tensor:
        """The unit complex numbers to rotate by: [tokens, 1, head_size / 2]."""
        angles = positions[:, None, None] * self.frequencies.float()
        return torch.complex(angles.cos(), angles.sin())


def rotate(x: Tensor, rotation: Tensor) -> Tensor:
    """Rotate `x` [tokens, heads, head_size], in fp32 whatever its type."""
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * rotation).flatten(-2).to(x.dtype)

"""The small networks that turn features into outputs. They read packed rows, as the language models do."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from pydantic import NonNegativeInt
from torch import Tensor, nn
from torch.nn import functional

from bioseqlm.nn.batch import Layout, send
from bioseqlm.nn.config import Rate
from bioseqlm.nn.convolution import Convolution
from bioseqlm.nn.linear import Linear
from bioseqlm.sequences.corpus import runs
from bioseqlm.settings import STRICT

_CONVOLUTION_SIZE = 9
_ATTENTION_HEADS = 4
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True, kw_only=True)
class HeadConfig:
    """The parts in the order of their use. With none of them, the head is linear."""

    __pydantic_config__ = STRICT

    width: NonNegativeInt = 0  # of a first layer, and of all that follow it
    length: NonNegativeInt = 0  # so many positions get a learned vector each
    convolutions: NonNegativeInt = 0
    recurrent: bool = False
    pooling: Literal["none", "mean", "mean-max", "attention"] = "none"
    dense_layers: NonNegativeInt = 0
    dropout: Rate = 0.0


class Head(nn.Module):
    center: Tensor
    spread: Tensor
    learning_rate: float  # if set, the optimiser goes by it

    def __init__(self, config: HeadConfig, inputs: int, shape: tuple[int, int]) -> None:
        super().__init__()
        self.config, self.shape = config, shape
        self.register_buffer("center", torch.zeros(inputs))
        self.register_buffer("spread", torch.ones(inputs))
        width = config.width or inputs
        self.first = Linear(inputs, width, bias=True, gelu=True) if config.width else nn.Identity()
        self.positions = nn.Parameter(torch.zeros(config.length, width)) if config.length else None
        self.mixers = nn.ModuleList(_ConvolutionBlock(width) for _ in range(config.convolutions))
        if config.recurrent:
            self.mixers.append(_BothWays(width))
        self.attention = nn.Linear(width, _ATTENTION_HEADS) if config.pooling == "attention" else None
        sizes = [width * (2 if config.pooling == "mean-max" else 1), *[width] * config.dense_layers]
        self.dense = nn.ModuleList(Linear(size, width, bias=True, gelu=True) for size in sizes[:-1])
        self.output = nn.Linear(sizes[-1], math.prod(shape))

    @classmethod
    def new(cls, config: HeadConfig, inputs: int, constant: np.ndarray, seed: int) -> "Head":
        """It starts from the `constant` outputs. The caller's random state is left alone."""
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.default_generator.manual_seed(seed)
            head = cls(config, inputs, (constant.shape[0], constant.shape[1]))
            head.output.weight.zero_()
            head.output.bias.copy_(torch.from_numpy(constant.ravel()))
        return head.eval()

    def standardise(self, rows: np.ndarray) -> None:
        """From now on, inputs such as `rows` [n, inputs] get a mean of 0 and about unit size."""
        spread, center = torch.std_mean(torch.from_numpy(rows).float(), dim=0, correction=0)
        # A feature that is rare, or that only rounding moves, must not be blown up.
        typical = spread[spread > 0].median().nan_to_num(1.0)
        self.center, self.spread = center, spread.clamp(min=max(float(typical), 1e-5))

    def forward(self, rows: Tensor, layout: Layout) -> Tensor:
        """From [rows, inputs] to [rows or sequences, targets, classes or 1]."""
        x = self.first((rows - self.center) / self.spread)
        if self.positions is not None:
            x = x + functional.embedding(layout.positions.clamp(max=len(self.positions) - 1), self.positions)
        for mixer in self.mixers:
            x = x + mixer(x, layout)
        x = self._pooled(x, layout)
        for layer in self.dense:
            x = layer(functional.dropout(x, self.config.dropout, self.training))
        return self.output(functional.dropout(x, self.config.dropout, self.training)).unflatten(1, self.shape)

    @torch.inference_mode()
    def outputs(self, sequences: Sequence[np.ndarray]) -> np.ndarray:
        """For the features of each of `sequences`."""
        device, results = self.center.device, []
        with torch.autocast(device.type, enabled=False):
            for run in runs(np.cumsum([0, *map(len, sequences)]), _ROWS_AT_ONCE):
                rows, layout = packed_rows(sequences[run])
                results.append(self(send(rows, device), layout.to(device)))
        return torch.cat(results).cpu().numpy()

    def _pooled(self, x: Tensor, layout: Layout) -> Tensor:
        def over_sequences(values: Tensor, how: str) -> Tensor:
            return torch.segment_reduce(values, how, offsets=layout.boundaries, unsafe=True)

        if self.attention is not None:
            # Each head weighs the residues for its own share of the features.
            scores = self.attention(x)
            weights = (scores - over_sequences(scores.detach(), "max")[layout.owners]).exp()[:, :, None]
            weighted = weights * x.unflatten(1, (_ATTENTION_HEADS, -1))
            return (over_sequences(weighted, "sum") / over_sequences(weights, "sum")).flatten(1)
        if self.config.pooling == "none":
            return x
        return torch.cat([over_sequences(x, how) for how in self.config.pooling.split("-")], dim=1)


def packed_rows(sequences: Sequence[np.ndarray]) -> tuple[Tensor, Layout]:
    return torch.from_numpy(np.concatenate(sequences)).float(), Layout.of([len(rows) for rows in sequences])


class _ConvolutionBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.convolution = Convolution(width, _CONVOLUTION_SIZE, causal=False)
        self.norm = nn.LayerNorm(width)
        self.hidden = Linear(width, width, bias=True, gelu=True)
        self.output = Linear(width, width, bias=True)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        return self.output(self.hidden(self.norm(self.convolution(x, layout, None))))


class _BothWays(nn.Module):
    """A bidirectional LSTM. As two, each has its padding last, where it changes nothing; that is faster."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.directions = nn.ModuleList(nn.LSTM(width, width // 2) for _ in range(2))

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        backwards = (layout.boundaries.diff()[layout.owners] - 1) - layout.positions
        results = []
        for lstm, positions in zip(self.directions, (layout.positions, backwards), strict=True):
            padded = x.new_zeros(max(layout.lengths), len(layout.lengths), x.shape[1])
            results.append(lstm(padded.index_put((positions, layout.owners), x))[0][positions, layout.owners])
        return torch.cat(results, dim=1)

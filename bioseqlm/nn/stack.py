"""The one transformer block, and the stack of them that every architecture is made of."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from bioseqlm.nn.attention import CrossAttention, SelfAttention
from bioseqlm.nn.batch import Layout
from bioseqlm.nn.cache import Cache
from bioseqlm.nn.config import StackConfig
from bioseqlm.nn.convolution import Convolution
from bioseqlm.nn.feedforward import FeedForward
from bioseqlm.nn.norm import AddNorm
from bioseqlm.nn.positions import DistanceBias, Learned, Relative, Rotary, Sinusoidal

# What cross-attention reads: states [source tokens, width], and their layout.
Source = tuple[Tensor, Layout]
# The residual stream [tokens, width], and an update that the next norm will add to it.
Stream = tuple[Tensor, Tensor | None]


class Residual(nn.Module):
    """Adds a layer's output to the stream, with a norm before the layer or after the sum.

    The stream stays fp32.
    """

    def __init__(self, config: StackConfig, layer: nn.Module) -> None:
        super().__init__()
        self.norm_first = config.norm_place == "before"
        self.dropout = config.dropout
        self.norm = AddNorm(config, for_products=self.norm_first and not isinstance(layer, Convolution))
        self.layer = layer

    def forward(self, stream: Stream, *arguments: object, only: Tensor | None = None) -> Stream:
        """`only` are the rows that the layer gives results for, if not all."""
        total, x = self.norm(*stream) if self.norm_first else (stream[0], stream[0])
        update = functional.dropout(self.layer(x, *arguments), self.dropout, self.training)
        total = total if only is None else total[only]
        return (total, update) if self.norm_first else (self.norm(total, update)[1], None)


class Block(nn.Module):
    def __init__(self, config: StackConfig, causal: bool, cross_attention: bool) -> None:
        super().__init__()
        size = config.convolution_size
        self.convolution = Residual(config, Convolution(config.width, size, causal)) if size else None
        self.attention = Residual(config, SelfAttention(config, causal))
        self.cross_attention = Residual(config, CrossAttention(config)) if cross_attention else None
        self.feedforward = Residual(config, FeedForward(config))

    def forward(
        self,
        x: Stream,
        layout: Layout,
        relative: Relative,
        source: Source | None,
        cache: Cache | None,
        only: Tensor | None,
    ) -> Stream:
        if self.convolution is not None:
            x = self.convolution(x, layout, cache)
        x = self.attention(x, layout, relative, cache, only, only=only)
        if self.cross_attention is not None:
            assert source is not None, "a stack with cross-attention needs a source"
            x = self.cross_attention(x, layout, *source, cache)
        return self.feedforward(x)


class Stack(nn.Module):
    def __init__(self, config: StackConfig, causal: bool, cross_attention: bool = False) -> None:
        super().__init__()
        kind = config.positions
        self.rotary = Rotary(config.head_size, config.rotary_base) if kind == "rotary" else None
        self.distance_bias = DistanceBias(config.heads, causal) if kind == "distance-bias" else None
        self.absolute: nn.Module | None = None
        if kind == "learned":
            self.absolute = Learned(config.context + 2, config.width)
        elif kind == "sinusoidal":
            self.absolute = Sinusoidal(config.width, config.rotary_base)
        self.input_norm = AddNorm(config, for_products=False) if config.input_norm else None
        self.blocks = nn.ModuleList(Block(config, causal, cross_attention) for _ in range(config.layers))
        self.final_norm = AddNorm(config, for_products=False) if config.norm_place == "before" else None

    def forward(
        self,
        x: Tensor,
        layout: Layout,
        layers: Sequence[int],
        source: Source | None = None,
        cache: Cache | None = None,
        only: Tensor | None = None,
    ) -> list[Tensor]:
        """The states [tokens, width] after each of `layers`; no deeper block is run.

        Layer 0 is the first block's input. Only the last layer has the final norm. With `only`, which
        holds one row of each sequence, the deepest block computes just those rows.
        """
        if self.absolute is not None:
            x = x + self.absolute(layout.positions)
        if self.input_norm is not None:
            _, x = self.input_norm(x, None)
        relative = Relative(
            None if self.rotary is None else self.rotary(layout.positions), self.distance_bias
        )
        states = {0: x}
        stream: Stream = x, None
        for depth, block in zip(range(1, max(layers) + 1), self.blocks, strict=False):
            rows = only if depth == max(layers) else None
            stream = total, update = block(stream, layout, relative, source, cache, rows)
            if depth == len(self.blocks) and self.final_norm is not None:
                _, states[depth] = self.final_norm(*stream)
            elif depth in layers:
                states[depth] = total if update is None else total + update
        return [states[layer] for layer in layers]

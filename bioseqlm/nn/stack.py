"""The one transformer block, and the stack of them that every architecture is made of."""

from collections.abc import Sequence

from torch import Tensor, nn

from bioseqlm.nn.attention import CrossAttention, SelfAttention
from bioseqlm.nn.batch import Layout
from bioseqlm.nn.cache import Cache
from bioseqlm.nn.config import StackConfig
from bioseqlm.nn.convolution import Convolution
from bioseqlm.nn.linear import Linear
from bioseqlm.nn.norm import AddNorm
from bioseqlm.nn.positions import Rotary

# What cross-attention reads: states [source tokens, width], and their layout.
Source = tuple[Tensor, Layout]
# The residual stream [tokens, width], and an update that the next norm will add to it.
Stream = tuple[Tensor, Tensor | None]


class FeedForward(nn.Module):
    def __init__(self, config: StackConfig) -> None:
        super().__init__()
        self.hidden = Linear(config.width, config.feedforward_width, config.bias, gelu=True)
        self.output = Linear(config.feedforward_width, config.width, config.bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.hidden(x))


class Residual(nn.Module):
    """Adds to the stream what a layer makes of its normalised copy. The stream stays fp32."""

    def __init__(self, config: StackConfig, layer: nn.Module) -> None:
        super().__init__()
        self.norm = AddNorm(config, for_products=not isinstance(layer, Convolution))
        self.layer = layer

    def forward(self, stream: Stream, *arguments: object) -> Stream:
        total, normalised = self.norm(*stream)
        return total, self.layer(normalised, *arguments)


class Block(nn.Module):
    def __init__(self, config: StackConfig, causal: bool, cross_attention: bool) -> None:
        super().__init__()
        size = config.convolution_size
        self.convolution = Residual(config, Convolution(config.width, size, causal)) if size else None
        self.attention = Residual(config, SelfAttention(config, causal))
        self.cross_attention = Residual(config, CrossAttention(config)) if cross_attention else None
        self.feedforward = Residual(config, FeedForward(config))

    def forward(
        self, x: Stream, layout: Layout, rotation: Tensor, source: Source | None, cache: Cache | None
    ) -> Stream:
        if self.convolution is not None:
            x = self.convolution(x, layout, cache)
        x = self.attention(x, layout, rotation, cache)
        if self.cross_attention is not None:
            assert source is not None, "a stack with cross-attention needs a source"
            x = self.cross_attention(x, layout, *source)
        return self.feedforward(x)


class Stack(nn.Module):
    def __init__(self, config: StackConfig, causal: bool, cross_attention: bool = False) -> None:
        super().__init__()
        self.rotary = Rotary(config.head_size, config.rotary_base)
        self.blocks = nn.ModuleList(Block(config, causal, cross_attention) for _ in range(config.layers))
        self.final_norm = AddNorm(config, for_products=False)

    def forward(
        self,
        x: Tensor,
        layout: Layout,
        layers: Sequence[int],
        source: Source | None = None,
        cache: Cache | None = None,
    ) -> list[Tensor]:
        """The states [tokens, width] after each of `layers`; no deeper block is run.

        Layer 0 is the input. Only the last layer has the final norm.
        """
        rotation = self.rotary(layout.positions)
        states = {0: x}
        stream: Stream = x, None
        for depth, block in zip(range(1, max(layers) + 1), self.blocks, strict=False):
            stream = total, update = block(stream, layout, rotation, source, cache)
            if depth in layers:
                states[depth] = self.final_norm(*stream)[1] if depth == len(self.blocks) else total + update
        return [states[layer] for layer in layers]

"""The layer that works on each token by itself."""

from collections.abc import Callable
from functools import partial

from torch import Tensor, nn
from torch.nn import functional

from bioseqlm.nn.config import StackConfig
from bioseqlm.nn.linear import Linear


def _swiglu(x: Tensor) -> Tensor:
    gate, value = x.chunk(2, dim=-1)
    return functional.silu(gate) * value


_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": lambda x: x,  # fused into the product before it
    "gelu-tanh": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
    "swiglu": _swiglu,
}


class FeedForward(nn.Module):
    def __init__(self, config: StackConfig) -> None:
        super().__init__()
        self.activation = config.activation
        outputs = config.feedforward_width * (2 if self.activation == "swiglu" else 1)
        self.hidden = Linear(config.width, outputs, config.bias, gelu=self.activation == "gelu")
        self.output = Linear(config.feedforward_width, config.width, config.bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(_ACTIVATIONS[self.activation](self.hidden(x)))

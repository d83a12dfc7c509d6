"""The trainable matrix product."""

from torch import Tensor, nn
from torch.nn import functional


class Linear(nn.Linear):
    """A linear layer that knows whether a GELU follows it, so that inference can fuse the two."""

    def __init__(self, inputs: int, outputs: int, bias: bool, gelu: bool = False) -> None:
        super().__init__(inputs, outputs, bias)
        self.gelu = gelu

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias, self.gelu)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, gelu: bool) -> Tensor:
    product = functional.linear(x, weight, bias)
    return functional.gelu(product) if gelu else product

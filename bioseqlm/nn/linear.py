"""Matrix products: the trainable layer, and its frozen twin for inference."""

import logging
from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional

log = logging.getLogger(__name__)


class Linear(nn.Linear):
    """A linear layer that knows whether a GELU follows it, so that inference can fuse the two."""

    def __init__(self, inputs: int, outputs: int, bias: bool, gelu: bool = False) -> None:
        super().__init__(inputs, outputs, bias)
        self.gelu = gelu

    def forward(self, x: Tensor) -> Tensor:
        return _plain_linear(x, self.weight, self.bias, self.gelu)


class FrozenLinear(nn.Module):
    """A `Linear` with its weight cast once and, where oneDNN is faster, laid out for it."""

    def __init__(self, linear: Linear, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        self.gelu = linear.gelu
        self.onednn = device.type == "cpu" and onednn_is_usable(torch.float32) and onednn_is_usable(dtype)
        self.bias = None if linear.bias is None else linear.bias.detach().to(device, dtype)
        self.weight = linear.weight.detach().to(device, dtype)
        if self.onednn:
            self.weight = _onednn_weight(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        product = _onednn_linear if self.onednn else _plain_linear
        return product(x.to(self.weight.dtype), self.weight, self.bias, self.gelu)


@cache
def onednn_is_usable(dtype: torch.dtype) -> bool:
    """oneDNN matches torch's default on Intel, and is twice as fast on AMD. Its API is private."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    ones = torch.ones(2, 2, dtype=dtype)
    try:
        _onednn_linear(ones, _onednn_weight(ones), ones[0], gelu=True)
    except (AttributeError, RuntimeError):
        # Failing in bf16 alone means only that the CPU lacks the instructions.
        if dtype == torch.float32:
            log.warning("This torch lacks the oneDNN calls that we use, so inference may be slower.")
        return False
    return True


def _plain_linear(x: Tensor, weight: Tensor, bias: Tensor | None, gelu: bool) -> Tensor:
    product = functional.linear(x, weight, bias)
    return functional.gelu(product) if gelu else product


def _onednn_weight(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight, 1024)  # the number of rows to tune for


def _onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None, gelu: bool) -> Tensor:
    # For GELU, the algorithm "none" is the exact erf form.
    fused, algorithm = ("gelu", "none") if gelu else ("none", "")
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, fused, [], algorithm)

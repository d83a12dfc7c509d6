"""Matrix products: the trainable layer, and its frozen twin for inference."""

import copy
from functools import cache
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

Model = TypeVar("Model", bound=nn.Module)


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
        self.onednn = device.type == "cpu" and onednn_is_usable(dtype)
        self.bias = None if linear.bias is None else linear.bias.detach().to(device, dtype)
        self.weight = linear.weight.detach().to(device, dtype)
        if self.onednn:
            self.weight = _onednn_weight(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        product = _onednn_linear if self.onednn else _plain_linear
        return product(x.to(self.weight.dtype), self.weight, self.bias, self.gelu)


def frozen_copy(model: Model, device: torch.device, dtype: torch.dtype) -> Model:
    """A copy for inference whose matrix products run in `dtype`, and all else in fp32.

    The caller's model keeps its mode, device and weights. Tensors that need no change are shared.
    """
    replacements: dict[int, object] = {}
    for module in model.modules():
        if isinstance(module, Linear):
            replacements[id(module)] = FrozenLinear(module, device, dtype)
            continue
        for parameter in module.parameters(recurse=False):
            replacements[id(parameter)] = nn.Parameter(parameter.detach().to(device, torch.float32), False)
        for buffer in module.buffers(recurse=False):
            replacements[id(buffer)] = buffer.to(device, torch.float32)
    return copy.deepcopy(model, replacements).eval()


@cache
def onednn_is_usable(dtype: torch.dtype) -> bool:
    """oneDNN matches torch's default on Intel, and is twice as fast on AMD. Its API is private."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    ones = torch.ones(2, 2, dtype=dtype)
    try:
        _onednn_linear(ones, _onednn_weight(ones), ones[0], gelu=True)
    except (AttributeError, RuntimeError):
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

"""Matrix products for inference, each weight laid out once for the fastest routine on this machine."""

import logging
from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from bioseqlm.nn.kernels import PANEL_WIDTH, chosen_kernels
from bioseqlm.nn.linear import Linear, linear

log = logging.getLogger(__name__)

Product = Callable[[Tensor], Tensor]
# From a weight, a bias, and whether a GELU follows.
PrepareProduct = Callable[[Tensor, Tensor | None, bool], Product]


class FrozenLinear(nn.Module):
    def __init__(self, layer: Linear, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype
        bias = None if layer.bias is None else layer.bias.detach().to(device, dtype)
        prepare = CPU_ROUTINES[cpu_routine(dtype)] if device.type == "cpu" else _torch_product
        self.product = prepare(layer.weight.detach().to(device, dtype), bias, layer.gelu)

    def forward(self, x: Tensor) -> Tensor:
        return self.product(x.to(self.dtype))


def cpu_routine(dtype: torch.dtype) -> str:
    if (kernels := chosen_kernels()) and kernels.has_linear:
        return "compiled"
    # The fp32 probe goes first, since it is the one that gives notice.
    return "oneDNN" if onednn_is_usable(torch.float32) and onednn_is_usable(dtype) else "torch"


@cache
def onednn_is_usable(dtype: torch.dtype) -> bool:
    """With AVX-512, oneDNN matches torch's default on Intel and beats it on AMD. Its API is private."""
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    ones = torch.ones(2, 2, dtype=dtype)
    try:
        _onednn_product(ones, ones[0], gelu=True)(ones)
    except (AttributeError, RuntimeError):
        if dtype == torch.float32:
            log.warning("This torch lacks the oneDNN calls that we use, so inference may be slower.")
        return False
    return True


def _torch_product(weight: Tensor, bias: Tensor | None, gelu: bool) -> Product:
    return partial(linear, weight=weight, bias=bias, gelu=gelu)


def _onednn_product(weight: Tensor, bias: Tensor | None, gelu: bool) -> Product:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, 1024)  # the number of rows to tune for
    # For GELU, the algorithm "none" is the exact erf form.
    fused, algorithm = ("gelu", "none") if gelu else ("none", "")
    return lambda x: torch.ops.mkldnn._linear_pointwise(x, packed, bias, fused, [], algorithm)


def _compiled_product(weight: Tensor, bias: Tensor | None, gelu: bool) -> Product:
    """AVX2 has no bf16 arithmetic, so bf16 numbers are widened."""
    kernels = chosen_kernels()
    assert kernels is not None
    outputs, spare = len(weight), -len(weight) % PANEL_WIDTH
    panels = functional.pad(weight.float(), (0, 0, 0, spare)).unflatten(0, (-1, PANEL_WIDTH)).mT.contiguous()
    offsets = functional.pad(panels.new_zeros(outputs) if bias is None else bias.float(), (0, spare))
    return lambda x: kernels.linear(x.float(), panels, offsets, gelu)[:, :outputs].to(x.dtype)


CPU_ROUTINES: dict[str, PrepareProduct] = {
    "compiled": _compiled_product,
    "oneDNN": _onednn_product,
    "torch": _torch_product,
}

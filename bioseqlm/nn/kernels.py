"""The compiled CPU kernels. Each has a torch twin, which runs wherever they cannot."""

import ctypes
import logging
import os
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from bioseqlm.errors import BioseqlmError, did_you_mean
from bioseqlm.nn.batch import Layout

log = logging.getLogger(__name__)

LARGEST_HEAD = 256
PANEL_WIDTH = 16
CHOICE_VARIABLE = "BIOSEQLM_KERNELS"


class Kernels(NamedTuple):
    module: ModuleType
    instruction_set: str
    openmp_entry: int  # the address of GOMP_parallel in the OpenMP runtime that torch uses

    def attend(self, qkv: Tensor, rotation: Tensor | None, layout: Layout, causal: bool) -> Tensor:
        """Rotary self-attention: from [tokens, 3, heads, head_size] to [tokens, heads, head_size]."""
        if rotation is None:
            rotation = torch.ones(len(qkv), qkv.shape[-1] // 2, dtype=torch.complex64)
        numbers = qkv.float() if qkv.requires_grad else qkv  # the gradient exists in fp32 alone
        turns = torch.view_as_real(rotation).flatten(1)
        return _Attention.apply(numbers, turns, layout.boundaries, causal, self).to(qkv.dtype)

    def add_norm(
        self,
        stream: Tensor,
        update: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        eps: float,
        dtype: torch.dtype,
    ) -> tuple[Tensor, Tensor]:
        """The sum [tokens, width], and its normalised copy in `dtype`."""
        total, normalised = stream.new_empty(stream.shape), stream.new_empty(stream.shape, dtype=dtype)
        tensors = (
            stream,
            update,
            weight,
            torch.zeros_like(weight) if bias is None else bias,
            total,
            normalised,
        )
        self.module.add_norm(self.setting(), *map(_array, tensors), eps)
        return total, normalised

    @property
    def has_linear(self) -> bool:
        return self.instruction_set == "avx2"

    def linear(self, x: Tensor, panels: Tensor, bias: Tensor, gelu: bool) -> Tensor:
        """In fp32, with the weight as `panels` [outputs / PANEL_WIDTH, inputs, PANEL_WIDTH]."""
        output = x.new_empty(len(x), len(bias))
        self.module.linear(self.setting(), *map(_array, (x, panels, bias, output)), gelu)
        return output

    def setting(self) -> tuple[str, int, int]:
        return self.instruction_set, self.openmp_entry, torch.get_num_threads()


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, qkv: Tensor, rotation: Tensor, boundaries: Tensor, causal: bool, kernels: Kernels
    ) -> Tensor:
        output = qkv.new_empty(len(qkv), *qkv.shape[2:])
        tensors = qkv, rotation, boundaries, output, rotation.new_empty(len(qkv) * qkv.shape[2], 2)
        kernels.module.attend(kernels.setting(), *map(_array, tensors), causal)
        context.save_for_backward(*tensors)
        context.causal, context.kernels = causal, kernels
        return output

    @staticmethod
    @once_differentiable
    def backward(context: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
        qkv, kernels = context.saved_tensors[0], context.kernels
        gradient = qkv.new_empty(qkv.shape)
        tensors = *context.saved_tensors, output_gradient, gradient
        kernels.module.attention_gradient(kernels.setting(), *map(_array, tensors), context.causal)
        return gradient, None, None, None, None


def kernels_for(x: Tensor, training: bool = False) -> Kernels | None:
    """The kernels, if they can take `x`: in inference mode, or in `training` for one that has a gradient."""
    is_wanted = training or torch.is_inference_mode_enabled()
    return chosen_kernels() if is_wanted and x.is_cpu and x.dtype in (torch.float32, torch.bfloat16) else None


@cache
def chosen_kernels() -> Kernels | None:
    """The fastest for this CPU, or those that the environment names."""
    choice = os.environ.get(CHOICE_VARIABLE, "").lower()
    if choice == "torch":
        return None
    try:
        module = import_module("bioseqlm.nn._native")
    except ImportError:
        log.warning(
            "The CPU kernels are not built, so models run slower. Reinstall with GCC or Clang at hand."
        )
        return None
    # Looked up through torch's own library, this is the very runtime that torch's threads belong to.
    entry = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    if entry is None:
        log.warning("This torch has no OpenMP threads for the CPU kernels to share, so models run slower.")
        return None
    available = module.instruction_sets().split()
    if choice and choice not in available:
        suggestion = did_you_mean(choice, [*available, "torch"])
        raise BioseqlmError(f"{CHOICE_VARIABLE} is {choice!r}, which this CPU cannot run. {suggestion}")
    return Kernels(module, choice or available[0], ctypes.cast(entry, ctypes.c_void_p).value or 0)


def _array(tensor: Tensor) -> np.ndarray:
    tensor = tensor.detach().contiguous()
    return (tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor).numpy()

"""A model's copy for inference."""

import copy
from typing import TypeVar

import torch
from torch import nn

from bioseqlm.nn.linear import Linear
from bioseqlm.nn.norm import AddNorm
from bioseqlm.nn.products import FrozenLinear

Model = TypeVar("Model", bound=nn.Module)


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
    frozen = copy.deepcopy(model, replacements).eval()
    for module in frozen.modules():
        if isinstance(module, AddNorm) and module.for_products:
            module.output_dtype = dtype
    return frozen

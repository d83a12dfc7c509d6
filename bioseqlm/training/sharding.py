"""FSDP: each device holds a slice of every weight, and of its gradient and optimiser state."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor

from bioseqlm.nn.stack import Block


def shard(model: nn.Module, mesh: Any) -> None:
    """Only one block at a time is whole in memory."""
    for module in [*(module for module in model.modules() if isinstance(module, Block)), model]:
        fully_shard(module, mesh=mesh["data_parallel"])


def gathered(tensors: Mapping[str, Tensor], keep: bool) -> dict[str, Tensor]:
    """Whole copies on the host, if this device should `keep` them. All devices must call this."""
    copies = {}
    for name, tensor in tensors.items():
        whole = tensor.full_tensor() if isinstance(tensor, DTensor) else tensor
        if keep:
            copies[name] = whole.detach().to("cpu", copy=True)
    return copies


def spread_like(whole: Tensor, weight: Tensor) -> Tensor:
    """Part of a weight's optimiser state, placed as the weight is."""
    if isinstance(weight, DTensor) and whole.ndim:
        return distribute_tensor(whole, weight.device_mesh, weight.placements)
    return whole.to(weight.device, copy=True)

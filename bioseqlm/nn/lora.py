"""Low-rank adaptation of any module: its `Linear` layers stay frozen, and each learns a small update."""

import copy
from collections.abc import Mapping
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from bioseqlm.nn.linear import Linear

Model = TypeVar("Model", bound=nn.Module)


class LowRank(nn.Module):
    """Acts as `layer` would with `up @ down` added to its weight. At first that adds nothing."""

    def __init__(self, layer: Linear, rank: int) -> None:
        super().__init__()
        self.layer = layer
        bound = layer.in_features**-0.5
        self.down = nn.Parameter(torch.empty(rank, layer.in_features).uniform_(-bound, bound))
        self.up = nn.Parameter(torch.zeros(layer.out_features, rank))

    def forward(self, x: Tensor) -> Tensor:
        product = functional.linear(x, self.layer.weight, self.layer.bias) + x @ self.down.T @ self.up.T
        return functional.gelu(product) if self.layer.gelu else product


def with_adapter(model: Model, rank: int, within: str) -> Model:
    """A copy in which only the updates train, one for each `Linear` of the submodule `within`."""
    adapted = _sharing_copy(model)
    for parent in list(adapted.get_submodule(within).modules()):
        for name, child in parent.named_children():
            if isinstance(child, Linear):
                setattr(parent, name, LowRank(child, rank))
    return adapted


def adapter_of(adapted: nn.Module) -> dict[str, Tensor]:
    """A copy of the updates, as "<layer>.down" and "<layer>.up"."""
    return {
        f"{name}.{part}": getattr(module, part).detach().to("cpu", copy=True)
        for name, module in adapted.named_modules()
        if isinstance(module, LowRank)
        for part in ("down", "up")
    }


def adapter_shapes(model: nn.Module, rank: int, within: str) -> dict[str, tuple[int, ...]]:
    return {name: tensor.shape for name, tensor in adapter_of(with_adapter(model, rank, within)).items()}


def merged(model: Model, adapter: Mapping[str, Tensor]) -> Model:
    """A plain copy with the updates in its weights, so it runs as fast as `model` does."""
    result = _sharing_copy(model)
    for name, layer in result.named_modules():
        if isinstance(layer, Linear) and f"{name}.up" in adapter:
            update = adapter[f"{name}.up"] @ adapter[f"{name}.down"]
            layer.weight = nn.Parameter(layer.weight + update.to(layer.weight), requires_grad=False)
    return result


def _sharing_copy(model: Model) -> Model:
    """With frozen weights that take no memory of their own."""
    frozen = {id(weight): nn.Parameter(weight.detach().float(), False) for weight in model.parameters()}
    return copy.deepcopy(model, frozen)

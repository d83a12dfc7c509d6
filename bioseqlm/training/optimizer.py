"""Muon for the blocks' matrices and AdamW for the rest, as one optimiser.

`torch.optim.Muon` computes in bf16, which is many times slower on CPUs without bf16 instructions;
and with two optimisers Lightning gives up gradient clipping.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from bioseqlm.nn.linear import Linear
from bioseqlm.training.config import TrainingConfig

_MOMENTUM = 0.9
# Five rounds of this quintic take every singular value to about 1.
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_ADAMW_UPDATE_SIZE = 0.2  # Muon's updates get this root mean square, so one learning rate serves both


class MuonAdamW(torch.optim.AdamW):
    """A submodule with a `learning_rate` of its own, such as a new head, trains at that rate."""

    def __init__(self, model: nn.Module, config: TrainingConfig) -> None:
        use_muon = config.optimizer == "muon"
        matrices = {module.weight for module in model.modules() if use_muon and isinstance(module, Linear)}
        rates = {
            parameter: module.learning_rate
            for module in model.modules()
            if hasattr(module, "learning_rate")
            for parameter in module.parameters()
        }
        alike = defaultdict(list)
        for parameter in model.parameters():
            decay = config.weight_decay if parameter.ndim > 1 else 0.0
            alike[parameter in matrices, rates.get(parameter, config.learning_rate), decay].append(parameter)
        groups = [
            {"params": parameters, "muon": is_muon, "lr": rate, "peak_lr": rate, "weight_decay": decay}
            for (is_muon, rate, decay), parameters in alike.items()
        ]
        super().__init__(
            groups, config.learning_rate, (0.9, 0.98), weight_decay=config.weight_decay, fused=True
        )
        # That is for fp16's loss scaling. With it set, Lightning refuses to clip gradients in bf16.
        self._step_supports_amp_scaling = False

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else closure()
        for group in self.param_groups:
            if group["muon"]:
                self._muon_step(group)
        super().step()
        return loss

    @torch.no_grad()
    def _muon_step(self, group: dict[str, Any]) -> None:
        by_shape = defaultdict(list)
        for matrix in group["params"]:
            if matrix.grad is not None:
                by_shape[matrix.shape].append(matrix)
        for shape, matrices in by_shape.items():
            updates = _orthogonalised(torch.stack([self._direction(matrix) for matrix in matrices]))
            size = group["lr"] * _ADAMW_UPDATE_SIZE * max(shape) ** 0.5
            for matrix, update in zip(matrices, updates, strict=True):
                matrix.mul_(1 - group["lr"] * group["weight_decay"]).add_(update, alpha=-size)
                matrix.grad = None  # AdamW skips it

    def _direction(self, matrix: Tensor) -> Tensor:
        """The gradient with Nesterov momentum."""
        assert matrix.grad is not None
        if not self.state[matrix]:
            self.state[matrix]["momentum"] = torch.zeros_like(matrix)
        return matrix.grad.lerp(self.state[matrix]["momentum"].lerp_(matrix.grad, 1 - _MOMENTUM), _MOMENTUM)


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Matrices [n, rows, columns] with the same singular vectors, and singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalised(matrices.mT).mT
    x = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-7)
    x = x.bfloat16() if x.is_cuda else x
    a, b, c = _NEWTON_SCHULZ
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x

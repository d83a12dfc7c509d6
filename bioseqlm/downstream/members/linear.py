"""A linear head with an L2 penalty, solved by L-BFGS: ridge or logistic regression, for any task."""

import copy
import math
import time
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from bioseqlm.downstream.loss import Loss
from bioseqlm.downstream.members.heads import Head, HeadConfig
from bioseqlm.downstream.tasks import Task

# Each is fitted from the solution of the one before, so the strongest comes first.
_PENALTIES = (1e4, 1e3, 1e2, 1e1, 1.0, 0.1, 0.01)
_WIDEST_ROTATED = 2600
_FEWEST_STEPS = 8


def linear_heads(
    task: Task, rows: np.ndarray, targets: np.ndarray, deadline: float = math.inf
) -> Iterator[tuple[float, Head]]:
    """Each penalty with its head, until the clock passes `deadline`. `rows` [n, width] are overwritten."""
    blank = Head.new(HeadConfig(), rows.shape[1], np.zeros(task.shape), seed=0)
    blank.standardise(rows)
    x = torch.from_numpy(rows).sub_(blank.center).div_(blank.spread)
    # Along the principal axes, each scaled by its curvature, L-BFGS needs a few steps and not hundreds.
    axes, variances = None, torch.full((x.shape[1],), float(len(x)))
    if x.shape[1] <= _WIDEST_ROTATED:
        # Constant features have equal eigenvalues, on which the solver can fail. The ramp parts them.
        gram = (x.T @ x).double() + torch.linspace(1e-3, 2e-3, x.shape[1]).diag()
        variances, axes = (part.float() for part in torch.linalg.eigh(gram))
        x = x @ axes
    curvature = 0.1 if task.classes else 1.0
    loss, learned = Loss(task), torch.from_numpy(task.learned(targets))
    weight, bias = torch.zeros(math.prod(task.shape), x.shape[1]), torch.zeros(math.prod(task.shape))

    for penalty in _PENALTIES:

        def objective(weight: Tensor, bias: Tensor, penalty: float = penalty) -> Tensor:
            outputs = (weight @ x.T).T.add(bias).unflatten(1, task.shape)
            return loss(outputs, learned)[0] + penalty / 2 * weight.square().sum()

        steps = (curvature * variances.clamp(min=0) + penalty) ** -0.5, (curvature * len(x)) ** -0.5
        weight, bias = _minimise(objective, (weight, bias), steps, 1e-5 * learned.numel(), deadline)
        head = copy.deepcopy(blank)
        solution = {"output.weight": weight if axes is None else weight @ axes.T, "output.bias": bias}
        head.load_state_dict(blank.state_dict() | solution)
        yield penalty, head
        if time.monotonic() > deadline:
            return


def _minimise(
    objective: Callable[..., Tensor],
    start: tuple[Tensor, ...],
    steps: tuple[Tensor | float, ...],
    tolerance: float,
    deadline: float,
) -> list[Tensor]:
    moves = [torch.zeros_like(part, requires_grad=True) for part in start]
    optimizer = torch.optim.LBFGS(
        moves, max_iter=60, history_size=10, tolerance_change=tolerance, line_search_fn="strong_wolfe"
    )

    def moved() -> list[Tensor]:
        return [part + step * move for part, step, move in zip(start, steps, moves, strict=True)]

    def evaluate() -> Tensor:
        optimizer.zero_grad()
        value = objective(*moved())
        value.backward()
        if time.monotonic() > deadline and optimizer.state[moves[0]].get("n_iter", 0) > _FEWEST_STEPS:
            optimizer.zero_grad()  # which L-BFGS takes for the end
        return value.detach()

    optimizer.step(evaluate)
    return [part.detach() for part in moved()]

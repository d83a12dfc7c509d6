"""A linear head with an L2 penalty, solved by L-BFGS: ridge or logistic regression, for any task."""

import copy
import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from bioseqlm.downstream.loss import Loss
from bioseqlm.downstream.members.heads import Head, HeadConfig
from bioseqlm.downstream.tasks import Task

# Each is fitted from the solution of the one before, so the strongest comes first.
PENALTIES = (1e4, 1e3, 1e2, 1e1, 1.0, 0.1, 0.01)
_WIDEST_ROTATED = 2600


def best_linear_head(
    task: Task, rows: np.ndarray, targets: np.ndarray, judge: Callable[[Head], float]
) -> tuple[Head, float]:
    """The head that `judge` gives the least loss, and its penalty."""
    fits: list[tuple[float, float, Head]] = []
    for penalty, head in zip(PENALTIES, linear_heads(task, rows, targets), strict=True):
        fits.append((judge(head), -penalty, head))
        if min(fits) not in fits[-2:]:
            break
    _, negative_penalty, head = min(fits)
    return head, -negative_penalty


def linear_heads(task: Task, rows: np.ndarray, targets: np.ndarray) -> Iterator[Head]:
    """One for each penalty. `rows` [n, width] in fp32 are overwritten."""
    blank = Head.new(HeadConfig(), rows.shape[1], np.zeros(task.shape), seed=0)
    blank.standardise(rows)
    x = torch.from_numpy(rows).sub_(blank.center).div_(blank.spread)
    # Along the principal axes, each scaled by its curvature, L-BFGS needs a few steps and not hundreds.
    axes, variances = None, torch.full((x.shape[1],), float(len(x)))
    if x.shape[1] <= _WIDEST_ROTATED:
        variances, axes = (part.float() for part in torch.linalg.eigh((x.T @ x).double()))
        x = x @ axes
    curvature = 0.1 if task.classes else 1.0
    loss, learned = Loss(task), torch.from_numpy(task.learned(targets))
    weight, bias = torch.zeros(math.prod(task.shape), x.shape[1]), torch.zeros(math.prod(task.shape))

    for penalty in PENALTIES:

        def objective(weight: Tensor, bias: Tensor, penalty: float = penalty) -> Tensor:
            outputs = (weight @ x.T).T.add(bias).unflatten(1, task.shape)
            return loss(outputs, learned)[0] + penalty / 2 * weight.square().sum()

        steps = (curvature * variances.clamp(min=0) + penalty) ** -0.5, (curvature * len(x)) ** -0.5
        weight, bias = _minimise(objective, (weight, bias), steps, tolerance=1e-5 * len(x))
        head = copy.deepcopy(blank)
        solution = {"output.weight": weight if axes is None else weight @ axes.T, "output.bias": bias}
        head.load_state_dict(blank.state_dict() | solution)
        yield head


def _minimise(
    objective: Callable[..., Tensor],
    start: tuple[Tensor, ...],
    steps: tuple[Tensor | float, ...],
    tolerance: float,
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
        return value.detach()

    optimizer.step(evaluate)
    return [part.detach() for part in moved()]

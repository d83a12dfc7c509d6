"""On the validation rows: how far to trust one member's outputs, and how to mix several."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.stats import norm

from bioseqlm.downstream.loss import Loss
from bioseqlm.downstream.tasks import Labelled, Task
from bioseqlm.errors import Diverged

COVERAGE = 0.9  # of a number's interval

# Spreads of priors. They keep a few validation rows from deciding much.
_TRUST_SPREAD = 1.0
_SHARE_SPREAD = 0.3
_LEAST_SHARE = 0.05  # for a member to be worth its time


@dataclass(frozen=True)
class Blend:
    """Each member pulls the outputs away from the constant guess. With one, this is temperature scaling."""

    constant: np.ndarray  # [targets, classes or 1]
    weights: Mapping[str, float]
    shares: Mapping[str, float] = field(default_factory=dict)  # of the pull, largest first; for reports

    def __call__(self, outputs: Mapping[str, np.ndarray], rows: int) -> np.ndarray:
        pulls = (weight * (outputs[name] - self.constant) for name, weight in self.weights.items())
        return sum(pulls, np.tile(self.constant, (rows, 1, 1)))


class Blender:
    def __init__(self, task: Task, constant: np.ndarray, valid: Labelled) -> None:
        self._task, self._constant, self._is_known = task, constant, valid.is_known
        self._targets = torch.from_numpy(task.learned(valid.targets[self._is_known]))
        self._loss = Loss(task)

    def loss(self, outputs: np.ndarray) -> float:
        """Per target, once calibrated: so overconfidence, which calibration mends, does not count."""
        pull = self._pull(outputs)
        total, count = self._loss(torch.from_numpy(self._constant) + self._trust(pull) * pull, self._targets)
        return float(total) / max(count, 1)

    def blend(self, outputs: Mapping[str, np.ndarray]) -> Blend:
        """Members that add little are left out, so it may hold one, or none."""
        pulls = {name: self._pull(rows) for name, rows in outputs.items()}
        weights = {name: trust for name, pull in pulls.items() if (trust := self._trust(pull)) > 0}
        while len(weights) > 1:
            trusted = [weight * pulls[name] for name, weight in weights.items()]
            shares = self._fit(trusted, 0.0, _SHARE_SPREAD)
            sizes = shares * list(map(_size, trusted))
            if sizes.min() > _LEAST_SHARE * sizes.sum():
                shares *= self._trust(torch.tensordot(torch.tensor(shares), torch.stack(trusted), 1))
                weights = {name: weights[name] * share for name, share in zip(weights, shares, strict=True)}
                break
            del weights[list(weights)[sizes.argmin()]]
        sizes_by_name = {name: weight * _size(pulls[name]) for name, weight in weights.items()}
        ranked = sorted(
            (name for name in weights if sizes_by_name[name] > 0), key=lambda x: -sizes_by_name[x]
        )
        return Blend(
            self._constant,
            {name: float(weights[name]) for name in ranked},
            {name: float(sizes_by_name[name] / sum(sizes_by_name.values())) for name in ranked},
        )

    def margins(self, outputs: np.ndarray) -> list[float]:
        """For each number, the error on its scale that new rows stay within (split conformal prediction)."""
        if self._task.classes:
            return []
        margins = []
        for column in np.abs(outputs[self._is_known, :, 0] - self._targets.numpy()).T:
            errors = np.sort(column[~np.isnan(column)]).tolist()
            rank = math.ceil((len(errors) + 1) * COVERAGE)
            # With too few labels to say, all that is known is their own spread.
            margins.append(
                errors[rank - 1]
                if rank <= len(errors)
                else max([float(norm.ppf(0.5 + COVERAGE / 2)), *errors])
            )
        return margins

    def _pull(self, outputs: np.ndarray) -> torch.Tensor:
        if not np.isfinite(outputs).all():
            raise Diverged("the predictions are not finite")
        pull = torch.from_numpy(outputs[self._is_known] - self._constant).double()
        return pull - pull.mean(2, keepdim=True) if self._task.classes else pull

    def _trust(self, pull: torch.Tensor) -> float:
        return float(self._fit([pull], 1.0, _TRUST_SPREAD)[0])

    def _fit(self, pulls: Sequence[torch.Tensor], expected: float, spread: float) -> np.ndarray:
        """The most probable weights from 0 up, under a normal prior."""
        stacked, constant = torch.stack(list(pulls)), torch.from_numpy(self._constant)

        def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
            weights = torch.tensor(values, requires_grad=True)
            total, count = self._loss(constant + torch.tensordot(weights, stacked, 1), self._targets)
            # For numbers, the likelihood under noise of whatever size is left.
            misfit = total if self._task.classes else count / 2 * (total + 1e-6 * (count + 1)).log()
            value = (misfit + ((weights - expected) / spread).square().sum() / 2) / (count + 1)
            return value.item(), torch.autograd.grad(value, weights)[0].numpy()

        start = np.full(len(pulls), 1 / len(pulls))
        with torch.enable_grad():
            return minimize(objective, start, jac=True, bounds=[(0, None)] * len(pulls), tol=1e-7).x


def _size(pull: torch.Tensor) -> float:
    return float(pull.square().mean().sqrt())

"""The one loss, by which members are trained, chosen and blended."""

import numpy as np
import torch
from torch import Tensor

from bioseqlm.downstream.tasks import Labelled, Task


class Loss:
    def __init__(self, task: Task) -> None:
        self._weights = torch.tensor(task.class_weights) if task.classes else None

    def __call__(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, int]:
        """Half the squared error, or the weighted cross-entropy, summed; and the number of its terms.

        `targets` [rows, targets] are as `Task.learned` gives them.
        """
        if self._weights is None:
            known = ~targets.isnan()
            return ((outputs[..., 0] - targets.nan_to_num()) * known).square().sum() / 2, int(known.sum())
        known = targets < outputs.shape[2]  # neither missing, nor of a class that training lacked
        classes = targets.where(known, 0).long()
        weights = self._weights.to(targets.device).T.gather(0, classes) * known
        # torch's softmax is many times slower along a short last axis.
        logs = outputs.permute(2, 0, 1).contiguous().log_softmax(0).gather(0, classes[None])[0]
        return -(weights * logs).sum(), int(known.sum())


def constant_outputs(task: Task, train: Labelled) -> np.ndarray:
    """The best outputs [targets, classes or 1] for a predictor that cannot see the sequence."""
    if not task.classes:
        return np.zeros(task.shape, np.float32)
    counts = [np.bincount(y[~np.isnan(y)].astype(int), minlength=len(task.classes)) for y in train.targets.T]
    logits = np.log(np.multiply(counts, task.class_weights))
    return (logits - logits.mean(1, keepdims=True)).astype(np.float32)

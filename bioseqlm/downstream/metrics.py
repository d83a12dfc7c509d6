"""Scores of predictions against targets."""

import warnings

import numpy as np
from scipy.stats import spearmanr
from sklearn import metrics

from bioseqlm.downstream.tasks import Task
from bioseqlm.errors import Diverged

Scores = dict[str, float]


def main_metric(task: Task) -> str:
    """The score that the verdict goes by. For both, a constant guess earns 0 at best."""
    return "mcc" if task.classes else "r2"


def score(task: Task, outputs: np.ndarray, targets: np.ndarray) -> Scores:
    """Score a head's `outputs` [rows, outputs] on the rows whose target is known."""
    if not np.isfinite(outputs).all():
        raise Diverged("the predictions are not finite")
    known = ~np.isnan(targets)
    predictions, targets = task.interpret(outputs[known]), targets[known]
    # A constant guess or a one-class split is no mistake here; undefined correlations become 0.
    with warnings.catch_warnings(action="ignore"):
        scores = _class_scores(predictions, targets) if task.classes else _number_scores(predictions, targets)
    return {name: float(np.nan_to_num(value)) for name, value in scores.items()}


def rank(task: Task, scores: Scores) -> tuple[float, float]:
    """Higher is better. Small validation sets often tie on the main metric."""
    return scores[main_metric(task)], -scores["log_loss" if task.classes else "rmse"]


def _class_scores(probabilities: np.ndarray, targets: np.ndarray) -> Scores:
    targets, predicted = targets.astype(np.int64), probabilities.argmax(1)
    of_truth = np.where(targets[:, None] == np.arange(probabilities.shape[1]), probabilities, 0).sum(1)
    return {
        "accuracy": metrics.accuracy_score(targets, predicted),
        "mcc": metrics.matthews_corrcoef(targets, predicted),
        "log_loss": -np.log(of_truth.clip(min=1e-12)).mean(),
    }


def _number_scores(predictions: np.ndarray, targets: np.ndarray) -> Scores:
    return {
        "spearman": spearmanr(targets, predictions).statistic,
        "r2": metrics.r2_score(targets, predictions),
        "rmse": metrics.root_mean_squared_error(targets, predictions),
    }

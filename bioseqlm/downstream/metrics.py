"""Scores of outputs against targets, with bootstrap intervals.

Each score follows from a few sums over the rows. A resampled test set is a weighted sum of those sums,
so a thousand of them cost one matrix product.
"""

import warnings
from functools import cached_property

import numpy as np
from scipy.stats import rankdata

from bioseqlm.downstream.tasks import Labelled, Task

Scores = dict[str, float]

FEWEST_UNITS = 10  # for resampling to mean anything

_RESAMPLES = 1000
_MOST_UNITS = 4000  # more are merged, which changes no interval
_LONGEST_UNIT = 2000  # residues; the stretches of one chromosome are resampled as if they were sequences


def main_metric(task: Task) -> str:
    """The score that the verdict goes by. For both, guessing earns 0."""
    return "mcc" if task.classes else "spearman"


class Scorer:
    """Sequences are resampled, since the residues of one are not independent; alike for all outputs."""

    def __init__(self, task: Task, data: Labelled, seed: int = 0) -> None:
        self._task, self._seed, self._is_known = task, seed, data.is_known
        self._targets = data.targets[self._is_known]
        offsets = data.row_offsets
        places = np.arange(offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))
        units = (places % _LONGEST_UNIT == 0).cumsum()[self._is_known]
        self._units = np.unique(units, return_inverse=True)[1] % _MOST_UNITS
        self.units = int(self._units.max()) + 1

    def by_target(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        """Each score [targets]; NaN where a target's labels leave it undefined."""
        return {name: values[0] for name, values in self._scores(outputs, np.ones((1, self.units))).items()}

    def scores(self, outputs: np.ndarray) -> Scores:
        """Averaged over the targets."""
        return {name: float(np.nan_to_num(_mean(values))) for name, values in self.by_target(outputs).items()}

    def resampled(self, outputs: np.ndarray) -> dict[str, np.ndarray]:
        """Each score [resamples]; NaN for one that drew only one label."""
        return {name: _mean(values) for name, values in self._scores(outputs, self._counts).items()}

    @cached_property
    def _counts(self) -> np.ndarray:
        shares = np.full(self.units, 1 / self.units)
        return np.random.default_rng(self._seed).multinomial(self.units, shares, _RESAMPLES).astype(float)

    def _scores(self, outputs: np.ndarray, counts: np.ndarray) -> dict[str, np.ndarray]:
        outputs, known = outputs[self._is_known].astype(np.float64), ~np.isnan(self._targets)
        rows, columns = np.nonzero(known)

        def total(values: np.ndarray | float, kinds: np.ndarray | int = 0, kind_count: int = 1) -> np.ndarray:
            """The sums [resamples, targets, kinds] of a value for each known target."""
            width = known.shape[1] * kind_count
            places = self._units[rows] * width + columns * kind_count + kinds
            sums = np.bincount(places, values + np.zeros(len(rows)), self.units * width)
            return (counts @ sums.reshape(self.units, width)).reshape(len(counts), -1, kind_count)

        predictions, size = self._task.predictions(outputs), total(1)[..., 0]

        def mean(values: np.ndarray) -> np.ndarray:
            return total(values)[..., 0] / size

        with np.errstate(divide="ignore", invalid="ignore"):
            if self._task.classes:
                # One more kind stands for all the classes that training lacked.
                width = len(self._task.classes)
                truth, chosen = self._targets[known].astype(int).clip(max=width), predictions[known]
                probabilities = np.pad(self._task.probabilities(outputs)[known], ((0, 0), (0, 1)))
                true, guessed = (total(1, kinds, width + 1) / size[..., None] for kinds in (truth, chosen))
                accuracy = mean(truth == chosen)
                spreads = 1 - (true**2).sum(2), 1 - (guessed**2).sum(2)
                return {
                    "mcc": _correlation(accuracy - (true * guessed).sum(2), *spreads),
                    "accuracy": accuracy,
                    "log_loss": mean(-np.log(probabilities[np.arange(len(truth)), truth].clip(min=1e-12))),
                }

            def covariance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
                return mean(a * b) - mean(a) * mean(b)

            # The ranks are those in the whole set, and are not taken anew in each resample.
            true, guessed = (_ranks(values, known) for values in (self._targets, predictions))
            spreads = covariance(true, true), covariance(guessed, guessed)
            centred = self._targets[known] - (np.nansum(self._targets, 0) / known.sum(0))[columns]
            error = mean((predictions - self._targets)[known] ** 2)
            return {
                "spearman": _correlation(covariance(true, guessed), *spreads),
                "r2": np.where(spreads[0] > 1e-9, 1 - error / covariance(centred, centred), np.nan),
                "rmse": np.sqrt(error),
            }


def interval(resampled: np.ndarray, level: float = 0.95) -> list[float]:
    defined = resampled[~np.isnan(resampled)]
    return np.quantile(defined if len(defined) else [0.0], [(1 - level) / 2, (1 + level) / 2]).tolist()


def _ranks(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    ranks = rankdata(np.where(known, values, np.inf), axis=0)
    return (ranks / known.sum(0))[known]


def _correlation(covariance: np.ndarray, true_spread: np.ndarray, guess_spread: np.ndarray) -> np.ndarray:
    """A constant guess earns 0. With constant labels, there is nothing to earn."""
    value = np.where(guess_spread > 1e-9, covariance / np.sqrt(true_spread * guess_spread), 0.0)
    return np.where(true_spread > 1e-9, value, np.nan)


def _mean(by_target: np.ndarray) -> np.ndarray:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nanmean(by_target, axis=-1)

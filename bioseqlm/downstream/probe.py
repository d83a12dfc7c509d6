"""A linear model on fixed features: a language model's embeddings, or a baseline's counts."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import LinAlgWarning
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge

from bioseqlm.downstream.metrics import Scores, rank, score
from bioseqlm.downstream.tasks import Labelled, Task
from bioseqlm.inference.embedding import embedding_blocks
from bioseqlm.inference.runner import Runner
from bioseqlm.options import Pool
from bioseqlm.progress import share_bar
from bioseqlm.sequences.corpus import Corpus

# Each is fitted from the solution of the one before, so the strongest comes first.
_PENALTIES = (1e4, 1e3, 1e2, 1e1, 1.0, 0.1, 0.01)
_MOST_FEATURE_VALUES = 2**27  # 512 MB


class Features(NamedTuple):
    width: int
    blocks: Callable[[Corpus], Iterator[np.ndarray]]  # all of a corpus's rows in order, as [n, width]

    @property
    def most_rows(self) -> int:
        return _MOST_FEATURE_VALUES // self.width


@dataclass(frozen=True)
class LinearHead:
    weight: np.ndarray  # [outputs, width]
    bias: np.ndarray  # [outputs]

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return rows.astype(np.float64) @ self.weight.T + self.bias


def embedding_features(runner: Runner, per_residue: bool) -> Features:
    """The last layer's state of each residue, or their mean."""
    config = runner.model.config
    pool: Pool = "none" if per_residue else "mean"

    def blocks(corpus: Corpus) -> Iterator[np.ndarray]:
        for _, _, block in embedding_blocks(runner, corpus, np.arange(len(corpus)), [config.layers], pool):
            yield block[:, 0]

    return Features(config.width, blocks)


def score_head(task: Task, features: Features, head: LinearHead, data: Labelled) -> Scores:
    return score(task, np.concatenate([head(block) for block in features.blocks(data.corpus)]), data.targets)


def fit_probe(task: Task, features: Features, train: Labelled, valid: Labelled) -> tuple[LinearHead, Scores]:
    """The head whose L2 penalty does best on `valid`, and its scores there."""
    rows, valid_rows = _known_rows(features, train), _known_rows(features, valid)
    mean = rows.mean(0, dtype=np.float64)
    rows -= mean
    spread = np.sqrt(np.einsum("ij,ij->j", rows, rows, dtype=np.float64) / len(rows))
    # A feature that only rounding moves must not be blown up to unit size.
    spread = spread.clip(min=max(1e-3 * spread.max(), 1e-6))
    rows /= spread

    fits: list[tuple[LinearHead, Scores]] = []
    with share_bar("Fitting") as bar:
        for weight, bias in _solutions(task, rows, task.head_targets(train.known_targets)):
            head = LinearHead(weight / spread, bias - (weight / spread) @ mean)
            fits.append((head, score(task, head(valid_rows), valid.known_targets)))
            bar.update(1 / len(_PENALTIES))
    return max(fits, key=lambda fit: rank(task, fit[1]))


def _known_rows(features: Features, data: Labelled) -> np.ndarray:
    known = ~np.isnan(data.targets)
    rows = np.empty((known.sum(), features.width), np.float32)
    read = written = 0
    for block in features.blocks(data.corpus):
        kept = block[known[read : read + len(block)]]
        rows[written : written + len(kept)] = kept
        read, written = read + len(block), written + len(kept)
    return rows


def _solutions(task: Task, rows: np.ndarray, targets: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A weight [outputs, width] and a bias [outputs] for each penalty."""
    classifier = LogisticRegression(warm_start=True, tol=1e-3)
    for penalty in _PENALTIES:
        weight = np.zeros((task.outputs, rows.shape[1]))
        if not task.classes:
            # A penalty too weak for fp32 does badly on validation, and is passed over there.
            with warnings.catch_warnings(action="ignore", category=LinAlgWarning):
                ridge = Ridge(alpha=penalty).fit(rows, targets)
            yield weight + ridge.coef_, np.array([ridge.intercept_], np.float64)
            continue
        # A class that this sample of the training rows lacks is as good as ruled out.
        bias = np.where(np.bincount(targets, minlength=task.outputs) > 0, 0.0, -30.0)
        if np.ptp(targets) > 0:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                classifier.set_params(C=1 / penalty).fit(rows, targets)
            # With two classes there is one row of coefficients: the second class against the first.
            fitted = classifier.classes_[-len(classifier.coef_) :]
            weight[fitted], bias[fitted] = classifier.coef_, classifier.intercept_
        yield weight, bias

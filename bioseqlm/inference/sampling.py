"""From a model's prediction to one token."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt

from bioseqlm.settings import STRICT


@dataclass(frozen=True)
class Sampling:
    __pydantic_config__ = STRICT

    temperature: NonNegativeFloat = 1.0  # 0 takes the likeliest token
    top_k: PositiveInt | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0

    def pick(self, log_probabilities: np.ndarray, allowed: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """A token for each row [rows, vocabulary], among those `allowed`, by uniform `draws` [rows]."""
        scores = np.where(allowed, log_probabilities.astype(np.float64), -np.inf)
        if self.temperature == 0:
            return scores.argmax(1)
        ranking = np.argsort(-scores, axis=1, kind="stable")[:, : self.top_k]
        scores = np.take_along_axis(scores, ranking, 1)
        weights = np.exp((scores - scores[:, :1]) / self.temperature)
        # The fewest tokens that together reach top_p.
        weights *= weights.cumsum(1) - weights < self.top_p * weights.sum(1, keepdims=True)
        running = weights.cumsum(1)
        return ranking[np.arange(len(ranking)), (running < draws[:, None] * running[:, -1:]).sum(1)]


@dataclass
class Draft:
    """A sequence while it is being written."""

    tokens: np.ndarray  # with room for all that may come
    length: int
    rng: np.random.Generator  # its own, so that its batch mates change nothing
    log_likelihood: float = 0.0  # of the chosen tokens, under the model itself
    choices: int = 0
    finished: bool = False

    @property
    def written(self) -> np.ndarray:
        return self.tokens[: self.length]

    def score(self, log_probability: float) -> None:
        self.log_likelihood += float(log_probability)
        self.choices += 1

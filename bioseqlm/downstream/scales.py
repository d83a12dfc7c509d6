"""The scale on which a number is learned: halfway between its value and its rank.

Measurements tend to crowd near zero, with a long tail. By value alone, the tail is all that a model
learns; by rank alone, it cannot go past the largest label. Evenly spread labels are hardly changed.
"""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import make_interp_spline

from bioseqlm.errors import BioseqlmError
from bioseqlm.settings import STRICT

_MOST_KNOTS = 17
_LABELS_PER_KNOT = 50  # with fewer, the line would follow chance


@dataclass(frozen=True)
class Scale:
    """A rising line through the points (`labels`, `scaled`), which goes on straight past both ends."""

    __pydantic_config__ = STRICT

    labels: tuple[float, ...]
    scaled: tuple[float, ...]

    def __post_init__(self) -> None:
        is_line = len(self.labels) == len(self.scaled) > 1
        if not (is_line and (np.diff([self.labels, self.scaled]) > 0).all()):
            raise BioseqlmError("a scale needs two rising lists of the same length.")

    @classmethod
    def fitted_to(cls, labels: np.ndarray) -> "Scale":
        """They get a mean of 0 and a variance of 1."""
        shares = np.linspace(0, 1, np.clip(len(labels) // _LABELS_PER_KNOT, 2, _MOST_KNOTS))
        knots, places = np.unique(np.quantile(labels, shares, method="nearest"), return_inverse=True)
        ranks = np.bincount(places, shares) / np.bincount(places)
        halfway = (knots - labels.mean()) / labels.std() + ranks / np.interp(labels, knots, ranks).std()
        values = np.interp(labels, knots, halfway)
        return cls(tuple(knots.tolist()), tuple(((halfway - values.mean()) / values.std()).tolist()))

    def forward(self, labels: np.ndarray) -> np.ndarray:
        return make_interp_spline(self.labels, self.scaled, k=1)(labels)

    def back(self, scaled: np.ndarray) -> np.ndarray:
        return make_interp_spline(self.scaled, self.labels, k=1)(scaled)

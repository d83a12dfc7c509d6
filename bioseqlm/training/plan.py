"""The batches of a whole run. Each follows from the seed and its number alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from bioseqlm.training.objectives import Batch, Example, Objective


class Planned(NamedTuple):
    batch: Batch
    weight: int  # 0 where a device has no share in this batch, and only keeps step with the others
    epochs: float  # the passes over the data that the batch completes


@dataclass
class BatchPlan:
    """Endless, from the batch `first` on. Of each batch, the device `rank` gets its share."""

    objective: Objective
    batch_tokens: int
    seed: int
    first: int = 0
    rank: int = 0
    devices: int = 1

    def __iter__(self) -> Iterator[Planned]:
        skip = self.first
        for epoch in count():
            rng = np.random.default_rng([self.seed, epoch])
            examples = self.objective.examples(rng)
            order = rng.permutation(len(examples))
            lengths = (examples[:, 2] - examples[:, 1])[order]
            numbers = (lengths.cumsum() - lengths) // self.batch_tokens
            edges = np.flatnonzero(np.diff(numbers, prepend=-1, append=-1))
            batches = len(edges) - 1
            for number in range(skip, batches):
                places = np.arange(edges[number], edges[number + 1])
                # Sorted, since neighbours of equal length share an attention call.
                share = order[places[np.argsort(lengths[places], kind="stable")]][self.rank :: self.devices]
                chosen = [
                    Example._make([*examples[index], np.random.default_rng([self.seed, epoch, index + 1])])
                    for index in (share if len(share) else order[places[:1]])
                ]
                yield Planned(
                    self.objective.batch(chosen), min(len(share), 1), epoch + (number + 1) / batches
                )
            skip = max(0, skip - batches)

"""The batches of a whole run. Each follows from the seed and its number alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, pairwise

import numpy as np

from bioseqlm.training.objectives import Objective, TrainingBatch


@dataclass
class BatchPlan:
    objective: Objective
    batch_tokens: int
    seed: int

    def __iter__(self) -> Iterator[tuple[TrainingBatch, float]]:
        """Endless: each batch, and the number of passes over the data that it completes."""
        for epoch in count():
            rng = np.random.default_rng([self.seed, epoch])
            examples = rng.permutation(self.objective.examples(rng))
            lengths = examples[:, 2] - examples[:, 1]
            _, firsts = np.unique((lengths.cumsum() - lengths) // self.batch_tokens, return_index=True)
            for number, (start, stop) in enumerate(pairwise([*firsts, len(examples)]), start=1):
                # Sorted, since neighbours of equal length share an attention call.
                chosen = examples[start:stop][np.argsort(lengths[start:stop], kind="stable")]
                batch = self.objective.batch(chosen, np.random.default_rng([self.seed, epoch, number]))
                yield batch, epoch + number / len(firsts)

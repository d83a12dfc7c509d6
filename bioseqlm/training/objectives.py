"""What a model is trained to predict: from examples to a batch, and from a batch to a loss."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bioseqlm.models.language_model import LanguageModel
from bioseqlm.nn.batch import PackedBatch, send
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.sequences.masking import choose_masked


@dataclass(frozen=True)
class TrainingBatch:
    inputs: PackedBatch
    rows: Tensor  # the rows of `inputs` that the loss reads
    targets: Tensor  # one per row, or one per pool
    pools: Tensor | None = None  # for each row, the target whose mean it is part of

    def to(self, device: torch.device) -> "TrainingBatch":
        pools = None if self.pools is None else send(self.pools, device)
        return TrainingBatch(
            self.inputs.to(device), send(self.rows, device), send(self.targets, device), pools
        )


class Objective(Protocol):
    def examples(self, rng: np.random.Generator) -> np.ndarray:
        """One pass over the data, as rows of (sequence, start, stop)."""

    def batch(self, examples: np.ndarray, rng: np.random.Generator) -> TrainingBatch: ...

    def loss(self, model: Any, batch: TrainingBatch) -> tuple[Tensor, int]:
        """The summed loss, and the number of predictions in it."""


def random_crops(lengths: np.ndarray, context: int, rng: np.random.Generator) -> np.ndarray:
    """Rows of (sequence, start, stop) that cover every residue once, cut anew on each pass."""
    shifts = np.where(lengths > context, rng.integers(context, size=len(lengths)), 0)
    counts = -(-(lengths + shifts) // context)
    sequences = np.repeat(np.arange(len(lengths)), counts)
    ordinals = np.arange(len(sequences)) - (counts.cumsum() - counts)[sequences]
    starts = ordinals * context - shifts[sequences]
    return np.stack([sequences, starts.clip(min=0), (starts + context).clip(max=lengths[sequences])], axis=1)


@dataclass
class _TokenObjective:
    model: LanguageModel
    corpus: Corpus

    def examples(self, rng: np.random.Generator) -> np.ndarray:
        return random_crops(self.corpus.lengths, self.model.config.context, rng)

    def loss(self, model: LanguageModel, batch: TrainingBatch) -> tuple[Tensor, int]:
        logits = model(batch.inputs, batch.rows)
        return functional.cross_entropy(logits.float(), batch.targets, reduction="sum"), len(batch.targets)

    def _batch(
        self, crops: list[np.ndarray], asked: list[np.ndarray], answers: list[np.ndarray]
    ) -> TrainingBatch:
        inputs = self.model.pack(crops)
        targets = torch.from_numpy(np.concatenate(answers).astype(np.int64))
        return TrainingBatch(inputs, inputs.rows(asked, predicting=self.model.causal), targets)


class MaskedObjective(_TokenObjective):
    """Predict 15% of the residues. Of those, 80% are masked, 10% randomised and 10% left."""

    def batch(self, examples: np.ndarray, rng: np.random.Generator) -> TrainingBatch:
        tokenizer = self.model.tokenizer
        crops = [self.corpus[sequence][start:stop].copy() for sequence, start, stop in examples]
        asked = [choose_masked(crop, tokenizer.unknown_id, rng) for crop in crops]
        answers = [crop[indices] for crop, indices in zip(crops, asked, strict=True)]
        for crop, indices in zip(crops, asked, strict=True):
            draws = rng.random(len(indices))
            crop[indices[draws < 0.8]] = tokenizer.mask_id
            randomised = indices[draws >= 0.9]
            crop[randomised] = rng.choice(tokenizer.standard_ids, len(randomised))
        return self._batch(crops, asked, answers)


class CausalObjective(_TokenObjective):
    """Predict each residue from those before it, and the end token where a sequence really ends."""

    def batch(self, examples: np.ndarray, rng: np.random.Generator) -> TrainingBatch:
        tokenizer = self.model.tokenizer
        crops, asked, answers = [], [], []
        for sequence, start, stop in examples:
            crop = self.corpus[sequence][start:stop]
            targets = np.append(crop, tokenizer.eos_id) if stop == len(self.corpus[sequence]) else crop
            known = np.flatnonzero(targets != tokenizer.unknown_id)
            crops.append(crop)
            asked.append(known)
            answers.append(targets[known])
        return self._batch(crops, asked, answers)

"""What a model is trained to predict: from examples to a batch, and from a batch to a loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bioseqlm.models.language_model import LanguageModel
from bioseqlm.nn.batch import PackedBatch, send
from bioseqlm.sequences.masking import MASKED_SHARE, choose_masked, hide_spans
from bioseqlm.training.holdout import Spans


class Batch(Protocol):
    @property
    def tokens(self) -> int: ...


@dataclass(frozen=True)
class TrainingBatch:
    inputs: PackedBatch
    rows: Tensor  # the rows of `inputs` that the loss reads
    targets: Tensor  # one per row
    source: PackedBatch | None = None  # what an encoder-decoder's encoder reads
    groups: Tensor | None = None  # for each row of `source`, the number of the group that it stands for

    @property
    def tokens(self) -> int:
        return len(self.inputs.tokens) + (0 if self.source is None else len(self.source.tokens))

    def to(self, device: torch.device) -> "TrainingBatch":
        source = None if self.source is None else self.source.to(device)
        groups = None if self.groups is None else send(self.groups, device)
        rows, targets = send(self.rows, device), send(self.targets, device)
        return TrainingBatch(self.inputs.to(device), rows, targets, source, groups)


class Example(NamedTuple):
    sequence: int
    start: int
    stop: int
    rng: np.random.Generator  # its own, so that its fate does not depend on which device it goes to


class Objective(Protocol):
    def examples(self, rng: np.random.Generator) -> np.ndarray:
        """One pass over the data, as rows of (sequence, start, stop)."""

    def batch(self, examples: Sequence[Example]) -> Batch: ...

    def loss(self, model: Any, batch: Any) -> tuple[Tensor, int]:
        """The summed loss, and the number of predictions in it."""


def random_crops(lengths: np.ndarray, context: int, rng: np.random.Generator) -> np.ndarray:
    """Rows of (sequence, start, stop) that cover every residue once, cut anew on each pass."""
    shifts = np.where(lengths > context, rng.integers(context, size=len(lengths)), 0)
    counts = -(-(lengths + shifts) // context)
    sequences = np.repeat(np.arange(len(lengths)), counts)
    ordinals = np.arange(len(sequences)) - (counts.cumsum() - counts)[sequences]
    starts = ordinals * context - shifts[sequences]
    return np.stack([sequences, starts.clip(min=0), (starts + context).clip(max=lengths[sequences])], axis=1)


def token_batch(
    model: LanguageModel,
    inputs: Sequence[np.ndarray],
    answers: Sequence[np.ndarray],
    sources: Sequence[np.ndarray] | None = None,
) -> TrainingBatch:
    """`answers` has a token for each input residue, then maybe the end token; unknown ones are not asked."""
    batch = model.pack(inputs, targets=True)
    asked = [np.flatnonzero(tokens != model.output_tokenizer.unknown_id) for tokens in answers]
    targets = np.concatenate([tokens[indices] for tokens, indices in zip(answers, asked, strict=True)])
    rows = batch.rows(asked, predicting=model.predicts_next)
    source = None if sources is None else model.pack(sources)
    return TrainingBatch(batch, rows, torch.from_numpy(targets.astype(np.int64)), source=source)


def token_loss(
    model: LanguageModel, batch: TrainingBatch, encoded: Tensor | None = None
) -> tuple[Tensor, int]:
    logits = model(batch.inputs, batch.rows, source=batch.source, encoded=encoded)
    return functional.cross_entropy(logits.float(), batch.targets, reduction="sum"), len(batch.targets)


@dataclass
class PretrainingObjective:
    model: LanguageModel
    data: Spans
    both_strands: bool = False
    masked_share: float = MASKED_SHARE

    def examples(self, rng: np.random.Generator) -> np.ndarray:
        return self.data.place(random_crops(self.data.lengths, self.model.config.context, rng))

    def batch(self, examples: Sequence[Example]) -> TrainingBatch:
        prepare = {"masked": self._masked, "causal": self._causal, "denoise": self._noised}
        inputs, answers, *sources = zip(*map(prepare[self.model.config.objective], examples), strict=True)
        return token_batch(self.model, inputs, answers, *sources)

    def loss(self, model: LanguageModel, batch: TrainingBatch) -> tuple[Tensor, int]:
        return token_loss(model, batch)

    def _crop(self, example: Example) -> tuple[np.ndarray, bool]:
        """Its tokens, and whether the sequence really ends with them."""
        sequence = self.data.corpus[example.sequence]
        crop = sequence[example.start : example.stop]
        if self.both_strands and example.rng.random() < 0.5:
            return self.model.tokenizer.reverse_complement(crop), example.start == 0
        return crop, example.stop == len(sequence)

    def _masked(self, example: Example) -> tuple[np.ndarray, ...]:
        """Predict a share of the residues. Of those, 80% are masked, 10% randomised and 10% left."""
        tokenizer, rng, (crop, _) = self.model.tokenizer, example.rng, self._crop(example)
        asked = choose_masked(crop, tokenizer.unknown_id, rng, self.masked_share)
        shown, answers, draws = crop.copy(), np.full_like(crop, tokenizer.unknown_id), rng.random(len(asked))
        answers[asked] = crop[asked]
        shown[asked[draws < 0.8]] = tokenizer.mask_id
        randomised = asked[draws >= 0.9]
        shown[randomised] = rng.choice(tokenizer.standard_ids, len(randomised))
        return shown, answers

    def _causal(self, example: Example) -> tuple[np.ndarray, ...]:
        """Predict each residue from those before it, and the end token where a sequence really ends."""
        crop, ends = self._crop(example)
        return crop, np.append(crop, self.model.tokenizer.eos_id) if ends else crop

    def _noised(self, example: Example) -> tuple[np.ndarray, ...]:
        """Read the crop with spans hidden, and write what was there."""
        tokenizer, (crop, _) = self.model.tokenizer, self._crop(example)
        sentinels = self.model.config.denoising == "sentinels"
        noised = hide_spans(crop, range(len(crop)), tokenizer, sentinels, example.rng)
        return noised.target, np.append(noised.target, tokenizer.eos_id), noised.source

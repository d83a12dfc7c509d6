"""The one batching loop: sequences are cut into windows, packed, run, and handed back in order."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from bioseqlm.inference.runtime import Runtime
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.nn.batch import PackedBatch
from bioseqlm.nn.frozen import frozen_copy
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.sequences.windows import Window, windows

# On a CPU, a batch's activations should stay in cache.
_BATCH_TOKENS = {"cpu": 1024, "cuda": 32_768}


class Piece(NamedTuple):
    """One window of one sequence."""

    sequence: int
    window: Window
    tokens: np.ndarray  # what the model reads
    wanted: np.ndarray  # the indices in `tokens` to give results for


class Runner:
    """A model as it stood when the runner was made, prepared for inference."""

    def __init__(self, model: LanguageModel, runtime: Runtime) -> None:
        self.model = frozen_copy(model, runtime.device, runtime.dtype)
        self.runtime = runtime

    def pieces(self, corpus: Corpus, indices: Iterable[int], bar: tqdm) -> Iterator[Piece]:
        """Pieces that want every residue once. `bar` advances as they are taken."""
        for index in indices:
            tokens = corpus[index]
            for window in windows(len(tokens), self.model.config.context, self.model.causal):
                kept = window.kept()
                yield Piece(index, window, tokens[window.start : window.stop], kept)
                bar.update(len(kept))

    def states(self, pieces: Iterable[Piece], layers: Sequence[int]) -> Iterator[tuple[Piece, np.ndarray]]:
        """Each piece with its hidden states [wanted, layers, width]."""

        def compute(batch: PackedBatch, wanted: list[np.ndarray]) -> Tensor:
            rows = batch.rows(wanted)
            return torch.stack(
                [x.index_select(0, rows) for x in self.model.hidden_states(batch, layers)], dim=1
            )

        return self._run(pieces, compute)

    def log_probabilities(self, pieces: Iterable[Piece]) -> Iterator[tuple[Piece, np.ndarray]]:
        """Each piece with the model's prediction of its wanted residues [wanted, vocabulary]."""

        def compute(batch: PackedBatch, wanted: list[np.ndarray]) -> Tensor:
            return self.model(batch, batch.rows(wanted, predicting=self.model.causal)).log_softmax(-1)

        return self._run(pieces, compute)

    def _run(
        self, pieces: Iterable[Piece], compute: Callable[[PackedBatch, list[np.ndarray]], Tensor]
    ) -> Iterator[tuple[Piece, np.ndarray]]:
        device = self.runtime.device
        for group in _groups(pieces, _BATCH_TOKENS[device.type]):
            batch = self.model.pack([piece.tokens for piece in group]).to(device)
            # A caller's autocast must not change the precision that we report.
            with torch.inference_mode(), torch.autocast(device.type, enabled=False):
                results = compute(batch, [piece.wanted for piece in group]).cpu()
            parts = results.split([len(piece.wanted) for piece in group])
            yield from zip(group, (part.numpy() for part in parts), strict=True)


def _groups(pieces: Iterable[Piece], batch_tokens: int) -> Iterator[list[Piece]]:
    """With no padding there is nothing to gain from sorting, so the input's order is kept."""
    group: list[Piece] = []
    tokens = 0
    for piece in pieces:
        group.append(piece)
        tokens += len(piece.tokens)
        if tokens >= batch_tokens:
            yield group
            group, tokens = [], 0
    if group:
        yield group

"""The one batching loop: sequences are cut into windows, packed, run, and handed back in order."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from bioseqlm.errors import BioseqlmError
from bioseqlm.inference.runtime import Runtime
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.nn.batch import PackedBatch
from bioseqlm.nn.frozen import frozen_copy
from bioseqlm.nn.products import cpu_routine
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.sequences.windows import Window, windows

log = logging.getLogger(__name__)

_GPU_BATCH_TOKENS = 32_768
# A batch's activations should stay in cache, and yet give every thread its share.
_CPU_BATCH_TOKENS = 1024
_TOKENS_PER_THREAD = 256


class Piece(NamedTuple):
    """One window of one sequence."""

    sequence: int
    window: Window
    tokens: np.ndarray  # what the model reads
    wanted: np.ndarray  # the indices in `tokens` to give results for
    source: np.ndarray | None = None  # for an encoder-decoder: what its encoder reads

    @property
    def size(self) -> int:
        return len(self.tokens) + (0 if self.source is None else len(self.source))


# From a group of pieces to the rows of their wanted residues.
Compute = Callable[[list[Piece]], Tensor]


class _Launched(NamedTuple):
    """A batch whose results a GPU may still be computing."""

    pieces: list[Piece]
    results: Tensor  # on the host
    arrival: torch.cuda.Event | None

    def collect(self) -> Iterator[tuple[Piece, np.ndarray]]:
        if self.arrival is not None:
            self.arrival.synchronize()
        parts = self.results.split([len(piece.wanted) for piece in self.pieces])
        return zip(self.pieces, (part.numpy() for part in parts), strict=True)


class Runner:
    """A model as it stood when the runner was made, prepared for inference."""

    def __init__(self, model: LanguageModel, runtime: Runtime) -> None:
        try:
            self.model = frozen_copy(model, runtime.device, runtime.dtype)
        except torch.OutOfMemoryError as error:
            raise _too_little_memory(runtime, f"the weights of {model.name}") from error
        self.runtime = runtime
        cpu_tokens = max(_CPU_BATCH_TOKENS, _TOKENS_PER_THREAD * torch.get_num_threads())
        self.batch_tokens = cpu_tokens if runtime.device.type == "cpu" else _GPU_BATCH_TOKENS
        # oneDNN compiles and keeps a routine for every number of rows that it meets.
        on_onednn = runtime.device.type == "cpu" and cpu_routine(runtime.dtype) == "oneDNN"
        self._row_multiple = 32 if on_onednn else 1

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

        def compute(group: list[Piece]) -> Tensor:
            batch = self._pack(group)
            rows = batch.rows([piece.wanted for piece in group])
            return torch.stack(
                [x.index_select(0, rows) for x in self.model.hidden_states(batch, layers)], dim=1
            )

        return self._run(pieces, compute)

    def log_probabilities(self, pieces: Iterable[Piece]) -> Iterator[tuple[Piece, np.ndarray]]:
        """Each piece with the model's prediction of its wanted residues [wanted, vocabulary]."""

        def compute(group: list[Piece]) -> Tensor:
            sources = [piece.source for piece in group if piece.source is not None]
            if sources:
                batch = self.model.pack([piece.tokens for piece in group], targets=True).to(
                    self.runtime.device
                )
                source = self.model.pack(sources).to(self.runtime.device)
            else:
                batch, source = self._pack(group), None
            if not self.model.predicts_next and all(len(piece.wanted) == 1 for piece in group):
                # A sequence that only fills the batch needs a row too: its start token's.
                rows = batch.rows([*(piece.wanted for piece in group), np.array([-1])])
                return self.model.logits_at(batch, rows)[: len(group)].log_softmax(-1)
            rows = batch.rows([piece.wanted for piece in group], predicting=self.model.predicts_next)
            return self.model(batch, rows, source=source).log_softmax(-1)

        return self._run(pieces, compute)

    def group_logits(self, pieces: Iterable[Piece]) -> Iterator[tuple[Piece, np.ndarray]]:
        """Each piece of a source with an aligned translator's prediction for it [wanted, groups]."""

        def compute(group: list[Piece]) -> Tensor:
            assert self.model.group_head is not None
            batch = self._pack(group)
            rows = batch.rows([piece.wanted for piece in group])
            return self.model.group_head(self.model.final_states(batch).index_select(0, rows))

        return self._run(pieces, compute)

    @contextmanager
    def computing(self) -> Iterator[None]:
        # A caller's autocast must not change the precision that we report.
        with torch.inference_mode(), torch.autocast(self.runtime.device.type, enabled=False):
            yield

    def _pack(self, group: list[Piece]) -> PackedBatch:
        batch = self.model.pack([piece.tokens for piece in group])
        return batch.filled(self._row_multiple).to(self.runtime.device)

    def _run(self, pieces: Iterable[Piece], compute: Compute) -> Iterator[tuple[Piece, np.ndarray]]:
        # One batch ahead: a GPU computes it while the caller writes the last and we pack the next.
        for launched, _ in pairwise(chain(self._launch_all(pieces, compute), [None])):
            assert launched is not None
            yield from launched.collect()

    def _launch_all(self, pieces: Iterable[Piece], compute: Compute) -> Iterator[_Launched]:
        for group in self._groups(pieces):
            try:
                launched = self._launch(group, compute)
            except torch.OutOfMemoryError:
                launched = None  # retried below, once the error has let go of the batch's tensors
            if launched is not None:
                yield launched
            else:
                self._shrink_batches(group)
                yield from self._launch_all(group, compute)

    def _groups(self, pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
        """With no padding there is nothing to gain from sorting, so the input's order is kept."""
        group: list[Piece] = []
        tokens = 0
        for piece in pieces:
            if group and tokens + piece.size / 2 > self.batch_tokens:
                yield group
                group, tokens = [], 0
            group.append(piece)
            tokens += piece.size
        if group:
            yield group

    def _launch(self, group: list[Piece], compute: Compute) -> _Launched:
        device = self.runtime.device
        with self.computing():
            results = compute(group).to("cpu", non_blocking=True)
        arrival = torch.cuda.current_stream(device).record_event() if device.type == "cuda" else None
        return _Launched(group, results, arrival)

    def _shrink_batches(self, failed: list[Piece]) -> None:
        tokens = sum(piece.size for piece in failed)
        if len(failed) == 1:
            raise _too_little_memory(self.runtime, f"{self.model.name} to read {tokens:,} residues")
        # Under half, so that even a failed pair of pieces is split.
        self.batch_tokens = (tokens - 1) // 2
        log.warning("Out of memory; carrying on with batches of about %d residues.", self.batch_tokens)


def _too_little_memory(runtime: Runtime, purpose: str) -> BioseqlmError:
    return BioseqlmError(
        f"{runtime.device} has too little free memory for {purpose}. "
        "Free some, or use a smaller model or --device cpu."
    )

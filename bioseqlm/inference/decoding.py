"""Writing sequences token by token: continuing a prompt, filling blanks, and translating."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from bioseqlm.inference.runner import Piece, Runner
from bioseqlm.inference.sampling import Draft, Sampling
from bioseqlm.nn.batch import Layout, PackedBatch
from bioseqlm.nn.cache import Cache
from bioseqlm.sequences.codons import Codons
from bioseqlm.sequences.windows import windows

_MOST_FILLING_ROUNDS = 128  # more blanks than that are filled several at a time

# From a draft's index in its batch to the tokens [vocabulary] that may come next.
Allowed = Callable[[int], np.ndarray]


class Reader:
    """A decoder that remembers what it was given, and says what follows."""

    def __init__(self, runner: Runner, sources: Sequence[np.ndarray] | None = None) -> None:
        self._runner, self._cache, self._position = runner, Cache(), 0
        self._source = None if sources is None else runner.model.pack(sources).to(runner.runtime.device)

    def read(self, tokens: np.ndarray) -> np.ndarray:
        """From more `tokens` [sequences, n] to the log-probabilities [sequences, vocabulary] after them."""
        sequences, count = tokens.shape
        layout = Layout.of([count] * sequences, self._position)
        batch = PackedBatch(torch.from_numpy(tokens.astype(np.int64)).flatten(), layout).to(
            self._runner.runtime.device
        )
        self._position += count
        with self._runner.computing():
            logits = self._runner.model(batch, batch.layout.boundaries[1:] - 1, self._cache, self._source)
            return logits.log_softmax(-1).cpu().numpy()


def continue_drafts(runner: Runner, drafts: Sequence[Draft], sampling: Sampling, min_length: int) -> None:
    """With a decoder, from the drafts' common length on. Windows lie as they do in `evaluate`."""
    early, late = _letters(runner, may_end=False), _letters(runner, may_end=True)
    for window in windows(len(drafts[0].tokens), runner.model.config.context, causal=True):
        if active := [draft for draft in drafts if not draft.finished and draft.length < window.stop]:

            def allowed(index: int, active: list[Draft] = active) -> np.ndarray:
                return late if active[index].length >= min_length else early

            spans = [(window.start, window.stop)] * len(active)
            _write(runner, Reader(runner), active, spans, allowed, sampling)


def translate(
    runner: Runner, drafts: Sequence[Draft], sources: Sequence[np.ndarray], sampling: Sampling
) -> None:
    """With an encoder-decoder. If its pairs were aligned, a long source is read in windows."""
    model, ratio = runner.model, runner.model.config.aligned_ratio
    codons = Codons(model.tokenizer, model.output_tokenizer) if model.writes_codons else None
    # Where the source sets the length, the drafts have room for exactly that.
    is_sized = bool(ratio) or model.writes_codons
    early, late = _letters(runner, may_end=False), _letters(runner, may_end=not is_sized)
    context = model.source_context if ratio else max(map(len, sources))
    cuts = [list(windows(len(source), context, causal=False)) for source in sources]

    for turn in range(max(map(len, cuts))):
        jobs = [
            (draft, source, cut[turn])
            for draft, source, cut in zip(drafts, sources, cuts, strict=True)
            if turn < len(cut)
        ]

        def allowed(index: int, jobs: list = jobs) -> np.ndarray:
            draft, source, _ = jobs[index]
            return codons.allowed(source, draft.written) if codons else late if draft.length else early

        reader = Reader(runner, [source[window.start : window.stop] for _, source, window in jobs])
        spans = [
            (ratio * window.start, ratio * window.keep_stop or len(draft.tokens)) for draft, _, window in jobs
        ]
        _write(runner, reader, [draft for draft, _, _ in jobs], spans, allowed, sampling)
    for draft in drafts:
        draft.finished |= is_sized


def fill_blanks(runner: Runner, drafts: Sequence[Draft], sampling: Sampling) -> None:
    """With an encoder. Blanks are filled in random order, each knowing those filled before."""
    model, allowed = runner.model, _letters(runner, may_end=False)
    blanks = np.flatnonzero(drafts[0].tokens == model.tokenizer.mask_id)
    rounds = min(len(blanks), _MOST_FILLING_ROUNDS)
    orders = [np.array_split(draft.rng.permutation(blanks), rounds) for draft in drafts]

    def pieces(turn: int) -> Iterator[Piece]:
        for index, draft in enumerate(drafts):
            places = orders[index][turn]
            for window in windows(draft.length, model.config.context, causal=False):
                if len(wanted := places[(window.keep_start <= places) & (places < window.keep_stop)]):
                    yield Piece(
                        index, window, draft.tokens[window.start : window.stop].copy(), wanted - window.start
                    )

    for turn in range(rounds):
        for piece, log_probabilities in runner.log_probabilities(list(pieces(turn))):
            draft = drafts[piece.sequence]
            picked = sampling.pick(log_probabilities, allowed, draft.rng.random(len(piece.wanted)))
            draft.tokens[piece.window.start + piece.wanted] = picked
            for row, token in zip(log_probabilities, picked, strict=True):
                draft.score(row[token])
    for draft in drafts:
        draft.finished = True


def _write(
    runner: Runner,
    reader: Reader,
    drafts: Sequence[Draft],
    spans: Sequence[tuple[int, int]],
    allowed: Allowed,
    sampling: Sampling,
) -> None:
    """Read each draft from its span's start, and write on until the span or the sequence ends."""
    tokenizer = runner.model.output_tokenizer
    known = [draft.tokens[start : draft.length] for draft, (start, _) in zip(drafts, spans, strict=True)]
    # What all drafts have goes in at once. The rest of a longer one is replayed step by step.
    place = min(map(len, known))
    tokens = np.stack([np.append(tokenizer.bos_id, part[:place]) for part in known])
    while open_rows := [
        i for i, draft in enumerate(drafts) if not draft.finished and draft.length < spans[i][1]
    ]:
        log_probabilities = reader.read(tokens)
        tokens = np.array([[part[place] if place < len(part) else tokenizer.eos_id] for part in known])
        if rows := [row for row in open_rows if place >= len(known[row])]:
            draws = np.array([drafts[row].rng.random() for row in rows])
            tokens[rows, 0] = sampling.pick(
                log_probabilities[rows], np.stack(list(map(allowed, rows))), draws
            )
        for row in rows:
            draft, token = drafts[row], tokens[row, 0]
            draft.score(log_probabilities[row, token])
            if token == tokenizer.eos_id:
                draft.finished = True
            else:
                draft.tokens[draft.length] = token
                draft.length += 1
        place += 1


def _letters(runner: Runner, may_end: bool) -> np.ndarray:
    tokenizer = runner.model.output_tokenizer
    allowed = np.isin(np.arange(len(tokenizer)), tokenizer.standard_ids)
    allowed[tokenizer.eos_id] = may_end
    return allowed

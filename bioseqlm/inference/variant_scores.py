"""How much likelier a model finds a variant than its reference, in nats."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bioseqlm.errors import BioseqlmError
from bioseqlm.inference.runner import Piece, Runner
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.options import ScoringMethod
from bioseqlm.progress import share_bar
from bioseqlm.sequences.variants import Variant
from bioseqlm.sequences.windows import Window, around, windows

LOCAL = "local-pseudo-likelihood"

_SUITABLE: dict[str, tuple[ScoringMethod, ...]] = {
    "encoder": ("masked-marginals", "wildtype-marginals", "pseudo-likelihood"),
    "decoder": ("likelihood",),
    "encoder-decoder": ("masked-marginals", "pseudo-likelihood"),
}
_LOCAL_REACH = 8  # residues to each side of an edit
_VARIANTS_AT_ONCE = 1000


def choose_method(model: LanguageModel, method: ScoringMethod) -> ScoringMethod:
    if model.target_tokenizer is not None:
        raise BioseqlmError(
            f"{model.name} translates, so it cannot score a sequence alone. Give a pretrained model."
        )
    suitable = _SUITABLE[model.config.architecture]
    if method not in ("auto", *suitable):
        raise BioseqlmError(
            f"{method} does not suit {model.name}, whose architecture is {model.config.architecture}. "
            f"Choose from: {', '.join(suitable)}."
        )
    return suitable[0] if method == "auto" else method


def method_for(variant: Variant, method: str) -> str:
    """Marginals compare letters at a position, which an insertion or a deletion does not have."""
    return LOCAL if method.endswith("marginals") and not variant.only_substitutes else method


def score_variants(
    runner: Runner, reference: np.ndarray, variants: Sequence[Variant], method: str
) -> np.ndarray:
    by_method = defaultdict(list)
    for index, variant in enumerate(variants):
        if variant.edits:
            by_method[method_for(variant, method)].append(index)
    scores = np.zeros(len(variants))
    for name, indices in by_method.items():
        chosen = [variants[index] for index in indices]
        if name.endswith("marginals"):
            scores[indices] = _by_marginals(runner, reference, chosen, masked=name == "masked-marginals")
        else:
            scores[indices] = list(_by_whole_stretches(runner, reference, chosen, name))
    return scores


def _by_marginals(
    runner: Runner, reference: np.ndarray, variants: Sequence[Variant], masked: bool
) -> list[float]:
    """Each substitution is scored in the wild type, and a variant is their sum."""
    positions = sorted({edit.start for variant in variants for edit in variant.edits})
    pieces = (_masked_pieces if masked else _plain_pieces)(runner.model, 0, reference, np.array(positions))
    rows: list[np.ndarray] = []
    with share_bar("Scoring") as bar:
        for _, block in runner.log_probabilities(pieces):
            rows += list(block.astype(np.float64))
            bar.update(len(rows) / len(positions) - bar.n)
    gains = {place: row - row[reference[place]] for place, row in zip(positions, rows, strict=True)}
    return [sum(gains[edit.start][edit.tokens[0]] for edit in variant.edits) for variant in variants]


class _Stretch(NamedTuple):
    tokens: bytes
    positions: Sequence[int]  # whose log-probabilities are summed; the length stands for the end token


def _by_whole_stretches(
    runner: Runner, reference: np.ndarray, variants: Sequence[Variant], method: str
) -> Iterator[float]:
    ask = _plain_pieces if method == "likelihood" else _masked_pieces
    with share_bar("Scoring") as bar:
        for first in range(0, len(variants), _VARIANTS_AT_ONCE):
            some = variants[first : first + _VARIANTS_AT_ONCE]
            pairs = [_stretches(x, reference, runner.model.config.context, method) for x in some]
            # Variants share the wild type's stretch, which is then read once.
            wanted: dict[bytes, set[int]] = defaultdict(set)
            for stretch in (stretch for pair in pairs for stretch in pair):
                wanted[stretch.tokens].update(stretch.positions)
            texts = [np.frombuffer(tokens, np.uint8) for tokens in wanted]
            asked = [np.array(sorted(positions), int) for positions in wanted.values()]
            pieces = (piece for n, text in enumerate(texts) for piece in ask(runner.model, n, text, asked[n]))
            logs, step = (
                [np.zeros(len(text) + 1) for text in texts],
                len(some) / len(variants) / sum(map(len, asked)),
            )
            for piece, block in runner.log_probabilities(pieces):
                places = _places(piece)
                answers = np.append(texts[piece.sequence], runner.model.tokenizer.eos_id)[places]
                logs[piece.sequence][places] = block[np.arange(len(block)), answers]
                bar.update(min(step * len(block), 1 - bar.n))
            of = dict(zip(wanted, logs, strict=True))
            for wild, mutant in pairs:
                before, after = (of[tokens][positions] for tokens, positions in (wild, mutant))
                # Locally, an inserted residue counts by how it fits beside the wild type's residues there.
                extra = (len(after) - len(before)) * before.mean() if method == LOCAL and len(before) else 0
                yield after.sum() - before.sum() - extra


def _stretches(variant: Variant, reference: np.ndarray, context: int, method: str) -> list[_Stretch]:
    """The wild type's, and the variant's."""
    first, last = variant.edits[0].start, variant.edits[-1].stop
    if method == LOCAL:
        start, stop = max(0, first - context), min(len(reference), last + context)
    else:
        # Both should fit the context, and have flanks however long the edits are.
        size = max(context - max(variant.growth, 0), last - first + min(2 * _LOCAL_REACH, context // 2))
        start, stop = around(first, last, len(reference), context if len(reference) <= context else size)
    texts = reference[start:stop], variant.applied_to(reference, start, stop)
    positions: Sequence[Sequence[int]]
    if method == LOCAL:
        positions = _near_edits(variant, start, stop)
    else:
        has_end = method == "likelihood" and stop == len(reference)
        positions = [range(len(tokens) + has_end) for tokens in texts]
    return [_Stretch(tokens.tobytes(), places) for tokens, places in zip(texts, positions, strict=True)]


def _near_edits(variant: Variant, start: int, stop: int) -> list[Sequence[int]]:
    """The flanks, which both have, and the first new residues. A deleted one would only reward its loss."""
    wild: list[int] = []
    mutant: list[int] = []
    shift = -start
    for previous, edit in pairwise([None, *variant.edits, None]):
        kept = range(previous.stop if previous else start, edit.start if edit else stop)
        flanks = {*(kept[:_LOCAL_REACH] if previous else ()), *(kept[-_LOCAL_REACH:] if edit else ())}
        wild += [place - start for place in flanks]
        mutant += [place + shift for place in flanks]
        if edit is not None:
            new = min(len(edit.tokens), _LOCAL_REACH)
            wild += range(edit.start - start, min(edit.stop, edit.start + new) - start)
            mutant += range(edit.start + shift, edit.start + shift + new)
            shift += len(edit.tokens) - (edit.stop - edit.start)
    return [wild, mutant]


def _masked_pieces(
    model: LanguageModel, index: int, tokens: np.ndarray, positions: np.ndarray
) -> Iterator[Piece]:
    """One for each position, which is hidden in the middle of its window."""
    tokenizer = model.tokenizer
    has_sentinels = model.decoder is not None and model.config.denoising == "sentinels"
    for position in positions:
        start, stop = around(position, position + 1, len(tokens), model.config.context)
        window, place, hidden = (
            Window(start, stop, position, position + 1),
            position - start,
            tokens[start:stop].copy(),
        )
        hidden[place] = tokenizer.sentinel_ids[0] if has_sentinels else tokenizer.mask_id
        if model.decoder is None:
            yield Piece(index, window, hidden, np.array([place]))
        else:
            # The decoder writes the sentinel and then the residue, or else all up to the residue.
            target = (
                np.array([hidden[place], tokens[position]]) if has_sentinels else tokens[start : position + 1]
            )
            yield Piece(index, window, target, np.array([len(target) - 1]), source=hidden)


def _plain_pieces(
    model: LanguageModel, index: int, tokens: np.ndarray, positions: np.ndarray
) -> Iterator[Piece]:
    """The windows that hold any of the sorted `positions`."""
    for window in windows(len(tokens), model.config.context, model.causal):
        stop = window.keep_stop + (window.keep_stop == len(tokens))
        first, last = np.searchsorted(positions, [window.keep_start, stop])
        if last > first:
            yield Piece(
                index, window, tokens[window.start : window.stop], positions[first:last] - window.start
            )


def _places(piece: Piece) -> np.ndarray:
    """Of its wanted residues, in the sequence."""
    return piece.window.start + (piece.wanted if piece.source is None else piece.window.kept())

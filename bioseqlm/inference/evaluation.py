"""How well a model predicts residues, beside what counting letters and words achieves."""

import logging
import math
from itertools import tee
from typing import Any, NamedTuple

import numpy as np

from bioseqlm import options
from bioseqlm.errors import BioseqlmError
from bioseqlm.inference.runner import Piece, Runner
from bioseqlm.inference.runtime import choose_runtime
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.models.loading import ModelSource, as_model
from bioseqlm.options import Alphabet, Precision
from bioseqlm.progress import progress_bar
from bioseqlm.sequences.corpus import Corpus, byte_counts, chunks, content_hash
from bioseqlm.sequences.masking import choose_masked, hide_spans
from bioseqlm.sequences.ngram import CrossFitted
from bioseqlm.sequences.reading import ReadingOptions, SequenceSource, read_sequences

log = logging.getLogger(__name__)


def evaluate(
    model: ModelSource,
    sequences: SequenceSource,
    *,
    precision: Precision = options.PRECISION,
    device: str = options.DEVICE,
    alphabet: Alphabet | None = None,
    sequence_column: str | None = None,
) -> dict[str, Any]:
    """Measure how well a model predicts `sequences`: a sequence file, a table or a list of strings.

    A causal model predicts every residue, and the others a fixed, hidden 15%. Unknown residues
    are not scored.

    Returns:
        `loss` (nats per predicted residue), `perplexity` and `bits_per_residue`; `baselines`, with
        the same three on the same residues; and what was run.
    """
    runtime = choose_runtime(device, precision)
    model = as_model(model)
    corpus = read_sequences(sequences, model.tokenizer, ReadingOptions(alphabet, sequence_column)).corpus
    log.info("Evaluating %s on %s, in %s.", model.name, corpus, runtime)
    return evaluate_corpus(Runner(model, runtime), corpus)


class _Question(NamedTuple):
    piece: Piece
    residues: np.ndarray  # for each wanted token, its index in the sequence


def evaluate_corpus(runner: Runner, corpus: Corpus) -> dict[str, Any]:
    model, tokenizer = runner.model, corpus.tokenizer
    if model.target_tokenizer is not None:
        raise BioseqlmError(
            f"{model.name} translates, so it needs pairs. Its scores are in its metrics.json."
        )
    check_has_known_residues(corpus, "The sequences to evaluate")
    ngram = model.baseline or CrossFitted.of(corpus)
    two_sided = not model.predicts_next
    loss_sum, ngram_sum, predicted = 0.0, 0.0, np.zeros(256, np.int64)
    with progress_bar("Evaluating", len(corpus.tokens)) as bar:
        questions, asked = tee(_ask(model, piece) for piece in runner.pieces(corpus, range(len(corpus)), bar))
        results = runner.log_probabilities(question.piece for question in asked)
        for (piece, log_probabilities), (_, residues) in zip(results, questions, strict=True):
            answers = corpus[piece.sequence][residues]
            loss_sum -= float(log_probabilities[np.arange(len(answers)), answers].sum(dtype=np.float64))
            ngram_sum += ngram.loss(corpus, piece.sequence, residues, two_sided)
            predicted += np.bincount(answers, minlength=256)
    if not (count := int(predicted.sum())):
        raise BioseqlmError("The sequences to evaluate hold too few known residues. Add more.")
    fitted_on = "training sequences" if model.baseline else "the other half of the file"
    return {
        **loss_scores(loss_sum / count),
        "baselines": {
            "ngram": {**loss_scores(ngram_sum / count), "order": ngram.order, "fitted_on": fitted_on},
            "unigram": loss_scores(_unigram_loss(corpus, predicted)),
            "uniform": loss_scores(math.log(len(tokenizer.standard_ids))),
        },
        "objective": model.config.objective,
        "sequences": len(corpus),
        "predicted_residues": count,
        "precision": runner.runtime.precision,
    }


def check_has_known_residues(corpus: Corpus, what: str) -> None:
    if all((chunk == corpus.tokenizer.unknown_id).all() for chunk in chunks(corpus.tokens)):
        raise BioseqlmError(f"{what} hold no known residue, so there is nothing to predict. Check the input.")


def _ask(model: LanguageModel, piece: Piece) -> _Question:
    tokenizer, tokens, start = model.tokenizer, piece.tokens, piece.window.start
    # Seeded by content, so that the order and company of the sequences change nothing.
    rng = np.random.default_rng(int.from_bytes(content_hash(tokens)))
    if model.config.objective == "denoise":
        among = range(piece.wanted[0], piece.wanted[-1] + 1)
        noised = hide_spans(tokens, among, tokenizer, model.config.denoising == "sentinels", rng)
        known = tokens[noised.hidden] != tokenizer.unknown_id
        piece = piece._replace(tokens=noised.target, wanted=noised.places[known], source=noised.source)
        return _Question(piece, start + noised.hidden[known])
    if model.causal:
        wanted = piece.wanted[tokens[piece.wanted] != tokenizer.unknown_id]
    else:
        wanted = piece.wanted[choose_masked(tokens[piece.wanted], tokenizer.unknown_id, rng)]
        tokens = tokens.copy()
        tokens[wanted] = tokenizer.mask_id
    return _Question(piece._replace(tokens=tokens, wanted=wanted), start + wanted)


def _unigram_loss(corpus: Corpus, predicted: np.ndarray) -> float:
    """The frequencies are the evaluated file's own: the hardest such baseline, and known for any model."""
    counts = byte_counts(corpus.tokens)
    counts[corpus.tokenizer.standard_ids] += 1
    counts[corpus.tokenizer.unknown_id] = 0
    seen = predicted > 0
    return float(-np.average(np.log(counts[seen] / counts.sum()), weights=predicted[seen]))


def loss_scores(loss: float) -> dict[str, float]:
    perplexity = math.inf if loss > 700 else math.exp(loss)  # which would overflow
    return {"loss": loss, "perplexity": perplexity, "bits_per_residue": loss / math.log(2)}

"""How well a model predicts residues, beside what counting letters achieves."""

import logging
import math
from typing import Any

import numpy as np

from bioseqlm import options
from bioseqlm.errors import BioseqlmError
from bioseqlm.inference.runner import Piece, Runner
from bioseqlm.inference.runtime import choose_runtime
from bioseqlm.models.loading import ModelSource, as_model
from bioseqlm.options import Alphabet, Precision
from bioseqlm.progress import progress_bar
from bioseqlm.sequences.corpus import Corpus, byte_counts, content_hash
from bioseqlm.sequences.masking import choose_masked
from bioseqlm.sequences.reading import ReadingOptions, SequenceSource, read_sequences
from bioseqlm.sequences.tokenizer import Tokenizer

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
    """Measure how well a model predicts `sequences`: a FASTA file, a table or a list of strings.

    A causal model predicts every residue, and a masked one a fixed 15%. Unknown residues are not
    scored.

    Returns:
        `loss` (nats per predicted residue), `perplexity` and `bits_per_residue`; `baselines`, with
        the same three on the same residues; and what was run.
    """
    runtime = choose_runtime(device, precision)
    model = as_model(model)
    corpus = read_sequences(sequences, model.tokenizer, ReadingOptions(alphabet, sequence_column)).corpus
    log.info("Evaluating %s on %s, in %s.", model.name, corpus, runtime)
    return evaluate_corpus(Runner(model, runtime), corpus)


def evaluate_corpus(runner: Runner, corpus: Corpus) -> dict[str, Any]:
    check_has_known_residues(corpus, "The sequences to evaluate")
    tokenizer, causal = corpus.tokenizer, runner.model.causal
    loss_sum, predicted = 0.0, np.zeros(256, np.int64)
    with progress_bar("Evaluating", len(corpus.tokens)) as bar:
        pieces = runner.pieces(corpus, range(len(corpus)), bar)
        questions = (
            _known_only(piece, tokenizer) if causal else _masked(piece, tokenizer) for piece in pieces
        )
        for piece, log_probabilities in runner.log_probabilities(questions):
            answers = corpus[piece.sequence][piece.window.start + piece.wanted]
            loss_sum -= float(log_probabilities[np.arange(len(answers)), answers].sum(dtype=np.float64))
            predicted += np.bincount(answers, minlength=256)
    count = int(predicted.sum())
    return {
        **_scores(loss_sum / count),
        "baselines": {
            "unigram": _scores(_unigram_loss(corpus, predicted)),
            "uniform": _scores(math.log(len(tokenizer.standard_ids))),
        },
        "objective": "causal" if causal else "masked",
        "sequences": len(corpus),
        "predicted_residues": count,
        "precision": runner.runtime.precision,
    }


def check_has_known_residues(corpus: Corpus, what: str) -> None:
    if byte_counts(corpus.tokens)[corpus.tokenizer.unknown_id] == len(corpus.tokens):
        raise BioseqlmError(f"{what} hold no known residue, so there is nothing to predict. Check the input.")


def _known_only(piece: Piece, tokenizer: Tokenizer) -> Piece:
    return piece._replace(wanted=piece.wanted[piece.tokens[piece.wanted] != tokenizer.unknown_id])


def _masked(piece: Piece, tokenizer: Tokenizer) -> Piece:
    # Seeded by content, so that the order and company of the sequences change nothing.
    rng = np.random.default_rng(int.from_bytes(content_hash(piece.tokens)))
    wanted = piece.wanted[choose_masked(piece.tokens[piece.wanted], tokenizer.unknown_id, rng)]
    tokens = piece.tokens.copy()
    tokens[wanted] = tokenizer.mask_id
    return piece._replace(tokens=tokens, wanted=wanted)


def _unigram_loss(corpus: Corpus, predicted: np.ndarray) -> float:
    """The frequencies are the evaluated file's own: the hardest such baseline, and known for any model."""
    counts = byte_counts(corpus.tokens)
    counts[corpus.tokenizer.standard_ids] += 1
    counts[corpus.tokenizer.unknown_id] = 0
    seen = predicted > 0
    return float(-np.average(np.log(counts[seen] / counts.sum()), weights=predicted[seen]))


def _scores(loss: float) -> dict[str, float]:
    perplexity = math.inf if loss > 700 else math.exp(loss)  # which would overflow
    return {"loss": loss, "perplexity": perplexity, "bits_per_residue": loss / math.log(2)}

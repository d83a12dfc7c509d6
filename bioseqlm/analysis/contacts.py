"""Contact maps from ESM-2's attention, as a table and a picture."""

import logging

import numpy as np
import pandas as pd

from bioseqlm import options
from bioseqlm.analysis.results import results
from bioseqlm.errors import BioseqlmError, counted, shortened
from bioseqlm.inference.attention_maps import contact_probabilities
from bioseqlm.inference.runner import Runner
from bioseqlm.inference.runtime import choose_runtime
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.models.loading import ModelSource, as_model
from bioseqlm.options import Alphabet, Precision, StrPath
from bioseqlm.progress import progress_bar
from bioseqlm.reports.maps import contact_maps
from bioseqlm.sequences.encoding import Sequences
from bioseqlm.sequences.reading import ReadingOptions, SequenceSource, read_sequences

log = logging.getLogger(__name__)

LONGEST = 10_000  # residues: a map of 400 MB
_MOST_DRAWN = 12
_MANY_PAIRS = 10**7
_MOST_PIXELS = 1000  # along a side of a drawn map


def contacts(
    model: ModelSource,
    sequences: SequenceSource,
    *,
    precision: Precision = options.PRECISION,
    device: str = options.DEVICE,
    alphabet: Alphabet | None = None,
) -> list[np.ndarray]:
    """For each sequence, the probability [L, L] that two residues lie within 8 angstroms.

    In a sequence longer than the model's context, a pair that no window holds is NaN.
    """
    runner, read = _prepare(model, sequences, ReadingOptions(alphabet), device, precision)
    return [contact_probabilities(runner, tokens) for tokens in read.corpus]


def contacts_file(
    model: ModelSource,
    file: StrPath,
    output: StrPath,
    *,
    min_probability: float = 0.0,
    precision: Precision = options.PRECISION,
    device: str = options.DEVICE,
    alphabet: Alphabet | None = None,
    sequence_column: str | None = None,
    id_column: str | None = None,
    force: bool = False,
) -> None:
    """Stream `contacts` into a CSV file of `id`, `i`, `j` and `probability`, with i < j counted from 1.

    Pairs under `min_probability` are left out. The first 12 maps are drawn in a PNG file of the same name.
    """
    if not 0 <= min_probability <= 1:
        raise BioseqlmError(f"A probability cannot be {min_probability}. Give one from 0 to 1.")
    with results(output, force, [file]) as (write, draw):
        reading = ReadingOptions(alphabet, sequence_column, id_column)
        drawn: list[tuple[str, int, np.ndarray]] = []
        runner, read = _prepare(model, file, reading, device, precision)
        if not min_probability and (pairs := int((read.corpus.lengths**2).sum() // 2)) > _MANY_PAIRS:
            log.warning(
                "The table will have about %s rows. --min-probability 0.1 keeps far fewer.", f"{pairs:,}"
            )
        with progress_bar("Finding contacts", len(read.corpus.tokens)) as bar:
            for name, tokens in zip(read.ids, read.corpus, strict=True):
                probabilities = contact_probabilities(runner, tokens)
                i, j = np.nonzero(np.triu(probabilities >= min_probability, 1))
                write(pd.DataFrame({"id": name, "i": i + 1, "j": j + 1, "probability": probabilities[i, j]}))
                if len(drawn) < _MOST_DRAWN:
                    drawn.append((name, len(tokens), _shrunk(probabilities)))
                bar.update(len(tokens))
        if len(read.ids) > _MOST_DRAWN:
            log.info("The picture shows the first %d sequences. The table has all.", _MOST_DRAWN)
        draw(lambda: contact_maps(drawn))


def check_predicts_contacts(model: LanguageModel) -> None:
    if model.contact_weights is None:
        raise BioseqlmError(
            f"{model.name} has no contact head. Give ESM-2 or a model trained from it, or look at this "
            "one with `attention`."
        )


def _prepare(
    model: ModelSource, source: SequenceSource, reading: ReadingOptions, device: str, precision: Precision
) -> tuple[Runner, Sequences]:
    runtime, model = choose_runtime(device, precision), as_model(model)
    check_predicts_contacts(model)
    read = read_sequences(source, model.tokenizer, reading)
    lengths, context = read.corpus.lengths, model.config.context
    if lengths.max(initial=0) > LONGEST:
        raise BioseqlmError(
            f"{shortened(read.ids[lengths.argmax()])!r} has {lengths.max():,} residues, and a contact map "
            f"takes up to {LONGEST:,}. Cut it into domains."
        )
    if longer := int((lengths > context).sum()):
        log.warning(
            "In %s over %d residues, distant pairs share no window and are left out.",
            counted(longer, "sequence"),
            context,
        )
    log.info("Finding contacts in %s with %s, in %s.", read.corpus, model.name, runtime)
    return Runner(model, runtime), read


def _shrunk(probabilities: np.ndarray) -> np.ndarray:
    """Each pixel keeps its likeliest contact, which averaging would wash out."""
    starts = np.arange(0, len(probabilities), -(-len(probabilities) // _MOST_PIXELS))
    return np.fmax.reduceat(np.fmax.reduceat(probabilities, starts, axis=0), starts, axis=1)

"""A saved predictor applied to new sequences."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from bioseqlm import options
from bioseqlm.downstream.prediction_table import prediction_columns
from bioseqlm.downstream.predictor import Predictor
from bioseqlm.downstream.table_files import table_writer
from bioseqlm.inference.runtime import Runtime, choose_runtime
from bioseqlm.options import Alphabet, Precision, StrPath
from bioseqlm.sequences.reading import ReadingOptions, SequenceSource, read_sequences

log = logging.getLogger(__name__)

_ROWS_PER_TABLE = 50_000


def predict(
    predictor: StrPath,
    sequences: SequenceSource,
    *,
    with_identity: bool = False,
    precision: Precision = options.PRECISION,
    device: str = options.DEVICE,
    alphabet: Alphabet | None = None,
    sequence_column: str | None = None,
    id_column: str | None = None,
) -> pd.DataFrame:
    """Apply the folder that `finetune` wrote to a sequence file, a table or a list of strings.

    Args:
        with_identity: Add `training_identity`: each sequence's identity to its nearest training sequence.

    Returns:
        In input order: `id` and `prediction`; then a calibrated `probability_<class>` for each class or
        label, or the `lower` and `upper` end of a number's 90% interval. Several numbers each have these
        three, as `prediction_<target>` and so on. A per-residue task has a row for each residue, with its
        `position` from 1 after the `id`.
    """
    reading = ReadingOptions(alphabet, sequence_column, id_column)
    return pd.concat(
        _tables(predictor, sequences, reading, with_identity, choose_runtime(device, precision)),
        ignore_index=True,
    )


def predict_file(
    predictor: StrPath,
    file: StrPath,
    output: StrPath,
    *,
    with_identity: bool = False,
    precision: Precision = options.PRECISION,
    device: str = options.DEVICE,
    alphabet: Alphabet | None = None,
    sequence_column: str | None = None,
    id_column: str | None = None,
    force: bool = False,
) -> None:
    """Stream what `predict` returns into the CSV file `output`, or a TSV file if it is named so."""
    reading = ReadingOptions(alphabet, sequence_column, id_column)
    with table_writer(output, force, [file]) as write:
        for table in _tables(predictor, file, reading, with_identity, choose_runtime(device, precision)):
            write(table)


def _tables(
    folder: StrPath, source: SequenceSource, reading: ReadingOptions, with_identity: bool, runtime: Runtime
) -> Iterator[pd.DataFrame]:
    predictor = Predictor.load(Path(folder), runtime)
    task = predictor.training.task
    sequences = read_sequences(source, predictor.training.data.corpus.tokenizer, reading)
    log.info("Predicting for %s, in %s.", sequences.corpus, runtime)
    identities = predictor.training.identities(sequences.corpus).round(4) if with_identity else None

    def table(first_row: int, outputs: np.ndarray) -> pd.DataFrame:
        rows, offsets = first_row + np.arange(len(outputs)), sequences.corpus.offsets
        owners = np.searchsorted(offsets, rows, "right") - 1 if task.per_residue else rows
        columns: dict[str, object] = {"id": [sequences.ids[owner] for owner in owners]}
        if task.per_residue:
            columns["position"] = rows - offsets[owners] + 1
        columns |= prediction_columns(predictor, outputs)
        return pd.DataFrame(
            columns if identities is None else columns | {"training_identity": identities[owners]}
        )

    pending, first_row, rows = [np.empty((0, *task.shape), np.float32)], 0, 0
    for block in predictor.outputs(sequences.corpus):
        if rows - first_row >= _ROWS_PER_TABLE:
            yield table(first_row, np.concatenate(pending))
            pending, first_row = [], rows
        pending.append(block)
        rows += len(block)
    yield table(first_row, np.concatenate(pending))

"""A saved predictor applied to new sequences."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from bioseqlm import options
from bioseqlm.downstream.predictor import Predictor
from bioseqlm.downstream.table_files import table_writer
from bioseqlm.downstream.tasks import Task
from bioseqlm.inference.runtime import choose_runtime
from bioseqlm.options import Alphabet, Precision, StrPath
from bioseqlm.sequences.encoding import Sequences
from bioseqlm.sequences.reading import ReadingOptions, SequenceSource, read_sequences

log = logging.getLogger(__name__)

_ROWS_PER_TABLE = 50_000


def predict(
    predictor: StrPath,
    sequences: SequenceSource,
    *,
    precision: Precision = options.PRECISION,
    device: str = options.DEVICE,
    alphabet: Alphabet | None = None,
    sequence_column: str | None = None,
    id_column: str | None = None,
) -> pd.DataFrame:
    """Apply the folder that `finetune` wrote to a FASTA file, a table or a list of strings.

    Returns:
        In input order: `id`, `prediction`, and a `probability_<class>` for each class. A per-residue
        task has a row for each residue, with its `position` from 1 after the `id`.
    """
    reading = ReadingOptions(alphabet, sequence_column, id_column)
    return pd.concat(_tables(predictor, sequences, reading, device, precision), ignore_index=True)


def predict_file(
    predictor: StrPath,
    file: StrPath,
    output: StrPath,
    *,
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
        for table in _tables(predictor, file, reading, device, precision):
            write(table)


def _tables(
    folder: StrPath, source: SequenceSource, reading: ReadingOptions, device: str, precision: Precision
) -> Iterator[pd.DataFrame]:
    runtime = choose_runtime(device, precision)
    predictor = Predictor.load(Path(folder))
    task = predictor.task
    sequences = read_sequences(source, predictor.model.tokenizer, reading)
    log.info("Predicting for %s, in %s.", sequences.corpus, runtime)
    pending, first_row, rows = [np.empty((0, task.outputs))], 0, 0
    for block in predictor.features(runtime).blocks(sequences.corpus):
        if rows - first_row >= _ROWS_PER_TABLE:
            yield _table(task, sequences, first_row, np.concatenate(pending))
            pending, first_row = [], rows
        pending.append(predictor.head(block))
        rows += len(block)
    yield _table(task, sequences, first_row, np.concatenate(pending))


def _table(task: Task, sequences: Sequences, first_row: int, outputs: np.ndarray) -> pd.DataFrame:
    rows, offsets = first_row + np.arange(len(outputs)), sequences.corpus.offsets
    owners = np.searchsorted(offsets, rows, "right") - 1 if task.per_residue else rows
    columns: dict[str, object] = {"id": [sequences.ids[owner] for owner in owners]}
    if task.per_residue:
        columns["position"] = rows - offsets[owners] + 1
    values = task.interpret(outputs)
    if not task.classes:
        return pd.DataFrame(columns | {"prediction": values})
    columns["prediction"] = np.array(task.classes)[values.argmax(1)]
    for name, probabilities in zip(task.classes, values.astype(np.float32).T, strict=True):
        columns[f"probability_{name}"] = probabilities
    return pd.DataFrame(columns)

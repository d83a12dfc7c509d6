"""A saved predictor applied to new sequences."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from xopen import xopen

from bioseqlm import options
from bioseqlm.downstream.numbers import is_number
from bioseqlm.downstream.predictor import Predictor
from bioseqlm.downstream.tasks import Task
from bioseqlm.errors import BioseqlmError
from bioseqlm.inference.runtime import choose_runtime
from bioseqlm.options import Alphabet, Precision, StrPath
from bioseqlm.outputs import staged_file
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
    suffixes = Path(str(output).lower()).suffixes
    if foreign := {".xlsx", ".xls", ".parquet", ".json", ".h5", ".zip"}.intersection(suffixes[-1:]):
        raise BioseqlmError(f"Cannot write {foreign.pop()}: predictions are CSV or TSV. Name the output so.")
    separator = "\t" if ".tsv" in suffixes else ","
    with (
        staged_file(output, force, [file]) as staged,
        xopen(staged, "wt", encoding="utf-8", newline="", threads=0) as stream,
    ):
        for number, table in enumerate(_tables(predictor, file, reading, device, precision)):
            for column in table.select_dtypes(exclude="number"):
                table[column] = table[column].map({text: _as_text(text) for text in table[column].unique()})
            table.to_csv(stream, sep=separator, header=number == 0, index=False)


def _as_text(cell: str) -> str:
    """A spreadsheet runs a cell such as =1+1 as a formula, unless an apostrophe leads it."""
    is_formula = cell.startswith(("=", "+", "-", "@")) and len(cell) > 1 and not is_number(cell)
    return f"'{cell}" if is_formula else cell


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

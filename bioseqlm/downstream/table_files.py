"""Result tables as CSV or TSV files that are safe to open in a spreadsheet."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pandas as pd
from xopen import xopen

from bioseqlm.downstream.numbers import is_number
from bioseqlm.errors import BioseqlmError
from bioseqlm.options import StrPath
from bioseqlm.outputs import staged_file
from bioseqlm.sequences.table_formats import TABLES_BY_SUFFIX


@contextmanager
def table_writer(
    output: StrPath, force: bool, inputs: Iterable[StrPath]
) -> Iterator[Callable[[pd.DataFrame], None]]:
    """Yield a function that appends rows. The output's name decides the separator and the compression."""
    suffixes = Path(str(output).lower()).suffixes
    if foreign := {*TABLES_BY_SUFFIX, ".json", ".h5", ".zip"}.intersection(suffixes[-1:]):
        raise BioseqlmError(f"Cannot write {foreign.pop()}: the result is CSV or TSV. Name the output so.")
    separator, parts = "\t" if ".tsv" in suffixes else ",", count()
    with (
        staged_file(output, force, inputs) as staged,
        xopen(staged, "wt", encoding="utf-8", newline="", threads=0) as stream,
    ):

        def write(table: pd.DataFrame) -> None:
            texts = {
                str(name): column.map({text: _as_text(text) for text in column.dropna().unique()})
                for name, column in table.select_dtypes(exclude="number").items()
            }
            table.assign(**texts).to_csv(stream, sep=separator, header=next(parts) == 0, index=False)

        yield write


def _as_text(cell: str) -> str:
    """A spreadsheet runs a cell such as =1+1 as a formula, unless an apostrophe leads it."""
    is_formula = cell.startswith(("=", "+", "-", "@")) and len(cell) > 1 and not is_number(cell)
    return f"'{cell}" if is_formula else cell

"""A table and its picture, which share a name."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from bioseqlm.downstream.table_files import table_writer
from bioseqlm.options import StrPath
from bioseqlm.outputs import staged_file
from bioseqlm.reports.style import drawing

PICTURE_SUFFIXES = (".png", ".svg", ".pdf")


class Results(NamedTuple):
    write: Callable[[pd.DataFrame], None]  # appends rows
    draw: Callable[[Callable[[], Figure]], None]


def table_and_picture(output: StrPath) -> tuple[StrPath, Path]:
    """`output` may name either: out.csv goes with out.png, and out.svg with out.csv."""
    path = Path(output)
    if path.suffix.lower() in PICTURE_SUFFIXES:
        return path.with_suffix(".csv"), path
    stem = re.sub(r"\.(csv|tsv|txt)(\.\w+)?$", "", path.name, flags=re.IGNORECASE)
    return output, path.parent / f"{stem}.png"


@contextmanager
def results(
    output: StrPath | None, force: bool, inputs: Sequence[object], table: bool = True, picture: bool = True
) -> Iterator[Results]:
    """With no `output`, nothing is written or drawn."""
    write: Callable[[pd.DataFrame], None] = lambda _: None  # noqa: E731
    staged = None
    with ExitStack() as files:
        if output is not None:
            table_path, picture_path = table_and_picture(output)
            paths = [source for source in inputs if isinstance(source, str | Path)]
            if table:
                write = files.enter_context(table_writer(table_path, force, paths))
            if picture:
                staged = files.enter_context(staged_file(picture_path, force, paths))

        def draw(make: Callable[[], Figure]) -> None:
            if staged is not None:
                with drawing():
                    make().savefig(staged, dpi=150)

        yield Results(write, draw)

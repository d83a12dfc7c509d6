"""Delimited tables. Every cell stays text, so that the id 001 and the sequence NA survive."""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

from bioseqlm.errors import BioseqlmError, counted, did_you_mean, shortened
from bioseqlm.sequences.records import Record

_SEPARATORS = ",\t;|"
_LINES_TO_FIND_HEADER = 50

# A cell may hold a chromosome.
csv.field_size_limit(2**31 - 1)


@dataclass(frozen=True)
class Row:
    number: int  # as a spreadsheet counts them
    cells: list[str]


class Table:
    """A table read once, row by row. Its header is the first line that names the sequence column.

    In a table of pairs, that is the column `source`.
    """

    def __init__(self, lines: Iterable[str], source: str, sequence_column: str | None = None) -> None:
        self.source = source
        lines = iter(lines)
        head = list(islice(lines, _LINES_TO_FIND_HEADER))
        self._header_index, self.separator, found = _find_header(head, sequence_column, source)
        self._reader = csv.reader(
            chain(head[self._header_index :], lines), delimiter=self.separator, skipinitialspace=True
        )
        self._names = [_normalised(cell) for cell in next(self._reader)]
        while not self._names[-1]:
            self._names.pop()
        self._sequence = self.column("sequence", found)
        self.holds_pairs = "target" in self._names and "label" not in self._names and found == "source"

    def column(self, role: str, name: str | None) -> int:
        """The index of the column that the user named, or else of the one called `role`."""
        wanted = _normalised(name or role)
        if wanted not in self._names:
            raise BioseqlmError(
                f"{self.source} has no column {name or role!r}. Name the {role} column with "
                f"--{role}-column. {did_you_mean(wanted, filter(None, self._names))}"
            )
        if self._names.count(wanted) > 1:
            raise BioseqlmError(f"{self.source} has several columns called {wanted!r}. Rename all but one.")
        return self._names.index(wanted)

    def optional_column(self, role: str, name: str | None) -> int | None:
        return self.column(role, name) if name or role in self._names else None

    def rows(self) -> Iterator[Row]:
        width = len(self._names)
        for number, raw in enumerate(self._reader, start=self._header_index + 2):
            cells = [cell.strip() for cell in raw]
            if any(self._holds_rows(cell) for cell in cells if "\n" in cell):
                raise BioseqlmError(
                    f"{self.source}, row {number}: a quote opens here and takes in the rows below. "
                    "Close or remove it."
                )
            if not any(cells) or (cells[0].startswith("#") and not any(cells[1:])):
                continue
            # Joining tables with `cat` repeats the header.
            if (
                _normalised(cells[0]) == self._names[0]
                and list(map(_normalised, cells[:width])) == self._names
            ):
                continue
            if len(cells) < width or any(cells[width:]):
                raise BioseqlmError(
                    f"{self.source}, row {number}: {counted(len(cells), 'cell')} under a header of {width}. "
                    f"Check for a truncated file, a stray quote, or a {self.separator!r} outside quotes."
                )
            yield Row(number, cells)

    def _holds_rows(self, cell: str) -> bool:
        return any(line.count(self.separator) >= len(self._names) - 1 for line in cell.split("\n")[1:])

    def record(self, row: Row, id_column: int | None) -> Record:
        """A row's sequence. Where the table has no ids, the row's number among the data is one."""
        name = f"row{row.number - self._header_index - 1}" if id_column is None else row.cells[id_column]
        return Record(name, "", row.cells[self._sequence], f"row {row.number}")


def _find_header(head: list[str], named: str | None, source: str) -> tuple[int, str, str]:
    """The header's index, the separator, and the name of the sequence column."""
    sequence_column = named or "sequence"
    for wanted in ([_normalised(sequence_column)], *([] if named else [["source", "target"]])):
        for index, line in enumerate(head):
            for separator in _SEPARATORS:
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                if set(wanted) <= set(map(_normalised, cells)):
                    return index, separator, wanted[0]
    first_line = next((line.strip() for line in head if line.strip()), "")
    raise BioseqlmError(
        f"{source} has neither a FASTA header ('>') nor a column {sequence_column!r}; it starts with "
        f"{shortened(first_line)!r}. Add a header, or name the column with --sequence-column."
    )


def _normalised(name: str) -> str:
    return name.lstrip("\ufeff#").strip().lower()

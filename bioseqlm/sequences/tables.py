"""A table's columns and rows. Every cell stays text, so that the id 001 and the sequence NA survive."""

import glob
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from bioseqlm.errors import BioseqlmError, counted, did_you_mean
from bioseqlm.sequences.records import Record


@dataclass(frozen=True)
class Row:
    number: int  # as a spreadsheet counts them
    cells: list[str]


@dataclass(frozen=True)
class Key:
    """The column by which a table's header is recognised: the first of `names` that it has."""

    role: str
    names: tuple[str, ...]

    @classmethod
    def of_sequences(cls, name: str | None) -> "Key":
        return SEQUENCES if not name else cls("sequence", (name,))

    @property
    def remedy(self) -> str:
        return f"Add a header, or name the column with {_flag_for(self.role)}."


SEQUENCES = Key("sequence", ("sequence",))


class Table:
    """A table read once, row by row, from its header on. Only delimited text has a `separator`.

    In a table of pairs, the sequence column is `source`.
    """

    def __init__(
        self,
        rows: Iterator[list[str]],
        source: str,
        key: Key,
        header_number: int,
        separator: str | None = None,
        unit: str = "row",
    ) -> None:
        self.source, self.separator = source, separator
        self._rows, self._header_number, self._unit = rows, header_number, unit
        self.headings = [_bare(cell) for cell in next(rows)]
        self._names = [heading.lower() for heading in self.headings]
        while self._names and not self._names[-1]:
            self._names.pop()
        self.headings = self.headings[: len(self._names)]
        has_pairs = {"source", "target"} <= set(self._names)
        names = [*key.names, *(["source"] if has_pairs and key is SEQUENCES else [])]
        found = next((name for name in names if _normalised(name) in self._names), names[0])
        self.key_column = self.column(key.role, found)
        self.holds_pairs = has_pairs and "label" not in self._names and _normalised(found) == "source"

    def column(self, role: str, name: str | None) -> int:
        """The index of the column that the user named, or else of the one called `role`."""
        wanted = _normalised(name or role)
        if wanted not in self._names:
            raise BioseqlmError(
                f"{self.source} has no column {name or role!r}. Name the {role} column with "
                f"{_flag_for(role)}. {did_you_mean(wanted, filter(None, self._names))}"
            )
        if self._names.count(wanted) > 1:
            raise BioseqlmError(f"{self.source} has several columns called {wanted!r}. Rename all but one.")
        return self._names.index(wanted)

    def columns(self, role: str, names: Sequence[str]) -> dict[str, int]:
        """By name. A name that no column has may be a list with commas, or a pattern such as `go_*`."""
        found = {}
        for name in names or [role]:
            for part in [name] if _normalised(name) in self._names else name.split(","):
                pattern = glob.escape(_normalised(part)).replace("[*]", "*")
                matches = [known for known in self._names if known and fnmatchcase(known, pattern)]
                for match in [part] if _normalised(part) in self._names or not matches else matches:
                    index = self.column(role, match)
                    found[self.headings[index]] = index
        return found

    def optional_column(self, role: str, name: str | None) -> int | None:
        return self.column(role, name) if name or role in self._names else None

    def rows(self) -> Iterator[Row]:
        width = len(self._names)
        for number, raw in enumerate(self._rows, start=self._header_number + 1):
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
            if self.separator and (len(cells) < width or any(cells[width:])):
                raise BioseqlmError(
                    f"{self.source}, row {number}: {counted(len(cells), 'cell')} under a header of {width}. "
                    f"Check for a truncated file, a stray quote, or a {self.separator!r} outside quotes."
                )
            yield Row(number, cells)

    def _holds_rows(self, cell: str) -> bool:
        if self.separator is None:
            return False
        return any(line.count(self.separator) >= len(self._names) - 1 for line in cell.split("\n")[1:])

    def record(self, row: Row, id_column: int | None) -> Record:
        """A row's sequence. Where the table has no ids, the row's number among the data is one."""
        name = f"row{row.number - self._header_number}" if id_column is None else row.cells[id_column]
        return Record(name, "", row.cells[self.key_column], f"{self._unit} {row.number}")


def find_header(rows: Sequence[list[str]], key: Key) -> int | None:
    """The index of the first row that names the key column or, failing the sequences', those of pairs."""
    choices = [{_normalised(name)} for name in key.names] + [{"source", "target"}] * (key is SEQUENCES)
    found = (
        i for wanted in choices for i, cells in enumerate(rows) if wanted <= set(map(_normalised, cells))
    )
    return next(found, None)


def _flag_for(role: str) -> str:
    return "--color-by" if role == "colour" else f"--{role}-column"


def _bare(name: str) -> str:
    return name.lstrip("\ufeff#").strip()


def _normalised(name: str) -> str:
    return _bare(name).lower()

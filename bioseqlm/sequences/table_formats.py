"""Tables from delimited text, spreadsheets, Parquet, and FASTA files with labels in their headers."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path

from bioseqlm.errors import BioseqlmError, first_few, shortened
from bioseqlm.sequences.records import Record
from bioseqlm.sequences.tables import SEQUENCES, Key, Table, find_header

_SEPARATORS = ",\t;|"
_ROWS_TO_FIND_HEADER = 50
_ROUNDED_FROM = 1e15  # spreadsheets keep 15 digits
_ATTRIBUTE = re.compile(r"(?<!\S)(\w+)=(.*?)(?=\s+\w+=|$)")
_ATTRIBUTE_COLUMNS = {"target": "label", "set": "split"}

# A cell may hold a chromosome.
csv.field_size_limit(2**31 - 1)


def delimited_table(lines: Iterable[str], source: str, key: Key) -> Table:
    lines = iter(lines)
    head = list(islice(lines, _ROWS_TO_FIND_HEADER))

    def rows(lines: Iterable[str], separator: str) -> Iterator[list[str]]:
        return csv.reader(lines, delimiter=separator, skipinitialspace=True)

    readings = [next(rows([line], separator), []) for line in head for separator in _SEPARATORS]
    if (found := find_header(readings, key)) is None:
        first_line = next((line.strip() for line in head if line.strip()), "")
        raise BioseqlmError(
            f"{source} has neither a FASTA header ('>') nor a column {key.names[0]!r}; it "
            f"starts with {shortened(first_line)!r}. {key.remedy}"
        )
    index, separator = found // len(_SEPARATORS), _SEPARATORS[found % len(_SEPARATORS)]
    return Table(rows(chain(head[index:], lines), separator), source, key, index + 1, separator)


def spreadsheet_table(path: str, key: Key) -> Table:
    """The one sheet that has the key column."""
    from python_calamine import CalamineWorkbook

    with _reading(path, "spreadsheet"), CalamineWorkbook.from_path(path) as book:
        sheets = {
            name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in book.sheet_names
        }
    headers = {
        name: find_header([list(map(_text, row)) for row in rows[:_ROWS_TO_FIND_HEADER]], key)
        for name, rows in sheets.items()
    }
    found = {name: index for name, index in headers.items() if index is not None}
    if not found:
        raise BioseqlmError(f"No sheet of {path} has a column {key.names[0]!r}. {key.remedy}")
    if len(found) > 1:
        raise BioseqlmError(
            f"{path} has such a table in the sheets {first_few([*found])}. Join them, or keep one."
        )
    [(name, index)] = found.items()
    for number, row in enumerate(sheets[name][index:], start=index + 1):
        if any(isinstance(cell, int | float) and cell >= _ROUNDED_FROM for cell in row):
            raise BioseqlmError(
                f"{path}, row {number}: a number has over 15 digits, and a spreadsheet loses the rest. "
                "Format its column as text, and enter the values again."
            )
    return Table((list(map(_text, row)) for row in sheets[name][index:]), path, key, index + 1)


def parquet_table(path: str, key: Key) -> Table:
    from pyarrow.parquet import ParquetFile

    def rows() -> Iterator[list[str]]:
        with _reading(path, "Parquet file"), ParquetFile(path) as file:
            yield file.schema_arrow.names
            for batch in file.iter_batches(1024):
                yield from map(list, zip(*(map(_text, cells.to_pylist()) for cells in batch), strict=True))

    return Table(rows(), path, key, header_number=0)


def labelled_fasta_table(records: Iterable[Record], source: str) -> Table:
    """biotrainer's form: `>Seq1 TARGET=Nucleus SET=train`. Every KEY=value is a column."""
    rows = [_attributes(record) | {"id": record.id, "sequence": record.sequence} for record in records]
    names = list(dict.fromkeys(chain.from_iterable(rows)))
    if len(names) == 2:
        raise BioseqlmError(
            f"{source} has sequences without labels. Give a table with a sequence and a label column, or "
            "headers such as '>Seq1 TARGET=Nucleus SET=train'."
        )
    cells = ([row.get(name, "") for name in names] for row in rows)
    return Table(chain([names], cells), source, SEQUENCES, header_number=0, unit="record")


# These formats are binary, so their names tell them.
TABLES_BY_SUFFIX: dict[str, Callable[[str, Key], Table]] = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), spreadsheet_table),
    **dict.fromkeys((".parquet", ".pq"), parquet_table),
}


def _attributes(record: Record) -> dict[str, str]:
    found = {
        _ATTRIBUTE_COLUMNS.get(key.lower(), key.lower()): value
        for key, value in _ATTRIBUTE.findall(record.description)
    }
    # Older files mark validation records as training ones with a flag.
    if found.get("validation", "").lower() == "true" and found.get("split", "").lower() == "train":
        found["split"] = "valid"
    return found


def _text(cell: object) -> str:
    """As a CSV file would have it."""
    if isinstance(cell, list):
        return " ".join(_text(value) or "NA" for value in cell)
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    if isinstance(cell, float):
        return str(cell).removesuffix(".0").replace("nan", "")
    return "" if cell is None else str(cell)


@contextmanager
def _reading(path: str, kind: str) -> Iterator[None]:
    if not Path(path).exists():
        raise BioseqlmError(f"{path} does not exist. Check the path.")
    try:
        yield
    except Exception as error:  # each library has classes of its own
        raise BioseqlmError(f"Cannot read {path} as a {kind} ({error}). Save it again, or as CSV.") from error

"""Writes an embedding file so that a killed job carries on.

The whole HDF5 structure is made first, in the folder OUTPUT.unfinished. After that only the bytes of the
rows and of one counter change, by plain writes, so no kill can damage the structure.
"""

import json
import logging
import math
import os
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np

from bioseqlm.errors import BioseqlmError
from bioseqlm.formats import EMBEDDINGS_FORMAT
from bioseqlm.inference.embedding_file import UNFINISHED
from bioseqlm.options import StrPath
from bioseqlm.outputs import check_file_is_free, only_writer, staged_file

log = logging.getLogger(__name__)

_FILE = "embeddings.h5"
_SECONDS_BETWEEN_MARKS = 1.0
_MAY_DIFFER = {"model", "input", "device", "bioseqlm", "torch"}  # in the provenance, when carrying on


@dataclass(frozen=True)
class Contents:
    """All of a file but its rows."""

    ids: Sequence[str]
    descriptions: Sequence[str]
    lengths: np.ndarray
    offsets: np.ndarray
    row_shape: tuple[int, ...]
    provenance: Mapping[str, Any]

    @property
    def row_bytes(self) -> int:
        return 4 * math.prod(self.row_shape)


class RowFile:
    """The rows, by slices. `done` counts the residues whose rows are safely on disk."""

    def __init__(self, file: BinaryIO, contents: Contents, rows_at: int, counter_at: int, done: int) -> None:
        self._file, self._contents, self._rows_at, self._counter_at = file, contents, rows_at, counter_at
        self.done, self._marked = done, time.monotonic()

    def __setitem__(self, rows: slice, block: np.ndarray) -> None:
        self._file.seek(self._rows_at + int(rows.start) * self._contents.row_bytes)
        self._file.write(np.ascontiguousarray(block, "<f4").data)

    def __getitem__(self, rows: slice) -> np.ndarray:
        self._file.seek(self._rows_at + int(rows.start) * self._contents.row_bytes)
        return np.frombuffer(self._file.read(int(rows.stop - rows.start) * self._contents.row_bytes), "<f4")

    def advance(self, residues: int) -> None:
        if time.monotonic() - self._marked >= _SECONDS_BETWEEN_MARKS:
            self._count(residues + 1)
            self.done, self._marked = residues, time.monotonic()

    def finish(self) -> None:
        self._count(0)

    def _count(self, value: int) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())  # the rows first, even if the power fails
        self._file.seek(self._counter_at)
        self._file.write(value.to_bytes(8, "little"))
        self._file.flush()


@contextmanager
def embedding_writer(output: StrPath, contents: Contents, force: bool) -> Iterator[RowFile]:
    """The file becomes `output` when the block succeeds. Otherwise, what was done is kept."""
    target = Path(output).resolve()
    folder = target.with_name(f"{target.name}.unfinished")
    path, is_worth_keeping = folder / _FILE, False
    with only_writer(folder, output):
        try:
            is_worth_keeping = path.exists()
            check_file_is_free(output, force)  # another run may have finished meanwhile
            if not (path.exists() and _is_same_job(path, contents, output, force)):
                is_worth_keeping = False
                _create(path, contents, output)
            with h5py.File(path, "r") as file:
                places = [file[name].id.get_offset() or 0 for name in ("embeddings", UNFINISHED)]
                done = max(0, int(file[UNFINISHED][0]) - 1)
            if done:
                log.info("Carrying on after %s residues.", f"{done:,}")
            with path.open("r+b") as stream:
                rows = RowFile(stream, contents, places[0], places[1], done)
                try:
                    yield rows
                    rows.finish()
                finally:
                    is_worth_keeping = rows.done > 0
            path.replace(target)
            is_worth_keeping = False
        except OSError as error:
            raise BioseqlmError(
                f"Cannot write {output}: {error.strerror or error}. Mend that, and repeat the command."
            ) from error
        finally:
            if not is_worth_keeping:
                _remove(folder)


def _remove(folder: Path) -> None:
    """Only what is ours, in case the name was taken."""
    for partial in folder.glob(".bioseqlm-partial-*"):
        shutil.rmtree(partial)
    for name in (_FILE, "lock"):
        (folder / name).unlink(missing_ok=True)
    with suppress(OSError):
        folder.rmdir()


def _is_same_job(path: Path, contents: Contents, output: StrPath, force: bool) -> bool:
    with h5py.File(path, "r") as file:
        EMBEDDINGS_FORMAT.check(file.attrs, path)
        stored = json.loads(file.attrs["provenance"])
        names = [file[name].asstr()[:].tolist() for name in ("ids", "descriptions")]
    changed = [key for key, value in contents.provenance.items() if stored.get(key) != value]
    changed = [key.removesuffix("_fingerprint") for key in changed if key not in _MAY_DIFFER]
    if not changed and names != [list(contents.ids), list(contents.descriptions)]:
        changed = ["the input's ids"]
    if changed and not force:
        raise BioseqlmError(
            f"{output} has an unfinished run that differs in: {', '.join(changed)}. Repeat its command to "
            "carry on, choose another output, or start over with --force."
        )
    return not changed


def _create(path: Path, contents: Contents, output: StrPath) -> None:
    path.unlink(missing_ok=True)
    rows = int(contents.offsets[-1])
    if (size := rows * contents.row_bytes) > (free := shutil.disk_usage(path.parent).free):
        raise BioseqlmError(
            f"{output} would take {size / 1e9:,.2f} GB, and its disk has {free / 1e9:,.2f} GB free. "
            "Make room, or keep a row for each sequence with --pool mean."
        )
    with staged_file(path, force=True) as staged, h5py.File(staged, "w") as file:
        file.create_dataset("ids", data=contents.ids, dtype=h5py.string_dtype())
        file.create_dataset("descriptions", data=contents.descriptions, dtype=h5py.string_dtype())
        file["lengths"], file["offsets"], file[UNFINISHED] = (
            contents.lengths,
            contents.offsets,
            np.ones(1, "<i8"),
        )
        file.attrs.update(EMBEDDINGS_FORMAT.header() | {"provenance": json.dumps(contents.provenance)})
        # Writing the last row gives the array its place in the file.
        file.create_dataset("embeddings", (rows, *contents.row_shape), "<f4")[max(0, rows - 1) :] = 0

"""The embedding file: one HDF5 file of flat arrays. Reading it needs no torch."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np

from bioseqlm.errors import BioseqlmError
from bioseqlm.formats import EMBEDDINGS_FORMAT
from bioseqlm.options import StrPath


@contextmanager
def create_embedding_file(
    path: Path,
    *,
    ids: Sequence[str],
    descriptions: Sequence[str],
    lengths: np.ndarray,
    offsets: np.ndarray,
    row_shape: tuple[int, ...],
    provenance: Mapping[str, Any],
) -> Iterator[h5py.Dataset]:
    """Yield the dataset of rows to fill."""
    with h5py.File(path, "w") as file:
        file.create_dataset("ids", data=ids, dtype=h5py.string_dtype())
        file.create_dataset("descriptions", data=descriptions, dtype=h5py.string_dtype())
        file["lengths"] = lengths
        file["offsets"] = offsets
        file.attrs["provenance"] = json.dumps(provenance)
        yield file.create_dataset("embeddings", (offsets[-1], *row_shape), np.float32)
        # Last, so that a file which a killed job left never passes for a whole one.
        file.attrs.update(EMBEDDINGS_FORMAT.header())


class Embeddings:
    """An open embedding file. Index it by row number or by id; only what you ask for is read."""

    def __init__(self, path: StrPath) -> None:
        self._path = path
        if not Path(path).is_file():
            raise BioseqlmError(f"{path} does not exist or is not a file. Check the path.")
        try:
            self._file = h5py.File(path, "r")
        except OSError as error:
            raise BioseqlmError(f"{path} is truncated or not an HDF5 file ({error}). Embed again.") from error
        try:
            EMBEDDINGS_FORMAT.check(self._file.attrs, path)
        except BioseqlmError:
            self.close()
            raise
        self.provenance: dict[str, Any] = json.loads(self._file.attrs["provenance"])
        self.lengths: np.ndarray = self._file["lengths"][:]
        self._offsets = self._file["offsets"][:]

    @cached_property
    def ids(self) -> list[str]:
        return self._open("ids").asstr()[:].tolist()

    @cached_property
    def descriptions(self) -> list[str]:
        return self._open("descriptions").asstr()[:].tolist()

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, key: int | str) -> np.ndarray:
        """[length, width], or [width] if pooled. Several layers add an axis before the width."""
        index = self._index_of(key) if isinstance(key, str) else range(len(self))[key]
        rows = self._open("embeddings")[self._offsets[index] : self._offsets[index + 1]]
        return rows if self.provenance["pool"] == "none" else rows[0]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[index] for index in range(len(self)))

    def __contains__(self, name: object) -> bool:
        return name in self._indices_by_id

    def __repr__(self) -> str:
        return f"<Embeddings of {len(self):,} sequences by {self.provenance['model']}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()

    def _open(self, dataset: str) -> h5py.Dataset:
        if not self._file:
            raise BioseqlmError(f"{self._path} is closed. Read from it inside the `with` block.")
        return self._file[dataset]

    @cached_property
    def _indices_by_id(self) -> dict[str, list[int]]:
        indices = defaultdict(list)
        for index, name in enumerate(self.ids):
            indices[name].append(index)
        return dict(indices)

    def _index_of(self, name: str) -> int:
        indices = self._indices_by_id[name]
        if len(indices) > 1:
            raise BioseqlmError(f"{self._path} has the id {name!r} in rows {indices}. Ask for it by row.")
        return indices[0]


def open_embeddings(path: StrPath) -> Embeddings:
    """Open a file that `embed_file` or `bioseqlm embed` wrote. Use it in a `with` block.

    The result has `ids`, `descriptions` and `lengths` in input order, and `provenance`.
    """
    return Embeddings(path)

"""The embedding file: one HDF5 file of flat arrays. Reading it needs no torch."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np

from bioseqlm.errors import BioseqlmError
from bioseqlm.formats import EMBEDDINGS_FORMAT
from bioseqlm.inference.shards import check_shards, find_shards
from bioseqlm.options import StrPath

UNFINISHED = "unfinished"  # a dataset of one number: 0, or else one more than the residues that are done


class Embeddings:
    """An open embedding file, or its shards. Index it by row number or by id; only that is read."""

    def __init__(self, path: StrPath) -> None:
        self._path = path
        is_sharded = not Path(path).is_file()
        paths = find_shards(path) if is_sharded else [Path(path)]
        with ExitStack() as opened:
            self._files = [opened.enter_context(_open_file(part)) for part in paths]
            for part, file in zip(paths, self._files, strict=True):
                EMBEDDINGS_FORMAT.check(file.attrs, part)
                _check_is_whole(file, part)
                if UNFINISHED in file and file[UNFINISHED][0]:
                    raise BioseqlmError(f"{part} is unfinished. Repeat the `embed` command to carry on.")
            provenances = [json.loads(file.attrs["provenance"]) for file in self._files]
            if is_sharded:
                check_shards(paths, provenances)
            opened.pop_all()
        self.provenance: dict[str, Any] = provenances[0] | ({"shard": [1, 1]} if is_sharded else {})
        self.lengths: np.ndarray = np.concatenate([lengths[:] for lengths in self._datasets("lengths")])
        self.width: int = self._files[0]["embeddings"].shape[-1]
        self._offsets = [offsets[:] for offsets in self._datasets("offsets")]
        self._first_indices = np.cumsum([0, *(len(offsets) - 1 for offsets in self._offsets)])

    @cached_property
    def ids(self) -> list[str]:
        return self._texts("ids")

    @cached_property
    def descriptions(self) -> list[str]:
        return self._texts("descriptions")

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, key: int | str) -> np.ndarray:
        """[length, width], or [width] if pooled. Several layers add an axis before the width."""
        index = self._index_of(key) if isinstance(key, str) else range(len(self))[key]
        part = int(np.searchsorted(self._first_indices, index, "right")) - 1
        start, stop = self._offsets[part][index - self._first_indices[part] :][:2]
        rows = self._open_files()[part]["embeddings"][start:stop]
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
        for file in self._files:
            file.close()

    def _open_files(self) -> list[h5py.File]:
        if not self._files[0]:
            raise BioseqlmError(f"{self._path} is closed. Read from it inside the `with` block.")
        return self._files

    def _datasets(self, name: str) -> list[h5py.Dataset]:
        return [file[name] for file in self._open_files()]

    def _texts(self, name: str) -> list[str]:
        return [text for dataset in self._datasets(name) for text in dataset.asstr()[:]]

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


def _check_is_whole(file: h5py.File, path: Path) -> None:
    try:
        count, offsets = len(file["ids"]), file["offsets"]
        sizes_fit = len(file["descriptions"]) == len(file["lengths"]) == len(offsets) - 1 == count
        is_whole = (
            sizes_fit
            and offsets[-1] == len(file["embeddings"])
            and "pool" in json.loads(file.attrs["provenance"])
        )
    except (KeyError, OSError, TypeError, ValueError):
        is_whole = False
    if not is_whole:
        raise BioseqlmError(f"{path} is damaged: some of its parts are missing or do not fit. Embed again.")


def _open_file(path: Path) -> h5py.File:
    try:
        return h5py.File(path, "r")
    except OSError as error:
        raise BioseqlmError(f"{path} is truncated or not an HDF5 file ({error}). Embed again.") from error


def open_embeddings(path: StrPath) -> Embeddings:
    """Open a file that `embed_file` or `bioseqlm embed` wrote. Use it in a `with` block.

    If the work was sharded, give the name that the jobs were given, and the shards are read as one.
    The result has `ids`, `descriptions` and `lengths` in input order, `width`, and `provenance`.
    """
    return Embeddings(path)

"""An embedding file as one HDF5 dataset or numpy array for each id, or as a table."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from zipfile import ZipFile

import h5py
import numpy as np
import pandas as pd

from bioseqlm.downstream.table_files import table_writer
from bioseqlm.errors import BioseqlmError
from bioseqlm.exchange.names import safe_names
from bioseqlm.inference.embedding_file import Embeddings, open_embeddings
from bioseqlm.options import StrPath
from bioseqlm.outputs import staged_file

SUFFIXES = (".h5", ".hdf5", ".npz", ".parquet", ".csv", ".tsv")

_ROWS_AT_ONCE = 4096


def export_embeddings(source: StrPath, output: StrPath, force: bool) -> None:
    suffixes = Path(str(output).lower()).suffixes
    is_text = not {".csv", ".tsv"}.isdisjoint(suffixes[-2:])
    if not (is_text or set(SUFFIXES).intersection(suffixes[-1:])):
        raise BioseqlmError(f"The output's name chooses the format. End it in one of: {', '.join(SUFFIXES)}.")
    with open_embeddings(source) as stored:
        if suffixes[-1] in (".h5", ".hdf5", ".npz"):
            with staged_file(output, force, [source]) as staged:
                (_write_npz if suffixes[-1] == ".npz" else _write_hdf5)(stored, staged)
        elif stored.provenance["pool"] == "none":
            raise BioseqlmError(
                f"{source} has a row for each residue, and a table takes one for each sequence. Embed with "
                "--pool mean, or export to .h5 or .npz."
            )
        elif suffixes[-1] == ".parquet":
            with staged_file(output, force, [source]) as staged:
                _write_parquet(stored, staged)
        else:
            with table_writer(output, force, [source]) as write:
                for table in _tables(stored):
                    write(table)


def _write_hdf5(stored: Embeddings, path: Path) -> None:
    with h5py.File(path, "w", track_order=True) as file:
        # Readers take every key at the root for an embedding.
        file.attrs["provenance"] = json.dumps(stored.provenance)
        for name, original, rows in zip(
            safe_names(stored.ids, for_files=False), stored.ids, stored, strict=True
        ):
            file.create_dataset(name, data=rows).attrs["original_id"] = original


def _write_npz(stored: Embeddings, path: Path) -> None:
    # One array at a time, where numpy.savez would want them all in memory.
    with ZipFile(path, "w") as archive:
        for name, original, rows in zip(
            safe_names(stored.ids, for_files=True), stored.ids, stored, strict=True
        ):
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, rows)
            archive.getinfo(f"{name}.npy").comment = original.encode()[:65_535]


def _write_parquet(stored: Embeddings, path: Path) -> None:
    from pyarrow import Table
    from pyarrow.parquet import ParquetWriter

    tables = (Table.from_pandas(table, preserve_index=False) for table in _tables(stored))
    first = next(tables)
    with ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def _tables(stored: Embeddings) -> Iterator[pd.DataFrame]:
    layers, rows = stored.provenance["layers"], iter(stored)
    prefixes = [f"layer{layer}_" for layer in layers] if len(layers) > 1 else [""]
    for start in range(0, len(stored), _ROWS_AT_ONCE):
        block = np.array(list(islice(rows, _ROWS_AT_ONCE)))
        names = [f"{prefix}dim{index}" for prefix in prefixes for index in range(block.shape[-1])]
        table = pd.DataFrame(block.reshape(len(block), -1), columns=names)
        table.insert(0, "id", stored.ids[start : start + len(block)])
        yield table

"""The tensors of a checkpoint as transformers saves it: one file or shards, safetensors or not."""

import pickle
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from bioseqlm.errors import BioseqlmError
from bioseqlm.models.weights import read_weights
from bioseqlm.settings import read_json

# From a file's name to its local path, or to None if the model has no such file.
FindFile = Callable[[str], Path | None]


def read_checkpoint(find: FindFile, name: str) -> dict[str, Tensor]:
    for filename, read in (("model.safetensors", read_weights), ("pytorch_model.bin", _read_torch_file)):
        if path := find(filename):
            return read(path)
        if index := find(f"{filename}.index.json"):
            tensors = {}
            for shard in sorted(set(read_json(index).get("weight_map", {}).values())):
                if not (path := find(shard)):
                    raise BioseqlmError(f"{name} lacks the file {shard}. Copy the whole folder.")
                tensors.update(read(path))
            return tensors
    raise BioseqlmError(f"{name} has no model.safetensors or pytorch_model.bin. Copy the whole folder.")


def _read_torch_file(path: Path) -> dict[str, Tensor]:
    try:
        return torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (RuntimeError, OSError, pickle.UnpicklingError) as error:
        raise BioseqlmError(f"{path} is damaged, or holds more than tensors. Fetch it again.") from error

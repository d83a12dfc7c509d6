"""Tensors from files into modules, with every name and shape accounted for."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from bioseqlm.errors import BioseqlmError, first_few


def write_weights(weights: Mapping[str, Tensor], path: Path) -> None:
    save_file({name: tensor.cpu().contiguous() for name, tensor in weights.items()}, path)
    # safetensors leaves the file private; it should be as readable as its folder.
    path.chmod(path.parent.stat().st_mode & 0o666)


def read_weights(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise BioseqlmError(f"{path} does not exist. Copy the whole folder.")
    try:
        return load_file(path)
    except SafetensorError as error:
        raise BioseqlmError(f"{path} is truncated or damaged ({error}). Fetch it again.") from error


def check_weights(
    weights: Mapping[str, Tensor], shapes: Mapping[str, tuple[int, ...]], source: object
) -> None:
    problems = {
        "lack": [name for name in shapes if name not in weights],
        "have an unexpected": [name for name in weights if name not in shapes],
        "have the wrong shape in": [name for name in weights if weights[name].shape != shapes.get(name)],
    }
    for problem, names in problems.items():
        if names:
            raise BioseqlmError(
                f"{source}: the weights do not fit the config; they {problem} {first_few(names, 3)}. "
                "Check that all files come from the same model."
            )


def assign_weights(module: nn.Module, weights: Mapping[str, Tensor], source: object) -> None:
    """Make `weights`, as fp32, the module's own. It may have been built on the meta device."""
    check_weights(weights, {name: tensor.shape for name, tensor in module.state_dict().items()}, source)
    # Copied, since a mapped file may be replaced or cut while the model is in use.
    copies = {name: tensor.to(torch.float32, copy=True) for name, tensor in weights.items()}
    module.load_state_dict(copies, assign=True)

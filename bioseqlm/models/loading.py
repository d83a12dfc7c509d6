"""From a name, as a user gives it, to a model."""

import os
from functools import partial
from pathlib import Path

from bioseqlm.errors import BioseqlmError, did_you_mean
from bioseqlm.models import esm2
from bioseqlm.models.checkpoints import FindFile, read_checkpoint
from bioseqlm.models.folder import CONFIG_FILE, load_model_folder
from bioseqlm.models.hub import fetch
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.options import StrPath
from bioseqlm.settings import read_json

ModelSource = LanguageModel | StrPath


def load(model: StrPath) -> LanguageModel:
    """Load a model, in fp32 on the CPU and in evaluation mode.

    Args:
        model: A bioseqlm folder, a transformers ESM-2 folder or hub name, or an alias:
            esm2-8m, esm2-35m, esm2-150m, esm2-650m or esm2-3b.

    Returns:
        A `torch.nn.Module` with the attributes `tokenizer` and `config`.
    """
    name = os.fspath(model)
    path = Path(name).expanduser()
    find: FindFile
    # A results folder named after its model must not hide the alias.
    if name.lower() in esm2.REPOSITORIES and not (path / CONFIG_FILE).is_file():
        name = esm2.REPOSITORIES[name.lower()]
        find = partial(fetch, name)
    elif path.is_dir():
        find = partial(_find_in_folder, path)
    elif path.exists():
        raise BioseqlmError(f"{name} is a file, but a model is a folder or a name. The model comes first.")
    elif name.count("/") == 1 and name[0] not in "./~" and not name.endswith("/"):
        find = partial(fetch, name)
    else:
        raise BioseqlmError(
            f"Unknown model {name!r}: no such folder or alias. {did_you_mean(name, esm2.ALIASES)}"
        )

    if not (config_path := find(CONFIG_FILE)):
        within = [
            str(x) for x in (path / "members/full/model", path / "model") if (x / CONFIG_FILE).is_file()
        ]
        inner = f" The model is in {' or '.join(within)}." if within else ""
        raise BioseqlmError(f"{name} is not a model: it has no {CONFIG_FILE}.{inner or ' Check the name.'}")
    config = read_json(config_path)
    if "format" in config and path.is_dir():
        return load_model_folder(path).eval()
    esm2.check_is_esm2(config, name)
    return esm2.convert(config, read_checkpoint(find, name), name).eval()


def as_model(model: ModelSource) -> LanguageModel:
    return model if isinstance(model, LanguageModel) else load(model)


def _find_in_folder(folder: Path, filename: str) -> Path | None:
    return folder / filename if (folder / filename).is_file() else None

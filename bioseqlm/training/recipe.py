"""A pretraining config: a preset, or a YAML file laid over one."""

import os
from dataclasses import asdict, dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from bioseqlm.errors import BioseqlmError, did_you_mean
from bioseqlm.formats import RECIPE_FORMAT
from bioseqlm.models.config import ModelConfig
from bioseqlm.options import StrPath
from bioseqlm.sequences.text import read_lines
from bioseqlm.settings import STRICT, parse_settings
from bioseqlm.training.config import TrainingConfig

DEFAULT_PRESET = "tiny"


@dataclass(frozen=True)
class Recipe:
    __pydantic_config__ = STRICT

    model: ModelConfig
    training: TrainingConfig
    preset: str = DEFAULT_PRESET  # where the keys that a file leaves out come from

    def __post_init__(self) -> None:
        if self.model.head == "none":
            raise BioseqlmError("pretraining needs a head. Set model.head to 'linear' or 'dense'.")


def presets() -> dict[str, dict[str, Any]]:
    entries = sorted(files("bioseqlm.configs").iterdir(), key=lambda entry: entry.name)
    return {
        entry.name.removesuffix(".yaml"): yaml.safe_load(entry.read_text(encoding="utf-8"))
        for entry in entries
        if entry.name.endswith(".yaml")
    }


def load_recipe(config: StrPath, base: dict[str, Any] | None = None) -> Recipe:
    """`base`, the settings of a model that is continued, takes the place of the preset."""
    source, known = os.fspath(config), presets()
    is_name = source.lower() in known or not (Path(source).suffix or Path(source).exists())
    values = {"preset": source.lower()} if is_name else _read_yaml(source)
    preset = str(values.get("preset", DEFAULT_PRESET))
    if preset not in known:
        raise BioseqlmError(f"Unknown preset {preset!r}. {did_you_mean(preset, known)}")
    for section, defaults in (base or known[preset]).items():
        given = values.get(section) or {}
        values[section] = defaults | given if isinstance(given, dict) else given
    return parse_settings(Recipe, values, source)


def save_recipe(recipe: Recipe, path: Path) -> None:
    path.write_text(
        yaml.safe_dump(RECIPE_FORMAT.header() | asdict(recipe), sort_keys=False), encoding="utf-8"
    )


def _read_yaml(path: str) -> dict[str, Any]:
    try:
        # Every key and value is lower case, so `optimizer: AdamW` can mean only one thing.
        values = yaml.safe_load("".join(read_lines(path)).lower())
    except yaml.YAMLError as error:
        cause = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise BioseqlmError(f"{path} is not valid YAML: {cause}") from error
    if not isinstance(values, dict):
        raise BioseqlmError(
            f"{path} holds no settings. Write `key: value` lines under `model:` or `training:`."
        )
    # A file written by hand need not name its format.
    RECIPE_FORMAT.check({key: values.pop(key, ours) for key, ours in RECIPE_FORMAT.header().items()}, path)
    return values

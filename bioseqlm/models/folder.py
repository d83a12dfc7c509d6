"""Our model format: a folder of config.json and model.safetensors."""

from dataclasses import asdict
from pathlib import Path

import torch

from bioseqlm.formats import MODEL_FORMAT
from bioseqlm.models.config import ModelConfig
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.models.weights import assign_weights, read_weights, write_weights
from bioseqlm.outputs import write_json
from bioseqlm.sequences.tokenizer import Tokenizer
from bioseqlm.settings import parse_settings, read_json

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"


def save_model(model: LanguageModel, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    config = {**MODEL_FORMAT.header(), "model": asdict(model.config), "tokenizer": asdict(model.tokenizer)}
    write_json(folder / CONFIG_FILE, config)
    write_weights(model.state_dict(), folder / WEIGHTS_FILE)


def load_model_folder(folder: Path) -> LanguageModel:
    path = folder / CONFIG_FILE
    stored = read_json(path)
    MODEL_FORMAT.check(stored, path)
    config = parse_settings(ModelConfig, stored.get("model"), f"{path}, model")
    tokenizer = parse_settings(Tokenizer, stored.get("tokenizer"), f"{path}, tokenizer")
    weights = read_weights(folder / WEIGHTS_FILE)
    with torch.device("meta"):
        model = LanguageModel(config, tokenizer, str(folder))
    assign_weights(model, weights, folder)
    return model

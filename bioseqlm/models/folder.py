"""Our model format: a folder of config.json and model.safetensors."""

from dataclasses import asdict
from pathlib import Path

import torch

from bioseqlm.formats import MODEL_FORMAT
from bioseqlm.models.config import ModelConfig
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.models.weights import assign_weights, check_weights, read_weights, write_weights
from bioseqlm.outputs import write_json
from bioseqlm.sequences.ngram import NGram
from bioseqlm.sequences.tokenizer import Tokenizer
from bioseqlm.settings import parse_settings, read_json

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
BASELINE_FILE = "ngram.safetensors"
CONTACTS_FILE = "contacts.safetensors"


def save_model(model: LanguageModel, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    config = {**MODEL_FORMAT.header(), "model": asdict(model.config), "tokenizer": asdict(model.tokenizer)}
    if model.target_tokenizer is not None:
        config["target_tokenizer"] = asdict(model.target_tokenizer)
    if model.baseline is not None:
        config["ngram_order"] = model.baseline.order
        write_weights({"table": torch.from_numpy(model.baseline.table)}, folder / BASELINE_FILE)
    if model.contact_weights is not None:
        config["predicts_contacts"] = True
        write_weights({"weights": torch.from_numpy(model.contact_weights)}, folder / CONTACTS_FILE)
    write_json(folder / CONFIG_FILE, config)
    write_weights(model.state_dict(), folder / WEIGHTS_FILE)


def load_model_folder(folder: Path) -> LanguageModel:
    path = folder / CONFIG_FILE
    stored = read_json(path)
    MODEL_FORMAT.check(stored, path)
    config = parse_settings(ModelConfig, stored.get("model"), f"{path}, model")
    tokenizer = parse_settings(Tokenizer, stored.get("tokenizer"), f"{path}, tokenizer")
    target = stored.get("target_tokenizer") and parse_settings(
        Tokenizer, stored["target_tokenizer"], f"{path}, target_tokenizer"
    )
    weights = read_weights(folder / WEIGHTS_FILE)
    with torch.device("meta"):
        model = LanguageModel(config, tokenizer, str(folder), target)
    assign_weights(model, weights, folder)
    # The model works without these, so a folder of only the two files is whole.
    if isinstance(order := stored.get("ngram_order"), int) and (folder / BASELINE_FILE).exists():
        tensors = read_weights(folder / BASELINE_FILE)
        check_weights(tensors, {"table": NGram.shape(tokenizer, order)}, folder / BASELINE_FILE)
        model.baseline = NGram(tokenizer, tensors["table"].numpy().copy())
    if stored.get("predicts_contacts") and (folder / CONTACTS_FILE).exists():
        tensors = read_weights(folder / CONTACTS_FILE)
        check_weights(tensors, {"weights": (config.layers * config.heads + 1,)}, folder / CONTACTS_FILE)
        model.contact_weights = tensors["weights"].numpy().copy()
    return model

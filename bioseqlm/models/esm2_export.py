"""From our blocks to a folder that transformers loads as ESM-2."""

from pathlib import Path

import torch
from torch import Tensor

from bioseqlm.errors import BioseqlmError
from bioseqlm.models.esm2 import CONTACT_KEYS, TOKEN_DROPOUT, renamed_modules
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.models.weights import write_weights
from bioseqlm.outputs import write_json

_MECHANISMS = {
    "architecture": "encoder",
    "positions": "rotary",
    "activation": "gelu",
    "norm": "layer",
    "norm_place": "before",
    "bias": True,
    "input_norm": False,
    "scaled_embeddings": False,
    "convolution_size": 0,
}
_NEVER = -1e4  # the logit of a token that only transformers needs


def check_has_esm2_shape(model: LanguageModel) -> None:
    config = model.config
    differences = [
        f"{key}: {getattr(config, key)}"
        for key, value in _MECHANISMS.items()
        if getattr(config, key) != value
    ]
    differences += ["head: linear"] * (config.head == "linear")
    differences += [f"head_width: {config.head_width}"] * (config.head_size * config.heads != config.width)
    differences += [f"token_dropout: {config.token_dropout}"] * (
        round(config.token_dropout, 6) not in (0, round(TOKEN_DROPOUT, 6))
    )
    if differences:
        raise BioseqlmError(
            f"{model.name} is not shaped like ESM-2, since it has {', '.join(differences)}. Export a model "
            "that was trained from ESM-2, or with --config esm2."
        )


def save_as_esm2(model: LanguageModel, folder: Path) -> None:
    config, tokenizer = model.config, model.tokenizer
    vocabulary = list(dict.fromkeys([*tokenizer.vocabulary, "<pad>", "<unk>"]))
    (folder / "vocab.txt").write_text("\n".join(vocabulary), encoding="utf-8")
    special = {
        "cls": tokenizer.bos,
        "eos": tokenizer.eos,
        "mask": tokenizer.mask,
        "pad": "<pad>",
        "unk": "<unk>",
    }
    write_json(
        folder / "tokenizer_config.json",
        {"tokenizer_class": "EsmTokenizer", **{f"{role}_token": token for role, token in special.items()}},
    )
    settings = {
        "model_type": "esm",
        "architectures": ["EsmModel" if model.head is None else "EsmForMaskedLM"],
        "vocab_size": len(vocabulary),
        "pad_token_id": vocabulary.index("<pad>"),
        "mask_token_id": tokenizer.mask_id,
        "num_hidden_layers": config.layers,
        "hidden_size": config.width,
        "num_attention_heads": config.heads,
        "intermediate_size": config.feedforward_width,
        "max_position_embeddings": config.context + 4,
        "position_embedding_type": "rotary",
        "rope_theta": float(config.rotary_base),
        "layer_norm_eps": config.norm_eps,
        "emb_layer_norm_before": False,
        "token_dropout": bool(config.token_dropout),
        "tie_word_embeddings": config.tied_embeddings,
        "hidden_dropout_prob": config.dropout,
        "attention_probs_dropout_prob": 0.0,
    }
    write_json(folder / "config.json", settings)
    theirs = _their_weights(model, len(vocabulary) - len(tokenizer))
    named = {
        key if key.startswith("lm_head") else f"esm.{key}": tensor.clone() for key, tensor in theirs.items()
    }
    write_weights(named, folder / "model.safetensors")


def _their_weights(model: LanguageModel, added_tokens: int) -> dict[str, Tensor]:
    config, ours = model.config, model.state_dict()

    def widened(by_token: Tensor, value: float = 0.0) -> Tensor:
        return torch.cat([by_token, by_token.new_full((added_tokens, *by_token.shape[1:]), value)])

    theirs = {"embeddings.word_embeddings.weight": widened(ours["embedding"])}
    for our, their in renamed_modules(config).items():
        theirs |= {f"{their}.{kind}": ours[f"{our}.{kind}"] for kind in ("weight", "bias")}
    for layer in range(config.layers):
        attention = f"encoder.layer.{layer}.attention.self"
        theirs[f"{attention}.rotary_embeddings.inv_freq"] = ours["stack.rotary.frequencies"]
        for kind in ("weight", "bias"):
            query, key, value = ours[f"stack.blocks.{layer}.attention.layer.qkv.{kind}"].chunk(3)
            parts = {
                "query": _unpaired(query, config.heads),
                "key": _unpaired(key, config.heads),
                "value": value,
            }
            theirs |= {f"{attention}.{name}.{kind}": part for name, part in parts.items()}
    if model.head is not None:
        theirs["lm_head.bias"] = widened(ours["head.bias"], _NEVER)
        if not config.tied_embeddings:
            theirs["lm_head.decoder.weight"] = widened(ours["head.weight"])
    if model.contact_weights is not None:
        regression = torch.from_numpy(model.contact_weights)
        theirs |= zip(CONTACT_KEYS, (regression[None, :-1], regression[-1:]), strict=True)
    return theirs


def _unpaired(rows: Tensor, heads: int) -> Tensor:
    """Back from rotating neighbours to rotating feature i with i + half a head."""
    return rows.unflatten(0, (heads, -1, 2)).transpose(1, 2).flatten(0, 2)

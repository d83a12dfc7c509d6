"""ESM-2, from transformers' config and tensor names to our blocks."""

from typing import Any

import torch
from torch import Tensor

from bioseqlm.errors import BioseqlmError, first_few
from bioseqlm.models.config import ModelConfig
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.models.weights import assign_weights
from bioseqlm.nn.positions import Rotary
from bioseqlm.sequences.tokenizer import Tokenizer
from bioseqlm.settings import parse_settings

ALIASES = {
    "esm2-8m": "facebook/esm2_t6_8M_UR50D",
    "esm2-35m": "facebook/esm2_t12_35M_UR50D",
    "esm2-150m": "facebook/esm2_t30_150M_UR50D",
    "esm2-650m": "facebook/esm2_t33_650M_UR50D",
    "esm2-3b": "facebook/esm2_t36_3B_UR50D",
}
# fair-esm's names, such as esm2_t6_8M_UR50D.
REPOSITORIES = ALIASES | {name.split("/")[1].lower(): name for name in ALIASES.values()}

TOKENIZER = Tokenizer(
    "protein",
    ("<cls>", "<pad>", "<eos>", "<unk>", *"LAGVSERTIDPKQNFYMHWCXBUZO.-", "<null_1>", "<mask>"),
    bos="<cls>",
)

_CONTEXT = 1022  # trained on 1,024 tokens, the start and end among them
TOKEN_DROPOUT = 0.15 * 0.8  # the share of tokens that training replaced by <mask>

_BLOCK_MODULES = {
    "attention.norm": "attention.LayerNorm",
    "attention.layer.output": "attention.output.dense",
    "feedforward.norm": "LayerNorm",
    "feedforward.layer.hidden": "intermediate.dense",
    "feedforward.layer.output": "output.dense",
}
_HEAD_MODULES = {"head.dense": "lm_head.dense", "head.norm": "lm_head.layer_norm"}
CONTACT_KEYS = ("contact_head.regression.weight", "contact_head.regression.bias")
_UNUSED = ("embeddings.position_", "contact_head.", "pooler.", "classifier.")


def check_is_esm2(config: dict[str, Any], name: str) -> None:
    """Other models share ESM-2's config class, so the type alone does not tell."""
    expected = {"model_type": "esm", "position_embedding_type": "rotary", "vocab_size": len(TOKENIZER)}
    differences = [key for key, value in expected.items() if config.get(key) != value]
    differences += [
        key for key in ("emb_layer_norm_before", "is_folding_model", "is_decoder") if config.get(key)
    ]
    if differences:
        raise BioseqlmError(
            f"{name} is neither a bioseqlm model nor ESM-2: its {differences[0]} is "
            f"{config.get(differences[0])!r}. Give one of those, such as esm2-8m."
        )


def convert(config: dict[str, Any], tensors: dict[str, Tensor], name: str) -> LanguageModel:
    theirs = {_plain_name(key): tensor for key, tensor in tensors.items()}
    settings = {
        "layers": config.get("num_hidden_layers"),
        "width": config.get("hidden_size"),
        "heads": config.get("num_attention_heads"),
        "feedforward_width": config.get("intermediate_size"),
        "norm_eps": config.get("layer_norm_eps"),
        "rotary_base": config.get("rope_theta", ModelConfig.rotary_base),
        "context": _CONTEXT,
        "head": "dense" if "lm_head.dense.weight" in theirs else "none",
        "tied_embeddings": config.get("tie_word_embeddings", True),
        "token_dropout": TOKEN_DROPOUT if config.get("token_dropout") else 0.0,
    }
    ours = parse_settings(ModelConfig, settings, name)
    try:
        weights = _take_weights(theirs, ours)
    except (KeyError, RuntimeError) as error:
        raise BioseqlmError(
            f"{name}: the weights do not fit the config ({error}). Fetch it again."
        ) from error
    if left_over := [key for key in theirs if not key.startswith(_UNUSED)]:
        raise BioseqlmError(f"{name} has weights that ESM-2 has not: {first_few(left_over, 3)}.")
    with torch.device("meta"):
        model = LanguageModel(ours, TOKENIZER, name)
    assign_weights(model, weights, name)
    if all(key in theirs for key in CONTACT_KEYS):
        model.contact_weights = torch.cat([theirs[key].flatten() for key in CONTACT_KEYS]).float().numpy()
    return model


def renamed_modules(config: ModelConfig) -> dict[str, str]:
    """Their name for each of our modules whose weight and bias they hold as we do."""
    modules = {"stack.final_norm": "encoder.emb_layer_norm_after"}
    for layer in range(config.layers):
        block, source = f"stack.blocks.{layer}", f"encoder.layer.{layer}"
        modules |= {f"{block}.{our}": f"{source}.{their}" for our, their in _BLOCK_MODULES.items()}
    return modules | (_HEAD_MODULES if config.head == "dense" else {})


def _plain_name(key: str) -> str:
    # transformers 5 saves some norms under the names that they had in TensorFlow.
    return key.removeprefix("esm.").replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")


def _take_weights(theirs: dict[str, Tensor], config: ModelConfig) -> dict[str, Tensor]:
    """Our tensors by name. Each one used is removed from `theirs`."""
    weights = {"embedding": theirs.pop("embeddings.word_embeddings.weight")}

    # The stored frequencies were rounded to fp16 before training; exact ones give other results.
    stored = [theirs.pop(key) for key in list(theirs) if key.endswith("inv_freq")]
    computed = Rotary(config.head_size, config.rotary_base).frequencies
    weights["stack.rotary.frequencies"] = stored[0] if stored else computed

    for layer in range(config.layers):
        block, source = f"stack.blocks.{layer}", f"encoder.layer.{layer}"
        for kind in ("weight", "bias"):
            query, key, value = (
                theirs.pop(f"{source}.attention.self.{part}.{kind}") for part in ("query", "key", "value")
            )
            fused = [_pair_up(query, config.heads), _pair_up(key, config.heads), value]
            weights[f"{block}.attention.layer.qkv.{kind}"] = torch.cat(fused)

    if config.head == "dense":
        weights["head.bias"] = theirs.pop("lm_head.bias")
        decoder = theirs.pop("lm_head.decoder.weight", None)
        if not config.tied_embeddings and decoder is not None:
            weights["head.weight"] = decoder

    for our, their in renamed_modules(config).items():
        weights |= {f"{our}.{kind}": theirs.pop(f"{their}.{kind}") for kind in ("weight", "bias")}
    return weights


def _pair_up(rows: Tensor, heads: int) -> Tensor:
    """ESM-2 rotates feature i with i + half a head; we rotate neighbours. Scores are unchanged."""
    return rows.unflatten(0, (heads, 2, -1)).transpose(1, 2).flatten(0, 2)

"""Each preset's blocks give transformers' logits, once they hold the weights of a small random model."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from support import jiggled, pack, random_sequences
from torch.testing import assert_close

from bioseqlm.inference.runner import Runner
from bioseqlm.inference.runtime import choose_runtime
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.nn.positions import Sinusoidal
from bioseqlm.sequences.tokenizer import Tokenizer
from bioseqlm.training.recipe import load_recipe, presets

TOKENIZER = Tokenizer.for_alphabet("protein")
LAYERS, WIDTH, HEADS, INNER, POSITIONS = 2, 32, 4, 48, 202
SHAPE = {
    "layers": LAYERS,
    "width": WIDTH,
    "heads": HEADS,
    "feedforward_width": INNER,
    "context": POSITIONS - 2,
}
BERT_SHAPE = {
    "vocab_size": len(TOKENIZER),
    "hidden_size": WIDTH,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "intermediate_size": INNER,
    "max_position_embeddings": POSITIONS,
}


def take(ours, *theirs):
    """Our module's tensors from one of theirs, or from several that we fuse."""
    names = [name for name in ("weight", "bias") if getattr(theirs[0], name, None) is not None]
    return {f"{ours}.{name}": torch.cat([getattr(module, name) for module in theirs]) for name in names}


def self_attention(block, norm, query, key, value, output):
    layer = f"{block}.attention.layer"
    return (
        take(f"{block}.attention.norm", norm)
        | take(f"{layer}.qkv", query, key, value)
        | take(f"{layer}.output", output)
    )


def cross_attention(block, norm, query, key, value, output):
    layer = f"{block}.cross_attention.layer"
    weights = take(f"{block}.cross_attention.norm", norm) | take(f"{layer}.query", query)
    return weights | take(f"{layer}.key_value", key, value) | take(f"{layer}.output", output)


def feedforward(block, norm, output, *hidden):
    layer = f"{block}.feedforward.layer"
    return (
        take(f"{block}.feedforward.norm", norm)
        | take(f"{layer}.hidden", *hidden)
        | take(f"{layer}.output", output)
    )


def bert():
    theirs = jiggled(transformers.BertForMaskedLM(transformers.BertConfig(**BERT_SHAPE)), 0.2)
    inputs, head = theirs.bert.embeddings, theirs.cls.predictions
    weights = {
        "embedding": inputs.word_embeddings.weight,
        "stack.absolute.weight": inputs.position_embeddings.weight + inputs.token_type_embeddings.weight[0],
        "head.bias": head.decoder.bias,
    }
    weights |= take("stack.input_norm", inputs.LayerNorm)
    weights |= take("head.dense", head.transform.dense) | take("head.norm", head.transform.LayerNorm)
    for index, layer in enumerate(theirs.bert.encoder.layer):
        block, inner, after = f"stack.blocks.{index}", layer.attention.self, layer.attention.output
        weights |= self_attention(block, after.LayerNorm, inner.query, inner.key, inner.value, after.dense)
        weights |= feedforward(block, layer.output.LayerNorm, layer.output.dense, layer.intermediate.dense)
    return theirs, weights, {}


def gpt2():
    config = transformers.GPT2Config(
        vocab_size=len(TOKENIZER),
        n_positions=POSITIONS,
        n_embd=WIDTH,
        n_layer=LAYERS,
        n_head=HEADS,
        n_inner=INNER,
    )
    theirs = jiggled(transformers.GPT2LMHeadModel(config), 0.2)
    body = theirs.transformer
    weights = {"embedding": body.wte.weight, "stack.absolute.weight": body.wpe.weight}
    weights |= take("stack.final_norm", body.ln_f)
    for index, layer in enumerate(body.h):
        block = f"stack.blocks.{index}"
        parts = take(f"{block}.attention.norm", layer.ln_1) | take(
            f"{block}.attention.layer.qkv", layer.attn.c_attn
        )
        parts |= take(f"{block}.attention.layer.output", layer.attn.c_proj)
        parts |= feedforward(block, layer.ln_2, layer.mlp.c_proj, layer.mlp.c_fc)
        weights |= {name: tensor.t() for name, tensor in parts.items()}  # GPT-2 stores them transposed
    return theirs, weights, {}


def llama():
    theirs = jiggled(transformers.LlamaForCausalLM(transformers.LlamaConfig(**BERT_SHAPE)), 0.2)
    body = theirs.model
    weights = {"embedding": body.embed_tokens.weight, "stack.rotary.frequencies": body.rotary_emb.inv_freq}
    weights |= take("stack.final_norm", body.norm) | take("head", theirs.lm_head)
    for index, layer in enumerate(body.layers):
        block, a, mlp = f"stack.blocks.{index}", layer.self_attn, layer.mlp
        weights |= self_attention(block, layer.input_layernorm, a.q_proj, a.k_proj, a.v_proj, a.o_proj)
        weights |= feedforward(
            block, layer.post_attention_layernorm, mlp.down_proj, mlp.gate_proj, mlp.up_proj
        )
        # LLaMA rotates the two halves of a head; we rotate neighbours.
        fused = weights[f"{block}.attention.layer.qkv.weight"]
        fused[: 2 * WIDTH] = fused[: 2 * WIDTH].unflatten(0, (2 * HEADS, 2, -1)).transpose(1, 2).flatten(0, 2)
    return theirs, weights, {}


def t5():
    size = 6  # not the width over the heads
    config = transformers.T5Config(
        vocab_size=len(TOKENIZER),
        d_model=WIDTH,
        d_kv=size,
        d_ff=INNER,
        num_layers=LAYERS,
        num_decoder_layers=3,
        num_heads=HEADS,
    )
    theirs = jiggled(transformers.T5ForConditionalGeneration(config), 0.2)
    weights = {"embedding": theirs.shared.weight}
    for name, stack in (("stack", theirs.encoder), ("decoder", theirs.decoder)):
        weights |= take(
            f"{name}.distance_bias", stack.block[0].layer[0].SelfAttention.relative_attention_bias
        )
        weights |= take(f"{name}.final_norm", stack.final_layer_norm)
        for index, layer in enumerate(stack.block):
            block, (first, *middle, last) = f"{name}.blocks.{index}", layer.layer
            a = first.SelfAttention
            weights |= self_attention(block, first.layer_norm, a.q, a.k, a.v, a.o)
            weights |= feedforward(block, last.layer_norm, last.DenseReluDense.wo, last.DenseReluDense.wi)
            for cross in middle:
                a = cross.EncDecAttention
                weights |= cross_attention(block, cross.layer_norm, a.q, a.k, a.v, a.o)
    # T5 leaves its scores unscaled, and scales its output down instead.
    for name in weights:
        if name.endswith(("qkv.weight", "query.weight")):
            weights[name][: HEADS * size] *= size**0.5
    weights["decoder.final_norm.weight"] *= WIDTH**-0.5
    return theirs, weights, {"head_width": size, "decoder_layers": 3}


def bart():
    shape = {"layers": LAYERS, "attention_heads": HEADS, "ffn_dim": INNER}
    config = transformers.BartConfig(
        vocab_size=len(TOKENIZER),
        d_model=WIDTH,
        max_position_embeddings=POSITIONS,
        **{f"{side}_{key}": value for side in ("encoder", "decoder") for key, value in shape.items()},
    )
    theirs = jiggled(transformers.BartForConditionalGeneration(config), 0.2)
    weights = {"embedding": theirs.model.shared.weight}
    for name, stack in (("stack", theirs.model.encoder), ("decoder", theirs.model.decoder)):
        weights[f"{name}.absolute.weight"] = stack.embed_positions.weight[2:]  # it skips two rows
        weights |= take(f"{name}.input_norm", stack.layernorm_embedding)
        for index, layer in enumerate(stack.layers):
            block, a = f"{name}.blocks.{index}", layer.self_attn
            weights |= self_attention(
                block, layer.self_attn_layer_norm, a.q_proj, a.k_proj, a.v_proj, a.out_proj
            )
            weights |= feedforward(block, layer.final_layer_norm, layer.fc2, layer.fc1)
            if a := getattr(layer, "encoder_attn", None):
                norm = layer.encoder_attn_layer_norm
                weights |= cross_attention(block, norm, a.q_proj, a.k_proj, a.v_proj, a.out_proj)
    return theirs, weights, {}


@pytest.mark.parametrize("family", [bert, gpt2, llama, t5, bart])
@torch.no_grad()
def test_logits_match_transformers(family):
    theirs, weights, changes = family()
    ours = LanguageModel(replace(load_recipe(family.__name__).model, **SHAPE, **changes), TOKENIZER).eval()
    ours.load_state_dict({"head.bias": torch.zeros(len(TOKENIZER))} | weights)
    # The longest reaches T5's farthest buckets.
    texts, sources = (
        random_sequences("ACDEFGHIKL", [200, 1, 17]),
        random_sequences("MNPQRSTVWY", [9, 200, 17]),
    )

    def expected(text, source):
        ids, source_ids = (pack(ours, [sequence]).tokens[None] for sequence in (text, source))
        inputs = {"input_ids": source_ids, "decoder_input_ids": ids} if ours.decoder else {"input_ids": ids}
        return theirs.eval()(**inputs).logits[0]

    logits = torch.cat(list(map(expected, texts, sources)))
    assert logits.std() > 0.5
    assert_close(ours(pack(ours, texts), source=pack(ours, sources)), logits, atol=1e-4, rtol=0)
    runner = Runner(ours, choose_runtime("cpu", "fp32"))
    with runner.computing():
        assert_close(runner.model(pack(ours, texts), source=pack(ours, sources)), logits, atol=1e-4, rtol=0)


def test_sinusoidal_positions_follow_the_papers_formula():
    angles = np.arange(50)[:, None] / 10_000 ** (np.arange(0, 16, 2) / 16)
    table = Sinusoidal(16, 10_000)(torch.arange(50))
    np.testing.assert_allclose(table[:, 0::2], np.sin(angles), atol=1e-5)
    np.testing.assert_allclose(table[:, 1::2], np.cos(angles), atol=1e-5)


@pytest.mark.parametrize("name", presets())
def test_every_weight_of_every_preset_gets_a_gradient(name):
    model = LanguageModel(replace(load_recipe(name).model, **SHAPE), TOKENIZER)
    model(pack(model, ["MKTAYIAK", "GS"]), source=pack(model, ["WW", "HHH"])).square().sum().backward()
    assert [
        name for name, weight in model.named_parameters() if weight.grad is None or not weight.grad.any()
    ] == []

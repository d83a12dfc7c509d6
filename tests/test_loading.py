import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import jiggled, pack, run_python, tiny_model
from torch.testing import assert_close
from transformers import EsmConfig, EsmForMaskedLM

import bioseqlm
from bioseqlm import BioseqlmError
from bioseqlm.models.folder import save_model

SEQUENCE = "MKTAYIAKQRQISFVK"


@pytest.fixture
def their_model():
    config = EsmConfig(
        vocab_size=33,
        hidden_size=24,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=48,
        position_embedding_type="rotary",
        token_dropout=True,
        mask_token_id=32,
        pad_token_id=1,
        layer_norm_eps=1e-5,
    )
    return jiggled(EsmForMaskedLM(config), 0.2).eval()


@pytest.fixture
def folder(model_folder, tmp_path):
    return shutil.copytree(model_folder, tmp_path / "copy")


def edit_config(folder, change):
    config = json.loads((folder / "config.json").read_text())
    change(config)
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("changes", [{}, {"architecture": "decoder", "bias": False, "tied_embeddings": True}])
def test_a_saved_model_comes_back_the_same(tmp_path, changes):
    model = tiny_model(**changes)
    save_model(model, tmp_path)
    loaded = bioseqlm.load(tmp_path)
    assert (loaded.config, loaded.tokenizer) == (model.config, model.tokenizer)
    assert torch.equal(loaded(pack(loaded, [SEQUENCE])), model(pack(model, [SEQUENCE])))


@pytest.mark.parametrize("layout", ["one file", "shards", "torch file"])
def test_a_transformers_folder_loads(their_model, tmp_path, layout):
    their_model.save_pretrained(tmp_path, max_shard_size="10KB" if layout == "shards" else "1GB")
    if layout == "torch file":
        torch.save(load_file(tmp_path / "model.safetensors"), tmp_path / "pytorch_model.bin")
        (tmp_path / "model.safetensors").unlink()
    model = bioseqlm.load(tmp_path)
    batch = pack(model, [SEQUENCE])
    assert_close(model(batch), their_model(batch.tokens[None]).logits[0], atol=1e-4, rtol=0)


def test_a_model_without_a_head_embeds_but_does_not_score(their_model, tmp_path):
    their_model.esm.save_pretrained(tmp_path)
    expected = their_model.esm(pack(bioseqlm.load(tmp_path), [SEQUENCE]).tokens[None]).last_hidden_state
    (rows,) = bioseqlm.embed(tmp_path, [SEQUENCE])
    assert_close(torch.from_numpy(rows), expected[0, 1:-1], atol=1e-4, rtol=0)
    with pytest.raises(BioseqlmError, match="no language-model head"):
        bioseqlm.evaluate(tmp_path, [SEQUENCE])


def test_esm2_runs_without_transformers_or_lightning(their_model, tmp_path):
    their_model.save_pretrained(tmp_path)
    code = """
import sys, bioseqlm
bioseqlm.embed(sys.argv[1], ["MKT"])
print(sorted({"transformers", "pytorch_lightning", "sklearn"} & set(sys.modules)))
"""
    assert run_python(code, tmp_path) == "[]"


def test_another_architecture_with_esms_config_is_refused(their_model, tmp_path):
    their_model.save_pretrained(tmp_path)
    edit_config(tmp_path, lambda config: config.update(position_embedding_type="absolute"))
    with pytest.raises(BioseqlmError, match="position_embedding_type is 'absolute'"):
        bioseqlm.load(tmp_path)


def test_a_weight_that_would_go_unused_is_refused(their_model, tmp_path):
    their_model.save_pretrained(tmp_path)
    path = tmp_path / "model.safetensors"
    save_file({**load_file(path), "esm.encoder.adapter.weight": torch.zeros(1)}, tmp_path / "new")
    (tmp_path / "new").replace(path)
    with pytest.raises(BioseqlmError, match="adapter"):
        bioseqlm.load(tmp_path)


@pytest.mark.parametrize(
    ("name", "message"), [("esm2_8m", "Did you mean 'esm2-8m'"), ("./a/b", "no such folder or alias")]
)
def test_an_unknown_name_gets_a_suggestion(name, message):
    with pytest.raises(BioseqlmError, match=message):
        bioseqlm.load(name)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_truncated_or_missing_file_is_named(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:200])
    with pytest.raises(BioseqlmError, match=f"{name} is .*damaged"):
        bioseqlm.load(folder)
    (folder / name).unlink()
    with pytest.raises(BioseqlmError, match=name):
        bioseqlm.load(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda config: config.update(format_version=99), "format version 99.*Upgrade"),
        (lambda config: config["model"].update(layers=3), "do not fit the config"),
        (lambda config: config["model"].update(heads=0), "heads cannot be 0"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(folder, change, message):
    edit_config(folder, change)
    with pytest.raises(BioseqlmError, match=message):
        bioseqlm.load(folder)


@pytest.mark.parametrize(
    ("sizes", "message"),
    [({"layers": 10**9}, "The limit is 512"), ({"layers": 500, "width": 32_768}, "Make it smaller")],
)
def test_a_model_of_absurd_size_is_refused(sizes, message):
    with pytest.raises(BioseqlmError, match=message):
        tiny_model(**sizes)

"""What we write for other tools, read by those tools."""

import re

import esm
import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from support import PROTEIN, jiggled, names_in, pack, random_sequences, tiny_model
from tables import finetune, make_table
from torch.testing import assert_close
from transformers import AutoModelForMaskedLM, AutoTokenizer

import bioseqlm
from bioseqlm import BioseqlmError
from bioseqlm.exchange.names import safe_names
from bioseqlm.models.esm2 import ALIASES
from bioseqlm.models.hub import fetch
from bioseqlm.models.weights import read_weights
from bioseqlm.nn.lora import merged

ESM_SHAPED = {"convolution_size": 0, "head": "dense"}
FAIR_ESM_NAMES = {
    r"^esm\.(encoder\.)?": "",
    r"embeddings\.word_embeddings": "embed_tokens",
    r"^layer\.": "layers.",
    r"attention\.self\.([qkv])\w+": r"self_attn.\1_proj",
    r"attention\.self\.rotary_embeddings": "self_attn.rot_emb",
    r"attention\.output\.dense": "self_attn.out_proj",
    r"attention\.LayerNorm": "self_attn_layer_norm",
    r"intermediate\.dense": "fc1",
    r"output\.dense": "fc2",
    r"LayerNorm": "final_layer_norm",
}


def fair_esm_8m():
    """fair-esm's own network, with the hub's weights."""
    weights = {}
    for name, tensor in read_weights(fetch(ALIASES["esm2-8m"], "model.safetensors")).items():
        for pattern, replacement in FAIR_ESM_NAMES.items():
            name = re.sub(pattern, replacement, name)
        weights[name] = tensor
    model = esm.ESM2(num_layers=6, embed_dim=320, attention_heads=20)
    weights["lm_head.weight"] = weights["embed_tokens.weight"]
    model.load_state_dict({name: weights[name] for name in model.state_dict()})
    return model.eval()


@pytest.mark.hub
def test_esm_extract_writes_what_fair_esm_does(tmp_path, caplog):
    """The released fair-esm lacks the script, so this calls the reader and the network that it does."""
    headers = ["sp|P1|A_HUMAN  two spaces OS=Homo sapiens", "b", "cut short"]
    sequences = [*random_sequences(PROTEIN, [30]), "MKXBZUOA", *random_sequences(PROTEIN, [55])]
    (fasta := tmp_path / "in.fa").write_text("".join(map(">{}\n{}\n".format, headers, sequences)))
    parts, layers, out = ["mean", "per_tok", "bos", "contacts"], [0, 3, -1], tmp_path / "out"
    bioseqlm.esm_extract(
        "esm2_t6_8M_UR50D", fasta, out, include=parts, repr_layers=layers, truncation_seq_length=40
    )

    model = fair_esm_8m()
    labels, texts, tokens = model.alphabet.get_batch_converter(40)(
        list(esm.FastaBatchedDataset.from_file(fasta))
    )
    with torch.no_grad():
        batch = model(tokens, repr_layers=[0, 3, 6], return_contacts=True)
    assert names_in(out) == sorted(f"{label}.pt" for label in labels)
    for row, (label, text) in enumerate(zip(labels, texts, strict=True)):
        ours, length = torch.load(out / f"{label}.pt"), min(len(text), 40)
        residues = {layer: states[row, 1:][:length] for layer, states in batch["representations"].items()}
        theirs = {
            "representations": residues,
            "mean_representations": {layer: states.mean(0) for layer, states in residues.items()},
            "bos_representations": {layer: x[row, 0] for layer, x in batch["representations"].items()},
            "contacts": batch["contacts"][row, :length, :length],
        }
        assert ours.pop("label") == label
        assert_close(ours, theirs, atol=2e-4, rtol=0)
    assert "Cut 1 sequence to 40 residues" in caplog.text


def test_esm_extract_stays_in_its_folder_and_replaces_nothing(tmp_path, caplog):
    headers = ["../up", "/abs", "a", "A", "a", "x" * 300, "..", ""]
    (fasta := tmp_path / "in.fa").write_text("".join(f">{header}\nMKT\n" for header in headers))
    bioseqlm.esm_extract(tiny_model(), fasta, tmp_path / "out", include="mean")
    assert names_in(tmp_path) == ["in.fa", "out"]
    assert sorted(torch.load(path)["label"] for path in (tmp_path / "out").iterdir()) == sorted(headers)
    assert "'A~2', 'a~3'" in caplog.text
    with pytest.raises(BioseqlmError, match="--force"):
        bioseqlm.esm_extract(tiny_model(), fasta, tmp_path / "out", include="mean")


def test_esm_extract_carries_on(tmp_path, proteins, monkeypatch):
    save, saved = torch.save, []

    def save_until_cut_off(result, file):
        saved.append(result["label"])
        if len(saved) == 2:
            raise KeyboardInterrupt
        save(result, file)

    monkeypatch.setattr(torch, "save", save_until_cut_off)
    with pytest.raises(KeyboardInterrupt):
        bioseqlm.esm_extract(tiny_model(), proteins, tmp_path / "out", include="mean")
    with pytest.raises(BioseqlmError, match="--force"):
        bioseqlm.esm_extract(tiny_model(), proteins, tmp_path / "out", include="bos")
    bioseqlm.esm_extract(tiny_model(), proteins, tmp_path / "out", include="mean")
    assert [label[:2] for label in saved] == ["s0", "s1", "s1", "s2"]
    assert names_in(tmp_path / "out") == [f"s{n} about {n}.pt" for n in range(3)]


def test_a_rewritten_id_does_not_take_a_clean_ones_name():
    assert safe_names(["a/b", "a_b"], for_files=False) == ["a_b~2", "a_b"]


@given(st.lists(st.text("aA/.~2_\0", max_size=4), max_size=12))
def test_names_are_distinct_and_harmless(ids):
    names = safe_names(ids, for_files=True)
    assert len({name.lower() for name in names}) == len(ids)
    assert all(name.strip(".") and not {"/", "\0"} & set(name) for name in names)


@pytest.mark.parametrize(("pool", "layers"), [("none", None), ("mean", None), ("max", [1, 2])])
def test_embeddings_in_each_format(tmp_path, pool, layers):
    ids, names = ["P1/3-9", "file", "file", "007"], ["P1_3-9", "file", "file~2", "007"]
    (tmp_path / "in.fa").write_text(
        "".join(map(">{}\n{}\n".format, ids, random_sequences(PROTEIN, [5, 9, 40, 2])))
    )
    source = bioseqlm.embed_file(
        tiny_model(), tmp_path / "in.fa", tmp_path / "e.h5", pool=pool, layers=layers
    )
    with bioseqlm.open_embeddings(source) as stored:
        expected = list(stored)
    for name in ("out.h5", "out.npz"):
        bioseqlm.export(source, tmp_path / name)
    with h5py.File(tmp_path / "out.h5") as file, np.load(tmp_path / "out.npz") as arrays:
        assert list(file) == list(arrays) == names
        assert [dataset.attrs["original_id"] for dataset in file.values()] == ids
        for name, rows in zip(names, expected, strict=True):
            assert_array_equal(file[name], rows)
            assert_array_equal(arrays[name], rows)
    for name, read in (
        ("out.csv", lambda x: pd.read_csv(x, dtype={"id": str})),
        ("out.parquet", pd.read_parquet),
    ):
        if pool == "none":
            with pytest.raises(BioseqlmError, match="--pool mean"):
                bioseqlm.export(source, tmp_path / name)
            continue
        bioseqlm.export(source, tmp_path / name)
        table = read(tmp_path / name)
        assert table.pop("id").tolist() == ids
        assert_array_equal(table.to_numpy(np.float32), np.reshape(expected, (4, -1)))


def assert_same_logits(model, folder, text):
    theirs, loading = AutoModelForMaskedLM.from_pretrained(folder, output_loading_info=True)
    assert not [key for key in loading["missing_keys"] if "contact_head" not in key]
    inputs = AutoTokenizer.from_pretrained(folder)(f"{text}<mask>{text}", return_tensors="pt")
    tokens = model.tokenizer.encode(text)
    batch = model.pack([np.concatenate([tokens, [model.tokenizer.mask_id], tokens])])
    assert inputs["input_ids"][0].tolist() == batch.tokens.tolist()
    with torch.no_grad():
        logits = theirs(**inputs).logits[0]
        assert_close(logits[:, : len(model.tokenizer)], model(batch), atol=1e-3, rtol=0)
    assert logits.softmax(1)[:, len(model.tokenizer) :].sum() == 0


@pytest.mark.hub
def test_a_changed_esm2_goes_to_transformers_and_back(tmp_path):
    model = jiggled(bioseqlm.load("esm2-8m"), 0.002)
    bioseqlm.export(model, tmp_path / "out")
    assert_same_logits(model, tmp_path / "out", random_sequences(PROTEIN, [300])[0])
    back = bioseqlm.load(tmp_path / "out")
    assert back.fingerprint() == model.fingerprint()
    assert_array_equal(back.contact_weights, model.contact_weights)


@pytest.mark.parametrize(("alphabet", "tied"), [("dna", True), ("protein", False)])
def test_a_model_with_our_own_vocabulary(tmp_path, alphabet, tied):
    model = tiny_model(alphabet, tied_embeddings=tied, rotary_base=500, **ESM_SHAPED)
    bioseqlm.export(model, tmp_path / "out")
    assert_same_logits(model, tmp_path / "out", "ACGTTGCA")
    with pytest.raises(BioseqlmError, match="since it has convolution_size: 3, head: linear"):
        bioseqlm.export(tiny_model(), tmp_path / "other")


def test_a_predictors_adapter_is_merged(tmp_path):
    model = tiny_model(**ESM_SHAPED)
    finetune(make_table("classification"), tmp_path / "predictor", model, method="lora", max_epochs=2)
    bioseqlm.export(tmp_path / "predictor", tmp_path / "out")
    tuned = merged(model, read_weights(tmp_path / "predictor/members/lora/adapter.safetensors"))
    assert (tuned(pack(model, ["MKT"])) - model(pack(model, ["MKT"]))).abs().max() > 0.01
    assert_same_logits(tuned, tmp_path / "out", "MKTAYIAK")

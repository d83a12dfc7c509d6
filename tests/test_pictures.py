"""Contacts, attention and projections."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from support import PROTEIN, names_in, random_sequences, tiny_model, write_fasta
from transformers import EsmForMaskedLM

import bioseqlm
from bioseqlm import BioseqlmError
from bioseqlm.models.esm2 import ALIASES
from bioseqlm.models.folder import save_model


@pytest.mark.hub
@pytest.mark.parametrize(
    ("alias", "precisions"),
    [("esm2-8m", [0.034, 0.031, 0.180, 0.052, 0.085]), ("esm2-35m", [0.166, 0.147, 0.336, 0.165, 0.0])],
)
def test_contacts_and_attention_match_transformers_and_the_structures(data, alias, precisions):
    model, theirs = (
        bioseqlm.load(alias),
        EsmForMaskedLM.from_pretrained(ALIASES[alias], attn_implementation="eager"),
    )
    proteins = pd.read_csv(data / "contacts" / "summary.csv")
    maps = bioseqlm.contacts(model, proteins["sequence"])
    for name, text, ours, precision in zip(
        proteins["id"], proteins["sequence"], maps, precisions, strict=True
    ):
        ids = model.pack([model.tokenizer.encode(text)]).tokens[None]
        with torch.no_grad():
            assert_allclose(ours, theirs.predict_contacts(ids, torch.ones_like(ids))[0], atol=1e-4)
        true = pd.read_csv(data / "contacts" / f"{name}_contacts.csv")
        i, j = np.triu_indices(len(text), 24)
        best = np.argsort(-ours[i, j])[: len(text)]
        hits = set(zip(i[best] + 1, j[best] + 1, strict=True)) & set(zip(true["i"], true["j"], strict=True))
        assert round(len(hits) / len(text), 3) == precision
    with torch.no_grad():
        expected = torch.cat(theirs(ids, torch.ones_like(ids), output_attentions=True).attentions)
    assert_allclose(
        bioseqlm.attention(model, [text], layers=[1, -1], heads=[3, 20]),
        expected[[0, -1]][:, [2, 19]],
        atol=1e-4,
    )


def test_the_contact_table_of_a_saved_model_and_of_a_long_sequence(tmp_path, caplog):
    model = tiny_model()
    with pytest.raises(BioseqlmError, match="has no contact head"):
        bioseqlm.contacts(model, ["MKT"])
    model.contact_weights = np.array([9, -5, 7, 3, -1], np.float32)
    save_model(model, tmp_path / "model")
    sequences = random_sequences(PROTEIN, [1, 10, 50])
    bioseqlm.contacts_file(
        tmp_path / "model", write_fasta(tmp_path / "in.fa", sequences), tmp_path / "out.csv"
    )
    table, (_, short, long) = pd.read_csv(tmp_path / "out.csv"), bioseqlm.contacts(model, sequences)
    assert_allclose(table.query("id == 's1'")["probability"], short[np.triu_indices(10, 1)], atol=1e-6)
    assert_allclose(long[:10, :10], bioseqlm.contacts(model, [sequences[2][:32]])[0][:10, :10], atol=1e-6)
    assert np.isnan(long[0, -1])
    assert table["probability"].notna().all()
    assert "share no window" in caplog.text
    assert "out.png" in names_in(tmp_path)
    with pytest.raises(BioseqlmError, match="takes up to 10,000"):
        bioseqlm.contacts(model, random_sequences(PROTEIN, [10_001]))


@pytest.mark.parametrize("positions", ["rotary", "distance-bias"])
@pytest.mark.parametrize("kind", ["self", "decoder", "cross"])
def test_the_drawn_weights_are_those_that_the_model_mixes_by(tmp_path, kind, positions):
    model = tiny_model(architecture="encoder-decoder", positions=positions)
    source, target = "MKTAYIAK", None if kind == "self" else ["GSHWE"]
    (weights,) = bioseqlm.attention(model, [source], tmp_path / "a.svg", layers=2, kind=kind, target=target)
    block = (model.stack if kind == "self" else model.decoder).blocks[1]
    layer, seen = (block.cross_attention if kind == "cross" else block.attention).layer, {}
    projection = layer.key_value if kind == "cross" else layer.qkv
    projection.register_forward_hook(lambda _, __, output: seen.update(values=output[:, -32:]))
    layer.output.register_forward_pre_hook(lambda _, inputs: seen.update(mixed=inputs[0]))
    with torch.no_grad():
        model(
            model.pack([model.tokenizer.encode("GSHWE")]), source=model.pack([model.tokenizer.encode(source)])
        )
    mixed = np.einsum("hqk,khd->qhd", weights, seen["values"].unflatten(1, (2, 16)))
    assert_allclose(mixed.reshape(len(mixed), -1), seen["mixed"], atol=1e-5)
    assert "layer 2, head 2" in (tmp_path / "a.svg").read_text()


@pytest.mark.parametrize(
    ("sequences", "options", "message"),
    [
        (["MKT"], {"kind": "cross"}, "Only an encoder-decoder"),
        (["MKT"], {"heads": [0]}, "Choose from 1 to 2"),
        (["MKT", "GSH"], {}, "Choose one with --id"),
        (["MKT" * 11], {}, "up to 32 at once"),
    ],
)
def test_attention_that_cannot_be_shown(sequences, options, message):
    with pytest.raises(BioseqlmError, match=message):
        bioseqlm.attention(tiny_model(), sequences, **options)


@pytest.fixture(scope="module")
def two_families(tmp_path_factory):
    folder = tmp_path_factory.mktemp("families")
    sequences = random_sequences("AKLE", [30] * 15) + random_sequences("WGSD", [30] * 15)
    return bioseqlm.embed_file(
        tiny_model(), write_fasta(folder / "in.fa", sequences), folder / "e.h5"
    ), sequences


def test_pca_of_the_mean_rows_coloured_by_id(two_families, tmp_path, caplog):
    path, sequences = two_families
    names = {f"s{n}": "_$a$" if n < 15 else "<b>" for n in range(29, 0, -1)}
    pd.DataFrame({"ID": names.keys(), "Family": names.values()}).to_csv(tmp_path / "t.csv", index=False)
    table = bioseqlm.project(path, tmp_path / "map.svg", table=tmp_path / "t.csv", color_by="family")
    expected = PCA(2).fit_transform(bioseqlm.embed(tiny_model(), sequences, pool="mean"))
    assert_allclose(pd.read_csv(tmp_path / "map.csv")[["x", "y"]], expected, atol=1e-4)
    assert table["Family"].fillna("").tolist() == ["", *["_$a$"] * 14, *["<b>"] * 15]
    assert "lacks 1 id" in caplog.text
    assert all(text in (tmp_path / "map.svg").read_text() for text in ("_$a$", "&lt;b&gt;"))


def test_tsne_keeps_families_apart_and_takes_numbers_as_colours(two_families, tmp_path):
    (tmp_path / "t.csv").write_text("id;label\n" + "".join(f"s{n};{n},5\n" for n in range(30)))
    table = bioseqlm.project(two_families[0], tmp_path / "map.csv", method="tsne", table=tmp_path / "t.csv")
    points = table[["x", "y"]].to_numpy()
    nearest = np.linalg.norm(points[:, None] - points, axis=2).argsort(1)[:, 1]
    assert (nearest < 15).tolist() == [True] * 15 + [False] * 15
    assert "map.png" in names_in(tmp_path)

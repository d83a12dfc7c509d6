"""What users stored in each format version still opens, and means the same. Never rewrite these files."""

import shutil
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import bioseqlm
from bioseqlm.training.recipe import load_recipe

STORED = Path(__file__).parent / "stored"
SEQUENCES = ["MKTAYIAKQRQI", "GSH"]


def test_embeddings_version_1():
    with bioseqlm.open_embeddings(STORED / "embeddings-1.h5") as stored:
        assert (stored.ids, stored.descriptions) == (["s0", "s1"], ["about 0", "about 1"])
        assert [rows.shape for rows in stored] == [(12, 8), (3, 8)]
        assert_allclose(stored["s1"][0, :3], [0.2789023, 0.21051641, -0.5199406], atol=1e-7)


def test_model_version_1():
    model = bioseqlm.load(STORED / "model-1")
    with bioseqlm.open_embeddings(STORED / "embeddings-1.h5") as stored:
        assert stored.provenance["model_fingerprint"] == model.fingerprint()
        for rows, expected in zip(bioseqlm.embed(model, SEQUENCES, device="cpu"), stored, strict=True):
            assert_allclose(rows, expected, atol=1e-5)
    assert bioseqlm.evaluate(model, SEQUENCES, device="cpu")["loss"] == pytest.approx(3.10467, abs=1e-4)


def test_predictor_version_1():
    """It has a member of every kind."""
    table = bioseqlm.predict(STORED / "predictor-1", SEQUENCES, device="cpu").set_index("id")
    assert_allclose(table.iloc[0], [43.96938, 41.46938, 46.46938, 0.62463, 0.49963, 0.74963], atol=2e-3)
    assert_allclose(table["prediction_tm"], [43.96938, 46.76972], atol=2e-3)
    (contacts,) = bioseqlm.contacts(STORED / "predictor-1/members/full/model", SEQUENCES[1:], device="cpu")
    assert_allclose(contacts[0], [0.9999442, 0.9998015, 0.9998304], atol=1e-6)


def test_predictor_version_1_for_residues():
    table = bioseqlm.predict(STORED / "residue-predictor-1", SEQUENCES, device="cpu")
    assert "".join(table["prediction"]) == "hcchcchcchcchcc"
    assert_allclose(table["probability_h"][-4:], [0.20235, 0.53326, 0.14771, 0.20767], atol=1e-4)


def test_a_version_1_search_carries_on(tmp_path, caplog):
    shutil.copytree(STORED / "search-1", tmp_path / "out" / "unfinished")
    rows = "".join(f"MK{'A' * n}YIKQR,{n}.5,{'train' if n % 4 else 'valid'}\n" for n in range(12))
    (table := tmp_path / "in.csv").write_text(f"sequence,label,split\n{rows}")
    options = {"method": "lora", "baselines": "cheap", "max_epochs": 4, "device": "cpu"}
    with caplog.at_level("INFO", "bioseqlm"):
        metrics = bioseqlm.finetune(STORED / "model-1", table, tmp_path / "out", **options)
    assert "Carrying on after k-mers, homologue" in caplog.text
    assert metrics["methods"]["lora"]["curve"][-1]["training_loss"] == pytest.approx(0.7945, abs=0.01)


def test_config_version_1():
    recipe = load_recipe(STORED / "config-1.yaml")
    assert recipe.model == bioseqlm.load(STORED / "model-1").config
    assert (recipe.training.optimizer, recipe.training.max_steps) == ("muon", 30)


def test_translator_version_1():
    (gene,) = bioseqlm.generate(STORED / "translator-1", source=["MKLFKLM"], device="cpu")
    assert gene.sequence == "ATGAAACTGTTCAAGCTGATG"
    assert gene.log_likelihood == pytest.approx(-0.20751, abs=1e-4)


def test_the_model_in_a_version_1_checkpoint():
    scores = bioseqlm.evaluate(STORED / "run-1" / "step-15", SEQUENCES, device="cpu")
    assert scores["loss"] == pytest.approx(2.49090, abs=1e-4)
    assert scores["baselines"]["ngram"]["loss"] == pytest.approx(2.40197, abs=1e-4)


def test_a_version_1_run_carries_on(tmp_path, caplog):
    shutil.copytree(STORED / "run-1", tmp_path / "out" / "unfinished")
    (training := tmp_path / "in.fasta").write_text(">a\nMKTAYIAKQRQI\n>b\nGSHMKTAYEEL\n>c\nMKQRQISFVKSHF\n")
    (valid := tmp_path / "v.fasta").write_text(">d\nLLPWDENCGSSKAV\n")
    with caplog.at_level("INFO", "bioseqlm"):
        summary = bioseqlm.pretrain(
            training, tmp_path / "out", config=STORED / "config-1.yaml", valid=valid, device="cpu"
        )
    assert "step 15" in caplog.text
    assert summary["steps"] == 30
    assert summary["validation"]["loss"] == pytest.approx(4.7362, abs=0.01)

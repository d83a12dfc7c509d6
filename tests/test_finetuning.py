import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import matthews_corrcoef, r2_score
from support import PROTEIN, random_sequences, run_python, tiny_model, write_fasta

import bioseqlm
from bioseqlm import BioseqlmError
from bioseqlm.downstream import prediction

# Some are longer than the model's context.
SEQUENCES = [random_sequences("AKLE" + "KW"[n % 2] * 4, [15 + n % 30], seed=n)[0] for n in range(200)]
LABELS = {
    "classification": lambda text: "with" if "W" in text else "without",
    "regression": lambda text: 1000 + 50 * text.count("K") / len(text),
    "residue-classification": lambda text: text.translate(str.maketrans("AKLEW", "hchcr")),
    "residue-regression": lambda text: " ".join(str(PROTEIN.index(letter) / 3) for letter in text),
}


def make_table(task):
    splits = ["train"] * 140 + ["valid"] * 30 + ["test"] * 30
    return pd.DataFrame({"sequence": SEQUENCES, "label": map(LABELS[task], SEQUENCES), "split": splits})


def finetune(table, folder, model=None, **options):
    table.to_csv(folder.with_suffix(".csv"), index=False)
    options = {"learning_rate": 3e-3, "max_epochs": 5} | options
    return bioseqlm.finetune(model or tiny_model(), folder.with_suffix(".csv"), folder, **options)


@pytest.fixture(scope="module")
def residue_predictor(tmp_path_factory):
    folder = tmp_path_factory.mktemp("predictor") / "out"
    finetune(make_table("residue-classification"), folder, method="full")
    return folder


@pytest.mark.parametrize("method", ["probe", "full"])
@pytest.mark.parametrize("task", LABELS)
def test_each_task_is_learned_and_the_saved_predictor_earns_the_reported_score(tmp_path, task, method):
    table = make_table(task)
    metrics = finetune(table, tmp_path / "out", method=method)
    assert (metrics["task"], metrics["method"], metrics["scored_on"]) == (task, method, "test")
    assert json.loads((tmp_path / "out" / "metrics.json").read_text()) == metrics

    test = table[table["split"] == "test"]
    predicted = bioseqlm.predict(tmp_path / "out", test["sequence"])["prediction"]
    truth = test["label"]
    if task.startswith("residue"):
        truth = list("".join(truth)) if metrics["classes"] else np.array(" ".join(truth).split(), float)
    score = matthews_corrcoef(truth, predicted) if metrics["classes"] else r2_score(truth, predicted)
    assert score > 0.85
    assert metrics["scores"][metrics["main_metric"]] == pytest.approx(score, abs=1e-5)
    if task == "regression":
        assert metrics["scores"]["spearman"] == pytest.approx(spearmanr(truth, predicted).statistic)

    constant, kmers = (scores[metrics["main_metric"]] for scores in metrics["baselines"].values())
    assert constant <= 0 < 0.85 < kmers


def test_auto_keeps_what_validates_better_and_leaves_the_model_alone(tmp_path):
    model = tiny_model(architecture="decoder")
    before = model.fingerprint()
    metrics = finetune(make_table("regression"), tmp_path / "out", model)
    validation = {method: report["validation"]["r2"] for method, report in metrics["methods"].items()}
    assert set(validation) == {"probe", "full"}
    assert metrics["method"] == max(validation, key=validation.get)
    assert model.fingerprint() == before


def test_test_labels_change_no_prediction(tmp_path):
    table = make_table("regression")
    finetune(table, tmp_path / "a", max_epochs=2)
    table.loc[table["split"] == "test", "label"] = -5.5
    finetune(table, tmp_path / "b", max_epochs=2)
    pd.testing.assert_frame_equal(*(bioseqlm.predict(tmp_path / name, SEQUENCES) for name in "ab"))


def test_the_verdict_admits_a_loss_to_a_baseline(tmp_path):
    blind = tiny_model()
    blind.embedding.data.zero_()
    metrics = finetune(make_table("classification"), tmp_path / "out", blind, method="probe")
    assert "does not beat the best baseline, k-mers" in metrics["verdict"]


def test_a_predictor_gives_the_same_in_a_new_process(residue_predictor, tmp_path):
    fasta = write_fasta(tmp_path / "new.fasta", ["AKW", SEQUENCES[29]])
    code = "import sys, bioseqlm; bioseqlm.predict_file(*sys.argv[1:])"
    run_python(code, residue_predictor, fasta, tmp_path / "out.csv")
    table = pd.read_csv(tmp_path / "out.csv")
    assert list(table) == ["id", "position", "prediction", *(f"probability_{name}" for name in "chr")]
    assert table["position"].tolist() == [1, 2, 3, *range(1, 45)]
    assert table["id"].tolist() == ["s0"] * 3 + ["s1"] * 44
    assert np.allclose(table.filter(like="probability").sum(axis=1), 1)
    pd.testing.assert_frame_equal(table, bioseqlm.predict(residue_predictor, fasta), check_dtype=False)


def test_streaming_in_pieces_changes_nothing(residue_predictor, proteins, tmp_path, monkeypatch):
    bioseqlm.predict_file(residue_predictor, proteins, tmp_path / "whole.csv")
    monkeypatch.setattr(prediction, "_ROWS_PER_TABLE", 10)
    bioseqlm.predict_file(residue_predictor, proteins, tmp_path / "pieces.csv")
    assert (tmp_path / "pieces.csv").read_text() == (tmp_path / "whole.csv").read_text()


def test_ids_stay_text_in_a_spreadsheet(residue_predictor, tmp_path):
    (tmp_path / "new.fasta").write_text('>=1+1\nA\n>a,"b\nK\n>-3\nW\n')
    bioseqlm.predict_file(residue_predictor, tmp_path / "new.fasta", tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv")["id"].tolist() == ["'=1+1", 'a,"b', "-3"]


def test_a_model_and_a_predictor_are_told_apart(residue_predictor, model_folder):
    with pytest.raises(BioseqlmError, match="is not a predictor"):
        bioseqlm.predict(model_folder, ["MKT"])
    with pytest.raises(BioseqlmError, match="The model is in"):
        bioseqlm.load(residue_predictor)


def test_full_finetuning_learns_in_bf16(tmp_path):
    metrics = finetune(make_table("regression"), tmp_path / "out", method="full", precision="bf16")
    assert metrics["scores"]["r2"] > 0.85


def test_auto_keeps_the_probe_when_training_diverges(tmp_path, caplog):
    assert finetune(make_table("regression"), tmp_path / "out", learning_rate=1e30)["method"] == "probe"
    assert "diverged" in caplog.text


def test_one_test_row_gives_no_verdict(tmp_path):
    assert (
        "undefined" in finetune(make_table("regression")[:171], tmp_path / "out", method="probe")["verdict"]
    )


def test_the_outputs_name_decides_its_form(residue_predictor, proteins, tmp_path):
    bioseqlm.predict_file(residue_predictor, proteins, tmp_path / "out.tsv.gz")
    assert pd.read_csv(tmp_path / "out.tsv.gz", sep="\t").shape == (64, 6)
    for name, message in (("out.xlsx", "CSV"), ("folder/", "file name")):
        with pytest.raises(BioseqlmError, match=message):
            bioseqlm.predict_file(residue_predictor, proteins, f"{tmp_path}/{name}")

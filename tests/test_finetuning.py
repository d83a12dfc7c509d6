import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from Bio.Seq import reverse_complement
from numpy.testing import assert_allclose
from scipy.stats import spearmanr
from sklearn.metrics import matthews_corrcoef, r2_score
from support import DNA, names_in, random_sequences, tiny_model
from tables import SEQUENCES, finetune, make_table

import bioseqlm
from bioseqlm import BioseqlmError
from bioseqlm.downstream import search, views
from bioseqlm.downstream.early_stopping import EarlyStopping
from bioseqlm.downstream.members.states import Embeddings
from bioseqlm.models.folder import save_model


def score_by_hand(metrics, truth, predicted):
    if metrics["task"] == "multi-label":
        columns = (
            [[name in labels for labels in x] for x in (truth, predicted)] for name in metrics["targets"]
        )
        return np.mean([matthews_corrcoef(*pair) for pair in columns])
    if metrics["task"].startswith("residue"):
        truth = list("".join(truth)) if metrics["classes"] else np.array(" ".join(truth).split(), float)
    return matthews_corrcoef(truth, predicted) if metrics["classes"] else r2_score(truth, predicted)


@pytest.mark.parametrize(
    ("task", "method", "architecture"),
    [
        ("classification", "probe", "decoder"),
        ("classification", "lora", "encoder"),
        ("multi-label", "full", "encoder-decoder"),
        ("regression", "full", "decoder"),
        ("regression", "lora", "encoder-decoder"),
        ("residue-classification", "lora", "decoder"),
        ("residue-regression", "probe", "encoder-decoder"),
        ("residue-regression", "full", "encoder"),
    ],
)
def test_each_task_is_learned_and_the_saved_predictor_earns_the_reported_score(
    tmp_path, task, method, architecture
):
    table, model = make_table(task), tiny_model(architecture=architecture)
    before = model.fingerprint()
    metrics = finetune(table, tmp_path / "out", model, method=method)
    assert (metrics["task"], metrics["scored_on"], model.fingerprint()) == (task, "test", before)
    assert all(name.startswith(method) for name in metrics["members"])
    assert json.loads((tmp_path / "out" / "metrics.json").read_text()) == metrics

    test = table[table["split"] == "test"]
    predicted = bioseqlm.predict(tmp_path / "out", test["sequence"])["prediction"]
    score, metric = score_by_hand(metrics, test["label"], predicted), "mcc" if metrics["classes"] else "r2"
    assert score > 0.85
    assert metrics["scores"][metric] == pytest.approx(score, abs=1e-4)
    constant, kmers, _ = (entry["scores"][metric] for entry in metrics["baselines"].values())
    assert constant <= 0 < 0.85 < kmers


def test_several_numbers_with_missing_values(tmp_path):
    table = make_table("regression").assign(tryptophan=[x.count("W") / len(x) + 0.01 for x in SEQUENCES])
    table.loc[::3, "label"] = table.loc[1::3, "tryptophan"] = np.nan
    metrics = finetune(table, tmp_path / "out", method="full", label_column=["label", "tryptophan"])
    test = table[table["split"] == "test"]
    predictions = bioseqlm.predict(tmp_path / "out", test["sequence"])
    assert list(predictions)[:5] == [
        "id",
        "prediction_label",
        "lower_label",
        "upper_label",
        "prediction_tryptophan",
    ]
    for name, scores in metrics["by_target"].items():
        expected = spearmanr(test[name], predictions[f"prediction_{name}"], nan_policy="omit").statistic
        assert 0.85 < expected == pytest.approx(scores["spearman"])


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    """Every method and baseline, on sequences of one length whose label goes by position."""
    table = make_table(
        lambda x: (x[3] == "A") + 0.5 * (x[8] == "C") + 0.1, random_sequences(DNA, [13] + [14] * 199)
    )
    folder = tmp_path_factory.mktemp("everything") / "out"
    options = {"model": tiny_model("dna"), "baselines": "auto", "max_epochs": 2}
    return table, folder, options, finetune(table, folder, **options)


def test_auto_tries_everything_and_does_as_well_as_the_best(everything):
    *_, metrics = everything
    heads = ("linear", "mlp", "sites", "attention", "convolution")
    assert set(metrics["methods"]) == {*(f"probe-{head}" for head in heads), "lora", "full"}
    assert set(metrics["baselines"]) == {
        *("mean", "k-mers", "one-hot", "homologue"),
        *("one-hot-mlp", "word2vec", "cnn", "rnn", "untrained"),
    }
    errors = {
        name: x["validation"]["rmse"] for name, x in (metrics["methods"] | metrics["baselines"]).items()
    }
    assert metrics["validation"]["rmse"] <= min(errors.values()) + 0.01
    assert (
        max(errors["one-hot"], errors["cnn"], errors["probe-sites"])
        < 0.75 * errors["mean"]
        < errors["k-mers"]
    )


def test_test_labels_change_no_prediction(everything, tmp_path):
    table, folder, options, _ = everything
    changed = table.assign(label=table["label"].where(table["split"] != "test", np.arange(200) * 7.5))
    metrics = finetune(changed, tmp_path / "out", **options)
    assert metrics["scores"]["spearman"] < 0.5
    pd.testing.assert_frame_equal(
        *(bioseqlm.predict(path, table["sequence"]) for path in (folder, tmp_path / "out")), check_exact=True
    )


def test_queries_of_another_length_are_flagged_where_positions_count(everything, caplog):
    assert len(bioseqlm.predict(everything[1], ["ACG", "ACGT" * 9, "A" * 14])) == 3
    assert "For the 2 sequences of another length" in caplog.text


def test_with_shuffled_labels_nothing_was_learned(tmp_path):
    table = make_table("classification")
    table["label"] = np.random.default_rng(0).permutation(table["label"])
    assert finetune(table, tmp_path / "out", method="full")["verdict"].startswith("Nothing was learned")
    assert "Nothing was learned" in (tmp_path / "out" / "report.html").read_text()


def test_a_baseline_that_wins_is_named_and_saved_without_the_model(tmp_path, monkeypatch):
    blind = tiny_model()
    for weight in blind.parameters():
        weight.data.zero_()
    monkeypatch.setattr(search, "_MOST_TUNING_SHARE", 0)
    table = make_table("classification")
    metrics = finetune(table, tmp_path / "out", blind)
    assert "A baseline won" in metrics["verdict"]
    assert "The language model did not help" in metrics["verdict"]
    assert (next(iter(metrics["members"])), list(metrics["left_out"])) == ("k-mers", ["full", "lora"])
    assert "model" not in names_in(tmp_path / "out")
    assert (bioseqlm.predict(tmp_path / "out", SEQUENCES)["prediction"] == table["label"]).mean() > 0.95


@pytest.mark.parametrize("per_residue", [False, True])
def test_both_strands_get_the_same_prediction(tmp_path, per_residue):
    sequences = random_sequences(DNA, [20 + n % 9 for n in range(160)])
    strong = str.maketrans("ACGT", "wssw")
    label = (
        (lambda x: x.translate(strong)) if per_residue else lambda x: x.translate(strong).count("s") / len(x)
    )
    table = make_table(label, sequences)
    metrics = finetune(table, tmp_path / "out", tiny_model("dna"), method="full", both_strands=True)
    assert metrics["scores"][metrics["main_metric"]] > 0.85
    forward, backward = (
        bioseqlm.predict(tmp_path / "out", [x])["probability_s" if per_residue else "prediction"]
        for x in (sequences[0], reverse_complement(sequences[0]))
    )
    assert_allclose(forward, backward[::-1], atol=1e-6)
    with pytest.raises(BioseqlmError, match="A protein has no other strand"):
        finetune(make_table("regression"), tmp_path / "protein", both_strands=True)


@pytest.mark.parametrize("task", ["regression", "residue-classification"])
def test_sequences_longer_than_a_view(tmp_path, monkeypatch, task):
    monkeypatch.setattr(views, "LONGEST_VIEW", 16)
    table = make_table(task)
    metrics = finetune(table, tmp_path / "out", method="full", max_epochs=3)
    test = table[table["split"] == "test"]
    predicted = bioseqlm.predict(tmp_path / "out", test["sequence"])["prediction"]
    assert score_by_hand(metrics, test["label"], predicted) > 0.85


@pytest.mark.parametrize("method", ["probe", "lora", "full"])
def test_an_interrupted_run_carries_on_to_the_same_predictor(tmp_path, monkeypatch, caplog, method):
    table, options = make_table("regression"), {"method": method, "max_epochs": 2}
    finetune(table, tmp_path / "whole", **options)
    train, judge, validated_at = EarlyStopping.train, EarlyStopping._judge, []

    def train_with_checkpoints(self, objective, config, *rest):
        return train(self, objective, replace(config, checkpoint_seconds=0), *rest)

    def judge_until_cut_off(self, state):
        validated_at.append(state.steps)
        if len(validated_at) == 3:
            raise KeyboardInterrupt
        judge(self, state)

    monkeypatch.setattr(EarlyStopping, "_judge", judge_until_cut_off)
    with monkeypatch.context() as patch:
        patch.setattr(EarlyStopping, "train", train_with_checkpoints)
        with pytest.raises((KeyboardInterrupt, SystemExit)):
            finetune(table, tmp_path / "cut", **options)
    assert names_in(tmp_path / "cut") == ["unfinished"]
    with pytest.raises(BioseqlmError, match="differs in: max_minutes"):
        finetune(table, tmp_path / "cut", max_minutes=3, **options)
    with caplog.at_level("INFO", "bioseqlm"):
        finetune(table, tmp_path / "cut", **options)
    assert "Carrying on after k-mers, homologue" in caplog.text
    assert validated_at[3] == validated_at[2]
    assert "unfinished" not in names_in(tmp_path / "cut")
    pd.testing.assert_frame_equal(
        *(bioseqlm.predict(tmp_path / name, SEQUENCES) for name in ("whole", "cut"))
    )


def test_embeddings_are_reused_for_other_labels_and_not_for_another_model(tmp_path, monkeypatch):
    monkeypatch.setenv("BIOSEQLM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("bioseqlm.downstream.probing.Probes.heads", [])
    monkeypatch.setattr("bioseqlm.downstream.property_training.embedding_rate", lambda *_: 1e6)
    compute, computed = Embeddings.compute, []
    monkeypatch.setattr(Embeddings, "compute", lambda self, x: computed.append(len(x)) or compute(self, x))
    table = make_table("regression")
    finetune(table, tmp_path / "a", method="probe")
    assert sum(computed) == 200
    finetune(table.assign(label=-table["label"]), tmp_path / "b", method="probe")
    assert sum(computed) == 200
    finetune(table, tmp_path / "c", tiny_model(norm_eps=0.1), method="probe")
    assert sum(computed) == 400


def test_force_leaves_no_member_of_the_former_predictor(tmp_path):
    table = make_table("regression")
    finetune(table, tmp_path / "out", method="lora", max_epochs=1)
    (tmp_path / "out" / "notes.txt").write_text("mine")
    finetune(table, tmp_path / "out", method="full", max_epochs=1, force=True)
    assert names_in(tmp_path / "out" / "members") == ["full"]
    assert {"model", "notes.txt"} & set(names_in(tmp_path / "out")) == {"notes.txt"}


def test_force_spares_a_model_of_the_users_in_the_output(tmp_path):
    (tmp_path / "out").mkdir()
    save_model(tiny_model(), tmp_path / "out" / "model")
    with pytest.raises(BioseqlmError, match="would replace"):
        finetune(make_table("regression"), tmp_path / "out", force=True)
    (tmp_path / "out" / "model").rename(tmp_path / "out" / "unfinished")
    with pytest.raises(BioseqlmError, match="is no run of ours"):
        finetune(make_table("regression"), tmp_path / "out", force=True)


def test_full_finetuning_learns_in_bf16(tmp_path):
    metrics = finetune(make_table("regression"), tmp_path / "out", method="full", precision="bf16")
    assert metrics["scores"]["r2"] > 0.85


def test_auto_goes_on_when_training_diverges(tmp_path, monkeypatch):
    monkeypatch.setattr("bioseqlm.downstream.probing.Probes.heads", [])
    metrics = finetune(make_table("regression"), tmp_path / "out", learning_rate=1e30)
    assert "diverged" in metrics["left_out"]["full"]
    assert metrics["scores"]["r2"] > 0.85


@pytest.mark.parametrize(("rows", "words"), [(161, "undefined"), (165, "too few"), (160, "optimistic")])
def test_the_verdict_admits_too_few_test_rows(tmp_path, rows, words):
    metrics = finetune(make_table("regression")[:rows], tmp_path / "out", method="full", max_epochs=1)
    assert words in metrics["verdict"]


def test_the_verdict_admits_intervals_that_the_test_rows_outgrow(tmp_path):
    table = make_table("regression").assign(split=["train"] * 70 + ["valid"] * 30 + ["test"] * 100)
    table.loc[100:, "label"] += 20
    assert "too narrow" in finetune(table, tmp_path / "out", method="full")["verdict"]

"""Scores, intervals, scales, calibration and blends, against scikit-learn, scipy and known truths."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, Ridge

from bioseqlm.downstream.blending import Blender
from bioseqlm.downstream.members.linear import linear_heads
from bioseqlm.downstream.metrics import Scorer, interval
from bioseqlm.downstream.scales import Scale
from bioseqlm.downstream.tasks import Labelled, Task
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.sequences.tokenizer import Tokenizer

NUMBER = Task(per_residue=False, targets=("y",), scales=(Scale((0, 1), (0, 1)),))


def classes(*weights):
    return Task(
        per_residue=False, targets=("y",), classes=tuple("abcd"[: len(weights)]), class_weights=(weights,)
    )


def labelled(targets, length=1):
    tokens = np.zeros(len(targets), np.uint8)
    corpus = Corpus(Tokenizer.for_alphabet("dna"), tokens, np.arange(0, len(targets) + 1, length))
    return Labelled(corpus, np.reshape(targets, (len(targets), -1)).astype(float), per_residue=length > 1)


def draw_classes(rng, rows, width=3):
    """True logits [rows, 1, width], and classes drawn from them."""
    logits = 1.5 * rng.normal(size=(rows, 1, width))
    return logits, (logits[:, 0] + rng.gumbel(size=(rows, width))).argmax(1)


def test_class_scores_match_scikit_learn():
    logits, truth = draw_classes(np.random.default_rng(0), 300)
    scores = Scorer(classes(1, 1, 1), labelled(np.append(truth[:-20], [np.nan] * 20))).scores(logits)
    logits, truth = logits[:-20, 0], truth[:-20]
    assert scores == pytest.approx(
        {
            "mcc": metrics.matthews_corrcoef(truth, logits.argmax(1)),
            "accuracy": metrics.accuracy_score(truth, logits.argmax(1)),
            "log_loss": metrics.log_loss(truth, softmax(logits, 1)),
        }
    )


def test_number_scores_and_intervals_match_scipy():
    rng = np.random.default_rng(0)
    truth = 1e6 + rng.exponential(size=300).round(1)
    guess = truth + rng.normal(size=300)
    scorer = Scorer(NUMBER, labelled(truth))
    assert scorer.scores(guess[:, None, None]) == pytest.approx(
        {
            "spearman": stats.spearmanr(truth, guess).statistic,
            "r2": metrics.r2_score(truth, guess),
            "rmse": metrics.root_mean_squared_error(truth, guess),
        }
    )
    reference = stats.bootstrap(
        (truth, guess),
        lambda *x: stats.spearmanr(*x).statistic,
        n_resamples=1000,
        paired=True,
        method="percentile",
        rng=0,
    )
    assert_allclose(
        interval(scorer.resampled(guess[:, None, None])["spearman"]),
        reference.confidence_interval,
        atol=0.015,
    )
    assert scorer.scores(np.ones((300, 1, 1)))["spearman"] == 0


def test_residues_of_one_sequence_do_not_narrow_the_interval():
    logits, truth = draw_classes(np.random.default_rng(0), 50)
    once = Scorer(classes(1, 1, 1), labelled(truth)).resampled(logits)
    repeated = Scorer(classes(1, 1, 1), labelled(truth.repeat(100), length=100)).resampled(
        logits.repeat(100, 0)
    )
    assert_allclose(repeated["mcc"], once["mcc"])


@given(st.lists(st.floats(-1e6, 1e6).map(lambda x: round(x, 3)), min_size=2, max_size=30), st.integers(1, 40))
def test_a_scale_keeps_order_and_goes_back(values, repeats):
    assume(np.ptp(values) > 0)
    labels = np.repeat(values, repeats)
    scale = Scale.fitted_to(labels)
    assert (scale.forward(labels).mean(), scale.forward(labels).std()) == pytest.approx((0, 1), abs=1e-4)
    probes = np.unique([*values, min(values) - 5, max(values) + 5])
    assert (np.diff(scale.forward(probes)) > 0).all()
    assert_allclose(scale.back(scale.forward(probes)), probes, atol=1e-3)


@pytest.mark.parametrize("task", [NUMBER, classes(1, 3, 0.5)])
def test_linear_heads_match_scikit_learn(task):
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(400, 12)) @ rng.normal(size=(12, 12)) + 5).astype(np.float32)
    signal = (rows - 5) @ rng.normal(size=(12, 3)) / 8
    targets = (signal + rng.gumbel(size=(400, 3))).argmax(1) if task.classes else signal[:, 0]
    heads = dict(linear_heads(task, rows.copy(), targets[:, None]))
    for penalty in (100, 1):
        head = heads[penalty]
        scaled, ours = (rows - head.center.numpy()) / head.spread.numpy(), head.outputs([rows])[:, 0]
        if task.classes:
            weights = dict(enumerate(task.class_weights[0]))
            reference = LogisticRegression(C=1 / penalty, class_weight=weights, tol=1e-8).fit(scaled, targets)
            assert_allclose(softmax(ours, 1), reference.predict_proba(scaled), atol=0.02)
        else:
            assert_allclose(ours[:, 0], Ridge(penalty).fit(scaled, targets).predict(scaled), atol=0.01)


def test_calibration_undoes_overconfidence_and_class_weights():
    logits, truth = draw_classes(np.random.default_rng(0), 5000)
    task = classes(1, 4, 1)
    tilt = np.log(task.class_weights)
    outputs = {"bold": 3 * logits + tilt}
    blend = Blender(task, tilt, labelled(truth)).blend(outputs)
    assert blend.weights["bold"] == pytest.approx(1 / 3, rel=0.05)
    assert_allclose(task.probabilities(blend(outputs, 5000)), softmax(logits, 2), atol=0.02)


def test_a_blend_joins_members_that_know_different_things_and_drops_the_rest():
    rng = np.random.default_rng(0)
    first, second, noise, other = rng.normal(size=(4, 4000, 1, 1))
    truth = (2 * first + second + 0.5 * noise)[:, 0]
    blender = Blender(NUMBER, np.zeros((1, 1)), labelled(truth))
    outputs = {"useless": other, "second": second, "first": first, "wrong": -first}
    blend = blender.blend(outputs)
    assert blend.weights == pytest.approx({"first": 2, "second": 1}, rel=0.03)
    assert blend.shares == pytest.approx({"first": 2 / 3, "second": 1 / 3}, rel=0.03)
    assert blender.margins(blend(outputs, 4000)) == pytest.approx([0.5 * stats.norm.ppf(0.95)], rel=0.05)
    assert blender.blend({"wrong": -first}).weights == {}


def test_a_rare_class_that_is_always_right_is_not_taken_for_chance():
    truth = np.arange(100) < 3
    resampled = Scorer(classes(1, 1), labelled(truth)).resampled(np.eye(2)[truth.astype(int), None])
    assert interval(resampled["mcc"], 0.99) == pytest.approx([1, 1])


def test_a_few_validation_rows_promise_no_narrow_interval():
    outputs = np.array([0.5, -1, 2])[:, None, None]
    assert Blender(NUMBER, np.zeros((1, 1)), labelled(outputs[:, 0])).margins(outputs)[0] > 1.6

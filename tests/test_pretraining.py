import json
import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from Bio.Seq import reverse_complement
from hypothesis import given
from hypothesis import strategies as st
from support import DNA, PROTEIN, names_in, random_sequences, tiny_model, write_fasta
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close

import bioseqlm
from bioseqlm import BioseqlmError
from bioseqlm.inference.runtime import choose_runtime
from bioseqlm.nn.linear import Linear
from bioseqlm.sequences import corpus_cache
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.sequences.masking import MOST_SPANS, hide_spans
from bioseqlm.sequences.reading import ReadingOptions
from bioseqlm.sequences.tokenizer import Tokenizer
from bioseqlm.training.config import TrainingConfig
from bioseqlm.training.holdout import Spans, hold_out
from bioseqlm.training.objectives import Example, PretrainingObjective
from bioseqlm.training.optimizer import MuonAdamW
from bioseqlm.training.recipe import load_recipe
from bioseqlm.training.sizing import SIZES, fitting_size

SMALL = """
model: {layers: 1, width: 32, heads: 2, feedforward_width: 64, context: 32}
training: {batch_tokens: 512, learning_rate: 0.01, warmup_steps: 5}
"""


@pytest.fixture
def config(tmp_path):
    (tmp_path / "small.yaml").write_text(SMALL)
    return tmp_path / "small.yaml"


@pytest.fixture
def repeats(tmp_path):
    """Each base is its third neighbour's copy, which counting letters cannot see."""
    units = random_sequences(DNA, [3] * 200)
    return write_fasta(tmp_path / "repeats.fasta", [unit * (9 + n % 20) for n, unit in enumerate(units)])


def corpus_of(model, sequences):
    return Corpus.of(map(model.tokenizer.encode, sequences), model.tokenizer)


@pytest.mark.parametrize("objective", ["masked", "causal", "denoise"])
def test_a_model_learns_and_is_saved_as_measured(repeats, config, tmp_path, objective):
    output = tmp_path / "model"
    summary = bioseqlm.pretrain(
        repeats, output, config=config, objective=objective, valid=repeats, max_steps=80
    )
    scores = summary["validation"]
    assert (summary["alphabet"], summary["steps"], scores["objective"]) == ("dna", 80, objective)
    assert scores["loss"] < 0.5 * scores["baselines"]["unigram"]["loss"]
    assert summary["validation_sequences_also_in_training"] == 200
    assert bioseqlm.evaluate(output, repeats)["loss"] == pytest.approx(scores["loss"])
    assert json.loads((output / "summary.json").read_text()) == summary
    assert bioseqlm.evaluate(output, repeats)["baselines"] == scores["baselines"]
    assert scores["baselines"]["ngram"]["order"] >= 3
    metrics = pd.read_csv(output / "metrics.csv")
    assert metrics[["step", "validation_loss"]].iloc[-1].tolist() == [80, pytest.approx(scores["loss"])]
    assert (output / "loss.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("objective", ["masked", "causal", "denoise"])
def test_nothing_is_learned_from_random_letters(config, tmp_path, objective):
    noise = write_fasta(tmp_path / "noise.fasta", random_sequences(DNA, [100_000]))
    summary = bioseqlm.pretrain(noise, tmp_path / "model", config=config, objective=objective, max_steps=60)
    assert summary["validation"]["bits_per_residue"] > 1.98


def test_the_seed_and_the_saved_recipe_repeat_a_run(repeats, config, tmp_path):
    bioseqlm.pretrain(repeats, tmp_path / "a", config=config, max_steps=4)
    bioseqlm.pretrain(repeats, tmp_path / "b", config=tmp_path / "a" / "recipe.yaml")
    bioseqlm.pretrain(repeats, tmp_path / "c", config=config, max_steps=4, seed=1)
    a, b, c = (bioseqlm.load(tmp_path / name).fingerprint() for name in "abc")
    assert a == b != c


def test_a_model_learns_in_bf16(repeats, config, tmp_path):
    options = {"config": config, "objective": "causal", "valid": repeats, "precision": "bf16"}
    summary = bioseqlm.pretrain(repeats, tmp_path / "model", max_steps=40, **options)
    assert summary["validation"]["bits_per_residue"] < 1


def test_files_of_different_molecules_are_refused(repeats, proteins, tmp_path):
    with pytest.raises(BioseqlmError, match=r"proteins\.fasta holds protein"):
        bioseqlm.pretrain([repeats, proteins], tmp_path / "model")


@pytest.mark.parametrize("steps", [1, 100])
def test_a_run_that_diverges_at_once_saves_nothing(repeats, config, tmp_path, steps):
    config.write_text(SMALL.replace("0.01", "1.0e+30"))
    with pytest.raises(BioseqlmError, match="diverged"):
        bioseqlm.pretrain(repeats, tmp_path / "model", config=config, max_steps=steps)
    assert names_in(tmp_path) == ["repeats.fasta", "small.yaml"]


def test_a_file_is_laid_over_its_preset(config):
    config.write_text(
        "preset: small\nmodel:\n  layers: 2\ntraining:\n  learning_rate: 3e-4\n  Optimizer: Muon"
    )
    recipe, small = load_recipe(config), load_recipe("small")
    assert (recipe.model.layers, recipe.model.width) == (2, small.model.width)
    assert (recipe.training.learning_rate, recipe.training.optimizer) == (3e-4, "muon")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model: {layer: 2}", "unknown key 'model.layer'. Did you mean 'layers'"),
        ("trainig: {max_steps: 2}", "Did you mean 'training'"),
        ("model: {width: 130}", "does not split into 4 heads"),
        ("training: {learning_rate: -1}", "learning_rate cannot be -1"),
        ("preset: tyni", "Unknown preset"),
        ("model: [", "not valid YAML"),
        ("just words", "holds no settings"),
    ],
)
def test_a_mistake_in_a_config_is_named(config, text, message):
    config.write_text(text)
    with pytest.raises(BioseqlmError, match=message):
        load_recipe(config)


def test_masking_is_15_percent_split_80_10_10_and_spares_unknowns():
    model = tiny_model(context=100)
    sequences = [text + "X" * 20 for text in random_sequences(PROTEIN, [80] * 500)]
    corpus, rng = corpus_of(model, sequences), np.random.default_rng(0)
    batch = PretrainingObjective(model, Spans.whole(corpus)).batch(
        [Example(i, 0, 100, rng) for i in range(500)]
    )
    original, shown = model.pack(list(corpus)).tokens, batch.inputs.tokens[batch.rows]
    assert len(batch.targets) == 500 * 12
    assert torch.equal(batch.targets, original[batch.rows])
    assert model.tokenizer.unknown_id not in batch.targets
    assert (shown == model.tokenizer.mask_id).float().mean() == pytest.approx(0.8, abs=0.02)
    assert (shown == batch.targets).float().mean() == pytest.approx(0.1 + 0.1 / 20, abs=0.02)


def test_the_masked_share_is_for_training_and_leaves_the_measure_alone(repeats, tmp_path, monkeypatch):
    batches, make = [], PretrainingObjective.batch
    monkeypatch.setattr(
        PretrainingObjective, "batch", lambda *given: batches.append(make(*given)) or batches[-1]
    )
    (config := tmp_path / "half.yaml").write_text(SMALL.replace("warmup_steps: 5", "masked_share: 0.5"))
    summary = bioseqlm.pretrain(repeats, tmp_path / "model", config=config, valid=repeats, max_steps=5)
    asked = sum(len(batch.targets) for batch in batches) / sum(batch.tokens for batch in batches)
    assert asked == pytest.approx(0.5, abs=0.05)
    residues = sum(len(line) for line in repeats.read_text().split() if line.isupper())
    assert summary["validation"]["predicted_residues"] / residues == pytest.approx(0.15, abs=0.02)


def test_a_decoder_learns_the_end_token_only_at_a_real_end():
    model = tiny_model(architecture="decoder")
    objective, rng = (
        PretrainingObjective(model, Spans.whole(corpus_of(model, ["MKXTAY"]))),
        np.random.default_rng(0),
    )
    batch = objective.batch([Example(0, 0, 4, rng), Example(0, 4, 6, rng)])
    assert model.tokenizer.decode(batch.inputs.tokens[batch.rows]) == "<bos>MX<bos>AY"
    assert model.tokenizer.decode(batch.targets) == "MKTAY<eos>"


def test_holding_out_loses_nothing_and_keeps_copies_together():
    model, sequences = tiny_model(), random_sequences(PROTEIN, [30] * 200) * 2
    spans, held = hold_out(corpus_of(model, sequences), 32)
    training, validation = (
        Counter(map(model.tokenizer.decode, side)) for side in (spans.sample(10**6), held)
    )
    assert training + validation == Counter(sequences)
    assert validation.total() == 20
    assert not training & validation


def test_the_optimiser_steps_as_torchs_muon_and_adamw():
    ours, theirs = Linear(24, 40, bias=True), Linear(24, 40, bias=True)
    theirs.load_state_dict(ours.state_dict())
    start = ours.weight.detach().clone()
    optimisers = [
        MuonAdamW(ours, TrainingConfig(batch_tokens=1, learning_rate=0.01, optimizer="muon")),
        torch.optim.Muon([theirs.weight], 0.01, 0.01, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([theirs.bias], 0.01, (0.9, 0.98), weight_decay=0),
    ]
    for _ in range(3):
        for mine, reference in zip(ours.parameters(), theirs.parameters(), strict=True):
            reference.grad = torch.randn_like(mine)
            mine.grad = reference.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    assert_close(ours.bias, theirs.bias)
    # torch orthogonalises in bf16.
    assert (ours.weight - theirs.weight).norm() < 0.03 * (theirs.weight - start).norm()


def test_no_training_crop_touches_a_held_out_part_of_a_genome():
    model, (genome,) = tiny_model("dna"), random_sequences(DNA, [20_000])
    spans, held = hold_out(corpus_of(model, ["ACGT", genome]), 32)
    covered = np.zeros(len(genome), int)
    for sequence, start, stop in PretrainingObjective(model, spans).examples(np.random.default_rng(0)):
        covered[start:stop] += sequence
    for text in map(model.tokenizer.decode, held):
        covered[genome.index(text) :][: len(text)] += len(text) > 4
    assert 1000 <= len(held.tokens) < 2100
    assert (covered == 1).all()


def test_dna_is_read_from_both_strands_and_ends_where_its_strand_does():
    model, rng = tiny_model("dna", architecture="decoder"), np.random.default_rng(0)
    objective = PretrainingObjective(model, Spans.whole(corpus_of(model, ["AACRGTTT"])), both_strands=True)
    seen = {model.tokenizer.decode(objective.batch([Example(0, 0, 5, rng)]).targets) for _ in range(20)}
    assert seen == {"AACRG", reverse_complement("AACRG") + "<eos>"}


@given(st.integers(1, 1000), st.integers(0, 100))
def test_hidden_spans_can_be_put_back(length, seed):
    tokenizer = Tokenizer.for_alphabet("dna", MOST_SPANS)
    tokens = tokenizer.encode(*random_sequences(DNA, [length], seed))
    numbered, plain = (
        hide_spans(tokens, range(length), tokenizer, sentinels, np.random.default_rng(seed))
        for sentinels in (True, False)
    )
    text = tokenizer.decode(numbered.source)
    assert "><" not in text
    assert tokenizer.decode(plain.source) == re.sub(r"<span\d+>", "<mask>", text)
    for mark, span in re.findall(r"(<span\d+>)([ACGT]+)", tokenizer.decode(numbered.target)):
        text = text.replace(mark, span)
    assert text == tokenizer.decode(tokens) == tokenizer.decode(plain.target)
    assert len(numbered.hidden) == max(1, round(0.15 * length))
    assert numbered.target[numbered.places].tolist() == tokens[numbered.hidden].tolist()


def test_a_model_is_continued_and_measured_before_and_after(repeats, tmp_path):
    start = tiny_model("dna", architecture="decoder")
    before = bioseqlm.evaluate(start, repeats)["loss"]
    summary = bioseqlm.pretrain(repeats, tmp_path / "model", from_model=start, valid=repeats, max_steps=20)
    assert (
        summary["validation_before"]["loss"]
        == pytest.approx(before)
        == bioseqlm.evaluate(start, repeats)["loss"]
    )
    assert summary["validation"]["loss"] < 0.7 * before
    for options in ({"objective": "masked"}, {"config": "small"}):
        with pytest.raises(BioseqlmError, match="keeps its shape"):
            bioseqlm.pretrain(repeats, tmp_path / "other", from_model=start, **options)


def test_the_size_grows_with_time_but_not_past_the_data():
    runtime = choose_runtime("cpu", "fp32")
    assert tuple(dict.fromkeys(fitting_size(2.0**n, 10**10, runtime, 1) for n in range(-4, 30))) == SIZES
    assert fitting_size(1e9, 10**5, runtime, 1) == SIZES[0]


def test_tensorboard_gets_the_metrics(repeats, config, tmp_path):
    bioseqlm.pretrain(repeats, tmp_path / "model", config=config, max_steps=3, tensorboard=True)
    events = EventAccumulator(str(tmp_path / "model" / "tensorboard")).Reload().Scalars("training_loss")
    expected = pd.read_csv(tmp_path / "model" / "metrics.csv")["training_loss"].tolist()
    assert [event.value for event in events] == pytest.approx(expected)


def test_a_large_file_is_tokenised_once_until_it_changes(proteins, tmp_path, monkeypatch):
    monkeypatch.setenv("BIOSEQLM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(corpus_cache, "SMALLEST_CACHED", 0)

    def read():
        corpus = corpus_cache.cached_corpus(proteins, None, ReadingOptions())
        return list(map(corpus.tokenizer.decode, corpus))

    first = read()
    with monkeypatch.context() as patch:
        patch.setattr(corpus_cache, "read_records", lambda *_: pytest.fail("read again"))
        assert read() == first
    next((tmp_path / "cache").glob("*/tokens.npy")).write_bytes(b"")
    assert read() == first
    write_fasta(proteins, first[::-1])
    assert read() == first[::-1]

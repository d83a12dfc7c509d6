import json
from collections import Counter

import numpy as np
import pytest
import torch
from support import DNA, PROTEIN, names_in, random_sequences, tiny_model, write_fasta
from torch.testing import assert_close

import bioseqlm
from bioseqlm import BioseqlmError
from bioseqlm.nn.linear import Linear
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.training.config import TrainingConfig
from bioseqlm.training.holdout import hold_out
from bioseqlm.training.objectives import CausalObjective, MaskedObjective
from bioseqlm.training.optimizer import MuonAdamW
from bioseqlm.training.recipe import load_recipe, presets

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


@pytest.mark.parametrize("objective", ["masked", "causal"])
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


@pytest.mark.parametrize("objective", ["masked", "causal"])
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


@pytest.mark.parametrize("steps", [1, 20])
def test_a_run_that_diverges_saves_nothing(repeats, config, tmp_path, steps):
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


def test_every_preset_loads():
    assert {load_recipe(name).preset for name in presets()} == {"tiny", "small", "base"}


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
    objective, rng = MaskedObjective(model, corpus_of(model, sequences)), np.random.default_rng(0)
    batch = objective.batch(objective.examples(rng), rng)
    original, shown = model.pack(list(objective.corpus)).tokens, batch.inputs.tokens[batch.rows]
    assert len(batch.targets) == 500 * 12
    assert torch.equal(batch.targets, original[batch.rows])
    assert model.tokenizer.unknown_id not in batch.targets
    assert (shown == model.tokenizer.mask_id).float().mean() == pytest.approx(0.8, abs=0.02)
    assert (shown == batch.targets).float().mean() == pytest.approx(0.1 + 0.1 / 20, abs=0.02)


def test_a_decoder_learns_the_end_token_only_at_a_real_end():
    model = tiny_model(architecture="decoder")
    objective = CausalObjective(model, corpus_of(model, ["MKXTAY"]))
    batch = objective.batch(np.array([[0, 0, 4], [0, 4, 6]]), np.random.default_rng(0))
    assert model.tokenizer.decode(batch.inputs.tokens[batch.rows]) == "<bos>MX<bos>AY"
    assert model.tokenizer.decode(batch.targets) == "MKTAY<eos>"


def test_holding_out_loses_nothing_and_keeps_copies_together():
    model, sequences = tiny_model(), random_sequences(PROTEIN, [30] * 200) * 2
    training, validation = (
        Counter(map(model.tokenizer.decode, side)) for side in hold_out(corpus_of(model, sequences), 32)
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

import math

import numpy as np
import pytest
import torch
from support import DNA, PROTEIN, pack, random_sequences, tiny_model

import bioseqlm
from bioseqlm import BioseqlmError


def test_a_causal_loss_is_the_mean_over_known_residues_given_their_prefixes():
    model, sequences = tiny_model(architecture="decoder"), ["MKTXAYIAK", "W"]
    losses = [
        -model(pack(model, [sequence[:index]]))[index].log_softmax(0)[
            model.tokenizer.vocabulary.index(letter)
        ]
        for sequence in sequences
        for index, letter in enumerate(sequence)
        if letter != "X"
    ]
    result = bioseqlm.evaluate(model, sequences)
    assert result["predicted_residues"] == 9
    assert result["loss"] == pytest.approx(torch.stack(losses).mean().item(), abs=1e-5)
    assert result["perplexity"] == pytest.approx(math.exp(result["loss"]))
    assert result["bits_per_residue"] == pytest.approx(math.log2(result["perplexity"]))


def test_a_masked_loss_is_taken_at_the_mask():
    model = tiny_model()
    batch = pack(model, ["XXWX"])  # the one known residue has to be the masked one
    batch.tokens[3] = model.tokenizer.mask_id
    expected = -model(batch)[3].log_softmax(0)[model.tokenizer.vocabulary.index("W")]
    assert bioseqlm.evaluate(model, ["XXWX"])["loss"] == pytest.approx(expected.item(), abs=1e-5)


def test_masks_do_not_depend_on_the_order_of_the_sequences():
    model, sequences = tiny_model(), random_sequences(PROTEIN, [20, 20, 300])
    forwards, backwards = (bioseqlm.evaluate(model, order) for order in (sequences, sequences[::-1]))
    assert forwards["loss"] == pytest.approx(backwards["loss"], abs=1e-5)
    assert forwards["predicted_residues"] == pytest.approx(0.15 * 340, abs=8)


def test_the_baselines_are_the_entropies_of_the_letters():
    sequences = random_sequences("AAAACCGT", [8000])
    baselines = bioseqlm.evaluate(tiny_model("dna", architecture="decoder"), sequences)["baselines"]
    shares = np.array([sequences[0].count(base) for base in DNA]) / 8000
    assert baselines["unigram"]["bits_per_residue"] == pytest.approx(-shares @ np.log2(shares), abs=1e-4)
    assert baselines["uniform"]["bits_per_residue"] == pytest.approx(2)


def test_unknown_residues_alone_cannot_be_evaluated():
    with pytest.raises(BioseqlmError, match="no known residue"):
        bioseqlm.evaluate(tiny_model(), ["XXXX"])

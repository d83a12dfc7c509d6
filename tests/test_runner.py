import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from support import PROTEIN, random_sequences, tiny_model

import bioseqlm
from bioseqlm import BioseqlmError
from bioseqlm.models.language_model import LanguageModel

SEQUENCES = random_sequences(PROTEIN, [1, 30, 1, 2000, 5, 31] * 2)


def limit_memory(monkeypatch, most_tokens):
    hidden_states = LanguageModel.hidden_states

    def limited(self, batch, layers):
        if len(batch.tokens) > most_tokens:
            raise torch.OutOfMemoryError
        return hidden_states(self, batch, layers)

    monkeypatch.setattr(LanguageModel, "hidden_states", limited)


@pytest.mark.parametrize("most_tokens", [64, 300])
def test_batches_shrink_when_memory_runs_out(monkeypatch, caplog, most_tokens):
    expected = np.concatenate(bioseqlm.embed(tiny_model(), SEQUENCES))
    limit_memory(monkeypatch, most_tokens)
    assert_allclose(np.concatenate(bioseqlm.embed(tiny_model(), SEQUENCES)), expected, atol=1e-5)
    assert 1 <= caplog.text.count("Out of memory") <= 6


def test_one_window_that_does_not_fit_is_an_error(monkeypatch):
    limit_memory(monkeypatch, 20)
    with pytest.raises(BioseqlmError, match="too little free memory"):
        bioseqlm.embed(tiny_model(), SEQUENCES)

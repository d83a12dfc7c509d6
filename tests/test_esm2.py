"""ESM-2's real weights, against transformers."""

import json
from functools import cache

import numpy as np
import pytest
import torch
from support import PROTEIN, random_sequences
from torch.testing import assert_close
from transformers import AutoTokenizer, EsmForMaskedLM

import bioseqlm
from bioseqlm.inference.runner import Runner
from bioseqlm.inference.runtime import choose_runtime
from bioseqlm.models.esm2 import ALIASES
from bioseqlm.nn import _native

pytestmark = pytest.mark.hub

UBIQUITIN = "MQIFVKTLTGKTITLEVEPSDTIENVKAKIQDKEGIPPDQQRLIFAGKQLEDGRTLSDYNIQKESTLHLVLRLRGG"
SEQUENCES = [UBIQUITIN, "M", "MKTXAYBZUOIAK", *random_sequences(PROTEIN, [1022])]
both_sizes = pytest.mark.parametrize("alias", ["esm2-8m", "esm2-35m"])
ours = cache(bioseqlm.load)


@cache
def reference(alias, tokens):
    model = EsmForMaskedLM.from_pretrained(ALIASES[alias], attn_implementation="eager")
    ids = torch.tensor([tokens])
    with torch.no_grad():
        output = model(ids, attention_mask=torch.ones_like(ids), output_hidden_states=True)
    return torch.cat(output.hidden_states), output.logits[0]


def test_the_vocabulary_is_esm2s(esm2):
    tokenizer = AutoTokenizer.from_pretrained(ALIASES["esm2-8m"])
    assert dict(map(reversed, enumerate(esm2.tokenizer.vocabulary))) == tokenizer.get_vocab()
    for sequence in SEQUENCES:
        assert esm2.pack([esm2.tokenizer.encode(sequence)]).tokens.tolist() == tokenizer(sequence).input_ids


@both_sizes
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("path", ["training", "torch", *_native.instruction_sets().split()])
def test_every_layer_and_the_logits_match(choose_kernels, alias, masked, path):
    model = ours(alias)
    encoded = [model.tokenizer.encode(sequence) for sequence in SEQUENCES]
    if masked:
        for tokens in encoded:
            tokens[::7] = model.tokenizer.mask_id
    if path != "training":
        choose_kernels(path)
        model = Runner(model, choose_runtime("cpu", "fp32")).model
    batch = model.pack(encoded)
    with torch.no_grad() if path == "training" else torch.inference_mode():
        states, logits = torch.stack(model.hidden_states(batch, range(model.config.layers + 1))), model(batch)
    expected = [reference(alias, tuple(part.tolist())) for part in batch.tokens.split(batch.layout.lengths)]
    assert_close(states, torch.cat([part[0] for part in expected], dim=1), atol=2e-4, rtol=0)
    assert_close(logits, torch.cat([part[1] for part in expected]), atol=1e-3, rtol=0)


@both_sizes
def test_bf16_keeps_the_direction_of_every_residue(kernels, alias):
    model = ours(alias)
    for sequence, rows in zip(SEQUENCES, bioseqlm.embed(model, SEQUENCES, precision="bf16"), strict=True):
        states, _ = reference(alias, tuple(model.pack([model.tokenizer.encode(sequence)]).tokens.tolist()))
        assert torch.cosine_similarity(torch.from_numpy(rows), states[-1, 1:-1]).min() >= 0.998


def test_everyday_files_embed_as_their_clean_sequences(esm2, data, tmp_path):
    files = json.loads((data / "everyday" / "expected.json").read_text())
    assert files
    for name, expected in files.items():
        bioseqlm.embed_file(esm2, data / "everyday" / name, tmp_path / "out.h5", force=True)
        with bioseqlm.open_embeddings(tmp_path / "out.h5") as embeddings:
            assert embeddings.ids == expected["ids"], name
            for rows, clean in zip(embeddings, expected["embeds_as"], strict=True):
                states, _ = reference("esm2-8m", (0, *map(esm2.tokenizer.vocabulary.index, clean), 2))
                np.testing.assert_allclose(rows, states[-1, 1:-1], atol=2e-4, err_msg=name)

from itertools import pairwise

import pytest
import torch
from support import PROTEIN, jiggled, pack, random_sequences, tiny_model
from torch.nn import functional
from torch.testing import assert_close

from bioseqlm.nn.attention import attend
from bioseqlm.nn.batch import Layout, PackedBatch
from bioseqlm.nn.cache import Cache
from bioseqlm.nn.config import StackConfig
from bioseqlm.nn.convolution import Convolution
from bioseqlm.nn.stack import Stack

SEQUENCES = random_sequences(PROTEIN, [9, 1, 9, 9, 30])
both_architectures = pytest.mark.parametrize("architecture", ["encoder", "decoder"])


def textbook_attention(query, key, value, causal, bias):
    distances = torch.arange(len(key)) - torch.arange(len(key) - len(query), len(key))[:, None]
    scores = torch.einsum("qhd,khd->hqk", query, key) / query.shape[-1] ** 0.5
    if bias:
        scores = scores + bias(distances)
    if causal:
        scores = scores.masked_fill(distances > 0, -torch.inf)
    return torch.einsum("hqk,khd->qhd", scores.softmax(-1), value)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("bias", [None, lambda distances: torch.stack([distances * 0.3, distances * -0.1])])
@pytest.mark.parametrize("queries", [[4, 4, 7], [1, 1, 3]])
def test_attention_matches_the_textbook(causal, bias, queries):
    keys = [4, 4, 7]
    query, key, value = torch.randn(sum(queries), 2, 8), *torch.randn(2, sum(keys), 2, 8)
    parts = zip(query.split(queries), key.split(keys), value.split(keys), strict=True)
    assert_close(
        attend(query, key, value, Layout.of(queries), Layout.of(keys), causal=causal, bias=bias),
        torch.cat([textbook_attention(*part, causal, bias) for part in parts]),
    )


@pytest.mark.parametrize(("causal", "padding"), [(False, (2, 2)), (True, (4, 0))])
def test_the_convolution_matches_conv1d_on_each_sequence(causal, padding):
    convolution, x, lengths = Convolution(6, 5, causal), torch.randn(12, 6), [3, 1, 8]
    expected = [
        functional.conv1d(functional.pad(part.T, padding), convolution.weight[..., 0], groups=6).T
        for part in x.split(lengths)
    ]
    assert_close(convolution(x, Layout.of(lengths), None), torch.cat(expected))


@both_architectures
@pytest.mark.parametrize("token_dropout", [0.0, 0.12])
def test_alone_packed_and_reordered_agree_in_outputs_and_gradients(architecture, token_dropout):
    model = tiny_model(architecture=architecture, token_dropout=token_dropout).double()
    encoded = [model.tokenizer.encode(sequence) for sequence in SEQUENCES]
    encoded[0][2:5] = model.tokenizer.mask_id

    def run(batches):
        model.zero_grad()
        logits = {}
        for indices in batches:
            batch = model.pack([encoded[index] for index in indices])
            output = model(batch)
            output.square().sum().backward()
            logits |= dict(zip(indices, output.split(batch.layout.lengths), strict=True))
        return logits, [parameter.grad.clone() for parameter in model.parameters()]

    alone = run([[0], [1], [2], [3], [4]])
    assert_close(run([[0, 1, 2, 3, 4]]), alone, atol=1e-6, rtol=1e-6)
    assert_close(run([[4, 2, 0], [3, 1]]), alone, atol=1e-6, rtol=1e-6)


@pytest.mark.parametrize(("architecture", "looks_ahead"), [("encoder", True), ("decoder", False)])
def test_only_an_encoder_depends_on_later_tokens(architecture, looks_ahead):
    model, layout = tiny_model(architecture=architecture), Layout.of([12, 5])
    x = torch.randn(17, 32, requires_grad=True)
    (states,) = model.stack(x, layout, [2])
    for row in range(11):
        (gradient,) = torch.autograd.grad(states[row, 0], x, retain_graph=True)
        reached = gradient.abs().sum(1).nonzero().flatten().tolist()
        assert reached == list(range(12 if looks_ahead else row + 1))


def test_reading_through_a_cache_equals_reading_at_once():
    model = tiny_model(architecture="decoder")
    whole = pack(model, random_sequences(PROTEIN, [10, 10]))
    tokens, expected = whole.tokens.view(2, 12), model(whole).unflatten(0, (2, 12))
    cache = Cache()
    for start, stop in pairwise([0, 1, 2, 6, 7, 12]):
        batch = PackedBatch(tokens[:, start:stop].flatten(), Layout.of([stop - start] * 2, start))
        assert_close(model(batch, cache=cache), expected[:, start:stop].flatten(0, 1))


def test_cross_attention_reads_all_of_its_own_source_and_no_other():
    config = StackConfig(layers=2, width=16, heads=2, feedforward_width=32, context=8)
    stack = jiggled(Stack(config, causal=True, cross_attention=True))
    source = torch.randn(9, 16, requires_grad=True)
    (states,) = stack(torch.randn(5, 16), Layout.of([2, 3]), [2], (source, Layout.of([6, 3])))
    (gradient,) = torch.autograd.grad(states[2, 0], source)
    assert gradient.abs().sum(1).nonzero().flatten().tolist() == [6, 7, 8]

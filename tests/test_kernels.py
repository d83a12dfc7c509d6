"""The compiled kernels against torch in fp64, on every instruction set that this CPU has."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support import PROTEIN, random_sequences, tiny_model
from torch.testing import assert_close

import bioseqlm
from bioseqlm import BioseqlmError
from bioseqlm.nn import _native
from bioseqlm.nn.attention import attend
from bioseqlm.nn.batch import Layout
from bioseqlm.nn.kernels import chosen_kernels
from bioseqlm.nn.linear import Linear
from bioseqlm.nn.positions import Rotary, rotate
from bioseqlm.nn.products import FrozenLinear, onednn_is_usable

SEQUENCES = random_sequences(PROTEIN, [1, 20, 300])
# Around the edges of every tile and block.
EDGES = [edge + step for edge in (4, 8, 12, 16, 24, 32, 48, 128, 256) for step in (-1, 0, 1)]
both_types = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["fp32", "bf16"])


def attention_case(lengths, size, heads=3, dtype=torch.float32):
    layout = Layout.of(lengths)
    qkv = torch.randn(sum(lengths), 3, heads, size, generator=torch.Generator().manual_seed(size)).to(dtype)
    return qkv, Rotary(size, 10_000)(layout.positions), layout


def exact_attention(qkv, rotation, layout, causal):
    query, key, value = qkv.double().unbind(1)
    return attend(rotate(query, rotation), rotate(key, rotation), value, layout, layout, causal=causal)


@both_types
@given(
    lengths=st.lists(st.sampled_from(EDGES) | st.integers(1, 70), min_size=1, max_size=4),
    size=st.sampled_from([2, 6, 16, 20, 24, 32, 64, 128, 256]),
    causal=st.booleans(),
)
@example(lengths=[1], size=16, causal=False)
@example(lengths=[1024, 1], size=24, causal=False)
@example(lengths=[1025], size=16, causal=True)
def test_attention(kernels, dtype, lengths, size, causal):
    case = attention_case(lengths, size, dtype=dtype)
    tolerance = 1e-5 if dtype == torch.float32 else 4e-2
    assert_close(
        kernels.attend(*case, causal).double(), exact_attention(*case, causal), atol=tolerance, rtol=0
    )


@given(
    lengths=st.lists(st.sampled_from([*EDGES, 63, 64, 65]) | st.integers(1, 70), min_size=1, max_size=4),
    size=st.sampled_from([2, 6, 16, 20, 24, 32, 64, 256]),
    causal=st.booleans(),
    sharpness=st.sampled_from([1, 4]),
)
@example(lengths=[1], size=16, causal=False, sharpness=1)
@example(lengths=[1025, 1], size=24, causal=True, sharpness=1)
def test_the_gradient_of_attention(kernels, lengths, size, causal, sharpness):
    qkv, rotation, layout = attention_case(lengths, size)
    qkv = (qkv * sharpness).requires_grad_()
    upstream = torch.randn(qkv[:, 0].shape, generator=torch.Generator().manual_seed(0))
    (ours,) = torch.autograd.grad(kernels.attend(qkv, rotation, layout, causal), qkv, upstream)
    (exact,) = torch.autograd.grad(exact_attention(qkv, rotation, layout, causal), qkv, upstream.double())
    assert_close(ours, exact, atol=2e-5 * sharpness**3, rtol=0)


@pytest.mark.parametrize("changes", [{}, {"architecture": "decoder", "positions": "learned"}])
def test_training_gets_the_gradients_that_torch_gives(kernels, choose_kernels, changes):
    def gradients():
        model = tiny_model(**changes).train()
        tokens = [np.arange(length) % 20 + 5 for length in (1, 30, 7)]
        model(model.pack(tokens)).logsumexp(-1).sum().backward()
        return [parameter.grad for parameter in model.parameters()]

    fast = gradients()
    choose_kernels("torch")
    assert_close(fast, gradients(), atol=1e-4, rtol=1e-4)


def test_attention_survives_scores_far_apart(kernels):
    qkv, rotation, layout = attention_case([300], 16)
    qkv[:, :2] *= 12
    expected = exact_attention(qkv, rotation, layout, False)
    assert_close(kernels.attend(qkv, rotation, layout, False).double(), expected, atol=5e-4, rtol=0)


@both_types
def test_later_tokens_and_batch_mates_change_no_bit(kernels, dtype):
    qkv, rotation, layout = attention_case([200, 9], 24, dtype=dtype)
    before = kernels.attend(qkv, rotation, layout, True)
    qkv[141:200] *= 1e6
    qkv[200:] = torch.nan
    after = kernels.attend(qkv, rotation, layout, True)
    assert torch.equal(after[:141], before[:141])
    assert after[200:].isnan().all()


@both_types
@pytest.mark.parametrize("output_dtype", [torch.float32, torch.bfloat16], ids=["to fp32", "to bf16"])
@given(tokens=st.sampled_from([1, 63, 64, 65, 200]), width=st.integers(4, 70) | st.just(320))
def test_add_norm(kernels, dtype, output_dtype, tokens, width):
    torch.manual_seed(width)
    stream, update = torch.randn(tokens, width) + 10, torch.randn(tokens, width).to(dtype)
    weight, bias = torch.randn(2, width)
    total, normalised = kernels.add_norm(stream, update, weight, bias, 1e-5, output_dtype)
    assert torch.equal(total, stream + update)
    expected = torch.layer_norm(total.double(), [width], weight.double(), bias.double(), 1e-5)
    assert_close(normalised.double(), expected, atol=5e-5, rtol=0 if output_dtype == torch.float32 else 2**-8)


@pytest.fixture
def with_avx512(monkeypatch):
    """Leads to oneDNN, which itself runs on any CPU."""
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    onednn_is_usable.cache_clear()
    yield
    onednn_is_usable.cache_clear()


@both_types
@given(
    tokens=st.integers(0, 14) | st.sampled_from([95, 96, 97, 200]),
    inputs=st.sampled_from([1, 7, 320, 640, 641, 1300]),
    outputs=st.sampled_from([1, 15, 16, 17, 320, 330]),
    bias=st.booleans(),
    gelu=st.booleans(),
)
def test_a_frozen_linear_layer(kernels, with_avx512, dtype, tokens, inputs, outputs, bias, gelu):
    torch.manual_seed(tokens)
    linear, x = Linear(inputs, outputs, bias, gelu).to(dtype), 4 * torch.randn(tokens, inputs).to(dtype)
    with torch.inference_mode():
        output = FrozenLinear(linear, torch.device("cpu"), dtype)(x)
    assert output.dtype == dtype
    tolerance = 2e-5 if dtype == torch.float32 else 1e-2
    assert_close(output.double(), linear.double()(x.double()), atol=tolerance, rtol=tolerance)


def test_gelu_is_the_erf_form_at_every_size(kernels):
    linear = Linear(1, 1, bias=False, gelu=True)
    torch.nn.init.ones_(linear.weight)
    x = torch.cat([torch.linspace(-8, 8, 4001), torch.tensor([-1e30, 1e30, torch.nan])])[:, None]
    output = FrozenLinear(linear, torch.device("cpu"), torch.float32)(x)
    assert_close(output.double(), torch.nn.functional.gelu(x.double()), atol=1e-6, rtol=2e-7, equal_nan=True)


def test_the_number_of_threads_changes_no_bit(kernels):
    case, threads = attention_case([70, 5, 130], 16), torch.get_num_threads()
    expected = kernels.attend(*case, False)
    try:
        for count in (1, 5):
            torch.set_num_threads(count)
            assert torch.equal(kernels.attend(*case, False), expected)
    finally:
        torch.set_num_threads(threads)
    with ThreadPoolExecutor(3) as callers:
        assert all(callers.map(lambda _: torch.equal(kernels.attend(*case, False), expected), range(12)))


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("setting", ("sse9", 0, 1), "no such instruction set"),
        ("setting", ("portable", 0, 0), "thread"),
        ("qkv", np.zeros((5, 3, 2, 4)), "qkv has the wrong type"),
        ("qkv", np.zeros((5, 2, 2, 4), "f"), "qkv has the wrong shape"),
        ("qkv", np.zeros((5, 3, 2, 8), "f")[..., ::2], "contiguous"),
        ("qkv", np.zeros((5, 3, 2, 3), "f"), "head size"),
        ("qkv", np.zeros((5, 3, 2, 258), "f"), "head size"),
        ("rotation", np.zeros((4, 4), "f"), "rotation has the wrong shape"),
        ("rotation", None, "rotation is not"),
        ("boundaries", np.array([0, 5]), "boundaries has the wrong type"),
        ("boundaries", np.array([], "i"), "must rise"),
        ("boundaries", np.array([0, 6], "i"), "must rise"),
        ("boundaries", np.array([-1, 5], "i"), "must rise"),
        ("boundaries", np.array([0, 9, 5], "i"), "must rise"),
        ("output", np.zeros((5, 2, 4), "h"), "output has the wrong type"),
        ("output", np.zeros((5, 8), "f"), "output has the wrong shape"),
        ("output", read_only(np.zeros((5, 2, 4), "f")), "output is not"),
        ("divisors", np.zeros((9, 2), "f"), "divisors has the wrong shape"),
    ],
)
def test_attention_refuses_what_does_not_fit(name, value, message):
    arguments = {
        "setting": ("portable", 0, 1),
        "qkv": np.zeros((5, 3, 2, 4), "f"),
        "rotation": np.zeros((5, 4), "f"),
        "boundaries": np.array([0, 2, 5], "i"),
        "output": np.zeros((5, 2, 4), "f"),
        "divisors": np.zeros((10, 2), "f"),
    }
    with pytest.raises(ValueError, match=message):
        _native.attend(*(arguments | {name: value}).values(), False)


@pytest.mark.parametrize("short", range(4))
def test_the_gradient_refuses_an_array_that_is_too_short(short):
    inputs = np.zeros((5, 3, 2, 4), "f"), np.zeros((5, 4), "f"), np.array([0, 5], "i")
    arrays = [np.zeros(shape, "f") for shape in [(5, 2, 4), (10, 2), (5, 2, 4), (5, 3, 2, 4)]]
    arrays[short] = arrays[short][1:]
    with pytest.raises(ValueError, match="wrong shape"):
        _native.attention_gradient(("portable", 0, 1), *inputs, *arrays, False)


@pytest.mark.parametrize("short", range(1, 6))
def test_add_norm_refuses_an_array_that_is_too_short(short):
    arrays = [np.zeros(shape, "f") for shape in [(3, 4), (3, 4), 4, 4, (3, 4), (3, 4)]]
    arrays[short] = arrays[short][1:]
    with pytest.raises(ValueError, match="wrong shape"):
        _native.add_norm(("portable", 0, 1), *arrays, 1e-5)


@pytest.mark.parametrize(
    "changes", [{}, {"architecture": "decoder", "bias": False}, {"width": 520, "heads": 2}]
)
def test_a_model_gives_the_same_on_kernels_and_on_torch(kernels, choose_kernels, changes):
    model = tiny_model(**changes)
    fast = np.concatenate(bioseqlm.embed(model, SEQUENCES))
    choose_kernels("torch")
    assert_allclose(fast, np.concatenate(bioseqlm.embed(model, SEQUENCES)), atol=5e-5)


def test_without_the_compiled_module_torch_runs_with_one_notice(choose_kernels, monkeypatch, caplog):
    expected = bioseqlm.embed(tiny_model(), SEQUENCES, pool="mean")
    monkeypatch.setitem(sys.modules, "bioseqlm.nn._native", None)
    choose_kernels("")
    for _ in range(2):
        assert_allclose(bioseqlm.embed(tiny_model(), SEQUENCES, pool="mean"), expected, atol=1e-5)
    assert caplog.text.count("kernels are not built") == 1


def test_a_model_gives_the_same_on_onednn(choose_kernels, with_avx512):
    expected = bioseqlm.evaluate(tiny_model(token_dropout=0.12, head="dense"), SEQUENCES)["loss"]
    choose_kernels("portable")
    loss = bioseqlm.evaluate(tiny_model(token_dropout=0.12, head="dense"), SEQUENCES)["loss"]
    assert loss == pytest.approx(expected, abs=1e-5)


def test_without_onednn_torch_runs_with_one_notice(choose_kernels, monkeypatch, caplog, with_avx512):
    choose_kernels("torch")
    expected = bioseqlm.embed(tiny_model(), SEQUENCES, pool="mean")
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    onednn_is_usable.cache_clear()
    for _ in range(2):
        assert_allclose(bioseqlm.embed(tiny_model(), SEQUENCES, pool="mean"), expected, atol=1e-5)
    assert caplog.text.count("oneDNN") == 1


def test_an_unknown_choice_of_kernels_is_refused(choose_kernels):
    choose_kernels("sse9")
    with pytest.raises(BioseqlmError, match="BIOSEQLM_KERNELS is 'sse9'"):
        chosen_kernels()

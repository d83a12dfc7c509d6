"""The GPU against the CPU. All but the last test need a CUDA device."""

import inspect

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from support import DNA, PROTEIN, pack, random_sequences, tiny_model, write_fasta
from torch.nn.attention import varlen
from torch.testing import assert_close

import bioseqlm
from bioseqlm.nn import attention
from bioseqlm.nn.attention import attend
from bioseqlm.nn.batch import Layout
from bioseqlm.nn.frozen import frozen_copy

GPU = torch.device("cuda", 0)
SEQUENCES = random_sequences(PROTEIN, [1, 17, 32, 100_000, 9])
both_architectures = pytest.mark.parametrize("architecture", ["encoder", "decoder"])


@pytest.mark.gpu
@pytest.mark.parametrize("size", [16, 20, 24, 64])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("queries", [[1, 130, 7], [1, 1, 3]])
@pytest.mark.parametrize("bias", [None, lambda distances: -0.1 * distances.abs().expand(2, -1, -1)])
def test_bf16_attention_and_its_gradients(size, causal, queries, bias):
    keys = [1, 130, 7]
    inputs = [torch.randn(sum(lengths), 2, size).bfloat16() for lengths in (queries, keys, keys)]

    def run(device, dtype):
        tensors = [tensor.to(device, dtype).requires_grad_() for tensor in inputs]
        layouts = (Layout.of(lengths).to(device) for lengths in (queries, keys))
        output = attend(*tensors, *layouts, causal=causal, bias=bias)
        return [x.cpu().double() for x in (output, *torch.autograd.grad(output.sum(), tensors))]

    assert_close(run(GPU, torch.bfloat16), run(torch.device("cpu"), torch.float64), atol=0.05, rtol=0.03)


@pytest.mark.gpu
@both_architectures
def test_embeddings_match_the_cpus(architecture):
    model = tiny_model(architecture=architecture, token_dropout=0.12)
    on_cpu, exact, fast = (
        np.concatenate(bioseqlm.embed(model, SEQUENCES, device=device, precision=precision))
        for device, precision in (("cpu", "fp32"), ("cuda", "fp32"), ("cuda", "bf16"))
    )
    assert_allclose(exact, on_cpu, atol=2e-4)
    assert torch.cosine_similarity(torch.from_numpy(fast), torch.from_numpy(on_cpu)).min() >= 0.998


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_forward_pass_never_waits_for_the_gpu(dtype):
    model = frozen_copy(tiny_model(token_dropout=0.12), GPU, dtype)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.inference_mode():
            batch = pack(model, SEQUENCES[:3]).to(GPU)
            logits = model(batch, batch.rows([np.arange(1)] * 3))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert logits.isfinite().all()


@pytest.mark.gpu
@pytest.mark.parametrize("objective", ["masked", "causal"])
def test_pretraining_and_finetuning_learn(tmp_path, objective):
    sequences = [unit * 20 for unit in random_sequences(DNA, [3] * 300)]
    fasta = write_fasta(tmp_path / "in.fasta", sequences)
    scores = bioseqlm.pretrain(fasta, tmp_path / "model", objective=objective, valid=fasta, max_steps=150)
    assert scores["precision"] == "bf16"
    assert scores["validation"]["bits_per_residue"] < 1
    table = pd.DataFrame({"sequence": sequences, "label": [text.count("A") / 7 for text in sequences]})
    table.to_csv(tmp_path / "table.csv")
    metrics = bioseqlm.finetune(tmp_path / "model", tmp_path / "table.csv", tmp_path / "out", method="full")
    assert metrics["scores"]["r2"] > 0.8


@pytest.mark.parametrize("causal", [False, True])
def test_the_call_of_varlen_attn_fits_its_signature_and_meaning(monkeypatch, causal):
    signature = inspect.signature(varlen.varlen_attn)

    def stand_in(*arguments, **options):
        given = signature.bind(*arguments, **options).arguments
        queries, keys = (given[name].diff().tolist() for name in ("cu_seq_q", "cu_seq_k"))
        assert (given["cu_seq_q"].dtype, given["max_q"], given["max_k"]) == (torch.int32, 4, 9)
        masked = {(-1, 0): True, (-1, -1): False}[given["window_size"]]
        tensors = given["query"], given["key"], given["value"]
        return attention._attend_in_runs(*tensors, Layout.of(queries), Layout.of(keys), masked, None)

    arguments = torch.randn(5, 2, 8), *torch.randn(2, 13, 2, 8), Layout.of([4, 1]), Layout.of([4, 9])
    expected = attend(*arguments, causal=causal)
    monkeypatch.setattr(varlen, "varlen_attn", stand_in)
    assert_close(attention._attend_packed(*arguments, causal), expected)

"""Each way to embed proteins with ESM-2, as a function from sequences to arrays [length, width].

Imports are local, so that a contender's memory holds its own libraries alone.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Embedder = Callable[[list[str]], list[np.ndarray]]


def ours(repository: str, precision: str) -> Embedder:
    import bioseqlm

    model = bioseqlm.load(repository)
    return lambda proteins: bioseqlm.embed(model, proteins, precision=precision, device="cpu")


def transformers(repository: str, precision: str, attention: str, batch: int) -> Embedder:
    import torch

    model, tokenizer = _load_transformers(repository, attention)
    model.to(torch.bfloat16 if precision == "bf16" else torch.float32)

    @torch.inference_mode()
    def embed(proteins: list[str]) -> list[np.ndarray]:
        results = []
        for start in range(0, len(proteins), batch):
            group = proteins[start : start + batch]
            states = model(**tokenizer(group, return_tensors="pt", padding=True)).last_hidden_state
            results += [
                rows[1 : len(text) + 1].float().numpy() for rows, text in zip(states, group, strict=True)
            ]
        return results

    return embed


def onnx_runtime(exported: Path, threads: int) -> Embedder:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(exported, options, providers=["CPUExecutionProvider"])
    return _one_at_a_time(exported, lambda ids: session.run(None, {"input_ids": ids})[0])


def openvino(exported: Path, threads: int, precision: str) -> Embedder:
    os.environ["CI"] = "true"  # its package sends usage statistics otherwise
    from openvino import Core

    core = Core()
    if precision == "bf16" and "BF16" not in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        raise NotImplementedError("it has no bf16 on this CPU")
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": precision.replace("fp", "f"),
        "INFERENCE_NUM_THREADS": threads,
    }
    model = core.compile_model(exported, "CPU", settings)
    return _one_at_a_time(exported, lambda ids: model(ids)[0])


def export_onnx(repository: str, path: Path) -> None:
    import torch

    model, tokenizer = _load_transformers(repository, "sdpa")
    example = tokenizer("MKTAYIAKQR", return_tensors="pt").input_ids
    shapes = {"input_ids": {1: torch.export.Dim("length", min=3, max=1024)}}
    torch.onnx.export(
        model, (example,), path, input_names=["input_ids"], dynamic_shapes=shapes, verbose=False
    )
    path.with_suffix(".txt").write_text(" ".join(tokenizer.convert_ids_to_tokens(range(len(tokenizer)))))


def _load_transformers(repository: str, attention: str) -> tuple[Any, Any]:
    from transformers import AutoTokenizer, EsmModel, logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    model = EsmModel.from_pretrained(repository, add_pooling_layer=False, attn_implementation=attention)
    return model.eval(), AutoTokenizer.from_pretrained(repository)


def _one_at_a_time(exported: Path, run: Callable[[np.ndarray], np.ndarray]) -> Embedder:
    ids = {token: index for index, token in enumerate(exported.with_suffix(".txt").read_text().split())}
    return lambda proteins: [
        run(np.array([[ids[token] for token in ("<cls>", *text, "<eos>")]]))[0, 1:-1] for text in proteins
    ]

"""Greedy decoding of 512 tokens with the cache, and by reading the whole sequence anew at each step."""

import time
from dataclasses import replace

import numpy as np
from common import cpu_name, print_table

from bioseqlm.inference.decoding import Reader
from bioseqlm.inference.runner import Runner
from bioseqlm.inference.runtime import choose_runtime
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.sequences.tokenizer import Tokenizer
from bioseqlm.training.recipe import load_recipe

LENGTH = 512
CASES = (("tiny", 1), ("tiny", 8), ("small", 1))  # a preset, and the sequences in a batch


def decode(runner: Runner, sequences: int, cached: bool) -> tuple[np.ndarray, float]:
    """The tokens, and the seconds that they took."""
    tokenizer, reader, started = runner.model.tokenizer, Reader(runner), time.perf_counter()
    tokens = np.stack([np.full(sequences, tokenizer.bos_id), tokenizer.standard_ids[:sequences]], axis=1)
    unread = tokens
    while tokens.shape[1] <= LENGTH:
        log_probabilities = reader.read(unread) if cached else read_anew(runner, tokens)
        unread = log_probabilities.argmax(1)[:, None]
        tokens = np.hstack([tokens, unread])
    return tokens, time.perf_counter() - started


def read_anew(runner: Runner, tokens: np.ndarray) -> np.ndarray:
    """On the compiled kernels, as `embed` would."""
    batch = runner.model.pack(list(tokens[:, 1:]))
    with runner.computing():
        return runner.model(batch, batch.layout.boundaries[1:] - 2).numpy()


def main() -> None:
    rows = []
    for preset, sequences in CASES:
        config = replace(load_recipe(preset).model, architecture="decoder", context=LENGTH)
        model = LanguageModel.new(config, Tokenizer.for_alphabet("protein"), seed=0)
        runner = Runner(model, choose_runtime("cpu", "fp32"))
        (ours, fast), (plain, slow) = decode(runner, sequences, True), decode(runner, sequences, False)
        same = "yes" if np.array_equal(ours, plain) else "no"
        rows.append([preset, f"{sequences}", f"{fast:.2f}", f"{slow:.2f}", f"{slow / fast:.1f}x", same])
    print(cpu_name())
    print_table(["model", "sequences", "cached, s", "uncached, s", "lead", "same tokens"], rows)


if __name__ == "__main__":
    main()

"""A model's attention weights, one layer at a time, and the contacts that ESM-2 reads from them."""

from collections.abc import Callable, Collection
from contextlib import ExitStack
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from bioseqlm.inference.runner import Runner
from bioseqlm.nn.attention import CrossAttention, SelfAttention
from bioseqlm.options import AttentionKind
from bioseqlm.sequences.windows import windows


def visit_attention(
    runner: Runner,
    tokens: np.ndarray,
    layers: Collection[int],
    visit: Callable[[int, Tensor], object],
    kind: AttentionKind = "self",
    target: np.ndarray | None = None,
) -> None:
    """Call `visit` with each of `layers`, from 1, and its weights [heads, queries, keys].

    The start and end tokens are among the queries and keys. An encoder-decoder's decoder reads `target`.
    """
    model, device = runner.model, runner.runtime.device
    stack = model.stack if kind == "self" else model.decoder
    assert stack is not None

    def before(layer: int, module: nn.Module, arguments: tuple) -> None:
        assert isinstance(module, SelfAttention | CrossAttention)
        visit(layer, module.weights(*arguments))

    with ExitStack() as hooks, runner.computing():
        for layer in layers:
            name = f"blocks.{layer - 1}.{'cross_attention' if kind == 'cross' else 'attention'}.layer"
            hooks.enter_context(stack.get_submodule(name).register_forward_pre_hook(partial(before, layer)))
        batch = model.pack([tokens]).to(device)
        if target is None:
            model.hidden_states(batch, [max(layers)])
        else:
            model(model.pack([target], targets=True).to(device), source=batch)


def contact_probabilities(runner: Runner, tokens: np.ndarray) -> np.ndarray:
    """[L, L]. Overlapping windows are averaged, and a pair that shares none is NaN."""
    sums, counts = np.zeros((2, len(tokens), len(tokens)), np.float32)
    for start, stop, _, _ in windows(len(tokens), runner.model.config.context, causal=False):
        sums[start:stop, start:stop] += _within_window(runner, tokens[start:stop])
        counts[start:stop, start:stop] += 1
    with np.errstate(invalid="ignore"):
        return np.divide(sums, counts, out=sums)


def _within_window(runner: Runner, tokens: np.ndarray) -> np.ndarray:
    config = runner.model.config
    regression = torch.tensor(runner.model.contact_weights, device=runner.runtime.device)
    weights, logits = regression[:-1].view(config.layers, config.heads), regression[-1]

    def add(layer: int, attention: Tensor) -> None:
        nonlocal logits
        residues = attention[:, 1:-1, 1:-1]
        both_ways = residues + residues.mT
        # The average-product correction takes out what a residue shares with all others.
        sums = both_ways.sum(2)
        shared = (sums * (weights[layer - 1] / sums.sum(1).clamp(min=1e-30))[:, None]).T @ sums
        logits = logits + torch.tensordot(weights[layer - 1], both_ways, 1) - shared

    visit_attention(runner, tokens, range(1, config.layers + 1), add)
    return logits.sigmoid().cpu().numpy()

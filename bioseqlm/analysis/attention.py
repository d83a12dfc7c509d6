"""Chosen attention heads of any model, on one sequence."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from torch import Tensor

from bioseqlm import options
from bioseqlm.analysis.results import PICTURE_SUFFIXES, results
from bioseqlm.errors import BioseqlmError, check_choice, counted, did_you_mean, first_few
from bioseqlm.inference.attention_maps import visit_attention
from bioseqlm.inference.runner import Runner
from bioseqlm.inference.runtime import choose_runtime
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.models.loading import ModelSource, as_model
from bioseqlm.options import Alphabet, AttentionKind, Precision, StrPath
from bioseqlm.reports.maps import attention_maps
from bioseqlm.sequences.encoding import Sequences
from bioseqlm.sequences.reading import ReadingOptions, SequenceSource, read_sequences

_MOST_DRAWN = 60


def attention(
    model: ModelSource,
    sequence: SequenceSource,
    output: StrPath | None = None,
    *,
    layers: int | Sequence[int] | None = None,
    heads: int | Sequence[int] | None = None,
    kind: AttentionKind = options.ATTENTION_KIND,
    target: SequenceSource | None = None,
    id: str | None = None,
    precision: Precision = options.PRECISION,
    device: str = options.DEVICE,
    alphabet: Alphabet | None = None,
    force: bool = False,
) -> np.ndarray:
    """The attention weights for one sequence that fits the model's context.

    Args:
        sequence: A file or a list with one sequence, or with several of which `id` names one.
        output: A PNG, SVG or PDF file to draw them in.
        layers, heads: Counted from 1, or from -1 for the last. By default, all heads of the last layer.
        kind: Of an encoder-decoder: "self" in its encoder, "decoder" in its decoder, or "cross" between.
        target: What the decoder reads. By default the sequence itself, unless the model translates.

    Returns:
        [layers, heads, queries, keys]. The queries and the keys each have the start token first and the end
        token last, so that index i is residue i, counted from 1.
    """
    check_choice("kind", kind, AttentionKind)
    if output is not None and Path(output).suffix.lower() not in PICTURE_SUFFIXES:
        raise BioseqlmError(f"The output is a picture. End its name in {' or '.join(PICTURE_SUFFIXES)}.")
    runtime = choose_runtime(device, precision)
    with results(output, force, [sequence, target], table=False) as (_, draw):
        model = as_model(model)
        if kind != "self" and model.decoder is None:
            raise BioseqlmError(f"Only an encoder-decoder has {kind} attention, and {model.name} is none.")
        if kind == "self" and target is not None:
            raise BioseqlmError("Only a decoder reads a target. Give --kind cross or --kind decoder.")
        stack = model.stack if kind == "self" or model.decoder is None else model.decoder
        layers = _numbers("layers", -1 if layers is None else layers, len(stack.blocks))
        heads = _numbers(
            "heads", range(1, model.config.heads + 1) if heads is None else heads, model.config.heads
        )
        if output is not None and len(layers) * len(heads) > _MOST_DRAWN:
            raise BioseqlmError(
                f"A picture holds up to {_MOST_DRAWN} maps. Choose fewer --layers or --heads."
            )
        name, tokens = _one(
            read_sequences(sequence, model.tokenizer, ReadingOptions(alphabet)), id, model.source_context
        )
        written = None if kind == "self" else _target(model, target, id, tokens)

        found: dict[int, np.ndarray] = {}

        def keep(layer: int, weights: Tensor) -> None:
            found[layer] = weights[[head - 1 for head in heads]].cpu().numpy()

        visit_attention(Runner(model, runtime), tokens, set(layers), keep, kind, written)
        keys = model.tokenizer.decode(tokens)
        queries = keys if written is None else model.output_tokenizer.decode(written)
        maps = {
            f"layer {layer}, head {head}": x
            for layer in layers
            for head, x in zip(heads, found[layer], strict=True)
        }
        title = f"{name}: {kind} attention of {model.name}"
        draw(lambda: attention_maps(maps, queries, queries if kind == "decoder" else keys, title))
    return np.stack([found[layer] for layer in layers])


def _numbers(what: str, asked: int | Sequence[int], count: int) -> list[int]:
    numbers = np.atleast_1d(asked).tolist()
    if not numbers or not all(isinstance(number, int) and 0 < abs(number) <= count for number in numbers):
        raise BioseqlmError(f"There are no {what} {numbers}. Choose from 1 to {count}, or -1 for the last.")
    return [number % (count + 1) for number in numbers]


def _one(read: Sequences, name: str | None, longest: int) -> tuple[str, np.ndarray]:
    if name is not None and name not in read.ids:
        raise BioseqlmError(f"No sequence has the id {name!r}. {did_you_mean(name, read.ids[:1000])[:300]}")
    indices = [index for index, other in enumerate(read.ids) if name in (None, other)]
    if len(indices) != 1:
        names = first_few([read.ids[index] for index in indices])
        raise BioseqlmError(f"There are {len(indices):,} sequences: {names}. Choose one with --id.")
    if len(tokens := read.corpus[indices[0]]) > longest:
        raise BioseqlmError(
            f"{read.ids[indices[0]]!r} has {counted(len(tokens), 'residue')}, and the model attends over "
            f"up to {longest:,} at once. Cut out the part that you want to see."
        )
    return read.ids[indices[0]], tokens


def _target(
    model: LanguageModel, target: SequenceSource | None, name: str | None, source: np.ndarray
) -> np.ndarray:
    if target is None:
        if model.target_tokenizer is not None:
            raise BioseqlmError(
                f"{model.name} translates, so its decoder needs a --target. `generate` writes one."
            )
        return source
    read = read_sequences(target, model.output_tokenizer, ReadingOptions())
    ratio = model.config.aligned_ratio
    _, tokens = _one(read, name if len(read.ids) > 1 else None, ratio * len(source) or model.config.context)
    return tokens

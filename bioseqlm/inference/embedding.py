"""Embeddings per residue or per sequence, into memory or into a file."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bioseqlm import options
from bioseqlm.errors import BioseqlmError, check_choice, counted
from bioseqlm.inference.embedding_writer import Contents, embedding_writer
from bioseqlm.inference.runner import Piece, Runner
from bioseqlm.inference.runtime import choose_runtime
from bioseqlm.inference.shards import Shard
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.models.loading import ModelSource, as_model
from bioseqlm.options import Alphabet, Pool, Precision, StrPath
from bioseqlm.outputs import check_file_is_free
from bioseqlm.progress import progress_bar
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.sequences.reading import ReadingOptions, SequenceSource, read_sequences
from bioseqlm.version import __version__

log = logging.getLogger(__name__)

_ROWS_PER_COPY = 4096
_RESIDUES_IN_A_STAGE = {"cpu": 2**14, "cuda": 2**20}


def embed(
    model: ModelSource,
    sequences: SequenceSource,
    *,
    pool: Pool = options.POOL,
    layers: int | Sequence[int] | None = None,
    precision: Precision = options.PRECISION,
    device: str = options.DEVICE,
    alphabet: Alphabet | None = None,
) -> list[np.ndarray] | np.ndarray:
    """Embed sequences of any length, in memory.

    Args:
        model: A loaded model, or anything that `load` takes. It is not changed or moved.
        sequences: A list of strings, or the path of a sequence file or table.
        pool: "none" for a row per residue; "mean" or "max" for a row per sequence.
        layers: From 0 (the input embedding) to the model's depth; -1, the last, is the default.
        precision: "fp32", "bf16", or "auto" for fp32 on a CPU and bf16 on a GPU.
        device: "cpu", "cuda", "cuda:N", or "auto" for a GPU if there is one.
        alphabet: What the sequences are, where their letters suggest otherwise.

    Returns:
        A list of float32 arrays [length, width], or with pooling one array [sequences, width].
        Several layers add an axis before the width.
    """
    check_choice("pool", pool, Pool)
    runtime = choose_runtime(device, precision)
    model = as_model(model)
    layers = resolve_layers(layers, model)
    corpus = read_sequences(sequences, model.tokenizer, ReadingOptions(alphabet)).corpus
    offsets = _row_offsets(corpus, pool)
    rows = np.empty((offsets[-1], *_row_shape(model, layers)), np.float32)
    _fill(rows, Runner(model, runtime), corpus, layers, pool)
    return (
        [rows[offsets[index] : offsets[index + 1]] for index in range(len(corpus))]
        if pool == "none"
        else rows
    )


def embed_file(
    model: ModelSource,
    file: StrPath,
    output: StrPath,
    *,
    pool: Pool = options.POOL,
    layers: int | Sequence[int] | None = None,
    precision: Precision = options.PRECISION,
    device: str = options.DEVICE,
    alphabet: Alphabet | None = None,
    sequence_column: str | None = None,
    id_column: str | None = None,
    shard: str | None = None,
    force: bool = False,
) -> Path:
    """Embed a sequence file or table into the HDF5 file `output`, which `open_embeddings` reads.

    The results are streamed, so memory does not grow with them, and a call that was cut off carries on
    when it is repeated. `sequence_column` and `id_column`
    name a table's columns, and `force` replaces an existing output. The rest is as for `embed`.

    With `shard`, such as "2/8", only that part of the input is embedded, and out.h5 becomes
    out.shard-2-of-8.h5. Once all parts exist, `open_embeddings("out.h5")` reads them as one.

    Returns:
        The file that was written.
    """
    check_choice("pool", pool, Pool)
    runtime = choose_runtime(device, precision)
    part = Shard(1, 1) if shard is None else Shard.parse(shard)
    path = output if shard is None else part.path(output)
    if shard is not None and Path(output).exists():
        raise BioseqlmError(f"{output} exists, and would hide its shards. Move it, or choose another name.")
    check_file_is_free(path, force, [file])
    model = as_model(model)
    layers = resolve_layers(layers, model)
    sequences = read_sequences(file, model.tokenizer, ReadingOptions(alphabet, sequence_column, id_column))
    own = part.rows(sequences.corpus.offsets)
    corpus = sequences.corpus.part(own)
    provenance = {
        "model": model.name,
        "model_fingerprint": model.fingerprint(),
        "input": os.fspath(file),
        "input_fingerprint": sequences.corpus.fingerprint(),
        "shard": list(part),
        "layers": layers,
        "pool": pool,
        "context": model.config.context,
        "precision": runtime.precision,
        "device": runtime.device.type,
        "bioseqlm": __version__,
        "torch": str(torch.__version__),
    }
    names = sequences.ids[own], sequences.descriptions[own]
    contents = Contents(
        *names, corpus.lengths, _row_offsets(corpus, pool), _row_shape(model, layers), provenance
    )
    with embedding_writer(path, contents, force) as rows:
        log.info("Embedding %s with %s, in %s.", corpus, model.name, runtime)
        _fill(rows, Runner(model, runtime), corpus, layers, pool, rows.done, rows.advance)
    return Path(path)


def embedding_blocks(
    runner: Runner,
    corpus: Corpus,
    indices: np.ndarray,
    layers: Sequence[int],
    pool: Pool,
    done: int = 0,
    advance: Callable[[int], None] = lambda _: None,
) -> Iterator[tuple[int, int, np.ndarray]]:
    """In order: a sequence's index, the first of its rows in the block, and rows [n, layers, width].

    After each stage, `advance` gets the residues so far. Given back as `done`, they are skipped. No batch
    spans two stages, so the rest then comes out as it would have.
    """
    with progress_bar("Embedding", int(corpus.lengths[indices].sum())) as bar:
        stage_size = _RESIDUES_IN_A_STAGE[runner.runtime.device.type]
        for start, stage in _stages(runner.pieces(corpus, indices, bar), stage_size, pool != "none", done):
            advance(start)
            results = runner.states(stage, layers)
            if pool == "none":
                yield from ((piece.sequence, piece.window.keep_start, states) for piece, states in results)
                continue
            for index, parts in groupby(results, key=lambda result: result[0].sequence):
                yield index, 0, _pooled((states for _, states in parts), pool, len(corpus[index]))[None]


def _stages(
    pieces: Iterable[Piece], size: int, keep_whole: bool, done: int
) -> Iterator[tuple[int, Iterator[Piece]]]:
    """Groups of about `size` residues from `done` on, each with the number of residues before it."""
    start = residues = 0

    def stage_of(piece: Piece) -> int:
        nonlocal start, residues
        may_begin = not (keep_whole and piece.window.keep_start)
        if residues == done or (may_begin and residues - start >= size):
            start = residues
        residues += len(piece.wanted)
        return start

    return ((first, stage) for first, stage in groupby(pieces, stage_of) if first >= done)


def _pooled(blocks: Iterable[np.ndarray], pool: Pool, length: int) -> np.ndarray:
    if pool == "max":
        return reduce(np.maximum, (block.max(0) for block in blocks))
    return np.asarray(sum(block.sum(0, dtype=np.float64) for block in blocks) / length, np.float32)


def _fill(
    rows: Any, runner: Runner, corpus: Corpus, layers: Sequence[int], pool: Pool, *progress: Any
) -> None:
    """Write every sequence's rows into an array or a `RowFile`. Identical ones are computed once."""
    offsets = _row_offsets(corpus, pool)
    originals = corpus.first_copies()
    is_original = originals == np.arange(len(corpus))
    if copies := int((~is_original).sum()):
        log.info("%s repeated: computed once, stored for each.", counted(copies, "sequence"))

    for index, first_row, block in embedding_blocks(
        runner, corpus, np.flatnonzero(is_original), layers, pool, *progress
    ):
        start = offsets[index] + first_row
        rows[start : start + len(block)] = block if len(layers) > 1 else block[:, 0]

    for index in np.flatnonzero(~is_original).tolist():
        distance = offsets[index] - offsets[originals[index]]
        for start in range(offsets[index], offsets[index + 1], _ROWS_PER_COPY):
            stop = min(start + _ROWS_PER_COPY, offsets[index + 1])
            rows[start:stop] = rows[start - distance : stop - distance]


def resolve_layers(layers: int | Sequence[int] | None, model: LanguageModel) -> list[int]:
    depth = model.config.layers
    asked = np.atleast_1d(-1 if layers is None else layers).tolist()
    if not asked or not all(isinstance(layer, int) and -depth - 1 <= layer <= depth for layer in asked):
        raise BioseqlmError(
            f"Cannot embed layers {asked} of {model.name}. "
            f"Choose from 0 (the input) to {depth}, or -1 for the last."
        )
    return [layer % (depth + 1) for layer in asked]


def _row_offsets(corpus: Corpus, pool: Pool) -> np.ndarray:
    return corpus.offsets if pool == "none" else np.arange(len(corpus) + 1)


def _row_shape(model: LanguageModel, layers: Sequence[int]) -> tuple[int, ...]:
    return (len(layers), model.config.width) if len(layers) > 1 else (model.config.width,)

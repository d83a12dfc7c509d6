"""What fair-esm's `esm-extract` writes: a .pt file for each sequence, named after its header."""

import copy
import hashlib
import logging
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bioseqlm.analysis.contacts import LONGEST, check_predicts_contacts
from bioseqlm.errors import BioseqlmError, check_choice, counted, first_few
from bioseqlm.exchange.names import safe_names
from bioseqlm.inference.attention_maps import contact_probabilities
from bioseqlm.inference.embedding import resolve_layers
from bioseqlm.inference.runner import Runner
from bioseqlm.inference.runtime import choose_runtime
from bioseqlm.models.loading import ModelSource, as_model
from bioseqlm.options import ESM_TRUNCATION, EsmPart, StrPath
from bioseqlm.outputs import staged_file
from bioseqlm.progress import progress_bar
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.sequences.encoding import encode_records
from bioseqlm.sequences.fasta import headers_and_sequences
from bioseqlm.sequences.records import Record
from bioseqlm.sequences.text import read_blocks

log = logging.getLogger(__name__)


def esm_extract(
    model: ModelSource,
    fasta: StrPath,
    output: StrPath,
    *,
    include: str | Collection[str],
    repr_layers: int | Sequence[int] | None = None,
    truncation_seq_length: int = ESM_TRUNCATION,
    nogpu: bool = False,
    force: bool = False,
) -> None:
    """Write the .pt files of fair-esm's `esm-extract` into the folder `output`, in fp32 as it does.

    A run that was cut off carries on when the call is repeated.

    Args:
        include: Any of "mean", "per_tok", "bos" and "contacts".
        truncation_seq_length: Longer sequences are cut here, with a warning. `embed` cuts nothing.
        force: Replace files of the same names.
    """
    parts = {include} if isinstance(include, str) else set(include)
    for part in parts or {""}:
        check_choice("part to include", part, EsmPart)
    if not truncation_seq_length >= 4:
        raise BioseqlmError(f"Sequences cannot be cut to {truncation_seq_length} residues. Give 4 or more.")
    if Path(output).is_file():
        raise BioseqlmError(f"{output} is a file. Give a folder name for the output.")
    runtime, model, source = (
        choose_runtime("cpu" if nogpu else "auto", "fp32"),
        as_model(model),
        os.fspath(fasta),
    )
    layers = resolve_layers(repr_layers, model)
    if "contacts" in parts:
        check_predicts_contacts(model)
    entries = enumerate(headers_and_sequences(read_blocks(source), source), start=1)
    records = (Record(header.strip(), "", text, f"record {number}") for number, (header, text) in entries)
    read = encode_records(records, source, model.tokenizer, model.tokenizer.alphabet)
    files = [f"{name}.pt" for name in safe_names(read.ids, for_files=True)]
    corpus = _truncated(read.corpus, read.ids, truncation_seq_length)

    # fair-esm reads a sequence in one piece, even past the length that the model was trained on.
    if model.config.positions == "rotary":
        model = copy.copy(model)
        model.config = replace(model.config, context=max(truncation_seq_length, model.config.context))
    longest = min(LONGEST, model.config.context)
    if corpus.lengths.max() > longest:
        raise BioseqlmError(
            f"At most {longest:,} residues are read in one piece. Lower --truncation_seq_length."
        )
    runner = Runner(model, runtime)
    log.info("Embedding %s with %s, in %s.", corpus, model.name, runtime)
    job = repr((model.fingerprint(), corpus.fingerprint(), files, sorted(parts), layers))
    with (
        _unfinished(Path(output), files, job, force) as missing,
        progress_bar("Embedding", int(corpus.lengths[missing].sum())) as bar,
    ):
        # The start token is the one before the first residue.
        pieces = (x._replace(wanted=np.append(-1, x.wanted)) for x in runner.pieces(corpus, missing, bar))
        for piece, states in runner.states(pieces, layers):
            result = {"label": read.ids[piece.sequence], **_representations(states, layers, parts)}
            if "contacts" in parts:
                result["contacts"] = torch.from_numpy(contact_probabilities(runner, piece.tokens).copy())
            with (
                staged_file(Path(output, files[piece.sequence]), force=True) as staged,
                staged.open("wb") as file,
            ):
                torch.save(result, file)


def _representations(states: np.ndarray, layers: Sequence[int], parts: Collection[str]) -> dict[str, Any]:
    kinds: dict[str, tuple[str, Callable[[np.ndarray], np.ndarray]]] = {
        "per_tok": ("representations", lambda rows: rows[1:]),
        "mean": ("mean_representations", lambda rows: rows[1:].mean(0)),
        "bos": ("bos_representations", lambda rows: rows[0]),
    }
    return {
        key: {layer: torch.tensor(take(states[:, index])) for index, layer in enumerate(layers)}
        for part, (key, take) in kinds.items()
        if part in parts
    }


@contextmanager
def _unfinished(folder: Path, files: Sequence[str], job: str, force: bool) -> Iterator[list[int]]:
    """Yield the indices of the files to write. A mark in the folder lets the same job carry on."""
    mark = folder / f".unfinished-{hashlib.sha256(job.encode()).hexdigest()[:16]}"
    present = [name for name in files if (folder / name).exists()]
    if not mark.exists():
        if present and not force:
            raise BioseqlmError(
                f"{folder} already has {first_few(present, 3)}. Choose another folder, or give --force."
            )
        folder.mkdir(parents=True, exist_ok=True)
        for path in (*(folder / name for name in present), *folder.glob(".unfinished-*")):
            path.unlink()
        mark.touch()
    elif present:
        log.info("Carrying on after %s.", counted(len(present), "file"))
    yield [index for index, name in enumerate(files) if not (folder / name).exists()]
    mark.unlink()


def _truncated(corpus: Corpus, ids: Sequence[str], length: int) -> Corpus:
    if not (longer := [ids[index] for index in np.flatnonzero(corpus.lengths > length).tolist()]):
        return corpus
    log.warning(
        "Cut %s to %d residues, as esm-extract does: %s. `bioseqlm embed` keeps every residue.",
        counted(len(longer), "sequence"),
        length,
        first_few(longer),
    )
    return Corpus.of((tokens[:length] for tokens in corpus), corpus.tokenizer)

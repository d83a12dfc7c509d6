"""What a sequence file, a model, a predictor or an embedding file holds."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from bioseqlm.errors import check_choice
from bioseqlm.formats import PREDICTOR_FORMAT
from bioseqlm.inference.embedding_file import open_embeddings
from bioseqlm.options import Alphabet, StrPath
from bioseqlm.sequences.alphabets import LETTERS, guess_alphabet
from bioseqlm.sequences.corpus import byte_counts, content_hash
from bioseqlm.sequences.encoding import clean_record
from bioseqlm.sequences.reading import ReadingOptions, read_records
from bioseqlm.settings import read_json


def inspect(
    source: StrPath,
    *,
    alphabet: Alphabet | None = None,
    sequence_column: str | None = None,
    id_column: str | None = None,
) -> dict[str, Any]:
    """Describe a sequence file, an embedding file, a predictor's folder, or anything that `load` takes.

    Returns:
        `kind`, which is one of those four, and what is worth knowing of that kind.
    """
    name, path = os.fspath(source), Path(source)
    if alphabet is not None:
        check_choice("alphabet", alphabet, Alphabet)
    if (path / "predictor.json").is_file():
        return _predictor(path)
    if path.suffix.lower() in (".h5", ".hdf5") or (path.is_file() and h5py.is_hdf5(path)):
        return _embeddings(path)
    if path.is_dir() or not (path.exists() or path.suffix or name == "-"):
        return _model(name)
    return _sequences(name, ReadingOptions(alphabet, sequence_column, id_column))


def _sequences(name: str, reading: ReadingOptions) -> dict[str, Any]:
    ids: Counter[str] = Counter()
    removed = {"gaps": 0, "final_stops": 0, "empty_records": 0}
    counts, contents = np.zeros(256, np.int64), set()

    def lengths() -> Iterator[int]:
        for record in read_records(name, reading, None):
            letters, gaps, final_stops = clean_record(record, name)
            for what, count in zip(removed, (gaps, final_stops, not letters), strict=True):
                removed[what] += count
            if letters:
                codes = np.frombuffer(letters, np.uint8)
                ids[record.id] += 1
                contents.add(content_hash(codes))
                counts[:] += byte_counts(codes)
                yield len(letters)

    sizes = np.fromiter(lengths(), np.int64)
    alphabet = reading.alphabet or guess_alphabet(counts)
    known = LETTERS[alphabet or "protein"]
    usual = known.standard + "".join(written for written, _ in known.synonyms)
    others = {chr(code): int(counts[code]) for code in np.flatnonzero(counts) if chr(code) not in usual}
    return {
        "kind": "sequences",
        "alphabet": alphabet,
        **_sizes(sizes),
        "repeated_ids": sum(count - 1 for count in ids.values()),
        "repeated_sequences": len(sizes) - len(contents),
        "removed": removed,
        "rare_letters": {letter: count for letter, count in others.items() if letter in known.rare},
        "unknown_letters": {letter: count for letter, count in others.items() if letter not in known.rare},
    }


def _sizes(lengths: np.ndarray) -> dict[str, Any]:
    spread = np.quantile(lengths if len(lengths) else [0], [0, 0.5, 1], method="nearest").tolist()
    return {
        "sequences": len(lengths),
        "residues": int(lengths.sum()),
        "lengths": dict(zip(("shortest", "median", "longest"), spread, strict=True)),
    }


def _embeddings(path: Path) -> dict[str, Any]:
    with open_embeddings(path) as stored:
        return {"kind": "embeddings", **_sizes(stored.lengths), "width": stored.width, **stored.provenance}


def _predictor(folder: Path) -> dict[str, Any]:
    PREDICTOR_FORMAT.check(stored := read_json(folder / "predictor.json"), folder / "predictor.json")
    metrics = read_json(folder / "metrics.json") if (folder / "metrics.json").is_file() else {}
    described: dict[str, Any] = {
        key: metrics[key] for key in ("task", "model", "table", "scores", "verdict") if key in metrics
    }
    task = {key: stored.get("task", {}).get(key) for key in ("targets", "classes")}
    return {"kind": "predictor", "members": list(stored.get("members", ())), **task, **described}


def _model(name: str) -> dict[str, Any]:
    from bioseqlm.models.loading import load  # the other kinds need no torch

    model = load(name)
    return {
        "kind": "model",
        "alphabet": model.tokenizer.alphabet,
        "translates_to": model.target_tokenizer and model.target_tokenizer.alphabet,
        "parameters": model.parameter_count(),
        "predicts_contacts": model.contact_weights is not None,
        "fingerprint": model.fingerprint(),
        "config": asdict(model.config),
    }

"""What can be had without a language model: a constant guess, and a linear model on k-mer counts."""

from collections.abc import Iterator

import numpy as np

from bioseqlm.downstream.dataset import Dataset
from bioseqlm.downstream.metrics import Scores, score
from bioseqlm.downstream.probe import Features, fit_probe, score_head
from bioseqlm.downstream.tasks import Labelled
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.sequences.tokenizer import Tokenizer

_MOST_SEQUENCE_KMERS = 1024  # up to 5 bases or 2 amino acids
_MOST_WINDOW_KMERS = 64  # 3 bases or 1 amino acid
_NEIGHBOURS = 7  # on each side of a residue, read letter by letter
_WINDOW_REACHES = (30, 120)  # on each side of a residue, read as k-mer frequencies
_RESIDUES_PER_BLOCK = 8192


def score_baselines(dataset: Dataset, valid: Labelled, scored: Labelled) -> dict[str, Scores]:
    """Each baseline's scores on `scored`, with its settings chosen on `valid`."""
    task, train = dataset.task, dataset.train
    # The classes' frequencies, or the training mean, as a head's outputs.
    constant = np.log(np.bincount(task.head_targets(train.known_targets))) if task.classes else np.zeros(1)
    features = kmer_features(train.corpus.tokenizer, task.per_residue)
    head, _ = fit_probe(task, features, train.head(targets=features.most_rows), valid)
    return {
        "majority" if task.classes else "mean": score(
            task, np.tile(constant, (len(scored.targets), 1)), scored.targets
        ),
        "k-mers": score_head(task, features, head, scored),
    }


def kmer_features(tokenizer: Tokenizer, per_residue: bool) -> Features:
    letters = len(tokenizer.standard_ids)
    # Rare and unknown residues get the code `letters`, and are part of no k-mer.
    codes = np.full(256, letters)
    codes[tokenizer.standard_ids] = np.arange(letters)
    most = _MOST_WINDOW_KMERS if per_residue else _MOST_SEQUENCE_KMERS
    longest = max(k for k in range(1, 10) if letters**k <= most)

    def blocks(corpus: Corpus) -> Iterator[np.ndarray]:
        for tokens in corpus:
            if per_residue:
                yield from _residue_rows(codes[tokens], letters, longest)
            else:
                yield _sequence_row(codes[tokens], letters, longest)[None]

    if per_residue:
        return Features((2 * _NEIGHBOURS + 1) * letters + len(_WINDOW_REACHES) * letters**longest, blocks)
    return Features(sum(letters**k for k in range(1, longest + 1)) + 1, blocks)


def _kmer_indices(codes: np.ndarray, letters: int, k: int) -> np.ndarray:
    """The k-mer that starts at each residue [L]; `letters**k` where none does."""
    padded = np.pad(codes, (0, k - 1), constant_values=letters)
    kmers = np.lib.stride_tricks.sliding_window_view(padded, k)
    return np.where((kmers < letters).all(1), kmers @ letters ** np.arange(k), letters**k)


def _sequence_row(codes: np.ndarray, letters: int, longest: int) -> np.ndarray:
    counts = [
        np.bincount(_kmer_indices(codes, letters, k), minlength=letters**k + 1)[:-1]
        for k in range(1, longest + 1)
    ]
    # The root evens out the variance of rare and common k-mers.
    return np.append(np.sqrt(np.concatenate(counts) / len(codes)), np.log(len(codes)))


def _residue_rows(codes: np.ndarray, letters: int, k: int) -> Iterator[np.ndarray]:
    margin = max(_WINDOW_REACHES)
    padded = np.pad(codes, margin, constant_values=letters)
    letter_table, kmer_table = (np.eye(size + 1, size, dtype=np.float32) for size in (letters, letters**k))
    for start in range(0, len(codes), _RESIDUES_PER_BLOCK):
        part = padded[start : start + _RESIDUES_PER_BLOCK + 2 * margin + k - 1]
        centres = margin + np.arange(min(_RESIDUES_PER_BLOCK, len(codes) - start))
        neighbours = letter_table[part[centres[:, None] + np.arange(-_NEIGHBOURS, _NEIGHBOURS + 1)]]
        running = np.pad(kmer_table[_kmer_indices(part, letters, k)].cumsum(0), ((1, 0), (0, 0)))
        counts = [running[centres + reach + 1] - running[centres - reach] for reach in _WINDOW_REACHES]
        frequencies = [count / count.sum(1, keepdims=True).clip(min=1) for count in counts]
        yield np.concatenate([neighbours.reshape(len(centres), -1), *frequencies], axis=1)

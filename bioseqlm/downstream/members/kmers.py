"""Features that need no learning: the letters themselves, and counts of short words."""

from dataclasses import dataclass

import numpy as np
from pydantic import NonNegativeInt

from bioseqlm.downstream.members.member import Rows, at_sites
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.sequences.tokenizer import Tokenizer

_MOST_SEQUENCE_KMERS = 4096  # up to 6 bases or 2 amino acids
_MOST_WINDOW_KMERS = 64  # 3 bases or 1 amino acid
_NEIGHBOURS = 7  # on each side of a residue, read letter by letter
_WINDOW_REACHES = (30, 120)  # on each side of a residue, read as k-mer frequencies


@dataclass(frozen=True)
class OneHot:
    sites: tuple[NonNegativeInt, ...] = ()  # if given, only these positions, side by side in one row

    def __call__(self, corpus: Corpus) -> Rows:
        codes, letters = letter_codes(corpus.tokenizer)
        table = np.eye(letters + 1, letters, dtype=np.uint8)[codes]
        return [at_sites(table[tokens], self.sites) if self.sites else table[tokens] for tokens in corpus]


@dataclass(frozen=True)
class Kmers:
    per_residue: bool

    def __call__(self, corpus: Corpus) -> Rows:
        codes, letters = letter_codes(corpus.tokenizer)
        longest = longest_word(letters, _MOST_WINDOW_KMERS if self.per_residue else _MOST_SEQUENCE_KMERS)
        rows = _residue_rows if self.per_residue else _sequence_row
        return [rows(codes[tokens], letters, longest).astype(np.float32) for tokens in corpus]


def letter_codes(tokenizer: Tokenizer) -> tuple[np.ndarray, int]:
    """A code for each token [256], and the number of letters: the code of rare and unknown residues."""
    letters = len(tokenizer.standard_ids)
    codes = np.full(256, letters)
    codes[tokenizer.standard_ids] = np.arange(letters)
    return codes, letters


def longest_word(letters: int, most_words: int) -> int:
    return max(k for k in range(1, 10) if letters**k <= most_words)


def kmer_indices(codes: np.ndarray, letters: int, k: int) -> np.ndarray:
    """The k-mer that starts at each residue [L]; `letters**k` where none does."""
    padded = np.append(codes, [letters] * k)
    kmers = np.stack([padded[offset : offset + len(codes)] for offset in range(k)])
    return np.where((kmers < letters).all(0), letters ** np.arange(k) @ kmers, letters**k)


def _sequence_row(codes: np.ndarray, letters: int, longest: int) -> np.ndarray:
    counts = [
        np.bincount(kmer_indices(codes, letters, k), minlength=letters**k + 1)[:-1]
        for k in range(1, longest + 1)
    ]
    # The root evens out the variance of rare and common k-mers.
    return np.append(np.sqrt(np.concatenate(counts) / len(codes)), np.log(len(codes)))[None]


def _residue_rows(codes: np.ndarray, letters: int, k: int) -> np.ndarray:
    margin = max(_WINDOW_REACHES)
    padded, centres = np.pad(codes, margin, constant_values=letters), margin + np.arange(len(codes))
    letter_table, kmer_table = (np.eye(size + 1, size, dtype=np.float32) for size in (letters, letters**k))
    neighbours = letter_table[padded[centres[:, None] + np.arange(-_NEIGHBOURS, _NEIGHBOURS + 1)]]
    running = np.pad(kmer_table[kmer_indices(padded, letters, k)].cumsum(0), ((1, 0), (0, 0)))
    counts = [running[centres + reach + 1] - running[centres - reach] for reach in _WINDOW_REACHES]
    frequencies = [count / count.sum(1, keepdims=True).clip(min=1) for count in counts]
    return np.concatenate([neighbours.reshape(len(centres), -1), *frequencies], axis=1)

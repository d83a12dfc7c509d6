"""Two ways in which a generated sequence can be less than it seems: repetitive, or copied."""

import math
from collections.abc import Sequence

import numpy as np

from bioseqlm.sequences.corpus import Corpus, content_hash
from bioseqlm.sequences.tokenizer import Tokenizer

_LEAST_ENTROPY = 0.6  # of the most that the alphabet and the length allow
_MOST_REPEATED = 0.3
_MOST_COPIED = 0.5
_PIECE = 2**20


def has_low_complexity(tokens: np.ndarray, tokenizer: Tokenizer) -> bool:
    """Few letters make up most of it, or many of its words recur where chance would repeat none."""
    letters, shares = len(tokenizer.standard_ids), np.unique(tokens, return_counts=True)[1] / len(tokens)
    if -shares @ np.log(shares) < _LEAST_ENTROPY * math.log(min(letters, len(tokens))):
        return True
    words = _word_hashes(tokens, 8 if tokenizer.alphabet == "protein" else 16)
    return len(words) - len(np.unique(words)) > _MOST_REPEATED * len(words)


def are_copied(sequences: Sequence[np.ndarray], known: Corpus) -> list[bool]:
    """Whether each is a known sequence, or half of its long words are in those. Both strands count."""
    tokenizer = known.tokenizer
    size = 16 if tokenizer.alphabet == "protein" else 32
    strands = [[tokens] for tokens in sequences]
    if tokenizer.alphabet != "protein":
        strands = [[tokens, tokenizer.reverse_complement(tokens)] for tokens in sequences]
    words = [[_word_hashes(tokens, size) for tokens in both] for both in strands]
    wanted = np.unique(np.concatenate([np.zeros(1, np.uint64), *(part for both in words for part in both)]))
    found = np.zeros(len(wanted), bool)
    for start in range(0, len(known.tokens), _PIECE):
        hashes = _word_hashes(known.tokens[start : start + _PIECE + size - 1], size)
        places = np.searchsorted(wanted, hashes).clip(max=len(wanted) - 1)
        found[places[wanted[places] == hashes]] = True
    too_short_for_words = {content_hash(known[index]) for index in np.flatnonzero(known.lengths < size)}

    def is_copied(tokens: np.ndarray, hashes: np.ndarray) -> bool:
        if not len(hashes):
            return content_hash(tokens) in too_short_for_words
        return bool(found[np.searchsorted(wanted, hashes)].mean() >= _MOST_COPIED)

    return [any(map(is_copied, *pair)) for pair in zip(strands, words, strict=True)]


def _word_hashes(tokens: np.ndarray, size: int) -> np.ndarray:
    """One for each word of `size` residues, a power of two: each round joins two words half as long."""
    hashes, length = tokens.astype(np.uint64), 1
    while length < size:
        mixed = hashes[:-length] * np.uint64(0x9E3779B97F4A7C15)
        hashes, length = (mixed ^ (mixed >> np.uint64(29))) + hashes[length:], 2 * length
    return hashes

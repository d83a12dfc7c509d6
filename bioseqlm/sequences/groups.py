"""The groups of target residues, such as codons, that one residue of an aligned source can stand for."""

from itertools import product

import numpy as np

from bioseqlm.sequences.tokenizer import Tokenizer

_MOST_GROUPS = 4096  # 6 bases, or 2 amino acids
NO_GROUP = -1


def group_count(tokenizer: Tokenizer, ratio: int) -> int:
    """0 if the pairs are not aligned, or the groups are too many to list."""
    count = len(tokenizer.standard_ids) ** min(ratio, _MOST_GROUPS.bit_length())
    return count if ratio and count <= _MOST_GROUPS else 0


def all_groups(tokenizer: Tokenizer, ratio: int) -> np.ndarray:
    """Tokens [groups, ratio], in the order of the groups' numbers."""
    return np.array(list(product(tokenizer.standard_ids, repeat=ratio)))


def group_numbers(tokenizer: Tokenizer, groups: np.ndarray) -> np.ndarray:
    """Of `groups` [n, ratio]. One with a rare or unknown letter is NO_GROUP."""
    digits = np.full(len(tokenizer), NO_GROUP)
    digits[tokenizer.standard_ids] = np.arange(len(tokenizer.standard_ids))
    numbers = digits[groups] @ len(tokenizer.standard_ids) ** np.arange(groups.shape[1])[::-1]
    return np.where((digits[groups] == NO_GROUP).any(1), NO_GROUP, numbers)

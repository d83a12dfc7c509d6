"""One residue, one token. A vocabulary is data; encoding is a look-up in a table of 256 bytes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from Bio.Data.IUPACData import ambiguous_dna_complement

from bioseqlm.errors import BioseqlmError
from bioseqlm.options import Alphabet
from bioseqlm.sequences.alphabets import LETTERS
from bioseqlm.sequences.cleaning import clean
from bioseqlm.settings import STRICT

_SENTINEL = "<span"


@dataclass(frozen=True)
class Tokenizer:
    __pydantic_config__ = STRICT

    alphabet: Alphabet
    vocabulary: tuple[str, ...]  # a token's id is its index
    bos: str = "<bos>"
    eos: str = "<eos>"
    mask: str = "<mask>"

    def __post_init__(self) -> None:
        letters = LETTERS[self.alphabet]
        required = [self.bos, self.eos, self.mask, letters.unknown, *letters.standard]
        if missing := [token for token in required if token not in self.vocabulary]:
            raise BioseqlmError(f"the vocabulary lacks {', '.join(missing)}.")
        if len(self.vocabulary) > 256:
            raise BioseqlmError("a vocabulary holds at most 256 tokens.")

    @classmethod
    def for_alphabet(cls, alphabet: Alphabet, sentinels: int = 0) -> "Tokenizer":
        letters = LETTERS[alphabet]
        special = (cls.bos, cls.eos, cls.mask, *(f"{_SENTINEL}{number}>" for number in range(sentinels)))
        return cls(alphabet, (*letters.standard, letters.unknown, *letters.rare, *special))

    def __len__(self) -> int:
        return len(self.vocabulary)

    def encode(self, sequence: str) -> np.ndarray:
        """Token ids [L], one per residue of the cleaned sequence and none for its start or end."""
        return self.table[np.frombuffer(clean(sequence).letters, np.uint8)]

    def decode(self, tokens: np.ndarray) -> str:
        return "".join(self.vocabulary[token] for token in tokens)

    @cached_property
    def table(self) -> np.ndarray:
        """The token id of each upper-case ASCII code [256]."""
        table = np.full(256, self.unknown_id, np.uint8)
        for token_id, token in enumerate(self.vocabulary):
            if len(token) == 1 and "A" <= token <= "Z":
                table[ord(token)] = token_id
        for written, read in LETTERS[self.alphabet].synonyms:
            table[ord(written)] = table[ord(read)]
        return table

    def reverse_complement(self, tokens: np.ndarray) -> np.ndarray:
        # Indexing would widen a chromosome eightfold.
        return np.frombuffer(
            bytearray(tokens[::-1].astype(np.uint8).data).translate(self._complements.data), np.uint8
        )

    @cached_property
    def _complements(self) -> np.ndarray:
        complements = np.arange(256, dtype=np.uint8)
        for base, partner in ambiguous_dna_complement.items():
            complements[self.table[ord(base)]] = self.table[ord(partner)]
        return complements

    @cached_property
    def sentinel_ids(self) -> np.ndarray:
        """The tokens that number the hidden spans of a sequence."""
        return np.flatnonzero([token.startswith(_SENTINEL) for token in self.vocabulary])

    @property
    def bos_id(self) -> int:
        return self.vocabulary.index(self.bos)

    @property
    def eos_id(self) -> int:
        return self.vocabulary.index(self.eos)

    @property
    def mask_id(self) -> int:
        return self.vocabulary.index(self.mask)

    @property
    def unknown_id(self) -> int:
        return self.vocabulary.index(LETTERS[self.alphabet].unknown)

    @property
    def standard_ids(self) -> np.ndarray:
        """The ids of the 4 bases or 20 amino acids."""
        return self.table[list(LETTERS[self.alphabet].standard.encode())]

"""The standard genetic code, as the bases that may come next while a protein is written as DNA or RNA."""

from collections import defaultdict

import numpy as np
from Bio.Data.CodonTable import unambiguous_dna_by_name

from bioseqlm.sequences.tokenizer import Tokenizer

_CODE = unambiguous_dna_by_name["Standard"]
# Each translates back to the ambiguous amino acid. U and O have no codon in the standard code.
_AMBIGUOUS = {"NNN": "X", "RAY": "B", "SAR": "Z", "MTH": "J"}
WITHOUT_CODON = "UO"
STOP_CODONS = tuple(_CODE.stop_codons)


class Codons:
    def __init__(self, protein: Tokenizer, nucleotides: Tokenizer) -> None:
        self._next: dict[tuple[int, ...], np.ndarray] = defaultdict(lambda: np.zeros(len(nucleotides), bool))
        for codon, letter in (_CODE.forward_table | _AMBIGUOUS).items():
            if letter in protein.vocabulary:
                bases = nucleotides.encode(codon).tolist()
                for place, base in enumerate(bases):
                    self._next[protein.vocabulary.index(letter), *bases[:place]][base] = True

    @staticmethod
    def apply_to(source: Tokenizer, target: Tokenizer) -> bool:
        return source.alphabet == "protein" != target.alphabet

    def allowed(self, protein: np.ndarray, written: np.ndarray) -> np.ndarray:
        """Which tokens [vocabulary] may follow the bases that are `written`."""
        index = len(written) // 3
        return self._next[int(protein[index]), *written[3 * index :].tolist()]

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
        code = _CODE.forward_table | _AMBIGUOUS
        codons = [codon for codon, letter in code.items() if letter in protein.vocabulary]
        self.bases = np.stack([nucleotides.encode(codon) for codon in codons])  # [codons, 3]
        self.amino_acids = np.array([protein.vocabulary.index(code[codon]) for codon in codons])
        self._next: dict[tuple[int, ...], np.ndarray] = defaultdict(lambda: np.zeros(len(nucleotides), bool))
        for amino_acid, bases in zip(self.amino_acids.tolist(), self.bases.tolist(), strict=True):
            for place, base in enumerate(bases):
                self._next[amino_acid, *bases[:place]][base] = True

    @staticmethod
    def apply_to(source: Tokenizer, target: Tokenizer) -> bool:
        return source.alphabet == "protein" != target.alphabet

    def allowed(self, protein: np.ndarray, written: np.ndarray) -> np.ndarray:
        """Which tokens [vocabulary] may follow the bases that are `written`."""
        index = len(written) // 3
        return self._next[int(protein[index]), *written[3 * index :].tolist()]

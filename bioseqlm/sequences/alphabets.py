"""The three alphabets, and how to tell them apart from letter counts."""

from dataclasses import dataclass

import numpy as np

from bioseqlm.options import Alphabet


@dataclass(frozen=True)
class Letters:
    standard: str
    unknown: str
    rare: str  # IUPAC ambiguity codes and unusual residues
    synonyms: tuple[tuple[str, str], ...] = ()  # (as written, as read)


LETTERS: dict[Alphabet, Letters] = {
    "dna": Letters("ACGT", "N", "RYSWKMBDHV", (("U", "T"),)),
    "rna": Letters("ACGU", "N", "RYSWKMBDHV", (("T", "U"),)),
    "protein": Letters("ACDEFGHIKLMNPQRSTVWY", "X", "BZJUO"),
}
NAMES: dict[Alphabet, str] = {"dna": "DNA", "rna": "RNA", "protein": "protein"}

# A peptide such as GATTACA can be spelt in bases; one of this length practically cannot.
_LETTERS_TO_BE_SURE = 30


def guess_alphabet(letter_counts: np.ndarray) -> Alphabet | None:
    """The alphabet that counts per ASCII code [256] leave no doubt about, or None."""

    def count(letters: str) -> int:
        return int(letter_counts[list(letters.encode())].sum())

    # N and X fill the gaps of assemblies and masked sequences of either kind, so they say nothing.
    bases, ambiguous, protein_only = count("ACGTU"), count("RYSWKMBDHV"), count("EFILPQZJO")
    total = bases + ambiguous + protein_only
    if total >= _LETTERS_TO_BE_SURE and bases >= 0.9 * total:
        return "rna" if count("U") > count("T") else "dna"
    # About a third of a natural protein's letters are no IUPAC code for a base.
    if protein_only >= max(3, 0.05 * total):
        return "protein"
    return None

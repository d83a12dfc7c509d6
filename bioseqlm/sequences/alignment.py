"""Local alignment by Opal's SIMD Smith-Waterman, and what it takes for two sequences to be relatives."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyopal
from scoring_matrices import ScoringMatrix

from bioseqlm.sequences.alphabets import LETTERS
from bioseqlm.sequences.corpus import Corpus

LEAST_COVERAGE = 0.5  # of the shorter piece: any stretch of a piece's length has half of itself in one piece
_LONGEST_PIECE = 2000
_CHANCE_HITS = 0.01  # that one query may expect among all targets
_SCORE_PER_MATCH = 0.75  # about the least that relatives keep, after mismatches and gaps
_NEARLY_A_COPY = 0.75  # of a query's score with itself: a short peptide never beats chance, yet has relatives


@dataclass(frozen=True)
class Pieces:
    """Sequences cut to a length that is cheap to align, and sorted by it. Each is upper-case text."""

    texts: list[bytes]
    owners: np.ndarray  # the index of each piece's sequence
    starts: np.ndarray  # of each piece in its sequence
    lengths: np.ndarray
    is_protein: bool

    @classmethod
    def of(cls, corpus: Corpus, indices: np.ndarray) -> "Pieces":
        is_protein = corpus.tokenizer.alphabet == "protein"
        letters = LETTERS["protein" if is_protein else "dna"]
        spelling = np.full(256, ord(letters.unknown), np.uint8)
        spelling[corpus.tokenizer.standard_ids] = list(letters.standard.encode())
        pieces = [
            (spelling[corpus[index][start:stop]].tobytes(), index, start)
            for index in indices
            for start, stop in _even_cuts(len(corpus[index]))
        ]
        texts, owners, starts = zip(*sorted(pieces, key=lambda piece: len(piece[0])), strict=True)
        lengths = np.array(list(map(len, texts)))
        return cls(list(texts), np.array(owners), np.array(starts), lengths, is_protein)

    def strands(self, index: int) -> list[bytes]:
        text = self.texts[index]
        return [text] if self.is_protein else [text, text[::-1].translate(bytes.maketrans(b"ACGT", b"TGCA"))]


def _even_cuts(length: int) -> Iterator[tuple[int, int]]:
    count = math.ceil(length / _LONGEST_PIECE)
    return pairwise(length * number // count for number in range(count + 1))


class Candidate(NamedTuple):
    score: int
    strand: bytes  # of the query
    target: int


class Aligner:
    """With BLAST's default scores, whose chance distribution (lambda and K) is known."""

    def __init__(self, targets: Pieces) -> None:
        if targets.is_protein:
            self._opal = pyopal.Aligner("BLOSUM62", gap_open=12, gap_extend=1)
            self._lambda, self._k = 0.267, 0.041
        else:
            matrix = ScoringMatrix((np.diag([5, 5, 5, 5, 0]) - 3).tolist(), alphabet="ACGTN")
            self._opal = pyopal.Aligner(matrix, gap_open=7, gap_extend=2)
            self._lambda, self._k = 0.625, 0.41
        self._targets = pyopal.Database(targets.texts, self._opal.alphabet)
        self._lengths, self._residues = targets.lengths, int(targets.lengths.sum())
        self._own_scores = np.zeros(256)
        for letter in self._opal.scoring_matrix.alphabet:
            self._own_scores[ord(letter)] = max(0, self._opal.scoring_matrix[letter, letter])

    def candidates(self, query: bytes, among: np.ndarray) -> list[Candidate]:
        """The targets that score too well for chance. Threads may share this."""
        beats_chance = math.log(self._k * len(query) * self._residues / _CHANCE_HITS) / self._lambda
        own_score = self._own_scores[np.frombuffer(query, np.uint8)].sum()
        least = max(1, min(beats_chance, _NEARLY_A_COPY * own_score))
        results = self._opal.align(
            query, self._targets.extract(among.tolist()), mode="score", overflow="simple"
        )
        return [Candidate(hit.score, query, among[hit.target_index]) for hit in results if hit.score >= least]

    def reaches(self, candidate: Candidate, identity: float) -> bool:
        """Tracing an alignment is slow, and a shared motif or repeat is told by its score alone."""
        shorter = min(len(candidate.strand), self._lengths[candidate.target])
        is_possible = candidate.score >= _SCORE_PER_MATCH * identity * LEAST_COVERAGE * shorter
        return is_possible and self.trace(candidate.strand, candidate.target)[0] >= identity

    def trace(self, query: bytes, target: int) -> tuple[float, np.ndarray]:
        """The share of columns that match, or 0 if they cover too little; and the aligned residues [n, 2]."""
        (hit,) = self._opal.align(query, self._targets, mode="full", start=target, end=target + 1)
        columns = np.frombuffer(hit.alignment.encode(), "S1")
        advances = np.stack([columns != b"I", columns != b"D"], axis=1)
        pairs = np.add(advances.cumsum(0) - 1, [hit.query_start, hit.target_start])[advances.all(1)]
        is_covered = max(hit.coverage("query"), hit.coverage("target")) >= LEAST_COVERAGE
        return float(np.mean(columns == b"M")) if is_covered else 0.0, pairs

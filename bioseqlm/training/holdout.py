"""The parts of a corpus to train on, and the rest, set aside for validation."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from bioseqlm.errors import BioseqlmError, counted
from bioseqlm.sequences.corpus import Corpus, content_hash

_SHARE = 0.05
_MOST_RESIDUES = 200_000
_LONGEST_BLOCK = 10_000


@dataclass(frozen=True, eq=False)
class Spans:
    """Stretches of a corpus, without a copy of them."""

    corpus: Corpus
    starts: np.ndarray  # among the corpus's flat tokens
    lengths: np.ndarray

    @classmethod
    def whole(cls, corpus: Corpus) -> "Spans":
        return cls(corpus, corpus.offsets[:-1], corpus.lengths)

    def __getitem__(self, index: int | np.integer) -> np.ndarray:
        return self.corpus.tokens[self.starts[index] :][: self.lengths[index]]

    def __str__(self) -> str:
        return counted(self.residues, "residue")

    @property
    def residues(self) -> int:
        return int(self.lengths.sum())

    def place(self, crops: np.ndarray) -> np.ndarray:
        """Turn rows of (span, start, stop) into rows of (sequence, start, stop), in place."""
        sequences = np.searchsorted(self.corpus.offsets, self.starts, "right") - 1
        crops[:, 1:] += (self.starts - self.corpus.offsets[sequences])[crops[:, 0], None]
        crops[:, 0] = sequences[crops[:, 0]]
        return crops

    def sample(self, residues: int) -> Iterator[np.ndarray]:
        """A fixed random choice of spans, with at most so many residues in all."""
        for index in np.random.default_rng(0).permutation(len(self.starts)):
            if residues <= 0:
                return
            yield self[index][:residues]
            residues -= self.lengths[index]

    def count_copies_of(self, other: Corpus) -> int:
        """How many of the other's sequences are identical to a span."""
        candidates = np.flatnonzero(np.isin(self.lengths, other.lengths))
        checksums = self.checksums(candidates)
        matching = candidates[np.isin(checksums, [zlib.crc32(tokens.data) for tokens in other])]
        ours = {content_hash(self[index]) for index in matching}
        return sum(content_hash(tokens) in ours for tokens in other)

    def checksums(self, indices: np.ndarray | slice) -> np.ndarray:
        flat, starts, lengths = self.corpus.tokens.data, self.starts[indices], self.lengths[indices]
        parts = map(flat.__getitem__, map(slice, starts.data, (starts + lengths).data))
        return np.fromiter(map(zlib.crc32, parts), np.uint32, len(starts))


def hold_out(corpus: Corpus, context: int) -> tuple[Spans, Corpus]:
    """What to train on, and what to validate on. Identical sequences fall on one side, whatever the seed.

    A genome is cut into blocks first, so that no training crop overlaps a held-out base.
    """
    size = max(context, min(_LONGEST_BLOCK, int(_SHARE * len(corpus.tokens))))
    counts = -(-corpus.lengths // size)
    ordinals = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
    starts = np.repeat(corpus.offsets[:-1], counts) + ordinals * size
    blocks = Spans(corpus, starts, np.diff(starts, append=len(corpus.tokens)))
    _, examples, groups = np.unique(blocks.checksums(slice(None)), return_index=True, return_inverse=True)
    residues = np.bincount(groups, blocks.lengths)

    # Groups stand in the order of their checksums, which is as good as random. Oversized ones, such as
    # a much-repeated sequence, go last.
    wanted = min(_SHARE * len(corpus.tokens), _MOST_RESIDUES)
    order = np.argsort(residues.clip(min=wanted), kind="stable")
    usable = (group for group in order if (blocks[examples[group]] != corpus.tokenizer.unknown_id).any())
    chosen: list[int] = []
    # One usable group is always left to train on.
    for group, _ in pairwise(usable):
        chosen.append(group)
        if (wanted := wanted - residues[group]) <= 0:
            break
    if not chosen:
        raise BioseqlmError("There is too little sequence to hold any out. Add more, or give --valid.")
    held = np.isin(groups, chosen)
    validation = Corpus.of((blocks[index] for index in np.flatnonzero(held)), corpus.tokenizer)
    return Spans(corpus, starts[~held], blocks.lengths[~held]), validation

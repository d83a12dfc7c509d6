"""Many tokenised sequences in one flat array."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from tempfile import TemporaryFile

import numpy as np

from bioseqlm.errors import counted
from bioseqlm.sequences.tokenizer import Tokenizer

_CHUNK = 1 << 17


@dataclass(frozen=True, eq=False)
class Corpus:
    tokenizer: Tokenizer
    tokens: np.ndarray  # uint8 [residues], memory-mapped
    offsets: np.ndarray  # int64 [sequences + 1]

    @classmethod
    def of(cls, sequences: Iterable[np.ndarray], tokenizer: Tokenizer) -> "Corpus":
        return cls(tokenizer, *spool(sequence.tobytes() for sequence in sequences))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int | np.integer) -> np.ndarray:
        return self.tokens[self.offsets[index] : self.offsets[index + 1]]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[index] for index in range(len(self)))

    def __str__(self) -> str:
        return f"{counted(len(self), 'sequence')} ({counted(len(self.tokens), 'residue')})"

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def select(self, indices: Iterable[int]) -> "Corpus":
        return Corpus.of((self[index] for index in indices), self.tokenizer)

    def part(self, rows: slice) -> "Corpus":
        """Consecutive sequences, without a copy."""
        offsets = self.offsets[rows.start : rows.stop + 1]
        return Corpus(self.tokenizer, self.tokens[offsets[0] : offsets[-1]], offsets - offsets[0])

    def parts(self, residues: int) -> Iterator["Corpus"]:
        """All of it, in runs of whole sequences with up to so many residues, or else of one."""
        return (self.part(rows) for rows in runs(self.offsets, residues))

    def head(self, residues: int) -> "Corpus":
        """The first `residues`; the last sequence among them may be cut short."""
        tokens = self.tokens[:residues]
        return Corpus(
            self.tokenizer, tokens, np.append(self.offsets[self.offsets < len(tokens)], len(tokens))
        )

    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.offsets.tobytes())
        digest.update(self.tokens.data)
        return digest.hexdigest()

    def first_copies(self) -> np.ndarray:
        """For each sequence, the index of the first one that is identical to it."""
        first: dict[bytes, int] = {}
        indices = (first.setdefault(content_hash(sequence), index) for index, sequence in enumerate(self))
        return np.fromiter(indices, np.int64, len(self))

    def count_also_in(self, other: "Corpus") -> int:
        """How many of these sequences have an identical copy in `other`."""
        counts = Counter(map(content_hash, self))
        return sum(counts.pop(content_hash(sequence), 0) for sequence in other)


def runs(offsets: np.ndarray, size: int) -> Iterator[slice]:
    """Groups of the consecutive items that begin at `offsets`; each holds up to `size`, or one item."""
    start = 0
    while start < len(offsets) - 1:
        stop = max(start + 1, int(np.searchsorted(offsets, offsets[start] + size, "right")) - 1)
        yield slice(start, stop)
        start = stop


def content_hash(tokens: np.ndarray) -> bytes:
    return hashlib.blake2b(tokens.data, digest_size=16).digest()


def spool(sequences: Iterable[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """Flat bytes and offsets. The bytes live in an unnamed file, so they may outgrow memory."""
    with TemporaryFile(buffering=_CHUNK) as file:
        lengths = np.fromiter(map(file.write, sequences), np.int64)
        file.flush()
        flat = np.asarray(np.memmap(file, np.uint8, "r+")) if lengths.any() else np.empty(0, np.uint8)
    return flat, np.concatenate([[0], lengths.cumsum()])


def chunks(flat: np.ndarray) -> Iterator[np.ndarray]:
    """Views to work through, since numpy widens bytes eightfold to count them or index with them."""
    return (flat[start : start + _CHUNK] for start in range(0, len(flat), _CHUNK))


def byte_counts(flat: np.ndarray) -> np.ndarray:
    return sum((np.bincount(chunk, minlength=256) for chunk in chunks(flat)), np.zeros(256, np.int64))

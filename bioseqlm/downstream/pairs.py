"""A table of `source, target` pairs, read, checked and split."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bioseqlm.downstream.splits import SplitOptions, audit, complete_split, parse_split
from bioseqlm.errors import BioseqlmError, counted
from bioseqlm.options import Alphabet
from bioseqlm.sequences.codons import STOP_CODONS, Codons
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.sequences.encoding import encode_corpus
from bioseqlm.sequences.reading import ReadingOptions
from bioseqlm.sequences.tables import Table
from bioseqlm.sequences.tokenizer import Tokenizer

log = logging.getLogger(__name__)

LONGEST_UNALIGNED = 4096
_LARGEST_RATIO = 8


@dataclass(frozen=True)
class Pairs:
    sources: Corpus
    targets: Corpus

    def __len__(self) -> int:
        return len(self.sources)

    def select(self, indices: Iterable[int]) -> "Pairs":
        indices = list(indices)
        return Pairs(self.sources.select(indices), self.targets.select(indices))

    def head(self, residues: float) -> "Pairs":
        """The leading pairs with about so many target residues, and at least one."""
        return self.select(range(max(1, int(np.searchsorted(self.targets.offsets[1:], residues)))))


@dataclass(frozen=True)
class PairOptions:
    target_column: str | None
    target_alphabet: Alphabet | None


@dataclass(frozen=True)
class PairDataset:
    """`train` and `valid` are shuffled."""

    train: Pairs
    valid: Pairs
    test: Pairs
    audit: dict[str, Any]  # of the split, by its sources
    ratio: int  # of every target's length to its source's; 0 if there is no such whole number
    longest: int


def read_pairs(
    table: Table, tokenizer: Tokenizer, reading: ReadingOptions, pairing: PairOptions, splitting: SplitOptions
) -> PairDataset:
    id_column = table.optional_column("id", reading.id_column)
    target_column = table.column("target", pairing.target_column)
    split_column = table.optional_column("split", splitting.column)
    rows = list(table.rows())
    records = [table.record(row, id_column) for row in rows]
    answers = (
        record._replace(sequence=row.cells[target_column]) for record, row in zip(records, rows, strict=True)
    )
    sources, no_source = encode_corpus(records, table.source, tokenizer, reading.alphabet)
    try:
        targets, no_target = encode_corpus(
            answers, f"{table.source} (targets)", None, pairing.target_alphabet
        )
    except BioseqlmError as error:
        raise BioseqlmError(str(error).replace("--alphabet", "--target-alphabet")) from None
    places = [f"{table.source}, {record.place}" for record in records]
    if halves := no_source.keys() | no_target.keys():
        raise BioseqlmError(
            f"{places[min(halves)]}: the source or the target is empty. Fill or remove the row."
        )
    if Codons.apply_to(tokenizer, targets.tokenizer):
        targets = _without_stop_codons(sources, targets, table.source)

    ratio = int(targets.lengths[0] // sources.lengths[0])
    is_aligned = ratio <= _LARGEST_RATIO and np.array_equal(targets.lengths, ratio * sources.lengths)
    lengths = np.maximum(sources.lengths, targets.lengths)
    if not is_aligned and lengths.max() > LONGEST_UNALIGNED:
        raise BioseqlmError(
            f"{places[lengths.argmax()]}: {lengths.max():,} residues. Unless every target is the same "
            f"multiple of its source's length, the most is {LONGEST_UNALIGNED:,}. Cut or remove the row."
        )

    given = None
    if split_column is not None:
        given = [parse_split(row.cells[split_column], place) for row, place in zip(rows, places, strict=True)]
    split = complete_split(sources, given, None, table.source, splitting)
    train, valid, test = map(Pairs(sources, targets).select, (split.train, split.valid, split.test))
    leakage = audit(sources, split, splitting)
    return PairDataset(train, valid, test, leakage, ratio * is_aligned, int(lengths.max()))


def _without_stop_codons(sources: Corpus, targets: Corpus, name: str) -> Corpus:
    """A protein's final `*` is removed as it is read, so its codon goes too."""
    stops = {targets.tokenizer.encode(codon).tobytes() for codon in STOP_CODONS}
    has_stop = [
        len(target) == 3 * len(source) + 3 and target[-3:].tobytes() in stops
        for source, target in zip(sources, targets, strict=True)
    ]
    if any(has_stop):
        log.warning("%s: removed %s.", name, counted(sum(has_stop), "final stop codon"))
    return Corpus.of(
        (t[:-3] if stop else t for t, stop in zip(targets, has_stop, strict=True)), targets.tokenizer
    )

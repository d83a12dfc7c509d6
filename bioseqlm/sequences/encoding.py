"""Records become a corpus: cleaned, checked against the alphabet, and every change reported."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from bioseqlm.errors import BioseqlmError, check_choice, counted, first_few, shortened
from bioseqlm.options import Alphabet
from bioseqlm.progress import progress_bar
from bioseqlm.sequences.alphabets import LETTERS, NAMES, guess_alphabet
from bioseqlm.sequences.cleaning import Cleaned, clean
from bioseqlm.sequences.corpus import Corpus, byte_counts, chunks, spool
from bioseqlm.sequences.records import Record
from bioseqlm.sequences.tokenizer import Tokenizer

log = logging.getLogger(__name__)

# Valid as residues once cleaned, but more likely a missing value, an accession or a mutation.
_PLACEHOLDER = re.compile(
    r"na|nan|none|null|missing|unknown|not \w+|[a-z]{1,6}\d[a-z\d.-]{0,12}", re.IGNORECASE
)


@dataclass(frozen=True)
class Sequences:
    ids: list[str]
    descriptions: list[str]
    corpus: Corpus
    skipped: list[int]  # the indices, among all records, of the empty ones


def encode_records(
    records: Iterable[Record], source: str, tokenizer: Tokenizer | None, alphabet: Alphabet | None
) -> Sequences:
    """Tokenise with a model's `tokenizer`, or with a new one. `alphabet` overrides the detection."""
    ids: list[str] = []
    descriptions: list[str] = []

    def remembering() -> Iterator[Record]:
        for record in records:
            ids.append(record.id)
            descriptions.append(record.description)
            yield record

    corpus, skipped = encode_corpus(remembering(), source, tokenizer, alphabet)
    ids, descriptions = (
        [x for i, x in enumerate(texts) if i not in skipped] for texts in (ids, descriptions)
    )
    if repeated := [name for name, count in Counter(ids).items() if count > 1]:
        log.warning(
            "%s: repeated ids %s. Every record is kept; tell them apart by row.", source, first_few(repeated)
        )
    return Sequences(ids, descriptions, corpus, list(skipped))


def encode_corpus(
    records: Iterable[Record], source: str, tokenizer: Tokenizer | None, alphabet: Alphabet | None
) -> tuple[Corpus, dict[int, str]]:
    """As `encode_records`, but keeping no names, except those of the empty records by their index."""
    if alphabet is not None:
        check_choice("alphabet", alphabet, Alphabet)
    empty: dict[int, str] = {}
    removed: Counter[str] = Counter()
    doubtful: list[str] = []

    def cleaned_sequences() -> Iterator[bytes]:
        with progress_bar(f"Reading {source}", None) as bar:
            for index, record in enumerate(records):
                letters, gaps, final_stops = clean_record(record, source)
                if gaps or final_stops:
                    removed.update({"gap": gaps, "final stop": final_stops})
                if len(letters) < 20 and _PLACEHOLDER.fullmatch(record.sequence):
                    doubtful.append(f"{record.place}: {record.sequence}")
                if letters:
                    bar.update(len(letters))
                    yield letters
                else:
                    empty[index] = record.id or record.place

    flat, offsets = spool(cleaned_sequences())
    if not len(flat):
        raise BioseqlmError(f"{source} holds no sequence with a residue in it. Check the step that wrote it.")
    letter_counts = byte_counts(flat)
    tokenizer = _choose_tokenizer(alphabet or guess_alphabet(letter_counts), tokenizer, source)
    for chunk in chunks(flat):
        chunk.data[:] = chunk.tobytes().translate(tokenizer.table.tobytes())

    _report_changes(source, removed, letter_counts, tokenizer)
    if doubtful:
        log.warning("%s: read as residues, though they look like none: %s.", source, first_few(doubtful))
    if empty:
        log.warning(
            "%s: skipped %s: %s.", source, counted(len(empty), "empty record"), first_few([*empty.values()])
        )
    return Corpus(tokenizer, flat, offsets), empty


def clean_record(record: Record, source: str) -> Cleaned:
    try:
        return clean(record.sequence)
    except BioseqlmError as error:
        raise BioseqlmError(f"{source}, {record.place} ({shortened(record.id)!r}): {error}") from None


def _choose_tokenizer(found: Alphabet | None, tokenizer: Tokenizer | None, source: str) -> Tokenizer:
    if tokenizer is None:
        if found is None:
            raise BioseqlmError(
                f"{source}: cannot tell DNA, RNA or protein from its letters. Give --alphabet."
            )
        return Tokenizer.for_alphabet(found)
    if found is not None and (found == "protein") != (tokenizer.alphabet == "protein"):
        expected = NAMES[tokenizer.alphabet]
        raise BioseqlmError(
            f"{source} holds {NAMES[found]}, but the model reads {expected}. "
            f"If it really is {expected}, give --alphabet {tokenizer.alphabet}."
        )
    return tokenizer


def _report_changes(
    source: str, removed: Counter[str], letter_counts: np.ndarray, tokenizer: Tokenizer
) -> None:
    changes = [f"removed {counted(count, what)}" for what, count in removed.items() if count]
    unknown = LETTERS[tokenizer.alphabet].unknown
    foreign = [
        code
        for code in np.flatnonzero(letter_counts)
        if tokenizer.table[code] == tokenizer.unknown_id and chr(code) != unknown
    ]
    if foreign:
        total = int(letter_counts[foreign].sum())
        changes.append(f"read {counted(total, 'letter')} ({' '.join(map(chr, foreign))}) as {unknown}")
    if changes:
        log.warning("%s: %s.", source, "; ".join(changes))

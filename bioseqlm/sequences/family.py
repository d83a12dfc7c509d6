"""A wild type's homologues, laid against its positions, and the profile that they make."""

import logging

import numpy as np
from scoring_matrices import ScoringMatrix

from bioseqlm.errors import BioseqlmError, counted
from bioseqlm.progress import progress_bar
from bioseqlm.sequences.alignment import Aligner, Pieces
from bioseqlm.sequences.alphabets import LETTERS
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.sequences.encoding import encode_corpus
from bioseqlm.sequences.reading import ReadingOptions, read_records
from bioseqlm.sequences.records import Record
from bioseqlm.sequences.tokenizer import Tokenizer

log = logging.getLogger(__name__)

_GAP = 255
_MOST_HOMOLOGUES = 20_000
_MOST_GUIDES = 200
_PSEUDOCOUNTS = 10  # PSI-BLAST's weight for the substitution matrix, against the letters seen
_BLOSUM_UNIT = np.log(2) / 2  # half a bit


def read_family(path: str, wild_type: Corpus, reading: ReadingOptions) -> np.ndarray:
    """Tokens [homologues, positions of the wild type], with 255 for gaps. The wild type is the first."""
    records = list(read_records(path, reading, wild_type.tokenizer))
    corpus, empty = encode_corpus(
        (Record(x.id, "", x.sequence.replace("-", "").replace(".", ""), x.place) for x in records),
        path,
        wild_type.tokenizer,
        reading.alphabet,
    )
    columns = _columns(
        [record.sequence for index, record in enumerate(records) if index not in empty], corpus
    )
    rows = (
        _aligned_here(corpus, wild_type) if columns is None else _from_alignment(*columns, corpus, wild_type)
    )
    rows = np.unique(rows[(rows != _GAP).any(1)], axis=0)
    if not len(rows):
        raise BioseqlmError(f"{path} holds no sequence that aligns with the wild type. Check both files.")
    covered = (rows != _GAP).any(0).mean()
    how = "aligned here" if columns is None else "as aligned in the file"
    log.log(
        logging.INFO if covered > 0.8 else logging.WARNING,
        "%s: %s, %s, for %.0f%% of the wild type.",
        path,
        counted(len(rows), "distinct homologue"),
        how,
        100 * covered,
    )
    return np.vstack([wild_type[0], rows[(rows != wild_type[0]).any(1)]])


def log_profile(rows: np.ndarray, tokenizer: Tokenizer) -> np.ndarray:
    """Log-probabilities [positions, 256]; NaN for a token that is no standard letter."""
    letters = tokenizer.standard_ids
    # Henikoff's weights: each kind of letter in a column has one vote, which its holders share.
    weights, kinds = np.zeros(len(rows)), np.zeros(rows.shape[1])
    for letter in letters:
        kinds += (rows == letter).any(0)
    for letter in letters:
        holders = rows == letter
        weights += holders @ (1 / np.maximum(holders.sum(0) * kinds, 1))
    weights /= np.maximum(np.isin(rows, letters).sum(1), 1)
    counts = np.stack([weights @ (rows == letter) for letter in letters], axis=1) + 1e-12
    seen = counts / counts.sum(1, keepdims=True)
    # The family's diversity, and not its size, tells how much it knows; but never more than a column's depth.
    evidence = np.minimum(kinds.mean(), np.isin(rows, letters).sum(0))[:, None]
    mixed = evidence * seen + _PSEUDOCOUNTS * seen @ _substitutions(tokenizer)
    profile = np.full((rows.shape[1], 256), np.nan)
    profile[:, letters] = np.log(mixed / mixed.sum(1, keepdims=True))
    return profile


def _substitutions(tokenizer: Tokenizer) -> np.ndarray:
    """The chance [letters, letters] that a relative has the second letter in place of the first."""
    if tokenizer.alphabet != "protein":
        return np.full((4, 4), 0.1) + 0.6 * np.eye(4)
    matrix = ScoringMatrix.from_name("BLOSUM62").shuffle(LETTERS["protein"].standard)
    odds = np.exp(_BLOSUM_UNIT * np.array(matrix, float))
    # Odds times the background frequencies sum to 1 in every row, which tells those frequencies.
    return odds * np.linalg.solve(odds, np.ones(len(odds)))


def _columns(texts: list[str], corpus: Corpus) -> tuple[list[np.ndarray], int] | None:
    """The column of each residue of each sequence, and their number; None if they are not aligned.

    A residue that an A3M file has between the columns gets the column past the last.
    """
    if not any("-" in text for text in texts):
        return None
    codes = [np.frombuffer("".join(text.split()).removesuffix("*").encode(), np.uint8) for text in texts]
    is_ragged = len(set(map(len, codes))) > 1
    in_column = [(x < ord("a")) & (x != ord(".")) if is_ragged else np.ones(len(x), bool) for x in codes]
    if len(widths := {int(flags.sum()) for flags in in_column}) > 1:
        return None
    width = widths.pop()
    columns = [
        np.where(flags, flags.cumsum() - 1, width)[~np.isin(x, list(b"-."))]
        for x, flags in zip(codes, in_column, strict=True)
    ]
    return (columns, width) if np.array_equal(list(map(len, columns)), corpus.lengths) else None


def _from_alignment(columns: list[np.ndarray], width: int, corpus: Corpus, wild_type: Corpus) -> np.ndarray:
    """The wild type takes the columns of the row most like it, and where that ends, of the next ones."""
    places = np.full(len(wild_type[0]), width)
    for own, row, theirs, _ in _matches(corpus, wild_type, _MOST_GUIDES, both_strands=False):
        is_open = (places[own] == width) & ~np.isin(columns[row][theirs], places)
        places[own[is_open]] = columns[row][theirs[is_open]]
    rows = np.empty((len(corpus), len(places)), np.uint8)
    for index, tokens in enumerate(corpus):
        spread = np.full(width + 1, _GAP, np.uint8)
        spread[columns[index]], spread[width] = tokens, _GAP
        rows[index] = spread[places]
    return rows


def _aligned_here(corpus: Corpus, wild_type: Corpus) -> np.ndarray:
    rows: dict[int, np.ndarray] = {}
    for own, index, theirs, is_reversed in reversed(
        _matches(corpus, wild_type, _MOST_HOMOLOGUES, both_strands=True)
    ):
        tokens = corpus[index][theirs]
        row = rows.setdefault(index, np.full(len(wild_type[0]), _GAP, np.uint8))
        row[own] = corpus.tokenizer.reverse_complement(tokens)[::-1] if is_reversed else tokens
    if unrelated := len(corpus) - len(rows):
        log.warning(
            "Left out %s that align no better than by chance, or are past the best %d.",
            counted(unrelated, "homologue"),
            _MOST_HOMOLOGUES,
        )
    return np.array(list(rows.values()), np.uint8).reshape(len(rows), len(wild_type[0]))


def _matches(
    corpus: Corpus, wild_type: Corpus, most: int, both_strands: bool
) -> list[tuple[np.ndarray, int, np.ndarray, bool]]:
    """Best first for each piece of the wild type: its residues, a sequence, that one's, and the strand."""
    queries, targets = Pieces.of(wild_type, np.arange(1)), Pieces.of(corpus, np.arange(len(corpus)))
    aligner, matches = Aligner(targets), []
    with progress_bar("Aligning homologues", len(wild_type[0])) as bar:
        for piece, (start, length) in enumerate(zip(queries.starts, queries.lengths, strict=True)):
            strands = queries.strands(piece)[: 1 + both_strands]
            hits = [hit for x in strands for hit in aligner.candidates(x, np.arange(len(targets.owners)))]
            hits = sorted(hits, key=lambda hit: -hit.score)[:most]
            for hit in hits:
                own, theirs = aligner.trace(hit.strand, hit.target)[1].T
                is_reversed = hit.strand != strands[0]
                own = start + (length - 1 - own if is_reversed else own)
                matches.append(
                    (own, targets.owners[hit.target], theirs + targets.starts[hit.target], is_reversed)
                )
                bar.update(length / len(hits))
    return matches

"""Which sequences are relatives. The effort goes by the input's size, not the clock, so results repeat."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pandas as pd
from joblib import cpu_count
from scipy.cluster.hierarchy import DisjointSet

from bioseqlm.options import Alphabet
from bioseqlm.progress import progress_bar
from bioseqlm.sequences import mmseqs
from bioseqlm.sequences.alignment import Aligner, Candidate, Pieces
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.sequences.word_index import WordIndex

log = logging.getLogger(__name__)

MOST_RESIDUES = 10**8
DEFAULT_IDENTITY: dict[Alphabet, float] = {"protein": 0.3, "dna": 0.8, "rna": 0.8}

_LENGTH_RATIO = 1.3  # up to which all pairs are aligned; shared words find the fragments
_WORDS_SUFFICE = 0.6  # the identity from which related proteins share words, as related nucleotides do
_CELLS_IF_NEEDED = 2e12  # of alignment tables: about two minutes on two cores
_CELLS_OTHERWISE = 2e10
_MOST_CHECKED = 64  # of a query's best candidates


def clusters(corpus: Corpus, identity: float) -> np.ndarray:
    """A number for each sequence, counted in order from 0. Relatives share one, and so do theirs."""
    originals = corpus.first_copies()
    distinct = np.unique(originals)
    families = DisjointSet(distinct)
    pieces = Pieces.of(corpus, distinct)
    _search(pieces, pieces, identity, families.connected, families.merge)
    return pd.factorize(np.array([families[index] for index in originals]))[0]


def have_relatives(queries: Corpus, targets: Corpus, identity: float) -> np.ndarray:
    found = np.zeros(len(queries), bool)
    _search(
        Pieces.of(queries, np.arange(len(queries))),
        Pieces.of(targets, np.unique(targets.first_copies())),
        identity,
        lambda query, _: found[query],
        lambda query, _: found.put(query, True),
    )
    return found


def _search(
    queries: Pieces,
    targets: Pieces,
    identity: float,
    is_settled: Callable[[int, int], bool],
    link: Callable[[int, int], object],
) -> None:
    """Call `link` with related sequences. It takes no alignment to pass over a pair that `is_settled`."""
    starts, stops = _like_lengths(queries, targets)
    running = np.append(0.0, targets.lengths.cumsum())
    cells = queries.lengths @ (running[stops] - running[starts])
    needs_all_pairs = targets.is_protein and identity < _WORDS_SUFFICE
    if cells > (_CELLS_IF_NEEDED if needs_all_pairs else _CELLS_OTHERWISE):
        if needs_all_pairs and mmseqs.is_installed():
            log.info("Looking for relatives with MMseqs2.")
            for query, target in mmseqs.related_pieces(queries, targets, identity):
                link(queries.owners[query], targets.owners[target])
            return
        if needs_all_pairs:
            log.warning(
                "These are too many proteins to align in full, so relatives under about 50% identity "
                "may be missed. Install MMseqs2 to find them."
            )
        stops = starts
    aligner, words = Aligner(targets), WordIndex(targets)

    def candidates(query: int) -> list[Candidate]:
        found, alike = [], np.arange(starts[query], stops[query])
        for strand in queries.strands(query):
            among = np.union1d(alike, words.sharing_most(strand))
            found += aligner.candidates(strand, among[among != query] if queries is targets else among)
        return sorted(found, key=lambda candidate: -candidate.score)

    threads = ThreadPoolExecutor(cpu_count())
    try:
        with progress_bar("Looking for relatives", int(queries.lengths.sum())) as bar:
            results = threads.map(candidates, range(len(queries.owners)))
            for owner, length, found in zip(queries.owners, queries.lengths, results, strict=True):
                unsettled = (hit for hit in found if not is_settled(owner, targets.owners[hit.target]))
                for hit in islice(unsettled, _MOST_CHECKED):
                    if aligner.reaches(hit, identity):
                        link(owner, targets.owners[hit.target])
                bar.update(length)
    finally:
        threads.shutdown(cancel_futures=True)


def _like_lengths(queries: Pieces, targets: Pieces) -> tuple[np.ndarray, np.ndarray]:
    """Each query's range among the targets. Within one set, a pair is met from its shorter side only."""
    starts = np.searchsorted(targets.lengths, queries.lengths / _LENGTH_RATIO)
    stops = np.searchsorted(targets.lengths, queries.lengths * _LENGTH_RATIO, "right")
    return np.arange(1, len(stops) + 1) if queries is targets else starts, stops

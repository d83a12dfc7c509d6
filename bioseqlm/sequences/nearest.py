"""Each query's closest match among a set of sequences. It does not depend on the other queries."""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache
from joblib import cpu_count

from bioseqlm.sequences.alignment import Aligner, Pieces
from bioseqlm.sequences.corpus import Corpus, content_hash
from bioseqlm.sequences.libraries import mutated_positions
from bioseqlm.sequences.word_index import WordIndex

# Of like-length targets that one query is aligned with. Related proteins may share no word.
_RESIDUES_SEARCHED = {True: 400_000, False: 20_000}
_MOST_DIFFERENT = 0.4  # of the positions, for a query to be one of a library
_MOST_TRACED = 2  # of a query's best-scoring targets


class Match(NamedTuple):
    identity: float  # 0 if nothing aligns better than by chance
    target: int  # the index of its sequence
    pairs: np.ndarray  # [n, 2] aligned residues of the query and the target; none across strands


class _Library(NamedTuple):
    indices: np.ndarray  # of the variants that have the usual length
    by_site: np.ndarray  # their tokens [length, variants]
    first: np.ndarray
    distances: np.ndarray  # of each from the first


_NO_MATCH = Match(0.0, -1, np.empty((0, 2), np.int32))


class NearestSearch:
    def __init__(self, targets: Corpus) -> None:
        self._targets = targets
        self._recent: LRUCache[bytes, Match] = LRUCache(2**28, lambda match: match.pairs.nbytes + 300)

    def __call__(self, queries: Corpus) -> list[Match]:
        keys = [content_hash(tokens) for tokens in queries]
        found = {key: self._recent[key] for key in keys if key in self._recent}
        missing = {key: index for index, key in enumerate(keys) if key not in found}
        unaligned = []
        for key, index in missing.items():
            found[key] = self._among_variants(queries[index])
            if found[key] is _NO_MATCH:
                unaligned.append(index)
        if unaligned:
            pieces = Pieces.of(queries, np.array(unaligned))
            for owner, match in zip(pieces.owners, self._align(pieces), strict=True):
                found[keys[owner]] = max(found[keys[owner]], match, key=lambda match: match.identity)
        self._recent.update({key: found[key] for key in missing})
        return [found[key] for key in keys]

    def _among_variants(self, query: np.ndarray) -> Match:
        """In a library, all would align with all. Counting the differences is far quicker."""
        if (library := self._library) is None or len(query) != len(library.first):
            return _NO_MATCH
        # Only where the query differs from the first variant do the distances differ from that one's.
        sites = np.flatnonzero(query != library.first)
        if len(sites) > _MOST_DIFFERENT * len(query):
            return _NO_MATCH
        letters = library.by_site[sites]
        gains = (letters == query[sites, None]).sum(0) - (letters == library.first[sites, None]).sum(0)
        distances = library.distances - gains
        pairs = np.arange(len(query), dtype=np.int32)[:, None].repeat(2, axis=1)
        return Match(float(1 - distances.min() / len(query)), int(library.indices[distances.argmin()]), pairs)

    def _align(self, queries: Pieces) -> list[Match]:
        targets, aligner, words = self._index
        running = np.append(0, targets.lengths.cumsum())
        reach = _RESIDUES_SEARCHED[targets.is_protein] // 2

        def nearest(query: int) -> Match:
            middle = running[np.searchsorted(targets.lengths, queries.lengths[query])]
            alike = np.arange(*np.searchsorted(running[:-1], [middle - reach, middle + reach]))
            strands = queries.strands(query)
            hits = [
                hit
                for strand in strands
                for hit in aligner.candidates(strand, np.union1d(alike, words.sharing_most(strand)))
            ]
            best = _NO_MATCH
            for hit in sorted(hits, key=lambda hit: -hit.score)[:_MOST_TRACED]:
                identity, pairs = aligner.trace(hit.strand, hit.target)
                if identity > best.identity:
                    pairs = np.add(pairs, [queries.starts[query], targets.starts[hit.target]])
                    pairs = pairs.astype(np.int32) if hit.strand == strands[0] else _NO_MATCH.pairs
                    best = Match(identity, int(targets.owners[hit.target]), pairs)
            return best

        threads = ThreadPoolExecutor(cpu_count())
        try:
            return list(threads.map(nearest, range(len(queries.owners))))
        finally:
            threads.shutdown(cancel_futures=True)

    @cached_property
    def _index(self) -> tuple[Pieces, Aligner, WordIndex]:
        pieces = Pieces.of(self._targets, np.unique(self._targets.first_copies()))
        return pieces, Aligner(pieces), WordIndex(pieces)

    @cached_property
    def _library(self) -> _Library | None:
        if mutated_positions(self._targets) is None:
            return None
        lengths = self._targets.lengths
        indices = np.flatnonzero(lengths == int(np.median(lengths)))
        by_site = np.stack([self._targets[index] for index in indices], axis=1)
        return _Library(indices, by_site, by_site[:, 0], (by_site != by_site[:, :1]).sum(0))

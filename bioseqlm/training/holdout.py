"""Sets sequences aside for validation when the user gives none."""

import numpy as np

from bioseqlm.errors import BioseqlmError
from bioseqlm.sequences.corpus import Corpus, content_hash

_SHARE = 0.05
_MOST_RESIDUES = 200_000
_LONGEST_BLOCK = 10_000


def hold_out(corpus: Corpus, context: int) -> tuple[Corpus, Corpus]:
    """Training and validation corpora. Identical sequences fall on one side, whatever the seed.

    A genome is cut into blocks first, so that no training crop overlaps a held-out base.
    """
    size = max(context, min(_LONGEST_BLOCK, int(_SHARE * len(corpus.tokens))))
    blocks = [tokens[start : start + size] for tokens in corpus for start in range(0, len(tokens), size)]
    _, groups = np.unique([content_hash(block) for block in blocks], return_inverse=True)
    unknown = corpus.tokenizer.unknown_id
    known = np.bincount(groups, [np.count_nonzero(block != unknown) for block in blocks])

    usable = np.flatnonzero(known)
    if len(usable) < 2:
        raise BioseqlmError("There is too little sequence to hold any out. Add more, or give --valid.")

    # Groups stand in the order of their hashes, which is as good as random. Oversized ones, such as
    # a much-repeated sequence, go last.
    wanted = min(_SHARE * known.sum(), _MOST_RESIDUES)
    order = usable[np.argsort(known[usable].clip(min=wanted), kind="stable")]
    count = min(int(np.searchsorted(known[order].cumsum(), wanted)) + 1, len(order) - 1)
    held = np.isin(groups, order[:count])

    def side(chosen: np.ndarray) -> Corpus:
        return Corpus.of((blocks[index] for index in np.flatnonzero(chosen)), corpus.tokenizer)

    return side(~held), side(held)

"""A split on its own, to look at or to use with other programs."""

import logging
from contextlib import nullcontext
from os import PathLike

import numpy as np
import pandas as pd

from bioseqlm import options
from bioseqlm.downstream.dealing import SPLITS, draw_split
from bioseqlm.downstream.splits import SplitOptions
from bioseqlm.downstream.table_files import table_writer
from bioseqlm.errors import counted
from bioseqlm.options import Alphabet, StrPath
from bioseqlm.sequences.reading import ReadingOptions, SequenceSource, read_sequences

log = logging.getLogger(__name__)


def split(
    sequences: SequenceSource,
    output: StrPath | None = None,
    *,
    identity: float | None = None,
    seed: int = options.SEED,
    alphabet: Alphabet | None = None,
    sequence_column: str | None = None,
    id_column: str | None = None,
    force: bool = False,
) -> pd.DataFrame:
    """Deal sequences 80/10/10 into train, valid and test, with relatives on the same side.

    Variants of one sequence are split by the position or the number of their mutations.

    Args:
        sequences: A list of strings, or the path of a sequence file or table.
        output: A CSV or TSV file to save the result in.
        identity: From which sequences are relatives: by default 0.3 for proteins and 0.8 for nucleotides.
            With 1, the split is random, and only copies stay together.

    Returns:
        The columns `id`, `cluster` and `split`, in input order.
    """
    splitting = SplitOptions(seed, identity)
    inputs = [sequences] if isinstance(sequences, str | PathLike) else []
    with nullcontext() if output is None else table_writer(output, force, inputs) as write:
        read = read_sequences(sequences, None, ReadingOptions(alphabet, sequence_column, id_column))
        source, rng = str(*inputs) or "sequences", np.random.default_rng(splitting.seed)
        splits, clusters, origin = draw_split(read.corpus, None, splitting.identity, source, rng)
        table = pd.DataFrame({"id": read.ids, "cluster": clusters + 1, "split": SPLITS[splits]})
        if write is not None:
            write(table)
    sizes = ", ".join(f"{size:,} {name}" for name, size in zip(SPLITS, np.bincount(splits), strict=True))
    log.info("%s in %s (split: %s).", sizes, counted(clusters.max() + 1, "cluster"), origin)
    return table

"""An embedding file in two dimensions."""

import logging
import os

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from bioseqlm import options
from bioseqlm.analysis.results import results
from bioseqlm.downstream.numbers import is_missing, is_number, number_reader
from bioseqlm.errors import BioseqlmError, check_choice, check_seed, counted, first_few
from bioseqlm.inference.embedding_file import open_embeddings
from bioseqlm.options import Projection, StrPath
from bioseqlm.reports.maps import projection
from bioseqlm.sequences.reading import open_file
from bioseqlm.sequences.table_formats import labelled_fasta_table
from bioseqlm.sequences.tables import Key, Table

log = logging.getLogger(__name__)

_MOST_POINTS = {"pca": 1_000_000, "tsne": 100_000}
_TSNE_INPUTS = 50  # principal components
_MOST_NUMBERED_GROUPS = 10


def project(
    embeddings: StrPath,
    output: StrPath | None = None,
    *,
    method: Projection = options.PROJECTION,
    table: StrPath | None = None,
    color_by: str | None = None,
    id_column: str | None = None,
    seed: int = options.SEED,
    force: bool = False,
) -> pd.DataFrame:
    """Place each sequence of an embedding file in a plane. Rows for residues are averaged first.

    Args:
        output: A CSV file for the coordinates, or a PNG, SVG or PDF file for the picture. Both are written.
        method: "pca" keeps large distances, and "tsne" neighbourhoods.
        table: Its column `color_by`, by default `label`, colours the points. Rows are matched by `id`.

    Returns:
        `id`, `x` and `y` in the file's order, and the column that gave the colours.
    """
    check_choice("method", method, Projection)
    check_seed(seed)
    if color_by and table is None:
        raise BioseqlmError(f"Give the --table that has the column {color_by!r}.")
    with results(output, force, [embeddings, table]) as (write, draw), open_embeddings(embeddings) as stored:
        if not 3 <= len(stored) <= _MOST_POINTS[method]:
            raise BioseqlmError(
                f"{embeddings} has {counted(len(stored), 'sequence')}, and {method} takes from 3 to "
                f"{_MOST_POINTS[method]:,}. Embed another number of them."
            )
        texts = None if table is None else _column(os.fspath(table), color_by, id_column, stored.ids)
        is_pooled = stored.provenance["pool"] != "none"
        rows = np.array([(one if is_pooled else one.mean(0)).ravel() for one in stored])
        if not np.ptp(rows, axis=0).any():
            raise BioseqlmError(
                f"All the sequences in {embeddings} have the same embedding. Embed different ones."
            )
        pca = PCA(2 if method == "pca" else min(_TSNE_INPUTS, *rows.shape), random_state=seed % 2**32)
        points = pca.fit_transform(rows)
        names = [
            f"PC {n + 1} ({share:.0%} of the variance)"
            for n, share in enumerate(pca.explained_variance_ratio_)
        ]
        if method == "tsne":
            log.info("Running t-SNE on %s.", counted(len(rows), "sequence"))
            tsne = TSNE(perplexity=min(30, max(1, (len(rows) - 1) / 3)), random_state=seed % 2**32)
            points, names = tsne.fit_transform(points), ["t-SNE 1", "t-SNE 2"]
        result = pd.DataFrame({"id": stored.ids, "x": points[:, 0], "y": points[:, 1]})
        if texts is not None:
            result[f"input_{texts.name}" if texts.name in result else str(texts.name)] = texts
        write(result)
        draw(lambda: projection(points, names, None if texts is None else _as_colours(texts)))
    return result


def _column(path: str, name: str | None, id_column: str | None, ids: list[str]) -> pd.Series:
    """In the order of `ids`. A table without ids has those that `embed` gave its rows."""
    opened = open_file(path, Key("colour", (name or "label",)))
    table = opened if isinstance(opened, Table) else labelled_fasta_table(opened, path)
    column, id_index = table.column("colour", name or "label"), table.optional_column("id", id_column)
    entries = [(table.record(row, id_index).id, row.cells[column]) for row in table.rows()]
    if [key for key, _ in entries] == ids:
        return pd.Series([text or None for _, text in entries], name=table.headings[column])
    by_id = dict(entries)
    if torn := sorted({key for key, text in entries if by_id[key] != text}.intersection(ids)):
        raise BioseqlmError(
            f"{path} has different values for the ids {first_few(torn)}. Keep one row for each."
        )
    missing = [key for key in ids if key not in by_id]
    if len(missing) == len(ids):
        raise BioseqlmError(
            f"{path} has none of the ids {first_few(ids, 3)}. Name their column with --id-column."
        )
    if missing:
        log.warning("%s lacks %s, drawn in grey: %s.", path, counted(len(missing), "id"), first_few(missing))
    return pd.Series([by_id.get(key) or None for key in ids], name=table.headings[column])


def _as_colours(texts: pd.Series) -> pd.Series:
    """Numbers get a colour scale, unless they are so few that they name groups."""
    values = [text for text in texts.dropna().unique() if not is_missing(text)]
    if len(values) <= _MOST_NUMBERED_GROUPS or not all(map(is_number, values)):
        return texts
    return texts.fillna("").map(number_reader(values))

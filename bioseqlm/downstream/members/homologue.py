"""The labels of the nearest training sequence."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bioseqlm.downstream.loss import constant_outputs
from bioseqlm.downstream.members.member import RESIDUES_AT_ONCE, Rows
from bioseqlm.downstream.tasks import Labelled, Task
from bioseqlm.downstream.views import Views
from bioseqlm.progress import progress_bar
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.sequences.nearest import NearestSearch

_VOTE = 3.0  # added to the logit of the homologue's class; calibration rescales it


class TrainingSet:
    def __init__(self, task: Task, data: Labelled) -> None:
        self.task, self.data = task, data
        self.constant = constant_outputs(task, data)

    @cached_property
    def views(self) -> Labelled:
        """Shuffled anew, so that a leading part is not just the start of one chromosome."""
        views = Views(self.data.corpus, self.task).labelled(self.data)
        if views is self.data:
            return views
        has_label = np.add.reduceat(views.is_known, views.row_offsets[:-1]) > 0
        return views.select(np.random.default_rng(0).permutation(np.flatnonzero(has_label)))

    @cached_property
    def nearest(self) -> NearestSearch:
        return NearestSearch(self.views.corpus)

    def identities(self, queries: Corpus) -> np.ndarray:
        """Of each query to its nearest training sequence; for a long one, that of its closest stretch."""
        views, of_views = Views(queries, self.task), []
        with progress_bar("Aligning to the training set", len(views.corpus.tokens)) as bar:
            for part in views.corpus.parts(RESIDUES_AT_ONCE):
                of_views += [match.identity for match in self.nearest(part)]
                bar.update(len(part.tokens))
        identities = np.zeros(len(queries))
        np.maximum.at(identities, views.owners, of_views)
        return identities


@dataclass(frozen=True)
class Homologue:
    """Residues take their labels along the alignment. What has no homologue gets the constant guess."""

    source: TrainingSet

    def __call__(self, corpus: Corpus) -> Rows:
        task, rows = self.source.task, []
        for length, match in zip(corpus.lengths, self.source.nearest(corpus), strict=True):
            rows.append(np.full((length if task.per_residue else 1, len(task.targets)), np.nan))
            if match.identity:
                own, theirs = match.pairs.T if task.per_residue else (0, 0)
                rows[-1][own] = self.source.views.targets_of(match.target)[theirs]
        labels = task.learned(np.concatenate(rows))[:, :, None]
        pulls = _VOTE * (labels == np.arange(len(task.classes))) if task.classes else np.nan_to_num(labels)
        outputs = (self.source.constant + pulls).astype(np.float32)
        return np.split(outputs, np.cumsum([len(part) for part in rows[:-1]], dtype=int))

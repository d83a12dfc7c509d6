"""What a predictor's members read: stretches of bounded length, on one strand or both.

Members take each view for a sequence, so none of them has to know about chromosomes or strands.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby, islice

import numpy as np

from bioseqlm.downstream.tasks import Labelled, Task
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.sequences.windows import Window, windows

LONGEST_VIEW = 8192


class Views:
    def __init__(self, source: Corpus, task: Task) -> None:
        self._source, self._per_residue = source, task.per_residue
        self._directions = (1, -1) if task.both_strands else (1,)
        self._are_whole = not task.both_strands and source.lengths.max(initial=0) <= LONGEST_VIEW
        self.corpus = source if self._are_whole else Corpus.of(self._tokens(), source.tokenizer)

    @property
    def owners(self) -> np.ndarray:
        """The index of each view's sequence."""
        return np.repeat([index for index, _ in self._cuts()], len(self._directions))

    def labelled(self, data: Labelled) -> Labelled:
        """A view has its sequence's targets. A residue that two views share has its own in one."""
        if self._are_whole:
            return data
        targets = []
        for index, window in self._cuts():
            own = data.targets_of(index)
            if self._per_residue:
                margins = window.keep_start - window.start, window.stop - window.keep_stop
                own = own[window.keep_start : window.keep_stop]
                own = np.pad(own, (margins, (0, 0)), constant_values=np.nan)
            targets += [own[::direction] for direction in self._directions]
        return Labelled(self.corpus, np.concatenate(targets), self._per_residue)

    def joined(self, outputs: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """From each view's outputs to those of the sequences' rows, in order."""
        outputs = iter(outputs)
        if self._are_whole:
            yield from outputs
            return
        for index, cuts in groupby(self._cuts(), key=lambda cut: cut[0]):
            shares = []
            for _, window in cuts:
                strands = zip(self._directions, islice(outputs, len(self._directions)), strict=True)
                mean = np.mean([rows[::direction] for direction, rows in strands], axis=0)
                if self._per_residue:
                    yield mean[window.kept()]
                else:
                    shares.append(mean * (len(window.kept()) / len(self._source[index])))
            if shares:
                yield np.sum(shares, axis=0)

    def _cuts(self) -> Iterator[tuple[int, Window]]:
        for index, length in enumerate(self._source.lengths.tolist()):
            yield from ((index, window) for window in windows(length, LONGEST_VIEW, causal=False))

    def _tokens(self) -> Iterator[np.ndarray]:
        for index, window in self._cuts():
            tokens = self._source[index][window.start : window.stop]
            yield tokens
            if len(self._directions) == 2:
                yield self._source.tokenizer.reverse_complement(tokens)

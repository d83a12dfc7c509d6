"""How a sequence longer than a model's context is read: the one rule that every command uses."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np


class Window(NamedTuple):
    """The model reads residues `start:stop`, and answers for `keep_start:keep_stop` among them."""

    start: int
    stop: int
    keep_start: int
    keep_stop: int

    def kept(self) -> np.ndarray:
        """The indices of the kept residues, counted from the window's own start."""
        return np.arange(self.keep_start - self.start, self.keep_stop - self.start)


def windows(length: int, context: int, causal: bool) -> Iterator[Window]:
    """Windows that overlap by a quarter or more, and keep each residue exactly once, in order."""
    stride = context - context // 4
    start = keep_start = 0
    while start + context < length:
        if causal:
            # Placed without regard to the length, so that later residues never change earlier rows.
            next_start, keep_stop = start + stride, start + context
        else:
            next_start = min(start + stride, length - context)
            keep_stop = (next_start + start + context) // 2
        yield Window(start, start + context, keep_start, keep_stop)
        start, keep_start = next_start, keep_stop
    yield Window(start, length, keep_start, length)


def around(start: int, stop: int, length: int, context: int) -> tuple[int, int]:
    """The stretch of `context` residues, or of the site if that is longer, with the site in its middle."""
    size = min(length, max(context, stop - start))
    first = min(max(0, start - (size - (stop - start)) // 2), length - size)
    return first, first + size

"""What all pictures share."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import matplotlib


@contextmanager
def drawing() -> Iterator[None]:
    """Make and save figures within this, so that users' text stays text."""
    with warnings.catch_warnings(), matplotlib.rc_context():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        matplotlib.rcParams["text.parse_math"] = False  # an id may hold a $
        matplotlib.rcParams["svg.fonttype"] = "none"  # a browser has fonts for any script
        matplotlib.rcParams["axes.spines.top"] = matplotlib.rcParams["axes.spines.right"] = False
        yield

"""Progress bars on stderr, with rate and time left. Work that ends quickly shows none."""

import logging
import sys
from typing import Any

from tqdm import tqdm


def progress_bar(description: str, residues: int | None) -> tqdm:
    return _bar(description, total=residues, unit=" residues", unit_scale=True)


def share_bar(description: str, done: float = 0.0) -> tqdm:
    """For work whose size is known only as a share, from 0 to 1."""
    return _bar(
        description,
        total=1,
        initial=done,
        miniters=0,
        bar_format="{l_bar}{bar}| [{elapsed}<{remaining}{postfix}]",
    )


def _bar(description: str, **style: Any) -> tqdm:
    # A log file keeps every redraw, so it gets few.
    interval = 0.2 if sys.stderr.isatty() else 10.0
    return tqdm(
        desc=description,
        delay=max(1.0, interval),
        mininterval=interval,
        disable=not logging.getLogger("bioseqlm").isEnabledFor(logging.WARNING),
        smoothing=0.05,
        dynamic_ncols=True,
        leave=None,  # a bar inside another is cleared when it ends
        **style,
    )

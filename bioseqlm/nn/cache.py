"""What a causal model remembers between calls, so that it reads each token once."""

from collections.abc import Callable
from itertools import chain

import torch
from torch import Tensor, nn

from bioseqlm.nn.batch import Layout


class Cache:
    """Pass one cache to successive calls, each with the next tokens of the same sequences."""

    def __init__(self) -> None:
        self._histories: dict[nn.Module, list[Tensor]] = {}
        self._constants: dict[nn.Module, Tensor] = {}

    def extend(
        self, owner: nn.Module, rows: Tensor, layout: Layout, keep: int | None = None
    ) -> tuple[Tensor, Layout]:
        """Append `rows` [tokens, ...] to each sequence's history, and return all of it, packed.

        With `keep`, only so many of each sequence's last rows are remembered for the next call.
        """
        lengths = list(layout.lengths)
        if owner in self._histories:
            pairs = list(zip(self._histories[owner], rows.split(lengths), strict=True))
            rows = torch.cat(list(chain.from_iterable(pairs)))
            lengths = [old.shape[0] + new.shape[0] for old, new in pairs]
        histories = rows.split(lengths)
        self._histories[owner] = list(histories) if keep is None else [part[-keep:] for part in histories]
        return rows, Layout.of(lengths).to(rows.device)


def once(cache: Cache | None, owner: nn.Module, compute: Callable[[], Tensor]) -> Tensor:
    """For what depends on the source alone: with a cache, it is computed in the first call only."""
    if cache is None:
        return compute()
    if owner not in cache._constants:
        cache._constants[owner] = compute()
    return cache._constants[owner]

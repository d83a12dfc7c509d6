"""What a causal model remembers between calls, so that it reads each token once."""

from collections.abc import Callable

from torch import Tensor, nn

from bioseqlm.nn.batch import Layout


class Cache:
    """Pass one cache to successive calls, each with equally many next tokens of the same sequences."""

    def __init__(self) -> None:
        self._histories: dict[nn.Module, tuple[Tensor, int]] = {}  # a buffer, and how much of it is filled
        self._constants: dict[nn.Module, Tensor] = {}

    def extend(self, owner: nn.Module, rows: Tensor, layout: Layout) -> Tensor:
        """Append `rows` [tokens, ...] to the history, and return all of it: [sequences, length, ...]."""
        assert len(set(layout.lengths)) == 1, "cached sequences advance together"
        new = rows.unflatten(0, (len(layout.lengths), -1))
        buffer, start = self._histories.get(owner) or (new[:, :0], 0)
        end = start + new.shape[1]
        if end > buffer.shape[1]:
            buffer, full = new.new_empty(len(new), 2 * end, *new.shape[2:]), buffer
            buffer[:, :start] = full[:, :start]
        buffer[:, start:end] = new
        self._histories[owner] = buffer, end
        return buffer[:, :end]


def once(cache: Cache | None, owner: nn.Module, compute: Callable[[], Tensor]) -> Tensor:
    """For what depends on the source alone: with a cache, it is computed in the first call only."""
    if cache is None:
        return compute()
    if owner not in cache._constants:
        cache._constants[owner] = compute()
    return cache._constants[owner]

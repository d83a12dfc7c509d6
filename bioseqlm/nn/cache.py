"""What a causal model remembers between calls, so that it reads each token once."""

import torch
from torch import Tensor, nn

from bioseqlm.nn.batch import Layout


class Cache:
    """Pass one cache to successive calls, each with the next tokens of the same sequences."""

    def __init__(self) -> None:
        self._histories: dict[nn.Module, list[Tensor]] = {}

    def extend(self, owner: nn.Module, rows: Tensor, layout: Layout) -> tuple[Tensor, Layout]:
        """Append `rows` [tokens, ...] to each sequence's history. Returns all of it, packed."""
        histories = list(rows.split(layout.lengths))
        if owner in self._histories:
            histories = [torch.cat(parts) for parts in zip(self._histories[owner], histories, strict=True)]
        self._histories[owner] = histories
        return torch.cat(histories), Layout.of([len(history) for history in histories]).to(rows.device)

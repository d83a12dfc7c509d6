"""A depthwise convolution along each sequence. It hands a small model its codons and motifs."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from bioseqlm.nn.batch import Layout
from bioseqlm.nn.cache import Cache


class Convolution(nn.Module):
    def __init__(self, width: int, size: int, causal: bool) -> None:
        super().__init__()
        self.reach_back = size - 1 if causal else size // 2
        self.weight = nn.Parameter(torch.empty(width, 1, size, 1))
        nn.init.uniform_(self.weight, -(size**-0.5), size**-0.5)

    def forward(self, x: Tensor, layout: Layout, cache: Cache | None) -> Tensor:
        history = None if cache is None else cache.extend(self, x, layout)
        if history is None or history.shape[1] == layout.lengths[0]:
            return self._convolve(x, layout)
        # A few new tokens are not worth setting up a convolution for.
        size = self.weight.shape[2]
        reach = layout.lengths[0] + size - 1
        recent = functional.pad(history[:, -reach:], (0, 0, max(0, reach - history.shape[1]), 0))
        return (recent.unfold(1, size, 1) * self.weight.flatten(1)).sum(-1).flatten(0, 1)

    def _convolve(self, x: Tensor, layout: Layout) -> Tensor:
        width, _, size, _ = self.weight.shape
        # Rows of zeros between the sequences keep each out of its neighbours' reach.
        rows = torch.arange(len(x), device=x.device) + layout.owners * (size - 1)
        spaced = x.new_zeros(len(x) + len(layout.lengths) * (size - 1), width)
        spaced.index_copy_(0, rows + self.reach_back, x)
        # As a channels-last image in fp32 it is 3x faster than conv1d; the bf16 backward is slower still.
        with torch.autocast(x.device.type, enabled=False):
            image = spaced[None, :, None].permute(0, 3, 1, 2)
            output = functional.conv2d(image, self.weight, groups=width)
        return output.permute(0, 2, 3, 1).flatten(0, 2).index_select(0, rows)

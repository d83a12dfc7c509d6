"""The residual add and the norm after it, as one step."""

import torch
from torch import Tensor, nn

from bioseqlm.nn.config import StackConfig
from bioseqlm.nn.kernels import kernels_for


class AddNorm(nn.Module):
    """`for_products` says that only matrix products read the result, so it may take their precision."""

    def __init__(self, config: StackConfig, for_products: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(config.width))
        self.bias = (
            nn.Parameter(torch.zeros(config.width)) if config.bias and config.norm == "layer" else None
        )
        self.centred = config.norm == "layer"
        self.eps = config.norm_eps
        self.for_products = for_products
        self.output_dtype: torch.dtype | None = None  # by default, the stream's

    def forward(self, stream: Tensor, update: Tensor | None) -> tuple[Tensor, Tensor]:
        """The sum, and its normalised copy: both [tokens, width]."""
        dtype = self.output_dtype or stream.dtype
        is_fusable = self.centred and stream.dtype == torch.float32
        if is_fusable and update is not None and (kernels := kernels_for(update)):
            return kernels.add_norm(stream, update, self.weight, self.bias, self.eps, dtype)
        total = stream if update is None else stream + update
        if self.centred:
            return total, torch.layer_norm(total, self.weight.shape, self.weight, self.bias, self.eps).to(
                dtype
            )
        return total, torch.rms_norm(total, self.weight.shape, self.weight, self.eps).to(dtype)

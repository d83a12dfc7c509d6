"""The shape and mechanisms of a stack of blocks."""

from dataclasses import dataclass

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from bioseqlm.errors import BioseqlmError
from bioseqlm.settings import STRICT


@dataclass(frozen=True, kw_only=True)
class StackConfig:
    __pydantic_config__ = STRICT

    layers: PositiveInt
    width: PositiveInt
    heads: PositiveInt
    feedforward_width: PositiveInt
    convolution_size: NonNegativeInt = 0  # of a depthwise convolution in each block; 0 for none
    bias: bool = True
    norm_eps: PositiveFloat = 1e-5
    rotary_base: PositiveFloat = 10_000.0

    def __post_init__(self) -> None:
        if self.width % (2 * self.heads):
            raise BioseqlmError(
                f"a width of {self.width} does not split into {self.heads} heads of even size. "
                "Make the width a multiple of twice the heads."
            )

    @property
    def head_size(self) -> int:
        return self.width // self.heads

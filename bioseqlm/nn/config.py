"""The shape and mechanisms of a stack of blocks. docs/pretraining.md describes each key."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from bioseqlm.errors import BioseqlmError
from bioseqlm.settings import STRICT

Rate = Annotated[float, Field(ge=0, lt=1)]

# Several times those of the largest published models.
_LARGEST = {
    "layers": 512,
    "decoder_layers": 512,
    "width": 32_768,
    "heads": 512,
    "head_width": 2048,
    "feedforward_width": 131_072,
    "convolution_size": 1025,
    "context": 2**22,
    "aligned_ratio": 64,
}


@dataclass(frozen=True, kw_only=True)
class StackConfig:
    __pydantic_config__ = STRICT

    layers: PositiveInt
    width: PositiveInt
    heads: PositiveInt
    feedforward_width: PositiveInt
    context: Annotated[int, Field(ge=4)]  # residues read at once, beside the start and end tokens
    head_width: Annotated[int, Field(gt=0, multiple_of=2)] | None = None  # by default, width / heads
    convolution_size: NonNegativeInt = 0  # of a depthwise convolution in each block; 0 for none
    positions: Literal["rotary", "learned", "sinusoidal", "distance-bias"] = "rotary"
    activation: Literal["gelu", "gelu-tanh", "relu", "swiglu"] = "gelu"
    norm: Literal["layer", "rms"] = "layer"
    norm_place: Literal["before", "after"] = "before"
    input_norm: bool = False
    bias: bool = True
    dropout: Rate = 0.0
    norm_eps: PositiveFloat = 1e-5
    rotary_base: PositiveFloat = 10_000.0

    def __post_init__(self) -> None:
        for name, most in _LARGEST.items():
            if (size := getattr(self, name, None) or 0) > most:
                raise BioseqlmError(f"{name} cannot be {size:,}. The limit is {most:,}.")
        if self.width % (2 if self.head_width else 2 * self.heads):
            raise BioseqlmError(
                f"a width of {self.width} does not split into {self.heads} heads of even size. "
                "Make the width a multiple of twice the heads."
            )

    @property
    def head_size(self) -> int:
        return self.head_width or self.width // self.heads

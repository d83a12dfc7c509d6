"""A model's architecture, as mechanisms. No family of models is named here."""

from dataclasses import dataclass
from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from bioseqlm.nn.config import Rate, StackConfig
from bioseqlm.options import ObjectiveName

Architecture = Literal["encoder", "decoder", "encoder-decoder"]
ARCHITECTURES: dict[ObjectiveName, Architecture] = {
    "masked": "encoder",
    "causal": "decoder",
    "denoise": "encoder-decoder",
}


@dataclass(frozen=True, kw_only=True)
class ModelConfig(StackConfig):
    architecture: Architecture = "encoder"
    # "dense" puts a dense layer, GELU and norm before the projection; with "none" a model only embeds.
    head: Literal["linear", "dense", "none"] = "linear"
    tied_embeddings: bool = False
    scaled_embeddings: bool = False  # by the root of the width
    # Above 0, <mask> embeds as zero and the rest is rescaled as by a dropout of this rate.
    token_dropout: Rate = 0.0

    # The rest concerns encoder-decoders only.
    decoder_layers: PositiveInt | None = None  # by default, as many as the encoder has
    # Whether the decoder writes only the hidden spans, each after its sentinel, or the whole sequence.
    denoising: Literal["sentinels", "infilling"] = "sentinels"
    # Above 0, each source residue stands for so many target residues, and the decoder is told which.
    aligned_ratio: NonNegativeInt = 0

    @property
    def objective(self) -> ObjectiveName:
        return next(name for name, kind in ARCHITECTURES.items() if kind == self.architecture)

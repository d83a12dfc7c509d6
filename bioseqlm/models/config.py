"""A model's architecture, as mechanisms. No family of models is named here."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from bioseqlm.nn.config import StackConfig


@dataclass(frozen=True, kw_only=True)
class ModelConfig(StackConfig):
    architecture: Literal["encoder", "decoder"] = "encoder"
    context: Annotated[int, Field(ge=4)]  # residues read at once, beside the start and end tokens
    # "dense" puts a dense layer, GELU and norm before the projection; with "none" a model only embeds.
    head: Literal["linear", "dense", "none"] = "linear"
    tied_embeddings: bool = False
    # Above 0, <mask> embeds as zero and the rest is rescaled as by a dropout of this rate.
    token_dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0

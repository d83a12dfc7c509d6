"""Choices and defaults that the functions and the command line share. Importing this is instant."""

from os import PathLike
from typing import Final, Literal

StrPath = str | PathLike[str]

Alphabet = Literal["dna", "rna", "protein"]
Precision = Literal["auto", "fp32", "bf16"]
Pool = Literal["none", "mean", "max"]
ObjectiveName = Literal["masked", "causal", "denoise"]
Method = Literal["auto", "probe", "full"]
TaskName = Literal["classification", "regression", "residue-classification", "residue-regression"]

DEVICE: Final = "auto"
PRECISION: Final = "auto"
POOL: Final = "none"
METHOD: Final = "auto"
CONFIG: Final = "auto"
SEED: Final = 0
MINUTES: Final = 10.0
FINETUNE_EPOCHS: Final = 10
DEMO_MINUTES: Final = 3.0

"""Choices and defaults that the functions and the command line share. Importing this is instant."""

from os import PathLike
from typing import Final, Literal

StrPath = str | PathLike[str]

Alphabet = Literal["dna", "rna", "protein"]
Precision = Literal["auto", "fp32", "bf16"]
Pool = Literal["none", "mean", "max"]
ObjectiveName = Literal["masked", "causal", "denoise"]
Method = Literal["auto", "probe", "lora", "full"]
TaskName = Literal[
    "classification",
    "multi-label",
    "regression",
    "residue-classification",
    "residue-multi-label",
    "residue-regression",
]
ScoringMethod = Literal["auto", "masked-marginals", "wildtype-marginals", "pseudo-likelihood", "likelihood"]
AttentionKind = Literal["self", "decoder", "cross"]
EsmPart = Literal["mean", "per_tok", "bos", "contacts"]
Projection = Literal["pca", "tsne"]
ClassWeights = Literal["auto", "none", "balanced"]
BaselineChoice = Literal["auto", "cheap", "all", "word2vec", "cnn", "rnn", "untrained"]

DEVICE: Final = "auto"
PRECISION: Final = "auto"
POOL: Final = "none"
METHOD: Final = "auto"
BASELINES: Final = "auto"
CLASS_WEIGHTS: Final = "auto"
PROJECTION: Final = "pca"
ATTENTION_KIND: Final = "self"
ESM_TRUNCATION: Final = 1022
CONFIG: Final = "auto"
SEED: Final = 0
MINUTES: Final = 10.0
FINETUNE_EPOCHS: Final = 10
DEMO_MINUTES: Final = 3.0

"""The masked encoder and the causal decoder: an embedding, a stack and a head."""

import hashlib
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bioseqlm.errors import BioseqlmError
from bioseqlm.models.config import ModelConfig
from bioseqlm.nn.batch import PackedBatch
from bioseqlm.nn.cache import Cache
from bioseqlm.nn.linear import Linear
from bioseqlm.nn.stack import Stack
from bioseqlm.sequences.tokenizer import Tokenizer


class TokenHead(nn.Module):
    """From final states to logits over the vocabulary."""

    def __init__(self, config: ModelConfig, vocabulary_size: int) -> None:
        super().__init__()
        dense = config.head == "dense"
        self.dense = Linear(config.width, config.width, config.bias, gelu=True) if dense else nn.Identity()
        self.norm = nn.LayerNorm(config.width, config.norm_eps, bias=config.bias) if dense else nn.Identity()
        self.weight = None if config.tied_embeddings else _token_vectors(vocabulary_size, config.width, 0.02)
        self.bias = nn.Parameter(torch.zeros(vocabulary_size))

    def forward(self, states: Tensor, embedding: Tensor) -> Tensor:
        weight = embedding if self.weight is None else self.weight
        return functional.linear(self.norm(self.dense(states).to(states.dtype)), weight, self.bias)


class LanguageModel(nn.Module):
    """An encoder sees the whole sequence; a decoder is the same model with causal attention."""

    def __init__(self, config: ModelConfig, tokenizer: Tokenizer, name: str = "unnamed") -> None:
        super().__init__()
        self.config = config
        self.tokenizer = tokenizer
        self.name = name
        scale = config.width**-0.5 if config.tied_embeddings else 1.0
        self.embedding = _token_vectors(len(tokenizer), config.width, scale)
        self.stack = Stack(config, self.causal)
        self.head = None if config.head == "none" else TokenHead(config, len(tokenizer))

    @classmethod
    def new(cls, config: ModelConfig, tokenizer: Tokenizer, seed: int) -> "LanguageModel":
        """An untrained model. The caller's random state is left alone."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return cls(config, tokenizer, "a new model")

    @property
    def causal(self) -> bool:
        return self.config.architecture == "decoder"

    def pack(self, sequences: Sequence[np.ndarray]) -> PackedBatch:
        """A batch of encoded sequences, each between a start and an end token."""
        return PackedBatch.pack(sequences, self.tokenizer.bos_id, self.tokenizer.eos_id)

    def forward(self, batch: PackedBatch, rows: Tensor | None = None, cache: Cache | None = None) -> Tensor:
        """Logits [tokens, vocabulary], or those at `rows` only."""
        if self.head is None:
            raise BioseqlmError(f"{self.name} has no language-model head, so it can embed but not score.")
        (states,) = self.hidden_states(batch, [self.config.layers], cache)
        return self.head(states if rows is None else states[rows], self.embedding)

    def hidden_states(
        self, batch: PackedBatch, layers: Sequence[int], cache: Cache | None = None
    ) -> list[Tensor]:
        """The states [tokens, width] after each of `layers`, from 0 (the embedding) to the last."""
        x = functional.embedding(batch.tokens, self.embedding)
        if self.config.token_dropout:
            visible = (batch.tokens != self.tokenizer.mask_id).to(x.dtype)
            x = x * (visible * (1 - self.config.token_dropout) / batch.layout.mean(visible))[:, None]
        return self.stack(x, batch.layout, layers, cache=cache)

    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

    def fingerprint(self) -> str:
        """A SHA-256 of the weights: the same wherever the model was loaded from."""
        digest = hashlib.sha256()
        for _, tensor in sorted(self.state_dict().items()):
            digest.update(tensor.to("cpu", torch.float32).contiguous().numpy().data)
        return digest.hexdigest()


def _token_vectors(count: int, width: int, scale: float) -> nn.Parameter:
    # Not nn.Embedding: its normal_ takes seconds of imports on the meta device, where loading builds.
    return nn.Parameter(torch.empty(count, width).uniform_(-scale * 3**0.5, scale * 3**0.5))

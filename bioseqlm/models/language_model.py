"""The three architectures: an embedding, one stack or two, and a head."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bioseqlm.errors import BioseqlmError
from bioseqlm.models.config import ModelConfig
from bioseqlm.nn.batch import PackedBatch
from bioseqlm.nn.cache import Cache, once
from bioseqlm.nn.linear import Linear
from bioseqlm.nn.stack import Stack
from bioseqlm.sequences.codons import Codons
from bioseqlm.sequences.groups import group_count
from bioseqlm.sequences.ngram import NGram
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
    """An encoder sees the whole sequence, and a decoder is the same model with causal attention.

    An encoder-decoder embeds with its `stack`, as they do, and predicts with a second one. Once
    fine-tuned on pairs it is a translator, whose decoder has a `target_tokenizer` of its own.
    """

    def __init__(
        self,
        config: ModelConfig,
        tokenizer: Tokenizer,
        name: str = "unnamed",
        target_tokenizer: Tokenizer | None = None,
    ) -> None:
        super().__init__()
        self.config = config
        self.tokenizer = tokenizer
        self.target_tokenizer = target_tokenizer
        self.name = name
        self.baseline: NGram | None = None  # counted on the sequences that the model was pretrained on
        # From attention to contacts: a weight for each head of each layer, and then a bias.
        self.contact_weights: np.ndarray | None = None
        scale = config.width**-0.5 if config.tied_embeddings or config.scaled_embeddings else 1.0
        self.embedding = _token_vectors(len(tokenizer), config.width, scale)
        self.stack = Stack(config, self.causal)
        self.head = None if config.head == "none" else TokenHead(config, len(self.output_tokenizer))

        self.decoder = self.target_embedding = self.alignment = self.group_head = None
        if config.architecture == "encoder-decoder":
            shape = replace(config, layers=config.decoder_layers or config.layers)
            self.decoder = Stack(shape, causal=True, cross_attention=True)
        if target_tokenizer is not None:
            self.target_embedding = _token_vectors(len(target_tokenizer), config.width, scale)
        if config.aligned_ratio:
            self.alignment = Linear(config.width, config.aligned_ratio * config.width, config.bias)
        # From the encoder's states to each residue's group, such as its codon, given the source alone.
        if groups := group_count(self.output_tokenizer, config.aligned_ratio):
            self.group_head = nn.Linear(config.width, groups)

    @classmethod
    def new(
        cls, config: ModelConfig, tokenizer: Tokenizer, seed: int, target_tokenizer: Tokenizer | None = None
    ) -> "LanguageModel":
        """An untrained model. The caller's random state is left alone."""
        with torch.device("meta"):
            size = 4 * cls(config, tokenizer, target_tokenizer=target_tokenizer).parameter_count()
        if size > (memory := os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")):
            raise BioseqlmError(
                f"The weights of this model would take {size / 1e9:,.0f} GB, and the machine has "
                f"{memory / 1e9:,.0f} GB of memory. Make it smaller."
            )
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return cls(config, tokenizer, "a new model", target_tokenizer)

    @property
    def causal(self) -> bool:
        """Whether a residue's embedding is blind to later ones."""
        return self.config.architecture == "decoder"

    @property
    def predicts_next(self) -> bool:
        return self.config.architecture != "encoder"

    @property
    def output_tokenizer(self) -> Tokenizer:
        return self.target_tokenizer or self.tokenizer

    @property
    def writes_codons(self) -> bool:
        is_coding = Codons.apply_to(self.tokenizer, self.output_tokenizer)
        return is_coding and self.config.aligned_ratio in (0, 3)

    @property
    def source_context(self) -> int:
        """The source residues that an aligned translator reads at once. Learned positions end."""
        is_bounded = self.config.positions == "learned"
        return self.config.context // (max(1, self.config.aligned_ratio) if is_bounded else 1)

    def pack(self, sequences: Sequence[np.ndarray], *, targets: bool = False) -> PackedBatch:
        """A batch of encoded sequences, each between a start and an end token."""
        tokenizer = self.output_tokenizer if targets else self.tokenizer
        return PackedBatch.pack(sequences, tokenizer.bos_id, tokenizer.eos_id)

    def forward(
        self,
        batch: PackedBatch,
        rows: Tensor | None = None,
        cache: Cache | None = None,
        source: PackedBatch | None = None,
        encoded: Tensor | None = None,
    ) -> Tensor:
        """Logits [tokens, vocabulary], or those at `rows` only.

        An encoder-decoder's encoder reads `source`, unless it is `encoded` already, and its decoder `batch`.
        """
        head = self._language_head()
        embedding = self.embedding if self.target_embedding is None else self.target_embedding
        if self.decoder is None:
            states = self.final_states(batch, cache)
        else:
            assert source is not None, "an encoder-decoder needs a source"
            if encoded is None:
                encoded = once(cache, self.stack, lambda: self.final_states(source))
            x = self._embed(batch.tokens, embedding)
            if (alignment := self.alignment) is not None:
                hints = once(cache, alignment, lambda: alignment(encoded).reshape(-1, self.config.width))
                x = x + functional.embedding(source.aligned_rows(batch, self.config.aligned_ratio), hints)
            depth = len(self.decoder.blocks)
            (states,) = self.decoder(x, batch.layout, [depth], (encoded, source.layout), cache)
        return head(states if rows is None else states.index_select(0, rows), embedding)

    def logits_at(self, batch: PackedBatch, only: Tensor) -> Tensor:
        """An encoder's logits at one row of each sequence. The last layer computes no other."""
        (states,) = self.hidden_states(batch, [self.config.layers], only=only)
        return self._language_head()(states, self.embedding)

    def final_states(self, batch: PackedBatch, cache: Cache | None = None) -> Tensor:
        return self.hidden_states(batch, [self.config.layers], cache)[0]

    def hidden_states(
        self,
        batch: PackedBatch,
        layers: Sequence[int],
        cache: Cache | None = None,
        only: Tensor | None = None,
    ) -> list[Tensor]:
        """The states [tokens, width] after each of `layers`, from 0 (the embedding) to the last."""
        x = self._embed(batch.tokens, self.embedding)
        if self.config.token_dropout:
            visible = (batch.tokens != self.tokenizer.mask_id).to(x.dtype)
            x = x * (visible * (1 - self.config.token_dropout) / batch.layout.mean(visible))[:, None]
        return self.stack(x, batch.layout, layers, cache=cache, only=only)

    def _language_head(self) -> TokenHead:
        if self.head is None:
            raise BioseqlmError(f"{self.name} has no language-model head, so it can embed but not score.")
        return self.head

    def _embed(self, tokens: Tensor, embedding: Tensor) -> Tensor:
        x = functional.embedding(tokens, embedding)
        return x * self.config.width**0.5 if self.config.scaled_embeddings else x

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

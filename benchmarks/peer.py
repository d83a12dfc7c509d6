"""A transformers model, trained as a careful user would: AdamW, SDPA, and batches of like lengths.

It is ESM for a masked task and LLaMA for a causal one. It gets our crops, strands and schedule, with the
usual 15% of masks, and `bioseqlm.evaluate` asks it the same questions.
"""

import time
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import EsmConfig, EsmForMaskedLM, LlamaConfig, LlamaForCausalLM

from bioseqlm.models.config import ARCHITECTURES, ModelConfig
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.nn.batch import PackedBatch
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.sequences.tokenizer import Tokenizer
from bioseqlm.training.config import TrainingConfig
from bioseqlm.training.holdout import Spans
from bioseqlm.training.objectives import Example, PretrainingObjective, TrainingBatch

# Without these instructions, training in bf16 is many times slower than in fp32.
USES_BF16 = torch.cpu._is_avx512_bf16_supported()
BATCH_TOKENS = 2048


class Shape(NamedTuple):
    layers: int
    width: int

    def __str__(self) -> str:
        return f"{self.layers} x {self.width}"

    def config(self, objective: str) -> ModelConfig:
        """The peer's architecture, in our terms."""
        esm = {"feedforward_width": 4 * self.width, "head": "dense", "tied_embeddings": True}
        llama = {"feedforward_width": 2 * self.width, "activation": "swiglu", "norm": "rms", "bias": False}
        return ModelConfig(
            architecture=ARCHITECTURES[objective],
            layers=self.layers,
            width=self.width,
            heads=self.width // 32,
            context=256,
            **(esm if objective == "masked" else llama),
        )


class Peer(LanguageModel):
    def __init__(self, config: ModelConfig, tokenizer: Tokenizer) -> None:
        nn.Module.__init__(self)
        self.config, self.tokenizer, self.name = config, tokenizer, "transformers"
        self.target_tokenizer = self.baseline = None
        shape = {
            "vocab_size": len(tokenizer) + 1,
            "pad_token_id": len(tokenizer),
            "num_hidden_layers": config.layers,
            "hidden_size": config.width,
            "intermediate_size": config.feedforward_width,
            "num_attention_heads": config.heads,
            "attn_implementation": "sdpa",
        }
        if self.causal:
            self.theirs = LlamaForCausalLM(LlamaConfig(**shape, use_cache=False))
        else:
            no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
            self.theirs = EsmForMaskedLM(EsmConfig(**shape, **no_dropout, position_embedding_type="rotary"))

    def forward(self, batch: PackedBatch, rows: Tensor, **_: None) -> Tensor:
        padding = len(self.tokenizer)
        ids = pad_sequence(batch.tokens.split(batch.layout.lengths), True, padding)
        # Padding comes last, so a causal model never reads it and needs no mask.
        logits = self.theirs(ids, attention_mask=None if self.causal else ids != padding).logits
        return logits[batch.layout.owners[rows], batch.layout.positions[rows], :padding]


def train_peer(
    config: ModelConfig, corpus: Corpus, learning_rate: float, minutes: float, seed: int
) -> tuple[Peer, float]:
    """The trained model, and its tokens per second."""
    torch.manual_seed(seed)
    model = Peer(config, corpus.tokenizer).train()
    objective = PretrainingObjective(model, Spans.whole(corpus), corpus.tokenizer.alphabet == "dna")
    schedule = TrainingConfig(batch_tokens=BATCH_TOKENS, learning_rate=learning_rate, warmup_steps=200)
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98), fused=True)
    started, tokens = time.monotonic(), 0
    for step, batch in enumerate(_batches(objective, np.random.default_rng(seed))):
        if (progress := (time.monotonic() - started) / 60 / minutes) >= 1:
            break
        optimizer.param_groups[0]["lr"] = learning_rate * schedule.learning_rate_share(step, progress)
        with torch.autocast("cpu", torch.bfloat16, USES_BF16):
            loss_sum, predictions = objective.loss(model, batch)
        (loss_sum / max(predictions, 1)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        tokens += batch.tokens
    return model.eval(), tokens / (60 * minutes)


def _batches(objective: PretrainingObjective, rng: np.random.Generator) -> Iterator[TrainingBatch]:
    for _ in count():
        crops = rng.permutation(objective.examples(rng))
        crops = crops[np.argsort(crops[:, 2] - crops[:, 1], kind="stable")]
        numbers = (crops[:, 2] - crops[:, 1]).cumsum() // BATCH_TOKENS
        groups = np.split(crops, np.flatnonzero(np.diff(numbers)) + 1)
        for index in rng.permutation(len(groups)):
            yield objective.batch([Example(*crop, rng) for crop in groups[index]])

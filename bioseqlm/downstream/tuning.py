"""Fine-tuning: a new head trains together with the language model, or with a low-rank adapter of it."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from bioseqlm.downstream.designs import TUNED
from bioseqlm.downstream.early_stopping import EarlyStopping
from bioseqlm.downstream.head_fitting import HeadBatch, LabelObjective
from bioseqlm.downstream.members.member import Member
from bioseqlm.downstream.members.states import Embeddings, States
from bioseqlm.downstream.workbench import Fitted, Workbench
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.nn.batch import Layout
from bioseqlm.nn.lora import adapter_of, with_adapter
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.sequences.windows import windows
from bioseqlm.training.config import TrainingConfig
from bioseqlm.training.objectives import Example
from bioseqlm.training.sizing import training_for

LORA_RANK = 8
_LORA_RATE = 2e-3
_MOST_POOLED_RESIDUES = 4096  # of one sequence in one step, which bounds the memory


def default_training(model: LanguageModel, train: Corpus, lora: bool = False) -> TrainingConfig:
    """The optimiser, rate and batch size that suit a model and a table; the caller adds the limits."""
    # Enough sequences for a steady gradient, and enough steps in a pass over a small table.
    wanted = max(2048, 8 * len(train.tokens) // len(train))
    batch_tokens = int(np.clip(min(wanted, len(train.tokens) // 16), 1, 8192))
    config = replace(training_for(model.config), batch_tokens=batch_tokens)
    return replace(config, learning_rate=max(_LORA_RATE, config.learning_rate)) if lora else config


def tune(
    bench: Workbench, model: LanguageModel, lora: bool, config: TrainingConfig, validations: int
) -> Fitted:
    """`model` itself is not changed."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(bench.seed)
        trained = with_adapter(model, LORA_RANK, "stack") if lora else copy.deepcopy(model).float()
    if not lora:
        trained.requires_grad_()
    depth = model.config.layers
    head = TUNED.new_head(bench, model.config.width)
    head.learning_rate = max(TUNED.learning_rate, config.learning_rate)

    def as_member() -> Member:
        adapter = adapter_of(trained) if lora else None
        source = Embeddings(model if lora else trained, bench.runtime, (depth,), adapter)
        return Member(States(source, depth, "none"), head)

    network = nn.ModuleDict({"model": trained, "head": head})
    stopping = EarlyStopping(bench, network, lambda: as_member().outputs(bench.valid.corpus))
    objective = _TuningObjective(bench.task, bench.train, model)
    outputs, details = stopping.train(objective, config, bench.runtime, validations)
    return Fitted(as_member(), outputs, details)


@dataclass
class _TuningObjective(LabelObjective):
    model: LanguageModel

    def examples(self, rng: np.random.Generator) -> np.ndarray:
        return self.labelled_spans(self.data.corpus.lengths, self.model.config.context, rng)

    def batch(self, examples: Sequence[Example]) -> HeadBatch:
        """A long sequence is read in windows, as it is when predicting."""
        context = self.model.config.context
        crops, kept, lengths = [], [], []
        for index, start, stop, rng in examples:
            cuts = list(windows(stop - start, context, self.model.causal))
            chosen = np.sort(rng.permutation(len(cuts))[: max(1, _MOST_POOLED_RESIDUES // context)])
            crops += [self.data.corpus[index][start:][cuts[i].start : cuts[i].stop] for i in chosen]
            kept += [cuts[i].kept() for i in chosen]
            lengths.append(sum(map(len, kept[-len(chosen) :])))
        inputs = self.model.pack(crops)
        return HeadBatch(inputs, Layout.of(lengths), self.targets(examples), inputs.rows(kept))

    def loss(self, network: nn.ModuleDict, batch: HeadBatch) -> tuple[Tensor, int]:
        model = network["model"]
        assert isinstance(model, LanguageModel)
        assert not isinstance(batch.inputs, Tensor)
        states = model.final_states(batch.inputs)[batch.rows]
        with torch.autocast(states.device.type, enabled=False):
            return self._loss(network["head"](states.float(), batch.layout), batch.targets)

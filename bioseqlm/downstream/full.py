"""Full fine-tuning: the language model and a new head train together."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bioseqlm.downstream.metrics import Scores, rank
from bioseqlm.downstream.predictor import Predictor
from bioseqlm.downstream.probe import LinearHead
from bioseqlm.downstream.tasks import Labelled, Task
from bioseqlm.inference.runtime import Runtime
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.sequences.windows import windows
from bioseqlm.training.config import TrainingConfig
from bioseqlm.training.fitting import fit
from bioseqlm.training.objectives import Example, TrainingBatch, random_crops
from bioseqlm.training.sizing import training_for
from bioseqlm.training.state import RunState

VALIDATIONS = 6  # spread evenly over the run
_MOST_POOLED_RESIDUES = 4096  # of one sequence in one step, which bounds the memory


class ModelWithHead(nn.Module):
    def __init__(self, model: LanguageModel, outputs: int) -> None:
        super().__init__()
        self.model = model
        self.weight = nn.Parameter(torch.zeros(outputs, model.config.width))
        self.bias = nn.Parameter(torch.zeros(outputs))
        # Lets the new head move faster than the pretrained weights under one learning rate.
        self.gain = 4.0

    def forward(self, batch: TrainingBatch) -> Tensor:
        """The head's outputs [targets, outputs]."""
        (states,) = self.model.hidden_states(batch.inputs, [self.model.config.layers])
        states = states[batch.rows]
        if batch.pools is not None:
            sums = states.new_zeros(len(batch.targets), states.shape[1]).index_add(0, batch.pools, states)
            sizes = states.new_zeros(len(sums)).index_add(0, batch.pools, states.new_ones(len(states)))
            states = sums / sizes[:, None]
        return self.gain * functional.linear(states, self.weight, self.bias).float()

    def head(self) -> LinearHead:
        weight, bias = (self.gain * part.detach().cpu().double().numpy() for part in (self.weight, self.bias))
        return LinearHead(weight, bias)


@dataclass
class _LabelObjective:
    model: LanguageModel
    task: Task
    data: Labelled

    def loss(self, model: ModelWithHead, batch: TrainingBatch) -> tuple[Tensor, int]:
        outputs = model(batch)
        if self.task.classes:
            return functional.cross_entropy(outputs, batch.targets, reduction="sum"), len(outputs)
        return functional.mse_loss(outputs[:, 0], batch.targets, reduction="sum"), len(outputs)

    def _targets(self, targets: np.ndarray) -> Tensor:
        return torch.from_numpy(self.task.head_targets(targets))


class ResidueObjective(_LabelObjective):
    def examples(self, rng: np.random.Generator) -> np.ndarray:
        crops = random_crops(self.data.corpus.lengths, self.model.config.context, rng)
        return crops[
            [not np.isnan(self.data.targets_of(index)[start:stop]).all() for index, start, stop in crops]
        ]

    def batch(self, examples: Sequence[Example]) -> TrainingBatch:
        inputs = self.model.pack([self.data.corpus[index][start:stop] for index, start, stop, _ in examples])
        targets = [self.data.targets_of(index)[start:stop] for index, start, stop, _ in examples]
        rows = inputs.rows([np.flatnonzero(~np.isnan(part)) for part in targets])
        flat = np.concatenate(targets)
        return TrainingBatch(inputs, rows, self._targets(flat[~np.isnan(flat)]))


class SequenceObjective(_LabelObjective):
    """The head reads the mean over a sequence's windows, as it does when predicting."""

    def examples(self, rng: np.random.Generator) -> np.ndarray:
        lengths = self.data.corpus.lengths
        return np.stack([np.arange(len(lengths)), np.zeros_like(lengths), lengths], axis=1)

    def batch(self, examples: Sequence[Example]) -> TrainingBatch:
        context = self.model.config.context
        crops, kept, pools = [], [], []
        for pool, (index, _, length, rng) in enumerate(examples):
            cuts = list(windows(length, context, self.model.causal))
            for choice in np.sort(rng.permutation(len(cuts))[: max(1, _MOST_POOLED_RESIDUES // context)]):
                window = cuts[choice]
                crops.append(self.data.corpus[index][window.start : window.stop])
                kept.append(window.kept())
                pools.append(np.full(len(kept[-1]), pool))
        inputs = self.model.pack(crops)
        targets = self._targets(self.data.targets[[example.sequence for example in examples]])
        return TrainingBatch(inputs, inputs.rows(kept), targets, torch.from_numpy(np.concatenate(pools)))


def default_training(model: LanguageModel, train: Corpus) -> TrainingConfig:
    """The optimiser, rate and batch size that suit a model and a table; the caller adds the limits."""
    # Enough sequences for a steady gradient, and enough steps in a pass over a small table.
    wanted = max(2048, 8 * len(train.tokens) // len(train))
    batch_tokens = int(np.clip(min(wanted, len(train.tokens) // 16), 1, 8192))
    return replace(training_for(model.config), batch_tokens=batch_tokens)


def fine_tune(
    model: LanguageModel,
    task: Task,
    train: Labelled,
    valid: Labelled,
    config: TrainingConfig,
    runtime: Runtime,
    seed: int,
) -> tuple[Predictor, Scores, RunState]:
    """The predictor at its best on `valid`, and its scores there. `model` itself is not changed."""
    network = ModelWithHead(copy.deepcopy(model).float().requires_grad_(), task.outputs)
    best: tuple[Predictor, Scores] | None = None
    validations = 0

    def validate_when_due(state: RunState, _: object) -> None:
        nonlocal best, validations
        if int(state.progress * VALIDATIONS) == validations:
            return
        validations = int(state.progress * VALIDATIONS)
        scores = Predictor(network.model, task, network.head()).score(valid, runtime)
        if best is None or rank(task, scores) > rank(task, best[1]):
            best = Predictor(copy.deepcopy(network.model).cpu(), task, network.head()), scores

    objective = (ResidueObjective if task.per_residue else SequenceObjective)(model, task, train)
    run = fit(network, objective, config, runtime, seed, validate_when_due)
    assert best is not None, "the last step always validates"
    return *best, run

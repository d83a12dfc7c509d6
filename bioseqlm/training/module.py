"""The one LightningModule, for pretraining and fine-tuning alike."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn

from bioseqlm.errors import Diverged
from bioseqlm.training.config import TrainingConfig
from bioseqlm.training.objectives import Objective, TrainingBatch
from bioseqlm.training.optimizer import MuonAdamW


@dataclass
class RunState:
    steps: int = 0
    tokens: int = 0
    epochs: float = 0.0
    seconds: float = 0.0
    progress: float = 0.0  # from 0 to 1
    loss: float = math.nan  # a running mean


class TrainingModule(LightningModule):
    """Trains `model` until a limit in `config` is reached, and calls `after_step` along the way."""

    def __init__(
        self,
        model: nn.Module,
        objective: Objective,
        config: TrainingConfig,
        after_step: Callable[[RunState], None],
    ) -> None:
        super().__init__()
        self.model = model
        self.objective = objective
        self.config = config
        self.after_step = after_step
        self.state = RunState()
        self._started = time.monotonic()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return MuonAdamW(self.model, self.config)

    def training_step(self, planned: tuple[TrainingBatch, float]) -> Tensor:
        batch, self.state.epochs = planned
        share = self.config.learning_rate_share(self.state.steps, self.state.progress)
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = self.config.learning_rate * share
        loss_sum, count = self.objective.loss(self.model, batch)
        loss = loss_sum / max(count, 1)
        self._record(loss.item(), len(batch.inputs.tokens))
        return loss

    def on_train_batch_end(self, *_: object) -> None:
        state = self.state
        state.seconds = time.monotonic() - self._started
        state.progress = min(1.0, self.config.progress(state.steps, state.seconds / 60, state.epochs))
        self.trainer.should_stop = state.progress == 1
        self.after_step(state)

    def _record(self, loss: float, tokens: int) -> None:
        state = self.state
        state.steps += 1
        state.tokens += tokens
        if not math.isfinite(loss):
            raise Diverged(f"the loss is {loss} at step {state.steps}")
        state.loss = loss if state.steps == 1 else state.loss + (loss - state.loss) / min(state.steps, 50)

"""The one LightningModule, for pretraining and fine-tuning alike."""

import math
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import replace

import torch
from pytorch_lightning import LightningModule
from torch import Tensor, nn

from bioseqlm.errors import Diverged
from bioseqlm.training.config import TrainingConfig
from bioseqlm.training.objectives import Objective
from bioseqlm.training.optimizer import MuonAdamW
from bioseqlm.training.plan import BatchPlan, Planned
from bioseqlm.training.sharding import gathered, shard, spread_like
from bioseqlm.training.state import RunState, Snapshot

# Called on every device after every step. If one takes a snapshot, all must. Setting the state's
# `progress` to 1 ends the run.
AfterStep = Callable[[RunState, Callable[[], Snapshot]], None]

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class TrainingModule(LightningModule):
    """Trains `model` until a limit in `config` is reached, or a signal asks it to stop."""

    def __init__(
        self,
        model: nn.Module,
        objective: Objective,
        config: TrainingConfig,
        seed: int,
        after_step: AfterStep,
        resumed: Snapshot | None,
    ) -> None:
        super().__init__()
        self.model = model
        self.objective = objective
        self.config = config
        self.seed = seed
        self.after_step = after_step
        self.state = RunState() if resumed is None else replace(resumed.state, stop_signal=0)
        self._resumed_optimizer = {} if resumed is None else resumed.optimizer
        self._received_signal = 0
        if resumed is not None:
            model.load_state_dict(resumed.weights)

    def configure_model(self) -> None:
        if self.config.sharded and self.trainer.world_size > 1:
            shard(self.model, self.device_mesh)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        optimizer = MuonAdamW(self.model, self.config)
        weights = dict(self.model.named_parameters())
        for key, tensor in self._resumed_optimizer.items():
            name, _, part = key.partition("/")
            optimizer.state[weights[name]][part] = spread_like(tensor, weights[name])
        self._resumed_optimizer = {}
        return optimizer

    def train_dataloader(self) -> BatchPlan:
        place = self.state.steps, self.global_rank, self.trainer.world_size
        return BatchPlan(self.objective, self.config.batch_tokens, self.seed, *place)

    def on_train_start(self) -> None:
        self._started = time.monotonic() - self.state.seconds
        # In place of Lightning's handlers, which save nothing and can leave other devices waiting.
        if threading.current_thread() is threading.main_thread():
            for number in STOP_SIGNALS:
                signal.signal(number, self._on_signal)

    def _on_signal(self, number: int, _: object) -> None:
        self._received_signal = number

    def training_step(self, planned: Planned) -> Tensor:
        state = self.state
        share = self.config.learning_rate_share(state.steps, state.progress)
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = group["peak_lr"] * share
        self._seed_dropout()
        loss_sum, count = self.objective.loss(self.model, planned.batch)
        mine = [planned.weight * value for value in (loss_sum.item(), count, planned.batch.tokens)]
        total_loss, total_count, tokens = self._over_devices(mine, "sum")

        loss = total_loss / max(total_count, 1)
        if not math.isfinite(loss):
            raise Diverged(f"the loss is {loss} at step {state.steps + 1}")
        state.steps, state.tokens, state.epochs = state.steps + 1, state.tokens + int(tokens), planned.epochs
        state.loss = loss if state.steps == 1 else state.loss + (loss - state.loss) / min(state.steps, 50)
        # Gradients are averaged over devices, and every prediction should count the same.
        return loss_sum * (planned.weight * self.trainer.world_size / max(total_count, 1))

    def on_train_batch_end(self, *_: object) -> None:
        state = self.state
        mine = [time.monotonic() - self._started, self._received_signal]
        state.seconds, stop_signal = self._over_devices(mine, "max")
        state.progress = min(1.0, self.config.progress(state.steps, state.seconds / 60, state.epochs))
        state.stop_signal = int(stop_signal)
        self.after_step(state, self._snapshot)
        self.trainer.should_stop = state.progress == 1 or bool(stop_signal)

    def _snapshot(self) -> Snapshot:
        states = self.trainer.optimizers[0].state
        optimizer = {
            f"{name}/{part}": tensor
            for name, weight in self.model.named_parameters()
            for part, tensor in states.get(weight, {}).items()
        }
        keep = self.trainer.is_global_zero
        return Snapshot(
            replace(self.state), gathered(self.model.state_dict(), keep), gathered(optimizer, keep)
        )

    def _seed_dropout(self) -> None:
        on_gpu = self.device.type == "cuda"
        generator = torch.cuda.default_generators[self.device.index] if on_gpu else torch.default_generator
        generator.manual_seed(hash((self.seed, self.state.steps, self.global_rank)) % 2**63)

    def _over_devices(self, values: list[float], operation: str) -> list[float]:
        if self.trainer.world_size == 1:
            return values
        tensor = torch.tensor(values, dtype=torch.float64, device=self.device)
        return self.trainer.strategy.reduce(tensor, reduce_op=operation).tolist()

"""Runs Lightning's Trainer quietly, under our progress bar."""

import logging
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.strategies import DDPStrategy, ModelParallelStrategy, Strategy
from torch import nn

from bioseqlm.errors import BioseqlmError
from bioseqlm.inference.runtime import Runtime
from bioseqlm.progress import share_bar
from bioseqlm.training.cluster import Cluster
from bioseqlm.training.config import TrainingConfig
from bioseqlm.training.module import STOP_SIGNALS, AfterStep, TrainingModule
from bioseqlm.training.objectives import Objective
from bioseqlm.training.state import RunState, Snapshot


def fit(
    model: nn.Module,
    objective: Objective,
    config: TrainingConfig,
    runtime: Runtime,
    seed: int,
    after_step: AfterStep = lambda *_: None,
    *,
    cluster: Cluster | None = None,
    resumed: Snapshot | None = None,
) -> RunState:
    """Train `model` in place. It ends on the CPU, in evaluation mode.

    Ctrl-C and SIGTERM take effect after the step and its `after_step`, on all devices at once.
    """
    cluster = cluster or Cluster.alone()
    on_gpu = runtime.device.type == "cuda"
    done = 0.0 if resumed is None else resumed.state.progress
    with share_bar("Training", done) as bar, _undisturbed_caller():

        def report(state: RunState, snapshot: Callable[[], Snapshot]) -> None:
            rate = state.tokens / state.seconds
            bar.set_postfix_str(f"step {state.steps:,}, {rate:,.0f} tokens/s, loss {state.loss:.3f}", False)
            bar.update(state.progress - bar.n)
            after_step(state, snapshot)

        module = TrainingModule(model.train(), objective, config, seed, report, resumed)
        trainer = Trainer(
            accelerator=runtime.device.type,
            devices=[runtime.device.index] if on_gpu and cluster.size == 1 else cluster.devices,
            num_nodes=cluster.nodes,
            strategy=_strategy(cluster, config),
            plugins=[cluster.environment],
            use_distributed_sampler=False,
            precision="bf16-mixed" if runtime.precision == "bf16" else "32-true",
            gradient_clip_val=config.gradient_clip,
            max_epochs=1,  # the plan is endless, and the module ends the run
            barebones=True,
        )
        try:
            trainer.fit(module)
        except torch.OutOfMemoryError as error:
            raise BioseqlmError(
                f"{runtime.device} has too little free memory to train on {config.batch_tokens:,} residues "
                "at a time. Free some, or use a smaller model or batch."
            ) from error
    if number := module.state.stop_signal:
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
    model.zero_grad()
    model.eval()
    return module.state


def _strategy(cluster: Cluster, config: TrainingConfig) -> Strategy | str:
    if cluster.size == 1:
        return "auto"
    if config.sharded:
        return ModelParallelStrategy(data_parallel_size=cluster.size, tensor_parallel_size=1)
    return DDPStrategy(broadcast_buffers=False)


@contextmanager
def _undisturbed_caller() -> Iterator[None]:
    """Keeps the caller's random state and signal handlers, and Lightning's notices to itself."""
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    levels = {
        logger: logger.level for logger in map(logging.getLogger, ("pytorch_lightning", "lightning_fabric"))
    }
    for logger in levels:
        logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
        if threading.current_thread() is threading.main_thread():
            for number, handler in handlers.items():
                signal.signal(number, handler or signal.SIG_DFL)

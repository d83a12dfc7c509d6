"""Runs Lightning's Trainer quietly, under our progress bar."""

import logging
import signal
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import SIGTERMException
from torch import nn

from bioseqlm.errors import BioseqlmError
from bioseqlm.inference.runtime import Runtime
from bioseqlm.progress import share_bar
from bioseqlm.training.config import TrainingConfig
from bioseqlm.training.module import RunState, TrainingModule
from bioseqlm.training.objectives import Objective
from bioseqlm.training.plan import BatchPlan


def fit(
    model: nn.Module,
    objective: Objective,
    config: TrainingConfig,
    runtime: Runtime,
    seed: int,
    after_step: Callable[[RunState], None] = lambda state: None,
) -> RunState:
    """Train `model` in place. It ends on the CPU, in evaluation mode."""
    with share_bar("Training") as bar, _quiet_lightning(), _honest_exits():

        def report(state: RunState) -> None:
            rate = state.tokens / state.seconds
            bar.set_postfix_str(f"step {state.steps:,}, {rate:,.0f} tokens/s, loss {state.loss:.3f}", False)
            bar.update(state.progress - bar.n)
            after_step(state)

        module = TrainingModule(model.train(), objective, config, report)
        on_cpu = runtime.device.type == "cpu"
        trainer = Trainer(
            accelerator=runtime.device.type,
            devices=1 if on_cpu else [runtime.device.index],
            precision="bf16-mixed" if runtime.precision == "bf16" else "32-true",
            gradient_clip_val=config.gradient_clip,
            max_epochs=1,  # the plan is endless, and the module ends the run
            plugins=[LightningEnvironment()],  # one process, even inside a SLURM job
            barebones=True,
        )
        try:
            trainer.fit(module, BatchPlan(objective, config.batch_tokens, seed))
        except torch.OutOfMemoryError as error:
            raise BioseqlmError(
                f"{runtime.device} has too little free memory to train on {config.batch_tokens:,} residues "
                "at a time. Free some, or use a smaller model or batch."
            ) from error
    model.zero_grad()
    model.eval()
    return module.state


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Its notices and tips are about a Trainer that our users never see."""
    logger = logging.getLogger("pytorch_lightning")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning")
            yield
    finally:
        logger.setLevel(level)


@contextmanager
def _honest_exits() -> Iterator[None]:
    """Lightning reports success after SIGTERM; after Ctrl-C it exits and leaves Ctrl-C disabled."""
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SIGTERMException:
        raise SystemExit(128 + signal.SIGTERM) from None
    except SystemExit as stop:
        if not isinstance(stop.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, on_interrupt)
        raise KeyboardInterrupt from None

"""Trains a member's network: validates it along the way, keeps its best state, and checkpoints."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bioseqlm.downstream.workbench import Workbench
from bioseqlm.inference.runtime import Runtime
from bioseqlm.models.weights import read_weights, write_weights
from bioseqlm.outputs import write_json
from bioseqlm.settings import read_json
from bioseqlm.training.config import TrainingConfig
from bioseqlm.training.fitting import fit
from bioseqlm.training.objectives import Objective
from bioseqlm.training.state import RunState, Snapshot

MOST_VALIDATIONS = 10  # spread evenly over the run

_PATIENCE = 3  # validations in a row that are clearly worse than the best
_CLEARLY_WORSE = 1.03
_BEST_FILE = "best.safetensors"
_CURVE_FILE = "curve.json"
_OUTPUTS = "validation outputs"


class EarlyStopping:
    """`validate` gives the network's outputs for the validation views, as it then stands."""

    def __init__(self, bench: Workbench, network: nn.Module, validate: Callable[[], np.ndarray]) -> None:
        self._bench, self._network, self._validate = bench, network, validate
        self._trained = [name for name, weight in network.named_parameters() if weight.requires_grad]
        self._curve: list[dict[str, float]] = []
        self._best: dict[str, Tensor] = {}
        self._stopped_early = False

    def train(
        self, objective: Objective, config: TrainingConfig, runtime: Runtime, validations: int
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Leave the network at its best. Gives its validation outputs there, and an account of the run."""
        resumed = self._load()
        last = RunState() if resumed is None else resumed.state
        validated, saved = int(last.progress * validations), last.seconds

        def after_step(state: RunState, take_snapshot: Callable[[], Snapshot]) -> None:
            nonlocal validated, saved
            if int(state.progress * validations) > validated:
                validated = int(state.progress * validations)
                self._judge(state)
            if state.stop_signal or state.seconds - saved >= config.checkpoint_seconds:
                saved, snapshot = state.seconds, take_snapshot()
                snapshot = replace(snapshot, weights={name: snapshot.weights[name] for name in self._trained})
                self._bench.folder.save(snapshot, self._save_progress)

        if last.progress < 1:
            last = fit(
                self._network, objective, config, runtime, self._bench.seed, after_step, resumed=resumed
            )
        outputs = self._best.pop(_OUTPUTS).numpy().copy()
        self._network.eval().load_state_dict(self._best, strict=False)
        assert config.max_epochs is not None
        ended_by = (
            "validation" if self._stopped_early else "clock" if last.epochs < config.max_epochs else "epochs"
        )
        details = {"epochs": last.epochs, "steps": last.steps, "learning_rate": config.learning_rate}
        return outputs, details | {"ended_by": ended_by, "curve": self._curve}

    def _judge(self, state: RunState) -> None:
        self._network.eval()
        outputs = self._validate()
        self._network.train()
        loss = self._bench.loss(outputs)
        if loss < min((point["validation_loss"] for point in self._curve), default=math.inf):
            weights = self._network.state_dict()
            self._best = {name: weights[name].to("cpu", copy=True) for name in self._trained}
            self._best[_OUTPUTS] = torch.from_numpy(outputs)
        self._curve.append({"epochs": state.epochs, "training_loss": state.loss, "validation_loss": loss})
        losses = [point["validation_loss"] for point in self._curve]
        if state.progress < 1 and min(losses[-_PATIENCE:]) > _CLEARLY_WORSE * min(losses):
            state.progress, self._stopped_early = 1.0, True

    def _save_progress(self, folder: Path) -> None:
        write_weights(self._best, folder / _BEST_FILE)
        write_json(folder / _CURVE_FILE, {"curve": self._curve})

    def _load(self) -> Snapshot | None:
        folder = self._bench.folder
        if (path := folder.checkpoint()) is None:
            return None
        self._curve, self._best = read_json(path / _CURVE_FILE)["curve"], read_weights(path / _BEST_FILE)
        snapshot = folder.load()
        assert snapshot is not None
        return replace(snapshot, weights=self._network.state_dict() | snapshot.weights)

"""Watches a pretraining run: logs its metrics, validates now and then, and saves checkpoints."""

import copy
import csv
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from bioseqlm.errors import BioseqlmError, Diverged
from bioseqlm.inference.evaluation import evaluate_corpus
from bioseqlm.inference.runner import Runner
from bioseqlm.inference.runtime import Runtime
from bioseqlm.models.folder import save_model
from bioseqlm.models.language_model import LanguageModel
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.training.run_folder import RunFolder
from bioseqlm.training.state import RunState, Snapshot

COLUMNS = ("step", "seconds", "tokens", "epochs", "training_loss", "validation_loss", "ngram_loss")
_ROWS = 200  # of metrics in a run, beside those at checkpoints
_VALIDATIONS = 10
_VALIDATION_RESIDUES = 30_000
_MOST_TIME_SHARE = 0.03  # for validating along the way


def tensorboard_writer() -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError as error:
        raise BioseqlmError("--tensorboard needs TensorBoard. Run `pip install tensorboard`.") from error
    return SummaryWriter


class Schedule:
    """When to take a snapshot. It goes by the shared state alone, so that all devices agree."""

    def __init__(self, checkpoint_seconds: float, start: RunState) -> None:
        self._interval = checkpoint_seconds
        self._last = copy.copy(start)

    def __call__(self, state: RunState, take_snapshot: Callable[[], Snapshot]) -> Snapshot | None:
        is_late = state.seconds - self._last.seconds >= self._interval
        is_further = int(state.progress * _VALIDATIONS) > int(self._last.progress * _VALIDATIONS)
        if not (is_late or is_further or state.stop_signal):
            return None
        self._last = copy.copy(state)
        return take_snapshot()


class Monitor:
    """On the first device only. `model` is a copy that follows the one in training."""

    def __init__(
        self, folder: RunFolder, model: LanguageModel, validation: Corpus, runtime: Runtime, start: RunState
    ) -> None:
        self.folder, self.model, self.runtime = folder, copy.deepcopy(model).eval(), runtime
        self.metrics_file = folder.path / "metrics.csv"
        self._sample = validation.head(_VALIDATION_RESIDUES)
        self._logged = self._validated = start.progress
        self._validation_seconds = 0.0
        self._start = copy.copy(start)
        self._tensorboard: Any = None
        # Rows past the checkpoint belong to steps that will be taken again. The last may be cut short.
        lines = self.metrics_file.read_text().split("\n")[1:-1] if self.metrics_file.exists() else []
        kept = [line for line in lines if int(line.partition(",")[0]) <= start.steps]
        self.metrics_file.write_text("".join(f"{line}\n" for line in (",".join(COLUMNS), *kept)))

    def start_tensorboard(self) -> None:
        self._tensorboard = tensorboard_writer()(
            self.folder.output / "tensorboard", purge_step=self._start.steps + 1
        )

    def record(self, state: RunState, snapshot: Snapshot | None) -> None:
        if snapshot is None:
            if state.steps == 1 or int(state.progress * _ROWS) > int(self._logged * _ROWS):
                self._log(state, {})
            return
        if not all(torch.isfinite(tensor).all() for tensor in snapshot.weights.values()):
            raise Diverged(f"the weights are not finite after step {state.steps}")
        self.model.load_state_dict(snapshot.weights)
        self._log(state, self._validate_if_due(state))
        self.folder.save(snapshot, partial(save_model, self.model))

    def _validate_if_due(self, state: RunState) -> dict[str, float]:
        is_further = int(state.progress * _VALIDATIONS) > int(self._validated * _VALIDATIONS)
        is_affordable = self._validation_seconds <= _MOST_TIME_SHARE * (state.seconds - self._start.seconds)
        if state.progress < 1 and (state.stop_signal or not (is_further and is_affordable)):
            return {}
        started = time.monotonic()
        scores = evaluate_corpus(Runner(self.model, self.runtime), self._sample)
        self._validated = state.progress
        self._validation_seconds += time.monotonic() - started
        if not scores["perplexity"] < float("inf"):
            raise Diverged(f"the validation loss is {scores['loss']:.3g} after step {state.steps}")
        return {"validation_loss": scores["loss"], "ngram_loss": scores["baselines"]["ngram"]["loss"]}

    def _log(self, state: RunState, validation: dict[str, float]) -> None:
        self._logged = state.progress
        values = state.steps, round(state.seconds, 2), state.tokens, state.epochs, state.loss
        row = dict(zip(COLUMNS, values, strict=False)) | validation
        with self.metrics_file.open("a", newline="") as stream:
            csv.DictWriter(stream, COLUMNS, lineterminator="\n").writerow(row)
        if self._tensorboard is not None:
            for name in row.keys() - {"step"}:
                self._tensorboard.add_scalar(name, row[name], state.steps)
            self._tensorboard.flush()

"""What a search has done so far. It is kept on disk, so that the same command carries on from there."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import torch

from bioseqlm.downstream.members.files import MemberFiles
from bioseqlm.downstream.workbench import Fitted
from bioseqlm.models.weights import read_weights, write_weights
from bioseqlm.outputs import staged_file, staged_folder, write_json
from bioseqlm.settings import parse_settings, read_json

Decision = TypeVar("Decision")

_STATE_FILE = "search.json"
_OUTPUTS_FILE = "validation.safetensors"


@dataclass
class _State:
    seconds: float
    validation_residues: int  # members are comparable only on the same rows
    finished: dict[str, dict[str, Any]] = field(default_factory=dict)  # each member's details
    left_out: dict[str, str] = field(default_factory=dict)  # and why
    decisions: dict[str, Any] = field(default_factory=dict)


class Journal:
    """The arguments hold for a new search. One that `folder` already has goes by its own."""

    def __init__(self, folder: Path, files: MemberFiles, started: float, validation_residues: int) -> None:
        self._folder, self._files, self._started = folder, files, started
        self._state = _State(0.0, validation_residues)
        if (path := folder / _STATE_FILE).exists():
            self._state = parse_settings(_State, read_json(path), str(path))
            self._started = time.monotonic() - self._state.seconds
        self.validation_residues, self.left_out = self._state.validation_residues, self._state.left_out
        self.fitted: dict[str, Fitted] = {}
        for name, details in self._state.finished.items():
            outputs = read_weights(folder / name / _OUTPUTS_FILE)["outputs"].numpy().copy()
            self.fitted[name] = Fitted(files.load(folder / name), outputs, details)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def add(self, name: str, fitted: Fitted) -> None:
        with staged_folder(self._folder / name, force=True) as folder:
            self._files.save(fitted.member, folder)
            write_weights({"outputs": torch.from_numpy(fitted.outputs)}, folder / _OUTPUTS_FILE)
        self.fitted[name], self._state.finished[name] = fitted, fitted.details
        self._save()

    def decided(self, question: str, decide: Callable[[], Decision]) -> Decision:
        """What the clock had a say in is decided once, so that a checkpoint still fits after a restart."""
        if question not in self._state.decisions:
            self._state.decisions[question] = decide()
            self._save()
        return self._state.decisions[question]

    def leave_out(self, name: str, reason: str) -> None:
        self.left_out[name] = reason
        self._save()

    def _save(self) -> None:
        self._state.seconds = self.seconds
        with staged_file(self._folder / _STATE_FILE, force=True) as staged:
            write_json(staged, asdict(self._state))

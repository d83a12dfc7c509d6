"""The folder `unfinished` inside a run's output, from which the same command carries on.

It holds run.json, with the settings, and the last checkpoint. Fine-tuning, which trains one member after
another, also keeps the finished ones there.
"""

import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bioseqlm.errors import BioseqlmError
from bioseqlm.formats import Format
from bioseqlm.models.folder import WEIGHTS_FILE
from bioseqlm.models.weights import read_weights, write_weights
from bioseqlm.options import StrPath
from bioseqlm.outputs import check_folder_is_free, only_writer, staged_file, staged_folder, write_json
from bioseqlm.settings import parse_settings, read_json
from bioseqlm.training.state import RunState, Snapshot

_OPTIMIZER_FILE = "optimizer.safetensors"
_STATE_FILE = "state.json"


class RunFolder:
    def __init__(self, output: StrPath, force: bool, kind: Format) -> None:
        self.output = Path(output)
        self.path = self.output / "unfinished"
        self.finished = self.path / "finished"
        self.force = force
        self._kind = kind
        self._settings_file = self.path / "run.json"
        self._output_is_new = not self.output.exists()
        self.stored: dict[str, Any] = {}  # the settings of an earlier, unfinished run
        if self._settings_file.exists():
            content = read_json(self._settings_file)
            kind.check(content, self._settings_file)
            self.stored = content.get("settings", {})
        elif not self.path.exists():
            check_folder_is_free(output, force)
        elif any(
            path.name != "lock" and not path.name.startswith(".bioseqlm") for path in self.path.iterdir()
        ):
            raise BioseqlmError(f"{self.path} is no run of ours, and a run needs that name. Move it.")

    def resumes(self, settings: Mapping[str, Any]) -> bool:
        """Whether an earlier run with these settings is here. One with others is refused, unless forced."""
        changed = [name for name, value in self.stored.items() if settings.get(name) != value]
        if changed and not self.force:
            changes = [
                name
                if name.endswith(("data", "model"))
                else f"{name} ({self.stored[name]}, now {settings.get(name)})"
                for name in changed
            ]
            raise BioseqlmError(
                f"{self.output} holds an unfinished run that differs in: {', '.join(changes)}. Repeat its "
                "command to carry on, choose another output, or start over with --force."
            )
        return bool(self.stored) and not changed

    @contextmanager
    def claimed(self, settings: Mapping[str, Any]) -> Iterator[None]:
        """Be the folder's one writer. It goes when the block succeeds, or fails with nothing to resume."""
        with only_writer(self.path, self.output):
            is_finished = False
            try:
                if not self.resumes(settings):
                    self.remove_checkpoints()
                    shutil.rmtree(self.finished, ignore_errors=True)
                    with staged_file(self._settings_file, force=True) as staged:
                        write_json(staged, {**self._kind.header(), "settings": settings})
                yield
                is_finished = True
            finally:
                if is_finished or not (self.checkpoint() or self.finished.exists()):
                    shutil.rmtree(self.path)
                    if self._output_is_new:
                        with suppress(OSError):  # it is not empty
                            self.output.rmdir()

    def checkpoint(self) -> Path | None:
        return max(self.path.glob("step-*"), key=lambda path: int(path.name[5:]), default=None)

    def save(self, snapshot: Snapshot, add_files: Callable[[Path], None]) -> None:
        """The last checkpoint stays until this one is whole."""
        target = self.path / f"step-{snapshot.state.steps}"
        with staged_folder(target, force=False) as folder:
            add_files(folder)
            if not (folder / WEIGHTS_FILE).exists():
                write_weights(snapshot.weights, folder / WEIGHTS_FILE)
            write_weights(snapshot.optimizer, folder / _OPTIMIZER_FILE)
            write_json(folder / _STATE_FILE, asdict(snapshot.state))
        self.remove_checkpoints(keep=target)

    def load(self) -> Snapshot | None:
        if not (folder := self.checkpoint()):
            return None
        state = parse_settings(RunState, read_json(folder / _STATE_FILE), str(folder / _STATE_FILE))
        return Snapshot(state, read_weights(folder / WEIGHTS_FILE), read_weights(folder / _OPTIMIZER_FILE))

    def remove_checkpoints(self, keep: Path | None = None) -> None:
        for folder in self.path.glob("step-*"):
            if folder != keep:
                shutil.rmtree(folder)

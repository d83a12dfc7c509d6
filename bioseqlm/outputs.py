"""Results appear whole or not at all, and replace existing ones only on request."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from bioseqlm.errors import BioseqlmError
from bioseqlm.options import StrPath


@contextmanager
def staged_file(output: StrPath, force: bool, inputs: Iterable[StrPath] = ()) -> Iterator[Path]:
    """Yield a path to write to, which becomes `output` when the block succeeds."""
    check_file_is_free(output, force, inputs)
    with _staging(Path(output).resolve()) as staged:
        yield staged


def check_file_is_free(output: StrPath, force: bool, inputs: Iterable[StrPath] = ()) -> None:
    target = Path(output).resolve()
    if str(output).endswith("/") or (target.exists() and not target.is_file()):
        raise BioseqlmError(f"{output} is a folder or a device. Give a file name for the output.")
    if target.exists():
        # Unlike Path.exists, this accepts text that is too long for a name.
        if any(os.path.exists(source) and target.samefile(source) for source in inputs):  # noqa: PTH110
            raise BioseqlmError(f"{output} is also the input. Choose another name for the output.")
        if not force:
            raise BioseqlmError(f"{output} already exists. Choose another name, or replace it with --force.")


@contextmanager
def only_writer(folder: Path, output: StrPath) -> Iterator[None]:
    """Make `folder`, and hold its lock. The system frees that if the process dies."""
    lock = FileLock(folder / "lock")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        raise BioseqlmError(f"Another run is writing {output}. Wait for it, or stop it.") from None
    except OSError as error:
        raise BioseqlmError(f"Cannot write {output}: {error.strerror}. Choose another place.") from error
    try:
        yield
    finally:
        lock.release()


@contextmanager
def staged_folder(output: StrPath, force: bool) -> Iterator[Path]:
    """Yield an empty folder, whose files move into `output` when the block succeeds.

    Files in `output` that the result has no namesake for are the user's, and stay.
    """
    check_folder_is_free(output, force)
    with _staging(Path(output).resolve()) as staged:
        staged.mkdir()
        yield staged


def check_folder_is_free(output: StrPath, force: bool) -> None:
    target = Path(output)
    if target.exists():
        if not target.is_dir():
            raise BioseqlmError(f"{output} is a file. Give a folder name for the output.")
        if not force and any(target.iterdir()):
            raise BioseqlmError(
                f"{output} already exists. Choose another name, or replace the results in it with --force."
            )


def cache_folder() -> Path:
    return Path(os.environ.get("BIOSEQLM_CACHE") or user_cache_path("bioseqlm"))


def write_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


@contextmanager
def _staging(target: Path) -> Iterator[Path]:
    # On the target's file system, so that the last step is a rename.
    place = next(folder for folder in (target, *target.parents) if folder.exists())
    if place == target and target.is_file():
        place = target.parent
    try:
        scratch = TemporaryDirectory(prefix=".bioseqlm-partial-", dir=place)
    except OSError as error:
        raise BioseqlmError(f"Cannot write {target}: {error.strerror}. Choose another place.") from error
    with scratch:
        staged = Path(scratch.name, target.name)
        yield staged
        _move(staged, target)


def _move(source: Path, target: Path) -> None:
    if source.is_dir() and target.is_dir():
        for entry in list(source.iterdir()):
            _move(entry, target / entry.name)
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        source.replace(target)

"""Arrays that are slow to compute, kept in the user's cache folder and mapped from there."""

import hashlib
import logging
import shutil
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from bioseqlm.errors import BioseqlmError
from bioseqlm.outputs import cache_folder, staged_file
from bioseqlm.version import __version__

log = logging.getLogger(__name__)

_MOST_BYTES = 8 * 2**30
_MOST_OF_DISK = 0.25  # of the free space


class ArrayCache:
    """When it is full, the arrays that were used longest ago go."""

    def __init__(self) -> None:
        self._folder = cache_folder() / "embeddings"
        self._is_writable = True
        self._room = 0.0

    def get(self, key: object, compute: Callable[[], np.ndarray]) -> np.ndarray:
        path = self._folder / f"{hashlib.sha256(repr((key, __version__)).encode()).hexdigest()[:32]}.npy"
        with suppress(OSError, ValueError, EOFError):  # absent, or cut short by a cleaner
            array = np.asarray(np.load(path, mmap_mode="r"))
            path.touch()
            return array
        array = compute()
        if not self._is_writable:
            return array
        try:
            self._make_room(array.nbytes)
            with staged_file(path, force=True) as staged:
                np.save(staged, array)
            return np.asarray(np.load(path, mmap_mode="r"))
        except (OSError, BioseqlmError) as error:
            log.warning("Embeddings cannot be cached (%s). BIOSEQLM_CACHE names another folder.", error)
            self._is_writable = False
            return array

    def _make_room(self, size: int) -> None:
        if self._room < size:
            self._folder.mkdir(parents=True, exist_ok=True)
            files = sorted((x.stat().st_mtime, x.stat().st_size, x) for x in self._folder.glob("*.npy"))
            used = sum(file_size for _, file_size, _ in files)
            self._room = (
                min(_MOST_BYTES, _MOST_OF_DISK * (shutil.disk_usage(self._folder).free + used)) - used
            )
            for _, file_size, path in files:
                if self._room >= size:
                    break
                path.unlink(missing_ok=True)
                self._room += file_size
        self._room -= size

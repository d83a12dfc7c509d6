"""One input split among several jobs, and their files found again."""

import glob
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bioseqlm.errors import BioseqlmError, first_few
from bioseqlm.options import StrPath

MOST_SHARDS = 1000  # each is an open file when they are read
# Hardware, versions and paths may differ from job to job; these may not.
_SHARED_PROVENANCE = ("model_fingerprint", "input_fingerprint", "layers", "pool", "context", "precision")


class Shard(NamedTuple):
    number: int  # from 1
    total: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        """0/N is N/N, so that a job array may count from 0 or from 1."""
        match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", str(text))
        number, total = map(int, match.groups()) if match else (0, 0)
        if not max(number, 1) <= total <= MOST_SHARDS:
            raise BioseqlmError(
                f"The shard cannot be {text!r}. Write I/N, such as 2/8, for part I of N; "
                f"N is at most {MOST_SHARDS:,}."
            )
        return cls(number or total, total)

    def rows(self, offsets: np.ndarray) -> slice:
        """This shard's consecutive sequences. All shards get about as many residues."""
        middles = (offsets[:-1] + offsets[1:]) // 2
        edges = [int(offsets[-1]) * number // self.total for number in (self.number - 1, self.number)]
        return slice(*np.searchsorted(middles, edges).tolist())

    def path(self, output: StrPath) -> Path:
        whole = Path(output)
        return whole.parent / f"{whole.stem}.shard-{self.number}-of-{self.total}{whole.suffix}"


def find_shards(output: StrPath) -> list[Path]:
    """The files of all of `output`'s shards, in order."""
    whole = Path(output)
    name = re.compile(rf"{re.escape(whole.stem)}\.shard-\d+-of-(\d+){re.escape(whole.suffix)}")
    found = (name.fullmatch(path.name) for path in whole.parent.glob(f"{glob.escape(whole.stem)}.shard-*"))
    totals = sorted({int(match[1]) for match in found if match and 0 < int(match[1]) <= MOST_SHARDS})
    if not totals and Path(f"{output}.unfinished").is_dir():
        raise BioseqlmError(
            f"{output} is unfinished. Wait for it, or repeat the `embed` command to carry on."
        )
    if not totals:
        raise BioseqlmError(f"{output} does not exist or is not a file. Check the path.")
    if len(totals) > 1:
        raise BioseqlmError(f"{output} has shards of runs in {totals} parts. Keep those of one run.")
    shards = [Shard(number, totals[0]) for number in range(1, totals[0] + 1)]
    if missing := [f"{shard.number}/{shard.total}" for shard in shards if not shard.path(whole).is_file()]:
        raise BioseqlmError(f"{output} lacks the shards {first_few(missing)}. Run them, or wait for them.")
    return [shard.path(whole) for shard in shards]


def check_shards(paths: Sequence[Path], provenances: Sequence[Mapping[str, Any]]) -> None:
    for number, (path, provenance) in enumerate(zip(paths, provenances, strict=True), start=1):
        expected = {key: provenances[0][key] for key in _SHARED_PROVENANCE} | {"shard": [number, len(paths)]}
        if differences := [key for key, value in expected.items() if provenance[key] != value]:
            raise BioseqlmError(
                f"{path} does not belong with {paths[0].name}: it differs in {' and '.join(differences)}. "
                "Run every shard with the same command."
            )

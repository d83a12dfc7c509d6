"""Related proteins by MMseqs2, for sets too large to align in full."""

import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from bioseqlm.errors import BioseqlmError
from bioseqlm.sequences.alignment import LEAST_COVERAGE, Pieces


def is_installed() -> bool:
    return shutil.which("mmseqs") is not None


def related_pieces(queries: Pieces, targets: Pieces, identity: float) -> Iterator[tuple[int, int]]:
    with TemporaryDirectory() as folder:
        for name, pieces in (("queries.fasta", queries), ("targets.fasta", targets)):
            with Path(folder, name).open("wb") as fasta:
                fasta.writelines(b">%d\n%b\n" % entry for entry in enumerate(pieces.texts))
        command = [
            "mmseqs",
            "easy-search",
            "queries.fasta",
            "targets.fasta",
            "hits",
            "scratch",
            "--dbtype",
            "1",
        ]
        command += ["--min-seq-id", str(identity), "--format-output", "query,target,qcov,tcov", "-v", "1"]
        run = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if run.returncode:
            raise BioseqlmError(
                f"MMseqs2 failed with status {run.returncode}: {' '.join(run.stdout.split())[-300:]} "
                "Take it off the PATH to use the built-in search."
            )
        with Path(folder, "hits").open() as hits:
            for query, target, *coverages in map(str.split, hits):
                if max(map(float, coverages)) >= LEAST_COVERAGE:
                    yield int(query), int(target)

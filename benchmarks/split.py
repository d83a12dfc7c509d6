"""How long `split` takes on natural proteins, and how many test proteins MMseqs2 still links to training."""

import os
import shutil
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from common import cpu_name, parser_with_data, print_table, read_fasta, write_fasta

import bioseqlm

SEARCH = ["-s", "7.5", "--min-seq-id", "0.3", "-c", "0.8", "--format-output", "query", "-v", "1"]


def leaking_share(proteins: np.ndarray, splits: np.ndarray) -> float:
    with TemporaryDirectory() as folder:
        for name in ("test", "train"):
            write_fasta(Path(folder, f"{name}.fasta"), proteins[splits == name])
        command = ["mmseqs", "easy-search", "test.fasta", "train.fasta", "hits", "scratch", *SEARCH]
        subprocess.run(command, cwd=folder, check=True)
        return len(set(Path(folder, "hits").read_text().split())) / np.sum(splits == "test")


def measure(name: str, proteins: np.ndarray, path: str, identity: float | None) -> list[str]:
    started = time.monotonic()
    with patch.dict(os.environ, PATH=path):
        table = bioseqlm.split(proteins, identity=identity)
    seconds, sizes = time.monotonic() - started, table["cluster"].value_counts()
    share = leaking_share(proteins, table["split"].to_numpy())
    return [name, f"{seconds:.0f}", f"{len(sizes):,}", f"{sizes.max():,}", f"{share:.1%}"]


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("--proteins", type=int, default=5000)
    parser.add_argument("--mmseqs", action="store_true", help="also let split use it, as large sets do")
    arguments = parser.parse_args()
    if not shutil.which("mmseqs"):
        parser.error("MMseqs2 is the judge here. Install it.")
    corpus = np.array(read_fasta(arguments.data / "protein_corpus" / "train.fasta.gz"), object)
    proteins = np.random.default_rng(0).permutation(corpus)[: arguments.proteins]
    rows = [measure("random", proteins, "", 1), measure("built in", proteins, "", None)]
    if arguments.mmseqs:
        rows.append(measure("with MMseqs2", proteins, os.environ["PATH"], None))
    print(f"{cpu_name()}; {len(proteins):,} proteins")
    print_table(["split", "seconds", "clusters", "the largest", "test proteins with a hit"], rows)


if __name__ == "__main__":
    main()

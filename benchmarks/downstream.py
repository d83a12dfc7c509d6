"""What `finetune` reaches with default settings on four public data sets, and what each part scores."""

import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import pandas as pd
from common import cpu_name, parser_with_data, print_table, write_fasta
from scipy.stats import spearmanr
from sklearn.metrics import accuracy_score, matthews_corrcoef

import bioseqlm

PRETRAINING_MINUTES = 3


class DataSet(NamedTuple):
    table: str
    model: str | None  # by default, our own, pretrained on the training sequences
    metric: str


DATA_SETS = {
    "gb1": DataSet("protein_gb1/data.csv.gz", "esm2-8m", "spearman"),
    "structure": DataSet("protein_secondary_structure/data.csv.gz", "esm2-8m", "accuracy"),
    "promoters": DataSet("dna_gue_promoters/prom_core_tata.csv.gz", None, "mcc"),
    "rna": DataSet("rna_nrc_family/data.csv.gz", None, "accuracy"),
}


def recount(test: pd.DataFrame, predictor: Path, metric: str) -> float:
    """From the saved predictor's output, apart from the score that finetune reports."""
    predictions = bioseqlm.predict(predictor, test["sequence"], device="cpu")["prediction"]
    if "mask" in test:
        labels, mask = (pd.Series(list("".join(test[column]))) for column in ("label", "mask"))
        return accuracy_score(labels[mask == "1"], predictions[mask == "1"])
    if metric == "spearman":
        return spearmanr(test["label"].astype(float), predictions).statistic
    return {"accuracy": accuracy_score, "mcc": matthews_corrcoef}[metric](test["label"], predictions)


def measure(name: str, data: Path, folder: Path, seed: int, recounts: bool) -> list[str]:
    path, model, metric = DATA_SETS[name]
    table = pd.read_csv(data / path, dtype=str, keep_default_na=False)
    if model is None and not Path(model := str(folder / f"{name}-model"), "config.json").exists():
        fasta = write_fasta(folder / f"{name}.fasta", table["sequence"][table["split"] == "train"])
        bioseqlm.pretrain(fasta, model, max_minutes=PRETRAINING_MINUTES, device="cpu")
    started, predictor = time.monotonic(), folder / name
    metrics = bioseqlm.finetune(model, data / path, predictor, seed=seed, device="cpu", force=True)
    minutes = (time.monotonic() - started) / 60
    print(f"{name}: {metrics['verdict']}")
    if recounts:
        test = table[table["split"] == "test"]
        print(f"Recounted from its predictions: {recount(test, predictor, metric):.4f}")
        if "seen_in_train" in test:
            unseen = recount(test[test["seen_in_train"] == "0"], predictor, metric)
            print(f"Without the copies of training sequences: {unseen:.4f}")

    def score(entry: dict[str, Any]) -> str:
        return f"{entry['scores'][metric]:.3f}"

    best = max(metrics["baselines"], key=lambda baseline: metrics["baselines"][baseline]["scores"][metric])
    low, high = metrics["intervals"][metric]
    return [
        f"{name}, {metric}",
        f"{score(metrics)} ({low:.3f} to {high:.3f})",
        score(metrics["language_model_alone"]),
        score(metrics["baselines_alone"]),
        f"{score(metrics['baselines'][best])} ({best})",
        f"{minutes:.1f}",
    ]


def main() -> None:
    parser = parser_with_data(__doc__)
    parser.add_argument("--tasks", nargs="+", choices=DATA_SETS, default=list(DATA_SETS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--recount", action="store_true", help="score the saved predictors a second time")
    parser.add_argument("--output", type=Path, help="a folder to keep the models and reports in")
    arguments = parser.parse_args()
    with TemporaryDirectory() as scratch:
        os.environ["BIOSEQLM_CACHE"] = scratch  # so that no embedding comes for free
        (folder := arguments.output or Path(scratch)).mkdir(exist_ok=True)
        rows = [
            measure(name, arguments.data, folder, arguments.seed, arguments.recount)
            for name in arguments.tasks
        ]
    print(cpu_name())
    header = ["data", "predictor", "language model alone", "baselines alone", "best baseline", "minutes"]
    print_table(header, rows)


if __name__ == "__main__":
    main()

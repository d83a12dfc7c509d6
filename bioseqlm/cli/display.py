"""Results as people read them, on stdout."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bioseqlm.errors import counted

_HEADINGS = {
    "mcc": "MCC",
    "r2": "R2",
    "rmse": "RMSE",
    "spearman": "Spearman",
    "log_loss": "log loss",
    "bits_per_residue": "bits/residue",
}


def show_evaluation(result: Mapping[str, Any], before: Mapping[str, Any] | None = None) -> None:
    baselines = dict(result["baselines"])
    ngram = baselines.pop("ngram")
    baselines = {f"n-gram (order {ngram['order']})": ngram, **baselines}
    predicted = counted(result["predicted_residues"], "residue")
    print(f"Predicted {predicted} ({result['objective']}); lower is better.")
    models = {"model": result, **({"model before": before} if before else {})}
    _show_scores(models | baselines, columns=baselines["uniform"])
    best = min(baselines, key=lambda name: baselines[name]["loss"])
    standing = "is ahead of" if result["loss"] < baselines[best]["loss"] else "does not beat"
    print(f"The model {standing} the best baseline, {best}.")
    if before and result["loss"] >= before["loss"]:
        print("It is no better than before this training. Keep the model that you started from.")


def show_pretraining(summary: Mapping[str, Any]) -> None:
    print(
        f"Trained for {counted(summary['steps'], 'step')} ({summary['epochs']:.2f} passes over the data) in "
        f"{summary['seconds']:.0f} s, and measured on {summary['valid'] or 'held-out sequences'}."
    )
    show_evaluation(summary["validation"], summary["validation_before"])
    copies, total = summary["validation_sequences_also_in_training"], summary["validation"]["sequences"]
    print(f"{copies:,} of {total:,} validation sequences are also in training. Homology was not measured.")


def show_finetuning(metrics: Mapping[str, Any], others: Mapping[str, Any] | None = None) -> None:
    split, scored_on = metrics["split"], metrics["scored_on"]
    print(f"Scores on {counted(split[scored_on], f'{scored_on} sequence')} (split: {split['origin']}).")
    rows = {f"model ({metrics['method']})": metrics["scores"], **(others or {}), **metrics["baselines"]}
    _show_scores(rows, columns=metrics["scores"])
    print(metrics["verdict"])
    if scored_on == "valid":
        print("The table has no test rows. These rows also chose the settings, so the scores are optimistic.")
    _show_leakage(split, scored_on)


def show_demo(results: Mapping[str, Any], output: Path) -> None:
    print("\n1. Pretraining")
    show_pretraining(results["pretraining"])
    print("\n2. Embedding")
    rows, width = results["embedding_shape"]
    print(f"The test contigs became {rows:,} rows, one per base, of {width} numbers each.")
    print("\n3. Finding genes: is each base in a gene, and on which strand?")
    show_finetuning(
        results["genes"], {"same, not pretrained": results["genes_without_pretraining"]["scores"]}
    )
    print(f"\nThe inputs, the model, the embeddings, the predictor and its predictions are in {output}.")


def _show_leakage(split: Mapping[str, Any], scored_on: str) -> None:
    copies, total = split["scored_sequences_also_in_train"], split[scored_on]
    print(f"{copies:,} of {total:,} {scored_on} sequences are also in training.")
    if relatives := split["scored_sequences_with_relatives_in_train"]:
        print(
            f"Of {relatives['checked']:,} checked, {relatives['found']:,} have a relative there, "
            f"with at least {100 * relatives['identity']:g}% identity."
        )
    else:
        print("The training set is too large to search for their relatives.")


def _show_scores(rows: Mapping[str, Mapping[str, Any]], columns: Mapping[str, Any]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    headings = (Column(_HEADINGS.get(name, name), justify="right") for name in columns)
    table = Table("", *headings, box=box.SIMPLE_HEAD)
    for name, scores in rows.items():
        table.add_row(name, *(f"{scores[column]:.3f}" for column in columns))
    Console().print(table)

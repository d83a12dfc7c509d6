"""Results as people read them, on stdout."""

from collections.abc import Mapping
from pathlib import Path
from shutil import get_terminal_size
from textwrap import fill
from typing import Any

from bioseqlm.errors import counted
from bioseqlm.reports.names import BLEND_NAMES, METRIC_NAMES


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


def show_predictor(metrics: Mapping[str, Any]) -> None:
    rows = {BLEND_NAMES["predictor"]: metrics}
    for blend, members in (("language_model_alone", "methods"), ("baselines_alone", "baselines")):
        rows[BLEND_NAMES[blend]] = metrics[blend]
        rows |= {f"  {name}": entry for name, entry in metrics[members].items()}
    _show_split(metrics)
    _show_scores({name: entry["scores"] for name, entry in rows.items()}, columns=metrics["intervals"])
    print(fill(metrics["verdict"], min(get_terminal_size().columns, 110), break_on_hyphens=False))


def show_translator(metrics: Mapping[str, Any]) -> None:
    rows = {"model": metrics, **metrics["baselines"]}
    _show_split(metrics)
    _show_scores({name: entry["scores"] for name, entry in rows.items()}, columns=metrics["scores"])
    print(metrics["verdict"])
    if metrics["scored_on"] == "valid":
        print("The table has no test rows. These rows also chose the settings, so the scores are optimistic.")
    _show_leakage(metrics["split"], metrics["scored_on"])


def show_demo(results: Mapping[str, Any], output: Path) -> None:
    print("\n1. Pretraining")
    show_pretraining(results["pretraining"])
    print("\n2. Embedding")
    rows, width = results["embedding_shape"]
    print(f"The test contigs became {rows:,} rows, one per base, of {width} numbers each.")
    print("\n3. Finding genes: is each base in a gene, and on which strand?")
    show_predictor(results["genes"])
    print(f"\nThe inputs, the model, the embeddings, the predictor and its report are in {output}.")


def show_facts(facts: Mapping[str, Any]) -> None:
    def text(value: object) -> str:
        if isinstance(value, Mapping):
            return ", ".join(f"{key.replace('_', ' ')} {text(part)}" for key, part in value.items()) or "none"
        if isinstance(value, list):
            return ", ".join(map(text, value)) or "none"
        if isinstance(value, bool) or value is None:
            return {True: "yes", False: "no", None: "-"}[value]
        return (
            f"{value:,}"
            if isinstance(value, int)
            else f"{value:.3g}"
            if isinstance(value, float)
            else str(value)
        )

    indent = 2 + max(map(len, facts))
    for name, value in facts.items():
        line = f"{name.replace('_', ' '):{indent}}{text(value)}"
        print(fill(line, 110, subsequent_indent=" " * indent, break_long_words=False, break_on_hyphens=False))


def _show_split(metrics: Mapping[str, Any]) -> None:
    split, scored_on = metrics["split"], metrics["scored_on"]
    print(f"Scores on {counted(split[scored_on], f'{scored_on} sequence')} (split: {split['origin']}).")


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

    headings = (Column(METRIC_NAMES.get(name, name), justify="right") for name in columns)
    table = Table("", *headings, box=box.SIMPLE_HEAD)
    for name, scores in rows.items():
        table.add_row(name, *(f"{scores[column]:.3f}" for column in columns))
    Console().print(table)

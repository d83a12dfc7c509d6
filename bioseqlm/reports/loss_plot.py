"""A pretraining run's losses, with the baseline drawn in."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure


def plot_losses(metrics_file: Path, title: str, baseline_name: str, output: Path) -> None:
    metrics = pd.read_csv(metrics_file)
    validated = metrics.dropna(subset="validation_loss")
    baseline = validated["ngram_loss"].iloc[-1]

    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    axes.plot(metrics["step"], metrics["training_loss"], color="0.7", label="training (running mean)")
    axes.plot(validated["step"], validated["validation_loss"], "o-", color="C0", label="validation sample")
    axes.axhline(baseline, color="C3", linestyle="--", label=f"{baseline_name}, on that sample")
    # The first steps would flatten all that follows.
    later = metrics["training_loss"][metrics["step"] >= 0.1 * metrics["step"].max()]
    shown = pd.concat([later, validated["validation_loss"], pd.Series(baseline)])
    margin = max(0.15 * (shown.max() - shown.min()), 1e-3)
    axes.set(ylim=(shown.min() - margin, shown.max() + 2 * margin), title=title)
    axes.set(xlabel="step", ylabel="loss (nats per prediction)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize="small")
    figure.savefig(output, dpi=150)

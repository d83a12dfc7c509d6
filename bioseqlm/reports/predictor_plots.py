"""The pictures of a predictor's report, each drawn from its metrics."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bioseqlm.errors import shortened
from bioseqlm.reports.names import BLEND_NAMES, METRIC_NAMES

Metrics = Mapping[str, Any]

COLOURS = {"predictor": "#111111", "language_model_alone": "#0072b2", "baselines_alone": "#d55e00"}
MOST_CLASSES = 25  # of a confusion plot


def comparison(metrics: Metrics) -> Figure:
    metric = metrics["main_metric"]
    rows = [(BLEND_NAMES["predictor"], metrics, COLOURS["predictor"])]
    for blend, members in (("language_model_alone", "methods"), ("baselines_alone", "baselines")):
        rows.append((BLEND_NAMES[blend], metrics[blend], COLOURS[blend]))
        ranked = sorted(metrics[members].items(), key=lambda item: -item[1]["scores"][metric])
        rows += [(name, entry, COLOURS[blend]) for name, entry in ranked]
    figure, axes = _figure(8, 0.8 + 0.27 * len(rows))
    for place, (name, entry, colour) in enumerate(rows):
        axes.plot(entry["intervals"][metric], [place, place], color=colour)
        axes.plot(entry["scores"][metric], place, "D" if name in BLEND_NAMES.values() else ".", color=colour)
    axes.set_yticks(range(len(rows)), [name for name, _, _ in rows])
    for label in axes.get_yticklabels():
        label.set_fontweight("bold" if label.get_text() in BLEND_NAMES.values() else "normal")
    axes.set(xlabel=METRIC_NAMES[metric], ylim=(len(rows) - 0.5, -0.5))
    axes.grid(axis="x", color="0.9")
    return figure


def by_identity(metrics: Metrics) -> Figure:
    groups = metrics["by_identity"]
    figure, axes = _figure(8, 3.4)
    for shift, (blend, colour) in zip((-0.15, 0, 0.15), COLOURS.items(), strict=True):
        results = {place + shift: group[blend] for place, group in enumerate(groups) if blend in group}
        for place, result in results.items():
            axes.plot([place, place], result["interval"], color=colour)
        scores = [result["score"] for result in results.values()]
        axes.plot(list(results), scores, "o", color=colour, label=BLEND_NAMES[blend])
    axes.set_xticks(range(len(groups)), [f"{x['identity']}\nn = {x['sequences']:,}" for x in groups])
    axes.set(xlabel="identity to the nearest training sequence", ylabel=METRIC_NAMES[metrics["main_metric"]])
    axes.set_xlim(-0.5, len(groups) - 0.5)
    axes.grid(axis="y", color="0.9")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


def confusion(metrics: Metrics) -> Figure:
    counts = np.array(metrics["confusion"])
    names = np.array([shortened(name, 20) for name in [*metrics["classes"], "not in training"]])
    rows = np.sort(np.argsort(-counts.sum(1), kind="stable")[:MOST_CLASSES])
    columns = rows[rows < counts.shape[1]]
    shares = (counts / counts.sum(1, keepdims=True).clip(min=1))[np.ix_(rows, columns)]
    side = max(4.0, 1.6 + 0.36 * len(rows))
    figure, axes = _figure(side, side)
    axes.pcolormesh(np.arange(len(columns)), np.arange(len(rows)), shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts[np.ix_(rows, columns)]):
        colour = "white" if shares[row, column] > 0.55 else "black"
        axes.text(column, row, f"{count:,}" if count else "", ha="center", va="center", color=colour, size=8)
    slanted: dict[str, Any] = {"rotation": 45, "ha": "right"} if len("".join(names[columns])) > 30 else {}
    axes.set_xticks(range(len(columns)), names[columns], **slanted)
    axes.set_yticks(range(len(rows)), names[rows])
    axes.set(xlabel="predicted", ylabel="true", ylim=(len(rows) - 0.5, -0.5))
    return figure


def calibration(metrics: Metrics) -> Figure:
    stated, observed, counts = (
        np.array([one[key] for one in metrics["calibration"]]) for key in ("stated", "observed", "count")
    )
    figure, axes = _figure(4, 4)
    axes.axline((0, 0), slope=1, color="0.7", linestyle="--")
    axes.scatter(stated, observed, s=12 + 250 * counts / counts.sum(), color=COLOURS["predictor"])
    classes = metrics["classes"]
    asked = repr(shortened(classes[1], 20)) if len(classes) == 2 else "the predicted class"
    axes.set(xlabel=f"probability of {asked}", ylabel="how often it was true")
    axes.set(xlim=(-0.05, 1.05), ylim=(-0.05, 1.05))
    return figure


def scatter(metrics: Metrics, points: np.ndarray) -> Figure:
    figure, axes = _figure(4.6, 4.2)
    axes.scatter(
        points[:, 0],
        points[:, 1],
        s=9,
        alpha=min(1, 15 / len(points) ** 0.5),
        color=COLOURS["predictor"],
        linewidths=0,
        rasterized=True,
    )
    axes.axline((points[0, 0], points[0, 0]), slope=1, color=COLOURS["baselines_alone"], linestyle="--")
    axes.set(xlabel=f"measured {shortened(metrics['targets'][0], 30)}", ylabel="predicted")
    return figure


def training_curves(curves: Mapping[str, list[dict[str, float]]]) -> Figure:
    figure = Figure(figsize=(8, 0.5 + 1.9 * -(-len(curves) // 4)), layout="constrained")
    for number, (name, curve) in enumerate(curves.items(), start=1):
        axes = figure.add_subplot(-(-len(curves) // 4), 4, number)
        for part, colour in (("training", "0.65"), ("validation", COLOURS["predictor"])):
            losses = [point[f"{part}_loss"] for point in curve]
            axes.plot([point["epochs"] for point in curve], losses, ".-", color=colour, label=part)
        axes.set_title(name, size=10)
        axes.set(xlabel="passes", ylabel="loss" if number % 4 == 1 else "")
        axes.tick_params(labelsize=8)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    return figure


def size_curves(metrics: Metrics, curves: Mapping[str, list[dict[str, float]]]) -> Figure:
    figure, axes = _figure(5, 3)
    for marker, (name, curve) in zip("osD", curves.items(), strict=False):
        colour = COLOURS["language_model_alone" if name in metrics["methods"] else "baselines_alone"]
        axes.plot(
            [x["share"] for x in curve],
            [x["validation"] for x in curve],
            f"{marker}-",
            color=colour,
            label=name,
        )
    axes.set(
        xlabel="share of the training labels", ylabel=f"validation {METRIC_NAMES[metrics['main_metric']]}"
    )
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(frameon=False)
    return figure


def _figure(width: float, height: float) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, figure.subplots()

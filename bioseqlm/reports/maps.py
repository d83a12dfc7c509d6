"""Pictures of what a model says about sequences: substitutions, contacts, attention and a 2-D layout."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bioseqlm.errors import shortened

_POSITIONS_IN_A_ROW = 100
_MOST_ROWS = 12
_MOST_LETTERED = 40  # residues along an axis
_MOST_COLOURS = 19


def substitution_map(scores: np.ndarray, letters: str, wild_type: str, first: int, title: str) -> Figure:
    """`scores` [positions, letters]; `first` is the first position's number."""
    width = max(min(_POSITIONS_IN_A_ROW, len(wild_type)), math.ceil(len(wild_type) / _MOST_ROWS))
    starts = range(0, len(wild_type), width)
    size = min(14.0, 3 + 0.16 * width), 0.9 + len(starts) * (0.6 + 0.12 * len(letters))
    figure = Figure(figsize=size, layout="constrained")
    norm = CenteredNorm(0, max(float(np.nanquantile(np.abs(scores), 0.98)), 1e-6))
    for axes, start in zip(figure.subplots(len(starts), squeeze=False)[:, 0], starts, strict=True):
        part, left = scores[start : start + width], first + start - 0.5
        extent = left, left + len(part), len(letters) - 0.5, -0.5
        image = axes.imshow(part.T, cmap="RdBu", norm=norm, aspect="auto", extent=extent)
        if width <= _POSITIONS_IN_A_ROW:
            own = [(first + i, letters.index(x)) for i, x in enumerate(wild_type) if x in letters]
            axes.plot(*zip(*own, strict=True), "k.", markersize=3)
        axes.set_yticks(range(len(letters)), list(letters), size=7)
        axes.set_xlim(left, left + width)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_xlabel("position" + " (a dot marks the wild type)" * (width <= _POSITIONS_IN_A_ROW))
    figure.colorbar(
        image, ax=figure.axes, label="score", extend="both", aspect=15 * len(starts) ** 0.7, pad=0.01
    )
    figure.suptitle(shortened(title, 90))
    return figure


def contact_maps(maps: Sequence[tuple[str, int, np.ndarray]]) -> Figure:
    figure, grid = _grid(len(maps), 3, 4.2)
    colours = colormaps["Blues"].with_extremes(bad="0.85")
    for axes, (name, length, probabilities) in zip(grid, maps, strict=True):
        end = length + 0.5
        image = axes.imshow(probabilities, cmap=colours, vmin=0, vmax=1, extent=(0.5, end, end, 0.5))
        axes.set(title=shortened(name, 36), xlabel="position")
    figure.colorbar(image, ax=grid, label="probability of contact", shrink=0.7)
    return figure


def attention_maps(maps: Mapping[str, np.ndarray], queries: str, keys: str, title: str) -> Figure:
    """Each map has the start and end tokens around its residues, and a colour scale of its own."""
    figure, grid = _grid(
        len(maps), 5 if len(maps) > 9 else math.ceil(len(maps) ** 0.5), 3.0 if len(maps) > 4 else 4.6
    )
    for axes, (name, weights) in zip(grid, maps.items(), strict=True):
        extent = -0.5, len(keys) + 1.5, len(queries) + 1.5, -0.5
        # Many heads rest on the start token, which would leave all else pale.
        top = max(float(weights[1:-1, 1:-1].max()), 1e-6)
        axes.imshow(weights, cmap="Purples", vmin=0, vmax=top, extent=extent, aspect="auto")
        axes.set_title(f"{name} (up to {top:.2f})", size=9)
        for axis, text in ((axes.xaxis, keys), (axes.yaxis, queries)):
            if len(text) <= _MOST_LETTERED:
                axis.set_ticks(range(len(text) + 2), ["^", *text, "$"])
        axes.tick_params(labelsize=6)
    figure.suptitle(shortened(title, 70))
    figure.supxlabel("attended to", size=10)
    figure.supylabel("attending", size=10)
    return figure


def projection(points: np.ndarray, axis_names: Sequence[str], colours: pd.Series | None) -> Figure:
    """`colours` are numbers or names; a point with neither is grey."""
    figure = Figure(figsize=(7.5, 5.5), layout="constrained")
    axes = figure.subplots()
    style: dict[str, Any] = {
        "s": float(np.clip(12_000 / len(points), 2, 40)),
        "linewidths": 0,
        "rasterized": True,
    }
    axes.set(xlabel=axis_names[0], ylabel=axis_names[1])

    def draw(rows: np.ndarray | pd.Series, **more: Any) -> Artist:
        return axes.scatter(points[rows, 0], points[rows, 1], **style, **more)

    if colours is None:
        draw(np.ones(len(points), bool))
    elif pd.api.types.is_numeric_dtype(colours):
        draw(colours.isna(), color="0.8")
        draw(colours.notna(), c=colours.dropna())
        figure.colorbar(axes.collections[-1], label=shortened(str(colours.name), 40))
    else:
        names = sorted(colours.value_counts().index[:_MOST_COLOURS])
        palette = [colormaps["tab20"](n) for n in (*range(0, 20, 2), *range(1, 20, 2)) if n != 15]
        rest = ~colours.isin(names)
        entries = {"other or none": draw(rest, color="0.8")} if rest.any() else {}
        entries |= {name: draw(colours == name, color=x) for name, x in zip(names, palette, strict=False)}
        labels = [shortened(name, 30) for name in entries]
        title = shortened(str(colours.name), 30)
        figure.legend(
            list(entries.values()),
            labels,
            loc="outside right upper",
            title=title,
            frameon=False,
            markerscale=(40 / style["s"]) ** 0.5,
        )
    return figure


def _grid(count: int, most_columns: int, side: float) -> tuple[Figure, list[Axes]]:
    columns = min(count, most_columns)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(side * columns + 0.8, side * rows + 0.3), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, number + 1) for number in range(count)]

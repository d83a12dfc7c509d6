"""report.html: one file with no script, which loads nothing."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from bioseqlm.reports import predictor_plots as plots
from bioseqlm.reports.names import BLEND_NAMES, METRIC_NAMES, listed
from bioseqlm.reports.style import drawing
from bioseqlm.version import __version__


def write_report(metrics: plots.Metrics, verdict: Sequence[str], points: np.ndarray, path: Path) -> None:
    environment = Environment(
        loader=PackageLoader("bioseqlm.reports", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"listed": listed, "score": "{:z.3f}".format, "count": "{:,}".format}
    with drawing():
        pictures = {name: _as_address(figure) for name, figure in _figures(metrics, points).items()}
    page = environment.get_template("predictor.html").render(
        m=metrics,
        verdict=verdict,
        pictures=pictures,
        metric_names=METRIC_NAMES,
        blend_names=BLEND_NAMES,
        most_classes=plots.MOST_CLASSES,
        version=__version__,
    )
    path.write_text(page, encoding="utf-8")


def _figures(metrics: plots.Metrics, points: np.ndarray) -> dict[str, Figure]:
    figures = {"comparison": plots.comparison(metrics)}
    if any("predictor" in group for group in metrics["by_identity"]):
        figures["identity"] = plots.by_identity(metrics)
    if metrics["classes"]:
        figures |= {"confusion": plots.confusion(metrics), "calibration": plots.calibration(metrics)}
    elif len(points):
        figures["scatter"] = plots.scatter(metrics, points)
    members = metrics["methods"] | metrics["baselines"]
    if curves := {name: entry["curve"] for name, entry in members.items() if "curve" in entry}:
        figures["training"] = plots.training_curves(curves)
    sizes = {
        name: x["by_training_share"] for name, x in members.items() if len(x.get("by_training_share", ())) > 1
    }
    if sizes:
        figures["sizes"] = plots.size_curves(metrics, sizes)
    return figures


def _as_address(figure: Figure) -> str:
    figure.savefig(image := io.BytesIO(), format="svg", dpi=200, metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"

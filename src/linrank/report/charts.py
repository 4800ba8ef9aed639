"""The charts, as images that hold their own SVG. Users' text stays outside, in the page's fonts."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from linrank.errors import import_extra
from linrank.kernels.rows import Doubles
from linrank.metrics.pointwise import Curves

matplotlib = import_extra("matplotlib", "plot")
Figure = import_extra("matplotlib.figure", "plot").Figure

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"
_CHANCE = {"color": "#999", "linestyle": "--", "linewidth": 1}
_VERDICTS = {"better": COLOURS[0], "worse": COLOURS[1], "level": "#7b8794"}
_UNIT = -0.02, 1.02
_MOST_POINTS = 600
Image = dict[str, str]
_STYLE = {
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "lines.color": COLOURS[0],
    "svg.hashsalt": "linrank",  # The same rows give the same bytes.
}


def roc(each_class: Sequence[Curves]) -> Image:
    with _chart("False positive rate", "True positive rate") as (axes, image):
        axes.plot([0, 1], [0, 1], **_CHANCE)
        for curves, colour in zip(each_class, COLOURS, strict=False):
            x, y = (np.concatenate([[0], rate]) for rate in curves[:2])
            axes.plot(*_thinned(x, y), color=colour)
        axes.set(xlim=_UNIT, ylim=_UNIT)
    return image


def precision_recall(each_class: Sequence[Curves]) -> Image:
    with _chart("Recall", "Precision") as (axes, image):
        if len(each_class) == 1:
            axes.axhline(each_class[0].precision[-1], **_CHANCE)
        for curves, colour in zip(each_class, COLOURS, strict=False):
            recall, precision = _thinned(curves.recall, curves.precision)
            axes.step([0, *recall], [precision[0], *precision], where="pre", color=colour)
        axes.set(xlim=_UNIT, ylim=_UNIT)
    return image


def calibration(bins: Sequence[Mapping[str, float]]) -> Image:
    predicted, observed = ([each[key] for each in bins] for key in ("predicted", "observed"))
    with _chart("Predicted", "Observed") as (axes, image):
        ends = [min(*predicted, *observed), max(*predicted, *observed)]
        axes.plot(ends, ends, **_CHANCE)
        axes.plot(predicted, observed, "o-", color=COLOURS[0], markersize=5)
    return image


def errors(differences: Doubles, weights: Doubles | None) -> Image:
    with _chart("Predicted minus observed", "Rows") as (axes, image):
        axes.hist(differences, 40, weights=weights, color=COLOURS[0])
        axes.axvline(0, **_CHANCE)
    return image


def learning(metric: str, points: Mapping[float, float], scale: str = "linear") -> Image:
    with _chart("Pass", metric) as (axes, image):
        axes.plot(list(points), list(points.values()), "o-", color=COLOURS[0], markersize=3)
        axes.set_yscale(scale)
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    return image


def gains(intervals: Mapping[str, tuple[Doubles, str]]) -> Image:
    """By metric: a gain and its interval's ends, in percent, and the verdict."""
    with _chart("Gain over the old model, %", "", 0.9 + 0.4 * len(intervals)) as (axes, image):
        axes.axvline(0, **_CHANCE)
        for place, ((gain, *ends), verdict) in enumerate(intervals.values()):
            axes.plot(ends, [place, place], "|-", color=_VERDICTS[verdict], linewidth=2)
            axes.plot(gain, place, "o", color=_VERDICTS[verdict])
        axes.set_yticks(range(len(intervals)), list(intervals))
        axes.set_ylim(len(intervals) - 0.5, -0.5)
    return image | {"alt": "Each metric's gain, with its interval"}


@contextmanager
def _chart(x_label: str, y_label: str, height: float = 3.5) -> Iterator[tuple[Any, Image]]:
    """Yield axes to draw on, and the image, which is filled in when the block ends."""
    image = {"alt": f"{y_label} against {x_label.lower()}"}
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(4.8, height), layout="constrained")
        yield figure.add_subplot(xlabel=x_label, ylabel=y_label), image
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    image["svg"] = base64.b64encode(svg.getvalue()).decode()


def _thinned(x: Doubles, y: Doubles) -> tuple[Doubles, Doubles]:
    """Points about evenly spaced along the line, so that a million rows make a small file."""
    travelled = np.cumsum(np.abs(np.diff(x, prepend=x[0])) + np.abs(np.diff(y, prepend=y[0])))
    marks = travelled.searchsorted(np.linspace(0, travelled[-1], _MOST_POINTS))
    kept = np.unique([*marks, *np.maximum(marks - 1, 0), len(x) - 1])
    return x[kept], y[kept]

"""The report's plots, as SVG. Series differ in line or marker as well as in colour."""

import io
import warnings
from collections.abc import Callable, Sequence
from functools import wraps
from textwrap import fill
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

# From Okabe and Ito's colour-blind-safe palette.
_BLUE, _ORANGE, _GREY = "#0072B2", "#D55E00", "#7A828C"
_SERIES: Any = ({"color": _ORANGE, "linestyle": "--"}, {"color": _BLUE, "linestyle": "-"})
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "limen",
    "text.parse_math": False,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


def _svg(draw: Callable[..., None]) -> Callable[..., str]:
    @wraps(draw)
    def render(*arguments: Any, **options: Any) -> str:
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            # Text stays text in the SVG, so the reader's fonts supply any glyph that ours lacks.
            warnings.filterwarnings("ignore", "Glyph")
            figure = Figure(figsize=(4.2, 2.6), layout="tight")
            draw(figure.add_subplot(), *arguments, **options)
            output = io.StringIO()
            figure.savefig(output, format="svg", metadata={"Date": None, "Creator": None})
        return output.getvalue()

    return render


@_svg
def forest(
    axes: Axes,
    labels: Sequence[str],
    values: Sequence[float],
    intervals: Sequence[Sequence[float | None]],
    unit: str,
    thresholds: Sequence[float] = (),
    width: float = 4.2,
) -> None:
    labels = ["\n".join(fill(line, int(5.5 * width)) for line in label.splitlines()) for label in labels]
    lines = max(label.count("\n") + 1 for label in labels)
    axes.figure.set_size_inches(width, 0.95 + len(labels) * (0.12 + 0.13 * lines))  # type: ignore[union-attr]
    places = np.arange(len(labels))
    axes.axvline(0, color="black", linewidth=0.8)
    axes.hlines(places, *np.array(intervals, dtype=float).T, color=_BLUE, linewidth=2)
    axes.plot(values, places, "o", color=_BLUE, markersize=6)
    if thresholds:
        axes.vlines(thresholds, places - 0.5, places + 0.5, label="smallest gain of interest", **_SERIES[0])
        axes.legend(loc="lower right", bbox_to_anchor=(1, 0.98), borderpad=0, borderaxespad=0.3)
    axes.set_yticks(places, labels)
    axes.set(ylim=(len(labels) - 0.5, -0.5), xlabel=unit)
    axes.xaxis.set_major_locator(MaxNLocator(3 if width < 5 else 5))
    axes.tick_params(left=False)
    axes.spines["left"].set_visible(False)


@_svg
def ladder(axes: Axes, labels: Sequence[str], scores: Sequence[float], unit: str, floor: float) -> None:
    axes.figure.set_size_inches(4.2, 1.9)  # type: ignore[union-attr]
    heights = np.array(scores, dtype=float) - floor
    bars = axes.barh(labels, heights, left=floor, color=[_GREY, _BLUE, _GREY, _BLUE], height=0.62)
    axes.bar_label(bars, [f"{score:.3f}" for score in heights + floor], padding=3)
    axes.set(xlabel=unit, ylim=(len(labels) - 0.5, -0.5))
    axes.margins(x=0.25)
    axes.xaxis.set_major_locator(MaxNLocator(4))


@_svg
def null_distribution(axes: Axes, null: dict[str, Any], unit: str) -> None:
    axes.stairs(null["counts"], null["edges"], fill=True, color=_GREY, label="under the null")
    axes.axvline(null["observed"], color=_BLUE, linewidth=2, label="observed")
    axes.set(xlabel=unit, ylabel="draws")
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 0.98), ncols=2, borderpad=0)


@_svg
def curves(axes: Axes, pair: dict[str, Any], x_label: str, y_label: str, marker: str = "") -> None:
    axes.plot([0, 1], [0, 1], color=_GREY, linewidth=0.8, linestyle=":")
    for side, style in zip(("baseline", "full"), _SERIES, strict=True):
        axes.plot(pair[side]["x"], pair[side]["y"], label=side, marker=marker, markersize=3, **style)
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.legend(loc="lower right")


@_svg
def profile(axes: Axes, sides: dict[str, Any], x_label: str, y_label: str, log: bool) -> None:
    for (side, quartiles), style in zip(sides.items(), _SERIES, strict=False):
        low, median, high = (np.array(quartiles[name], dtype=float) for name in ("low", "median", "high"))
        layers = np.arange(1, len(median) + 1)
        axes.fill_between(layers, low, high, color=style["color"], alpha=0.15, linewidth=0)
        axes.plot(layers, median, label=side, **style)
        log = log and bool(np.all(low > 0)) and np.max(high) > 10 * np.min(low)
    axes.set(xlabel=x_label, ylabel=y_label)
    if log:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend()

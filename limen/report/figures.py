"""Drawing. Each model keeps its colour and its marker in every plot."""

import io
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from textwrap import fill, wrap
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from limen.report.wording import percent, short_percent
from limen.results.comparison import Interval, Member

Draw = Callable[[Axes], None]
Gain = tuple[float | None, Interval]
Rows = Mapping[str, Sequence[Gain | None]]  # by label, one for each model
WIDTH, _LINE = 4.8, 0.16  # inches
_LEGEND_CHARACTERS = 36
_MOST_WITH_VALUES = 4  # models; with more, a number beside each bar would fill the screen
# From Okabe and Ito's colour-blind-safe palette.
_COLOURS = ("#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "osD^vPX"
_THRESHOLD, _GREY, _PALE = "#D55E00", "#545D68", "#DDE1E6"
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "limen",
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


class NotebookFigure(Figure):
    """Shows itself once in a notebook. One of pyplot's would show twice, and stay in memory."""

    def _repr_png_(self) -> bytes:
        output = io.BytesIO()
        with _style():
            self.savefig(output, format="png", dpi=130)
        return output.getvalue()


@contextmanager
def _style() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        # Text stays text in the SVG, so the reader's fonts supply any glyph that ours lacks.
        warnings.filterwarnings("ignore", "Glyph")
        yield


def drawn(draw: Draw, height: float, axes: Axes | None = None) -> Any:
    """The matplotlib figure, which is a new one unless `axes` are given."""
    with _style():
        axes = axes or NotebookFigure(figsize=(WIDTH, height), layout="tight").add_subplot()
        draw(axes)
    return axes.figure


def to_svg(draw: Draw, height: float) -> str:
    output = io.StringIO()
    with _style():
        drawn(draw, height).savefig(output, format="svg", metadata={"Date": None, "Creator": None})
    return output.getvalue()


def _look(model: int) -> dict[str, Any]:
    return {"color": _COLOURS[model % len(_COLOURS)], "marker": _MARKERS[model % len(_MARKERS)]}


def _legend(axes: Axes, models: Sequence[str], **lines: Mapping[str, Any]) -> None:
    entries = [(name, _look(index)) for index, name in enumerate(models)] if models[1:] else []
    if entries := [*entries, *((name, dict(style)) for name, style in lines.items())]:
        handles = [Line2D([], [], markersize=4, **style) for _, style in entries]
        labels = [fill(name, _LEGEND_CHARACTERS) for name, _ in entries]
        axes.legend(handles, labels, loc="lower right", bbox_to_anchor=(1, 1), borderpad=0, labelspacing=0.2)


def legend_height(models: Sequence[str], lines: int = 0) -> float:
    names = sum(len(wrap(name, _LEGEND_CHARACTERS)) for name in models) if models[1:] else 0
    return _LINE * (lines + names)


def _wrapped(label: str) -> str:
    return fill(label, 20, max_lines=3, placeholder="…")


def gains_height(rows: Rows, models: Sequence[str], thresholds: int = 0) -> float:
    label = _LINE * max(_wrapped(label).count("\n") + 1 for label in rows)
    bars = len(models) * (_LINE if len(models) <= _MOST_WITH_VALUES else _LINE / 3)
    return 0.8 + legend_height(models, thresholds) + len(rows) * max(0.33, 0.1 + max(label, bars))


def gains(
    axes: Axes, rows: Rows, models: Sequence[str], thresholds: Sequence[float] = (), steps: int = 0
) -> None:
    """Among the first `steps` rows, what each has lost since the one above is drawn in grey."""
    height = 0.78 / len(models)
    low, high = _reach(rows, thresholds)
    for model in range(len(models)):
        look, before = _look(model), 0.0
        for row, cells in enumerate(rows.values()):
            gain, interval = cells[model] or (None, ())
            if gain is None:
                continue
            y = row + (model - (len(models) - 1) / 2) * height
            if row < steps and before > max(gain, 0):
                axes.barh(y, before, height * 0.8, color=_PALE)
            axes.barh(y, gain, height * 0.8, color="white")
            axes.barh(y, gain, height * 0.8, color=look["color"], alpha=0.35)
            if interval and None not in interval:
                ends = np.array(interval, dtype=float)
                axes.plot(ends.clip(low, high), [y, y], color=look["color"], linewidth=1.3)
                for is_cut, end, arrow in ((ends[0] < low, low, "<"), (ends[1] > high, high, ">")):
                    if is_cut:
                        axes.plot(end, y, arrow, color=look["color"], markersize=4, clip_on=False)
            axes.plot(gain, y, markersize=4.5, **look)
            if len(models) <= _MOST_WITH_VALUES:
                axes.text(1.03, y, percent(gain), transform=axes.get_yaxis_transform(), va="center")
            before = gain
    axes.axvline(0, color="black", linewidth=0.8)
    dashes: Any = {"color": _THRESHOLD, "linestyle": "--", "linewidth": 1.2}
    for threshold in thresholds:
        axes.axvline(threshold, **dashes)
    if 0 < steps < len(rows):
        axes.axhline(steps - 0.5, color=_GREY, linewidth=0.5)
    _legend(
        axes, models, **{f"smallest gain that matters: {short_percent(each)}": dashes for each in thresholds}
    )
    axes.set_yticks(range(len(rows)), [_wrapped(label) for label in rows])
    axes.set(xlim=(low, high), ylim=(len(rows) - 0.5, -0.5), xlabel="gain: share of the error removed")
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(_plain(100, "%"))
    axes.tick_params(left=False)
    axes.spines["left"].set_visible(False)


def _reach(rows: Rows, thresholds: Sequence[float]) -> tuple[float, float]:
    """The axis. An interval far longer than the rest, as a probe's up to 100% can be, ends in an arrow."""
    cells = [cell for row in rows.values() for cell in row if cell and cell[0] is not None]
    values = [0.0, *thresholds, *(gain or 0 for gain, _ in cells)]
    ends = [end for _, interval in cells for end in interval if end is not None]
    room = 2 * max(np.ptp(values), np.median(np.abs(ends or [0])), 1e-4)
    shown = [*values, *np.clip(ends, min(values) - room, max(values) + room)]
    margin = 0.04 * max(np.ptp(shown), 1e-4)
    return min(shown) - margin, max(shown) + margin


def _plain(factor: float = 1, unit: str = "") -> FuncFormatter:
    def label(value: float, _: object) -> str:
        return np.format_float_positional(factor * value + 0.0, 6, fractional=False, trim="-") + unit

    return FuncFormatter(lambda value, place: label(round(value, 12), place))


def nulls(axes: Axes, histograms: Sequence[Mapping[str, Any]], models: Sequence[str], unit: str) -> None:
    for model, null in enumerate(histograms):
        look = _look(model)
        axes.stairs(null["counts"], null["edges"], fill=True, color=look["color"], alpha=0.3)
        axes.axvline(null["observed"], markersize=4, **look)
    axes.set(xlabel=unit, ylabel="draws")
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.xaxis.set_major_formatter(_plain())
    _legend(axes, models)


def curves(
    axes: Axes, pairs: Sequence[Mapping[Any, Any]], models: Sequence[str], x: str, y: str, diagonal: bool
) -> None:
    if diagonal:
        axes.plot([0, 1], [0, 1], color=_GREY, linewidth=0.8, linestyle=":")
    for model, pair in enumerate(pairs):
        for side, line in (("baseline", "--"), ("full", "-")):
            points = pair[side]["x"], pair[side]["y"]
            every = max(1, len(points[0]) // 10)
            axes.plot(*points, linestyle=line, linewidth=1.2, markersize=3, markevery=every, **_look(model))
    axes.set(xlabel=x, ylabel=y)
    _legend(axes, models, **_lines(["without the signal", "with it"]))


def selection(axes: Axes, samples: Sequence[int], ways: Mapping[str, Sequence[float]], y: str) -> None:
    styles: dict[str, Any] = {}
    for name, values in ways.items():
        is_bound = name in ("oracle", "at random")
        styles[name] = {"color": _GREY, "linestyle": "--" if name == "oracle" else ":"}
        styles[name] = styles[name] if is_bound else _look(len(styles) - 2)
        axes.plot(samples, values, linewidth=1.2, markersize=3.5, **styles[name])
    axes.set_xscale("log", base=2)
    axes.set_xticks(samples, list(map(str, samples)))
    axes.minorticks_off()
    axes.set(xlabel="responses to pick from", ylabel=y)
    _legend(axes, [], **styles)


def gain_curves(
    axes: Axes, by_model: Sequence[Sequence[Member]], models: Sequence[str], x: str, is_numeric: bool
) -> None:
    """A filled marker is a useful gain. Points that are not all numbers stand at even distances."""
    names = list(dict.fromkeys(each["name"] for members in by_model for each in members))
    for model, members in enumerate(by_model):
        look, made = _look(model), [each for each in members if each["gain"] is not None]
        places = [float(each["name"]) if is_numeric else names.index(each["name"]) for each in made]
        gains = np.array([each["gain"] for each in made])
        low, high = np.array([each["band"] for each in made], dtype=float).T
        useful = np.array([each["verdict"] == "useful" for each in made])
        axes.fill_between(places, low, high, color=look["color"], alpha=0.15, linewidth=0)
        axes.plot(places, gains, linewidth=1.2, markersize=4.5, markerfacecolor="white", **look)
        axes.plot(np.array(places)[useful], gains[useful], linestyle="", markersize=4.5, **look)
    if is_numeric:
        axes.xaxis.set_major_locator(MaxNLocator(integer=all(name.isdecimal() for name in names)))
    else:
        axes.set_xticks(range(len(names)), names)
    axes.axhline(0, color="black", linewidth=0.8)
    axes.set(xlabel=x, ylabel="gain: share of the error removed")
    axes.yaxis.set_major_formatter(_plain(100, "%"))
    filled = {"color": _GREY, "marker": "o", "linestyle": ""}
    _legend(axes, models, **{"useful": filled, "another verdict": filled | {"markerfacecolor": "white"}})


def _lines(names: Sequence[str]) -> dict[str, dict[str, str]]:
    return {name: {"color": _GREY, "linestyle": line} for name, line in zip(names, ("--", "-"), strict=False)}


def profiles(axes: Axes, by_model: Sequence[Mapping[str, Any]], models: Sequence[str], y: str) -> None:
    """Medians, and quartiles too if there is one model."""
    lines, medians = _lines(list(dict.fromkeys(side for sides in by_model for side in sides))), []
    for model, sides in enumerate(by_model):
        for side, quartiles in sides.items():
            low, median, high = (np.array(quartiles[name], dtype=float) for name in ("low", "median", "high"))
            depth, look = np.arange(1, len(median) + 1) / len(median), _look(model)
            if len(by_model) == 1:
                axes.fill_between(depth, low, high, color=look["color"], alpha=0.12, linewidth=0)
            line = lines.get(side, {}).get("linestyle", ":")
            axes.plot(depth, median, linestyle=line, linewidth=1.2, markersize=2.5, **look)
            medians += list(median)
    if min(medians) > 0 and max(medians) > 30 * min(medians):
        axes.set_yscale("log")
        axes.minorticks_off()
    axes.yaxis.set_major_formatter(_plain())
    axes.set(xlabel="depth, as a share of the layers", ylabel=y)
    _legend(axes, models, **lines)

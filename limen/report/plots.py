"""The figures of one hypothesis, each shared by all its models."""

from collections.abc import Mapping, Sequence
from functools import partial

from limen._util.terminal import format_table
from limen.report import figures
from limen.report.document import Figure
from limen.report.steps import shared_steps
from limen.report.wording import PICKS, Group, is_accuracy, model_names, percent
from limen.results.comparison import ALONE, LAYER, READ_AT, ComparisonRecord, ComparisonSet, Gain, Histogram

_HEIGHT = 2.5
_BAR_CHARACTERS = 40
_MODELS_A_LINE = 3


def _gains(
    name: str, caption: str, rows: figures.Rows, group: Group, n_steps: int = 0, text: str = ""
) -> Figure:
    thresholds = sorted({each.min_gain for each in group}) if n_steps else []
    draw = partial(figures.gains, rows=rows, models=model_names(group), thresholds=thresholds, steps=n_steps)
    return Figure(name, caption, draw, figures.gains_height(rows, model_names(group), len(thresholds)), text)


def stepping(group: Group) -> Figure:
    """From the apparent gain to what is left."""
    rows: dict[str, Sequence[figures.Gain | None]] = {}
    for joined, row in shared_steps(group).items():
        label = "signal alone" if any(step and step.name == ALONE for step in row) else f"after {joined}"
        rows[label] = [(step.gain, step.interval) if step else None for step in row]
    caption = "Lines are 95% intervals."
    if len(rows) > 1:
        caption = f"Each row adds to the baseline, and grey is the gain that this explains. {caption}"
    if any((cell[0] or 0) < 0 for row in rows.values() for cell in row if cell):
        caption += " Below zero means no help."
    return _gains("gains", caption, rows, group, len(rows), _as_text(rows, model_names(group)))


def _as_text(rows: figures.Rows, models: Sequence[str]) -> str:
    values = {label: [cell and cell[0] for cell in row] for label, row in rows.items()}
    if len(models) == 1:
        longest = max(*(gain or 0 for [gain] in values.values()), 0.01)
        table = format_table(
            ["", ""], [[name, percent(row[0])] for name, row in values.items()], numeric=True
        )
        bars = ("#" * round(_BAR_CHARACTERS * (gain or 0) / longest) for [gain] in values.values())
        return "\n".join(
            f"{line}  {bar}".rstrip() for line, bar in zip(table.split("\n")[1:], bars, strict=True)
        )
    parts = (slice(start, start + _MODELS_A_LINE) for start in range(0, len(models), _MODELS_A_LINE))
    return "\n\n".join(
        format_table(
            ["", *models[part]],
            [[name, *map(percent, row[part])] for name, row in values.items()],
            numeric=True,
        )
        for part in parts
    )


def breakdowns(group: Group) -> list[Figure]:
    def figure(name: str, caption: str, by_model: Sequence[Mapping[str, Gain]]) -> list[Figure]:
        rows = {
            label: [
                each.relative(own[label]["gain"], own[label]["interval"]) if label in own else None
                for each, own in zip(group, by_model, strict=True)
            ]
            for label in dict.fromkeys(label for own in by_model for label in own)
        }
        return [_gains(name, caption, rows, group)] if len(rows) > 1 else []

    alone = [{str(one["name"]): one["alone"] for one in each.per_metric} for each in group]
    left_out = [{str(one["name"]): one["left_out"] for one in each.per_metric} for each in group]
    found = figure("alone", "Each signal added alone.", alone)
    found += figure("left-out", "What each adds to the others.", left_out)
    columns = dict.fromkeys(name for each in group for name in each.groups)
    for place, name in enumerate(columns, 1):
        levels = [{str(one["level"]): one for one in each.groups.get(name, ())} for each in group]
        found += figure(name if name.isalnum() else f"group-{place}", f"The gain within each {name}.", levels)
    return found


_CURVES = {
    "roc": ("ROC curves: higher is better.", "false-positive rate", "true-positive rate"),
    "calibration": ("Calibration: the diagonal is ideal.", "predicted probability", "observed rate"),
    "risk_coverage": (
        "Risk and coverage: lower is better.",
        "share of rows kept",
        "share of those that are 0",
    ),
}


def curves(group: Group) -> list[Figure]:
    models, found = model_names(group), []
    for name, (caption, x, y) in _CURVES.items():
        if all(name in each.curves for each in group):
            is_risk = name == "risk_coverage"
            x, y = ("share answered", "error rate") if is_risk and is_accuracy(group[0]) else (x, y)
            pairs = [each.curves[name] for each in group]
            draw = partial(figures.curves, pairs=pairs, models=models, x=x, y=y, diagonal=not is_risk)
            found.append(Figure(name, caption, draw, _HEIGHT + figures.legend_height(models, 2)))
    return found


def selection(group: Group) -> list[Figure]:
    """One for each model."""
    found: list[Figure] = []
    for name, each in zip(model_names(group), group, strict=True):
        if picks := each.picks:
            ways = {
                label: picks["by_samples"][way] for way, label in PICKS.items() if way in picks["by_samples"]
            }
            y = "accuracy" if is_accuracy(each) else f"mean {each.outcome}"
            draw = partial(figures.selection, samples=picks["samples"], ways=ways, y=y)
            caption = f"Picking one response to each question{f', on {name}' if group[1:] else ''}."
            number = f"-{len(found) + 1}" if found else ""
            found.append(
                Figure(f"selection{number}", caption, draw, _HEIGHT + figures.legend_height([], len(ways)))
            )
    return found


def of_sets(sets: Sequence[ComparisonSet]) -> Figure:
    """Of sets that differ only in their model: curves, or else a ranking."""
    models, along = [each.get("model", "").rpartition("/")[2] for each in sets], sets[0]["along"]
    if along is None:
        cells = [{one["name"]: (one["gain"], one["band"]) for one in each["members"]} for each in sets]
        rows = {name: [each.get(name) for each in cells] for own in cells for name in own}
        caption = "The gains. All lines hold at once, with 95% confidence."
        draw = partial(figures.gains, rows=rows, models=models)
        return Figure("ranking", caption, draw, figures.gains_height(rows, models))
    x = "read at, in tokens" if along == READ_AT else along
    by_model = [each["members"] for each in sets]
    draw = partial(figures.gain_curves, by_model=by_model, models=models, x=x, is_numeric=along != READ_AT)
    caption = "The gain at each point. A band holds at all its points at once, with 95% confidence."
    return Figure(
        "layers" if along == LAYER else "curve", caption, draw, _HEIGHT + figures.legend_height(models, 2)
    )


def layer_sets(group: Group) -> list[ComparisonSet]:
    named = zip(model_names(group), group, strict=True)
    return [{**each.layers, "model": name} for name, each in named if each.layers]


def nulls(group: Group) -> list[Figure]:
    def held_out(each: ComparisonRecord) -> Histogram:
        null = each.nulls["held_out"]
        observed, edges = each.relative(null["observed"], null["edges"])
        return {**null, "observed": 100 * (observed or 0), "edges": [100 * (edge or 0) for edge in edges]}

    return [
        Figure(
            f"null-{name}",
            f"{title}: the draws if the signal added nothing, and a line at what was observed.",
            partial(figures.nulls, histograms=histograms, models=model_names(group), unit=unit),
            _HEIGHT + figures.legend_height(model_names(group)),
        )
        for name, title, unit, histograms in (
            ("conditional", "The verdict's test", "statistic", [e.nulls["conditional"] for e in group]),
            ("held_out", "The test of the held-out gain", "gain, %", list(map(held_out, group))),
        )
    ]


def profiles(group: Group) -> list[Figure]:
    found = []
    for kind, unit in (("speed", "step length"), ("angle", "turn, radians")):
        if any(by_model := [each.layer_profiles.get(kind, {}) for each in group]):
            draw = partial(figures.profiles, by_model=by_model, models=model_names(group), y=unit)
            caption = f"Median {kind}{'' if group[1:] else ', with quartiles'}."
            found.append(Figure(kind, caption, draw, _HEIGHT + figures.legend_height(model_names(group), 2)))
    return found

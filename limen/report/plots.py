"""The figures of one hypothesis, each shared by all its models."""

from collections.abc import Mapping, Sequence
from functools import partial

from limen._util.terminal import format_table
from limen.report import figures
from limen.report.document import Figure
from limen.report.steps import shared_steps
from limen.report.wording import Group, model_names, percent
from limen.results.comparison import ALONE, ComparisonRecord, Gain, Histogram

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


def curves(group: Group) -> list[Figure]:
    if not all(each.curves for each in group):
        return []
    return [
        Figure(
            name,
            caption,
            partial(
                figures.curves, pairs=[e.curves[name] for e in group], models=model_names(group), x=x, y=y
            ),
            _HEIGHT + figures.legend_height(model_names(group), 2),
        )
        for name, caption, x, y in (
            ("roc", "ROC curves: higher is better.", "false-positive rate", "true-positive rate"),
            ("calibration", "Calibration: the diagonal is ideal.", "predicted probability", "observed rate"),
        )
    ]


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

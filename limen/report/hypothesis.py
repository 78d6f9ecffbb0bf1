"""The report's section on one hypothesis, with its models side by side. Parts without data are skipped."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple

from limen.report import decisions, plots, verdicts
from limen.report.document import Block, Bullets, Figures, Fold, Heading, TableBlock, Text
from limen.report.first_screen import answer
from limen.report.sets import curve_blocks
from limen.report.steps import steps
from limen.report.wording import (
    MISSING,
    Group,
    count,
    decimals,
    gain,
    listing,
    model_names,
    number,
    p_value,
    percent,
    score_name,
)
from limen.results.comparison import ALONE, SIDES, ComparisonRecord, Interval
from limen.results.types import ControlRecord

_SHUFFLES = 6  # their place among the eight checks
_SCORES = {
    "log_loss": "log loss",
    "brier": "Brier score",
    "auroc": "AUROC",
    "average_precision": "average precision",
    "calibration_error": "calibration error",
    "prediction_rejection_ratio": "prediction-rejection ratio",
    "squared_error": "squared error",
    "r2": "R²",
    "mae": "mean absolute error",
}


def hypothesis_blocks(group: Group, place: int, is_leading: bool) -> list[Block]:
    """The leading one has its answer on the first screen."""
    label, prefix = group[0].label, f"{place}-"
    blocks: list[Block] = [Heading(2, f"Hypothesis: {label}" if label else "Details")]
    blocks += [Text(group[0].statement)] if group[0].statement else []
    blocks += [] if is_leading else answer(group, prefix)
    blocks += _claims(group)
    if layers := plots.layer_sets(group):
        blocks += [Heading(3, "Layer by layer"), *curve_blocks(layers, prefix)]
    if transfer := _transfer(group):
        blocks += [Heading(3, "Transfer"), *transfer]
    folds = {
        "What each check rests on": _check_evidence(group),
        "The gain, step by step": _steps(group),
        "The same steps, " + ("pooled" if group[0].within else "within questions"): _companion_steps(group),
        "Picking one response": _selection(group, prefix),
        "Against shuffled copies": _shuffles(group),
        "By signal, family and seed": _breakdowns(group, prefix),
        "Scores and curves": _quality(group, prefix),
        "Tests and other predictors": _tests(group, prefix),
        "Speed and angle by layer": _profiles(group, prefix),
        "Rows, columns and repairs": _data(group),
    }
    return [*blocks, *(Fold(title, inside) for title, inside in folds.items() if inside)]


def _table(
    group: Group,
    header: Sequence[str],
    rows_of: Callable[[ComparisonRecord], Iterable[Sequence[object]]],
    *prose: int,
) -> list[Block]:
    """Every model's rows, under a column that names it if there are several."""
    rows = [
        [name, *row] for name, each in zip(model_names(group), group, strict=True) for row in rows_of(each)
    ]
    if len(group) == 1:
        return [TableBlock(header, [row[1:] for row in rows], prose)] if rows else []
    return [TableBlock(["model", *header], rows, [0, *(column + 1 for column in prose)])] if rows else []


def _claims(group: Group) -> list[Block]:
    def claim(each: ComparisonRecord) -> Iterable[list[str]]:
        if own := each.claim:
            needs = f"“{own['next_grade']}”: {' '.join(own['missing'])}" if own["next_grade"] else MISSING
            yield [own["grade"], own["wording"], needs]

    rows = [
        [
            f"{place}. {' or '.join(dict.fromkeys(control['name'] for control in controls))}",
            *(map(_shuffle_status, group, controls) if place == _SHUFFLES else map(_status, controls)),
        ]
        for place, controls in enumerate(zip(*map(_checks, group), strict=True), 1)
    ]
    if not rows:
        return []
    return [
        Heading(3, "Claims"),
        *_table(group, ["claim grade", "you may write", "the next grade needs"], claim, 0, 1, 2),
        Heading(3, "The eight checks"),
        TableBlock(["check", *model_names(group)], rows, (0,)),
    ]


def _checks(comparison: ComparisonRecord) -> list[ControlRecord]:
    return comparison.claim["controls"] if comparison.claim else []


def _status(control: ControlRecord) -> str:
    if control["met"]:
        return "✓ stated" if control.get("basis") == "stated" else "✓ met"
    return "✗ not run" if control.get("basis") == "not run" else "✗ missing"


def _shuffle_status(comparison: ComparisonRecord, control: ControlRecord) -> str:
    """The grader counts the shuffles as met once they have run, but a tick would read as passing them."""
    statuses = {each["status"] for each in comparison.shuffles.values()}
    if "not beaten" in statuses:
        return "✗ not beaten"
    return "– not applicable" if control["met"] and "beaten" not in statuses else _status(control)


def _check_evidence(group: Group) -> list[Block]:
    def rows(each: ComparisonRecord) -> list[list[str]]:
        return [[one["name"], one["evidence"]] for one in _checks(each)]

    return _table(group, ["check", "evidence"], rows, 0, 1)


def _steps(group: Group) -> list[Block]:
    def rows(each: ComparisonRecord) -> list[list[str]]:
        return [
            [
                step.joined if step.name == ALONE else f"+ {step.joined}",
                *map(number, (step.score_without, step.score_with)),
                percent(step.gain, step.interval),
            ]
            for step in steps(each)
        ]

    header = [
        "the predictor knows",
        f"its {score_name(group[0])}",
        "with the signal",
        "gain [95% interval]",
    ]
    note = "Each row adds to the one above. Its gain is a share of the error that its own predictor has left."
    several = zip(model_names(group), group, strict=True) if group[1:] else ()
    lines = [f"{name}. {verdicts.verdict(each)}" for name, each in several]
    return [Text(note, "note"), *_table(group, header, rows, 0), *([Bullets(lines)] if lines else [])]


def _companion_steps(group: Group) -> list[Block]:
    others = [each.companion for each in group if each.companion and each.companion.steps]
    return _steps(others) if others else []


def _selection(group: Group, prefix: str) -> list[Block]:
    header = [
        "picked",
        "accuracy" if group[0].is_binary else "mean outcome",
        "the signal's lead [95% interval]",
    ]
    note = "Picks come from predictors that never saw the question. The oracle picks a best response."
    table = _table(group, header, decisions.selection_rows, 0)
    return [Text(note, "note"), *table, Figures(plots.selection(group), prefix)] if table else []


def _transfer(group: Group) -> list[Block]:
    def rows(each: ComparisonRecord) -> Iterable[list[object]]:
        for one in each.transfer:
            scores = (number(one[side][each.score_key]) for side in SIDES)
            yield [
                one["level"],
                f"{one['n_rows']:,}",
                *scores,
                percent(one["relative_gain"], one["relative_interval"]),
            ]

    header = [
        "held out",
        "rows",
        f"baseline {score_name(group[0])}",
        "with the signal",
        "gain [95% interval]",
    ]
    note = "Each is scored by predictors that were fitted on the others. The intervals are not corrected."
    return [*table, Text(note, "note")] if (table := _table(group, header, rows, 0)) else []


def _shuffles(group: Group) -> list[Block]:
    def rows(each: ComparisonRecord) -> list[list[object]]:
        return [
            [
                name.replace("_", " "),
                one["status"],
                one["draws"],
                percent(*each.relative(one["gain"], None)),
                percent(*each.relative(one["difference"], one["interval"])),
            ]
            for name, one in each.shuffles.items()
            if one["status"] != "not applicable"
        ]

    header = ["shuffled", "status", "draws", "the copy's gain", "the signal's lead [95% interval]"]
    note = (
        "A copy of the signal is measured with layers, tokens or labels in random order. The signal beats it "
        "if it gains on held-out rows, and the interval of its lead lies above zero."
    )
    return [Text(note, "note"), *table] if (table := _table(group, header, rows)) else []


def _breakdowns(group: Group, prefix: str) -> list[Block]:
    caution = (
        "Held-out gains, as shares of the baseline's mean error on all rows. They are not corrected for "
        "their number, so confirm any that stands out on new items."
    )
    return [Text(caution, "note"), Figures(found, prefix)] if (found := plots.breakdowns(group)) else []


def _quality(group: Group, prefix: str) -> list[Block]:
    def rows(each: ComparisonRecord) -> Iterable[list[str]]:
        for name, score in each.scores.items():
            places = decimals(score["baseline"]) if name in ("squared_error", "mae") else 3
            sides = (number(score[side], f".{places}f") for side in SIDES)
            yield [
                _SCORES.get(name, name),
                *sides,
                gain(score["difference"], score["interval"], places),
            ]

    header = ["held-out score", "without the signal", "with it", "difference [95% interval]"]
    curves = plots.curves(group)
    return [*_table(group, header, rows), *([Figures(curves, prefix)] if curves else [])]


def _tests(group: Group, prefix: str) -> list[Block]:
    def rows(each: ComparisonRecord) -> Iterable[list[str]]:
        def row(name: str, share: float | None, interval: Interval, p: float | None) -> list[str]:
            return [name, percent(share, interval), p_value(p)]

        yield row("the verdict's test", None, (), each.p_value)
        yield row("the held-out gain", each.relative_gain, each.relative_interval, each.held_out_p_value)
        if other := each.robustness:
            name = f"another learner: {other['learner']}"
            yield row(name, other["relative_gain"], other["relative_interval"], other["held_out_p_value"])
        for check in each.earlier_method.checks if each.earlier_method else ():
            yield row(*astuple(check))

    header = ["check", "held-out gain [95% interval]", "unadjusted p"]
    return [*_table(group, header, rows, 0), Figures(plots.nulls(group), prefix)]


def _profiles(group: Group, prefix: str) -> list[Block]:
    caution = "Nothing is controlled here: a gap between the lines may be confidence, length or identity."
    found = plots.profiles(group) if any(each.reads_layer_order for each in group) else []
    return [Text(caution, "note"), Figures(found, prefix)] if found else []


def _data(group: Group) -> list[Block]:
    def lines(each: ComparisonRecord) -> list[str]:
        left_out = [f"{rows:,} ({reason})" for reason, rows in each.excluded.items() if rows]
        return [
            f"{count(each.n_rows, 'row')} in {count(each.n_clusters, 'cluster')} "
            f"(independent items) were scored. Rows left out: {listing(left_out)}.",
            f"Candidates (the signal): {listing(each.candidates)}.",
            f"Baselines: {listing(each.baselines)}.",
            f"Controls: {listing(each.controls)}.",
            *each.notes,
        ]

    models: dict[str, list[str]] = {}
    for name, each in zip(model_names(group), group, strict=True):
        for line in dict.fromkeys(lines(each)):
            models.setdefault(line, []).append(name)
    shown = [line if len(on) == len(group) else f"{listing(on)}: {line}" for line, on in models.items()]
    return [Bullets(shown)]

"""What a gain means in practice: whether it holds within questions, and what it buys."""

from collections.abc import Iterator
from dataclasses import replace

from limen.report.document import Block, Fact, TableBlock, Text
from limen.report.table import readable_table, view_name
from limen.report.verdicts import which_holds
from limen.report.wording import (
    MISSING,
    PICKS,
    Group,
    count,
    gain,
    is_accuracy,
    listing,
    model_names,
    number,
    short_percent,
)
from limen.results.comparison import Abstention, ComparisonRecord, Lead

_VIEWS = (
    "Pooled, all responses are compared, so knowing which questions are hard gains too. Within questions, a "
    "response is compared only with others to the same question."
)


def pooled_and_within(group: Group) -> list[Block]:
    """Side by side."""
    both = {name: each for name, each in zip(model_names(group), group, strict=True) if each.companion}
    views = [
        replace(view, companion=None)
        for each in both.values()
        for view in sorted((each, each.companion or each), key=lambda view: bool(view.within))
    ]
    if not views:
        return []
    columns = {"compared": list(map(view_name, views))}
    if any(view.column_auroc is not None for view in views):
        columns["the column's AUROC"] = [number(view.column_auroc) for view in views]
    (header, rows), first = readable_table(views), 1 if group[1:] else 0  # one model needs no name
    header[first:1] = columns
    for row, *cells in zip(rows, *columns.values(), strict=True):
        row[first:1] = cells
    holds = [Text(f"On {name}: {which_holds(each)}") for name, each in both.items() if group[1:]]
    return [TableBlock(header, rows, range(first + 1)), *holds, Text(_VIEWS, "note")]


def what_it_buys(group: Group) -> list[Fact]:
    lines = [
        Text(f"On {name}, {sentence}" if group[1:] else sentence[0].upper() + sentence[1:])
        for name, each in zip(model_names(group), group, strict=True)
        for sentence in (*_picking(each), *_abstaining(each))
    ]
    return [Fact("In practice", lines)] if lines else []


def _level(comparison: ComparisonRecord, value: float | None) -> str:
    return number(value, ".1%" if comparison.is_binary else ".3g")


def _lead(comparison: ComparisonRecord, lead: Lead | Abstention) -> str:
    if not comparison.is_binary:
        return gain(lead["difference"], lead["interval"])
    return gain(100 * lead["difference"], [100 * (end or 0) for end in lead["interval"]], 1) + " points"


def _picking(comparison: ComparisonRecord) -> Iterator[str]:
    if not (picks := comparison.picks):
        return
    what = "accuracy" if is_accuracy(comparison) else f"mean “{comparison.outcome}”"
    if comparison.is_binary and not is_accuracy(comparison):
        what = f"share with “{comparison.outcome}” = {comparison.positive_label:g}"
    levels = {way: _level(comparison, values[-1]) for way, values in picks["by_samples"].items()}
    others = [f"{levels[way]} {PICKS[way]}" for way in ("majority", "random") if way in levels]
    yield (
        f"picking one response to each of {count(picks['questions'], 'question')}, the {what} is "
        f"{levels['full']} with the signal and {levels['baseline']} without: {_lead(comparison, picks)}. "
        f"It is {listing([*others, levels['oracle'] + ' at best'])}."
    )


def _abstaining(comparison: ComparisonRecord) -> Iterator[str]:
    if not (kept := comparison.abstention):
        return
    aim, rows = (
        f"rows kept must have “{comparison.outcome}” = {comparison.positive_label:g}",
        "rows can be kept",
    )
    if is_accuracy(comparison) and comparison.level in ("token", "step"):
        aim, rows = f"{comparison.level}s kept must be right", f"{comparison.level}s can be kept"
    elif is_accuracy(comparison):
        aim, rows = "answers given must be right", "questions can be answered"
    if max(kept["baseline"], kept["full"]) < 0.005:
        yield f"if {short_percent(kept['accuracy'])} of the {aim}, next to no {rows}, even with the signal."
        return
    yield (
        f"if {short_percent(kept['accuracy'])} of the {aim}, {kept['full']:.1%} of the {rows} with the "
        f"signal and {kept['baseline']:.1%} without: {_lead(comparison, kept)}."
    )


def selection_rows(comparison: ComparisonRecord) -> Iterator[list[str]]:
    picks = comparison.picks
    for way, label in PICKS.items():
        if picks and way in picks["by_samples"]:
            lead = _lead(comparison, picks["leads"][way]) if way in picks["leads"] else MISSING
            yield [label, _level(comparison, picks["by_samples"][way][-1]), lead]

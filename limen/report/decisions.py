"""What a gain means in practice: whether it holds within questions, and what it buys."""

from collections.abc import Iterator

from limen.report.document import Block, Fact, TableBlock, Text
from limen.report.table import readable_table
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
from limen.results.comparison import ComparisonRecord, Lead

_VIEWS = (
    "Pooled, all responses are compared, so knowing which questions are hard gains too. Within questions, a "
    "response is compared only with others to the same question."
)


def pooled_and_within(comparisons: Group) -> list[Block]:
    """Side by side."""
    both = [each for each in comparisons if each.companion]
    views = [
        view
        for each in both
        for view in sorted((each, each.companion or each), key=lambda view: bool(view.within))
    ]
    if not views:
        return []
    header, rows = readable_table(views)
    place = len(header) - len(readable_table(views[:1])[0]) + 1  # after the hypothesis, if any, and the model
    for row, view in zip([header, *rows], [None, *views], strict=True):
        label = "compared" if view is None else "within questions" if view.within else "pooled"
        own = "the column's AUROC" if view is None else number(view.column_auroc)
        row[place - (len(both) == 1) : place] = [label, *[own] * any(each.column_auroc for each in views)]
    holds = [
        f"{name}: {which_holds(each)}" for name, each in zip(_names(both), both, strict=True) if both[1:]
    ]
    return [TableBlock(header, rows, range(place)), *map(Text, holds), Text(_VIEWS, "note")]


def _names(comparisons: Group) -> list[str]:
    if len({each.label for each in comparisons}) == 1:
        return model_names(comparisons)
    return [f"{each.label}, {name}" for name, each in zip(model_names(comparisons), comparisons, strict=True)]


def what_it_buys(group: Group) -> list[Fact]:
    lines = [
        Text(f"On {name}, {sentence}" if group[1:] else sentence[0].upper() + sentence[1:])
        for name, each in zip(model_names(group), group, strict=True)
        for sentence in (*_picking(each), *_abstaining(each))
    ]
    return [Fact("In practice", lines)] if lines else []


def _level(comparison: ComparisonRecord, value: float | None) -> str:
    return number(value, ".1%" if comparison.is_binary else ".3g")


def _lead(comparison: ComparisonRecord, lead: Lead) -> str:
    if not comparison.is_binary:
        return gain(lead["difference"], lead["interval"])
    return gain(100 * lead["difference"], [100 * (end or 0) for end in lead["interval"]], 1) + " points"


def _picking(comparison: ComparisonRecord) -> Iterator[str]:
    if not (picks := comparison.picks):
        return
    what = "accuracy" if is_accuracy(comparison) else f"mean “{comparison.outcome}”"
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
    if is_accuracy(comparison):
        aim, rows = "answers given must be right", "questions can be answered"
    more, low, high = (f"{100 * (each or 0):+z.0f}" for each in (kept["difference"], *kept["interval"]))
    yield (
        f"if {short_percent(kept['accuracy'])} of the {aim}, {kept['full']:.0%} of the {rows} with the "
        f"signal and {kept['baseline']:.0%} without: {more} in 100 (95% interval {low} to {high})."
    )


def selection_rows(comparison: ComparisonRecord) -> Iterator[list[str]]:
    picks = comparison.picks
    for way, label in PICKS.items():
        if picks and way in picks["by_samples"]:
            lead = _lead(comparison, picks["leads"][way]) if way in picks["leads"] else MISSING
            yield [label, _level(comparison, picks["by_samples"][way][-1]), lead]

"""Comparisons that are read together: a ranking of signals or groups, or a curve."""

from collections.abc import Sequence

from limen.report import plots
from limen.report.document import Block, Figures, Fold, Heading, TableBlock, Text
from limen.report.table import legend, readable_table
from limen.report.verdicts import set_answers
from limen.report.wording import Group, by_subject, p_value, percent
from limen.results.comparison import READ_AT, ComparisonSet, NotEvaluated, Planned

_MOST_DIFFERENCES = 15  # with more, only those from the highest gain are shown


def screen_of_set(
    comparisons: Group,
    not_evaluated: Sequence[NotEvaluated],
    sets: Sequence[ComparisonSet],
    heading: str,
    answer: str,
) -> list[Block]:
    """Of a table's signals or groups."""
    header, rows = readable_table(comparisons, not_evaluated, heading)
    return [
        TableBlock(header, rows, (0,)),
        Text(legend(comparisons, len(rows)), "note"),
        *_differences(sets),
        Figures([plots.of_sets(sets)]),
        Text(answer, "lead"),
    ]


def blocks_of_sets(sets: Sequence[ComparisonSet], prefix: str = "set") -> list[Block]:
    """Of a study."""
    blocks: list[Block] = []
    for place, group in enumerate(by_subject(sets), 1):
        subject = Planned.from_dict(group[0]).question
        if group[0]["along"]:
            blocks += [
                Heading(3, f"When it can be told: {subject}"),
                *curve_blocks(group, f"{prefix}-{place}-"),
            ]
        else:
            blocks += [Heading(3, f"Head to head {subject}".strip()), *_answers(group), *_differences(group)]
            blocks.append(Figures([plots.of_sets(group)], f"{prefix}-{place}-"))
    return blocks


def curve_blocks(sets: Sequence[ComparisonSet], prefix: str) -> list[Block]:
    along = "read at" if sets[0]["along"] == READ_AT else str(sets[0]["along"])
    rows = [
        [
            [
                one["name"],
                f"{one['n_rows']:,}",
                percent(one["gain"], one["band"]),
                p_value(one["p_value"]),
                one["verdict"],
            ]
            for one in each["members"]
        ]
        for each in sets
    ]
    table = _by_model(sets, [along, "rows", "gain [95% band]", "adjusted p", "verdict"], rows)
    return [*_answers(sets), Figures([plots.of_sets(sets)], prefix), Fold("The curve's points", [table])]


def _answers(sets: Sequence[ComparisonSet]) -> list[Block]:
    return [Text(answer, "strong") for answer in set_answers(sets)]


def _differences(sets: Sequence[ComparisonSet]) -> list[Block]:
    rows = [
        [
            [one["first"], one["second"], percent(one["difference"], one["interval"])]
            for one in each["differences"]
            if len(each["differences"]) <= _MOST_DIFFERENCES or one["first"] == each["members"][0]["name"]
        ]
        for each in sets
    ]
    header = ["the gain of", "less that of", "difference [95% intervals, which all hold at once]"]
    return [_by_model(sets, header, rows)] if any(rows) else []


def _by_model(
    sets: Sequence[ComparisonSet], header: list[str], rows: Sequence[Sequence[list[str]]]
) -> TableBlock:
    if len(sets) == 1:
        return TableBlock(header, rows[0])
    named = [[each.get("model", ""), *row] for each, own in zip(sets, rows, strict=True) for row in own]
    return TableBlock(["model", *header], named, (0,))

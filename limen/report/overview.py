"""The report's first screen, and the order of what follows."""

from typing import Any

from limen.display import figures
from limen.display.document import Badges, Block, Bullets, Figure, Heading, TableBlock, Text
from limen.display.gains import estimate, has_population_gain
from limen.report import appendix, sentences
from limen.report.comparison import comparison_blocks
from limen.report.main_table import main_table, n_label_columns, question_label
from limen.study.record.deviations import brief
from limen.study.record.types import Results, Standing, StudyResults


def report_blocks(results: Results) -> list[Block]:
    comparisons = results["comparisons"]
    blocks: list[Block] = [
        Text(f"LIMEN report · {results['study']}", "note"),
        Heading(1, results["question"]),
    ]
    if results["kind"] == "study" and results["status"] != "complete":
        planned = len(results["analyses"])
        alert = f"This run is incomplete: {planned - len(comparisons)} of {planned} comparisons are missing."
        blocks += [
            Text(f"{alert} The correction still counts them.", "alert"),
            Bullets(sentences.problems(results)),
        ]
    blocks += [Text(sentences.headline(results), "lead"), _badges(results)]
    if comparisons:
        header, rows = main_table(results)
        blocks += [[_forest(comparisons)], TableBlock(header, rows, range(n_label_columns(header)))]
        blocks.append(Text(sentences.table_legend(results), "note"))
    if results["kind"] == "study":
        blocks += [Text(sentences.standing(results)), *_deviations(results), *map(Text, results["notes"])]
    else:
        blocks.append(
            Text("LIMEN did not produce this table, so it cannot check the eight controls or grade a claim.")
        )
    blocks.append(Text(sentences.LIMITS, "note"))
    for number, comparison in enumerate(comparisons, 1):
        blocks += comparison_blocks(comparison, number)
    if results["kind"] == "study":
        blocks += [*appendix.replication(results), *appendix.cells(results), *appendix.examples(results)]
        blocks += appendix.metrics(results)
    return [*blocks, *appendix.provenance(results)]


def _badges(results: Results) -> Badges:
    claims = [each["claim"] for each in results["comparisons"] if "claim" in each]
    grades = [claim["grade"] for claim in claims]
    pairs = [
        (
            "Claim grade",
            grade if len(set(grades)) == 1 else f"{grade} ({grades.count(grade)} of {len(grades)})",
        )
        for grade in dict.fromkeys(grades)
    ]
    standing = _standing(results["registration"]) if results["kind"] == "study" else "exploratory"
    return Badges([*pairs, ("Evidence", standing), ("Run", results["status"])])


def _standing(standing: Standing) -> str:
    if standing["second_look"]:
        return f"{standing['status']}, second look"
    if standing["status"] == "confirmatory" and not standing["reserved_clusters"]:
        return "confirmatory, no items reserved"
    return standing["status"]


def _forest(comparisons: list[dict[str, Any]]) -> Figure:
    labels = [(each["model"].rpartition("/")[2], question_label(each)) for each in comparisons]
    several = len({question for _, question in labels}) > 1
    estimates = [estimate(each) for each in comparisons]
    svg = figures.forest(
        [f"{model}\n{question}" if several else model for model, question in labels],
        [100 * gain for gain, _ in estimates],
        [[end and 100 * end for end in interval] for _, interval in estimates],
        f"{'estimated' if has_population_gain(comparisons) else 'held-out'} gain, % of baseline loss",
        thresholds=[100 * each["min_gain"] for each in comparisons],
        width=5.4,
    )
    caption = "Gain over baselines and controls, with unadjusted 95% intervals."
    if any(gain < 0 for gain, _ in estimates):
        caption += " Just below zero means no help, not harm."
    return Figure("gains", caption, svg, wide=True)


def _deviations(results: StudyResults) -> list[Block]:
    rows = [
        [each["field"], brief(each["registered"]), brief(each["now"])]
        for each in results["registration"]["deviations"]
    ]
    return [TableBlock(["deviation", "registered", "in this run"], rows, (0, 1, 2))] if rows else []

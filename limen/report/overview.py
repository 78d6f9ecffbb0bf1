"""The report's first screen, and the order of what follows."""

from typing import Any

from limen.report import appendix, figures, sentences
from limen.report.comparison import comparison_blocks
from limen.report.document import Badges, Block, Bullets, Figure, Heading, Table, Text
from limen.report.main_table import main_table, question_label
from limen.study.record.lock import brief


def report_blocks(results: dict[str, Any]) -> list[Block]:
    comparisons, is_study = results["comparisons"], results["kind"] == "study"
    blocks: list[Block] = [
        Text(f"LIMEN report · {results['study']}", "note"),
        Heading(1, results["question"]),
    ]
    if results["status"] != "complete":
        planned = len(results["analyses"])
        alert = f"This run is incomplete: {planned - len(comparisons)} of {planned} comparisons are missing."
        blocks += [
            Text(f"{alert} The correction still counts them.", "alert"),
            Bullets(sentences.problems(results)),
        ]
    blocks += [Text(sentences.headline(results), "lead"), _badges(results)]
    if comparisons:
        header, rows = main_table(results)
        blocks += [[_forest(comparisons)], Table(header, rows, range(len(header) - 5))]
        blocks.append(Text(sentences.table_legend(results), "note"))
    if is_study:
        blocks += [Text(sentences.standing(results)), *_deviations(results), *map(Text, results["notes"])]
    else:
        blocks.append(
            Text("LIMEN did not produce this table, so it cannot check the eight controls or grade a claim.")
        )
    blocks.append(Text(sentences.LIMITS, "note"))
    for number, comparison in enumerate(comparisons, 1):
        blocks += comparison_blocks(comparison, number)
    if is_study:
        blocks += [*appendix.replication(results), *appendix.cells(results), *appendix.examples(results)]
    return [*blocks, *appendix.metrics(results), *appendix.provenance(results)]


def _badges(results: dict[str, Any]) -> Badges:
    claims = [each["claim"] for each in results["comparisons"] if "claim" in each]
    grades = [claim["grade"] for claim in claims]
    pairs = [
        (
            "Claim grade",
            grade if len(set(grades)) == 1 else f"{grade} ({grades.count(grade)} of {len(grades)})",
        )
        for grade in dict.fromkeys(grades)
    ]
    registration = results.get("registration", {"status": "exploratory", "second_look": False})
    standing = registration["status"] + ", second look" * registration["second_look"]
    if registration["status"] == "confirmatory" and not registration["reserved_clusters"]:
        standing += ", no items reserved"
    return Badges([*pairs, ("Evidence", standing), ("Run", results["status"])])


def _forest(comparisons: list[dict[str, Any]]) -> Figure:
    several = len({question_label(each) for each in comparisons}) > 1
    svg = figures.forest(
        [each["model"].rpartition("/")[2] + f"\n{question_label(each)}" * several for each in comparisons],
        [100 * each["relative_gain"] for each in comparisons],
        [[end and 100 * end for end in each["relative_interval"]] for each in comparisons],
        "held-out gain, % of baseline loss",
        thresholds=[100 * each["min_gain"] for each in comparisons],
        width=5.4,
    )
    caption = (
        "Gain over baselines and controls, with unadjusted 95% intervals. Just below zero means no "
        "help, not harm."
    )
    return Figure("gains", caption, svg, wide=True)


def _deviations(results: dict[str, Any]) -> list[Block]:
    rows = [
        [each["field"], brief(each["registered"]), brief(each["now"])]
        for each in results["registration"]["deviations"]
    ]
    return [Table(["deviation", "registered", "in this run"], rows, (0, 1, 2))] if rows else []

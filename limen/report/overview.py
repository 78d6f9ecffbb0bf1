"""A run's first screen, and the order of what follows it in the report."""

from limen.report import appendix
from limen.report.document import (
    Block,
    Bullets,
    Contents,
    Heading,
    TableBlock,
    Text,
    printable_throughout,
    to_text,
)
from limen.report.first_screen import fact, first_screen
from limen.report.hypothesis import hypothesis_blocks
from limen.report.wording import LIMITS, by_question, count, problems, standing
from limen.results.lock import brief
from limen.results.types import Results, StudyResults

_OF_A_TABLE = (
    "Exploratory. LIMEN did not produce this table, so it cannot check how it was made or grade a claim."
)
_STANDINGS = {
    "exploratory": "Such a result is only a lead. To confirm it, register the plan and run it on new items.",
    "confirmatory": "A run is confirmatory if it follows a plan that was fixed beforehand, in a lock file.",
}


def summary_blocks(results: Results, *, with_problems: bool = True) -> list[Block]:
    if results["kind"] == "table":
        return first_screen(results["comparisons"], more=[fact("Evidence", _OF_A_TABLE)])
    blocks: list[Block] = []
    if missing := results["not_evaluated"]:
        planned = count(len(results["analyses"]), "comparison")
        blocks.append(Text(f"This run is incomplete: it lacks {len(missing)} of {planned}.", "alert"))
        blocks += [Bullets(problems(results))] if with_problems else []
    note = _STANDINGS[results["registration"]["status"]]
    if warnings := results["notes"]:
        note += f" The report lists {count(len(warnings), 'warning')} about the data."
    evidence = fact("Evidence", standing(results), note)
    return [*blocks, *first_screen(results["comparisons"], missing, [evidence])]


def terminal_summary(results: Results) -> str:
    """The headline comes last, where it stays in view."""
    blocks = summary_blocks(printable_throughout(results), with_problems=False)
    return to_text(
        sorted(blocks, key=lambda block: isinstance(block, Text) and block.style in ("alert", "lead"))
    )


def report_blocks(results: Results) -> list[Block]:
    blocks: list[Block] = [
        Text(f"LIMEN report · {results['study']}", "note"),
        Heading(1, results["question"]),
        *summary_blocks(results),
        Contents(),
        Text(LIMITS, "note"),
    ]
    if results["kind"] == "study":
        blocks += _warnings(results)
    for number, group in enumerate(by_question(results["comparisons"]), 1):
        blocks += hypothesis_blocks(group, number)
    if results["kind"] == "study":
        blocks += [*appendix.replication(results), *appendix.data(results)]
    return [*blocks, *appendix.provenance(results)]


def _warnings(results: StudyResults) -> list[Block]:
    rows = [
        [each["field"], brief(each["registered"]), brief(each["now"])]
        for each in results["registration"]["deviations"]
    ]
    blocks: list[Block] = [Bullets(results["notes"])] if results["notes"] else []
    blocks += [TableBlock(["deviation", "registered", "in this run"], rows, (0, 1, 2))] if rows else []
    return [Heading(2, "Warnings"), *blocks] if blocks else []

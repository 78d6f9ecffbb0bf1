"""A run's standing and problems in plain sentences, shared by the report and the terminal."""

from limen.display.formats import listing
from limen.study.record.types import StudyResults

CORRECTIONS = {"holm": "Holm's method", "bh": "the Benjamini–Hochberg method"}
LIMITS = (
    "No result here makes a metric a universal invariant, a locator of function or a causal control signal. "
    "A gain is a gain beyond this baseline model, on these models and prompts."
)


def standing(results: StudyResults) -> str:
    registration = results["registration"]
    opening = f"{registration['status'].capitalize()}."
    if registration["second_look"]:
        opening = f"{opening[:-1]}, and a second look."
    elif registration["status"] == "confirmatory" and not registration["reserved_clusters"]:
        opening = f"{opening[:-1]}, with no items reserved."
    if (runs := registration["openings"]) > 1:
        opening = (
            f"A re-analysis: run {runs} of this plan, on items that were already opened. "
            f"The plan's standing is {opening.lower()}"
        )
    if registration["status"] == "confirmatory" and (date := registration["registered_at"]):
        opening += f" Plan, data and models match the lock of {date[:10]}."
    deviations = listing([each["field"] for each in registration["deviations"]])
    changed = [f"Changed: {deviations}."] if registration["deviations"] else []
    return " ".join([opening, *registration["reasons"], *changed, *registration["notes"]])


def problems(results: StudyResults) -> list[str]:
    cells = [
        f"Cell {cell['name']} failed: {cell['error']}"
        for cell in results["cells"]
        if cell["status"] == "failed"
    ]
    missing = [
        f"{' / '.join(filter(None, [each['hypothesis'], each['model'], each['variant']]))} was not "
        f"evaluated: {each['error']}"
        for each in results["not_evaluated"]
    ]
    return list(dict.fromkeys([*cells, *missing]))

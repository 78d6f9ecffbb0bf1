"""Results in plain sentences, shared by the report and the terminal."""

from collections import Counter
from typing import Any

from limen.report.formats import count, listing, number
from limen.study.record.types import Results, StudyResults

CORRECTIONS = {"holm": "Holm's method", "bh": "the Benjamini–Hochberg method"}
LIMITS = (
    "No result here makes a metric a universal invariant, a locator of function or a causal control signal. "
    "A gain is a gain beyond this baseline model, on these models and prompts."
)
_MEANINGS = {
    "useful": "add held-out value beyond this baseline model",
    "detectable": "improve the fit detectably, but may only mend the baseline model",
    "inconclusive": "show no clear gain, though the data cannot rule one out",
    "negligible": "add less than the smallest gain of interest",
}


def headline(results: Results) -> str:
    comparisons = results["comparisons"]
    if not comparisons:
        return "No comparison could be evaluated, so there is no verdict."
    if len(comparisons) == 1:
        opening = "" if results["status"] == "complete" else "One comparison was evaluated. "
        return opening + verdict(comparisons[0])
    verdicts = Counter(each["verdict"] for each in comparisons)
    total = len(comparisons)
    if len(verdicts) == 1:
        [name] = verdicts
        return f"In {'both' if total == 2 else f'all {total}'} comparisons, the metrics {_MEANINGS[name]}."
    others = listing(
        [f"{name} in {verdicts[name]}" for name in _MEANINGS if name != "useful" and name in verdicts]
    )
    if verdicts["useful"]:
        return (
            f"The metrics {_MEANINGS['useful']} in {verdicts['useful']} of {total} comparisons. The gain "
            f"is {others}."
        )
    return (
        f"None of the {total} comparisons shows a useful gain over the model's own confidence. The gain "
        f"is {others}."
    )


def verdict(comparison: dict[str, Any]) -> str:
    subject = "metrics" if "claim" in comparison else "candidates"
    change, (low, high) = comparison["relative_gain"], comparison["relative_interval"]
    doubt = f"95% upper bound on the gain: {number(comparison['upper_bound'], '.2%')}"
    if comparison["verdict"] == "useful":
        doubt = f"95% interval: {number(low, '.2%')} to {number(high, '.2%')}"
    sentence = (
        f"The {subject} {_MEANINGS[comparison['verdict']]}. Held-out loss "
        f"{'falls' if change > 0 else 'rises'} by "
        f"{abs(change):.2%} ({doubt}); the smallest gain of interest is {100 * comparison['min_gain']:g}%."
    )
    if (comparison["other_shapes"] or {}).get("found"):
        sentence += " It is not called negligible, as interactions or the robustness learner show a gain."
    elif needed := comparison["clusters_needed"]:
        sentence += f" About {needed:,} clusters would settle it; this has {comparison['n_clusters']:,}."
    return sentence


def standing(results: StudyResults) -> str:
    registration = results["registration"]
    opening = f"{registration['status'].capitalize()}."
    if registration["status"] == "confirmatory" and (date := registration["registered_at"]):
        opening += f" Plan, data and models match the lock of {date[:10]}."
    deviations = listing([each["field"] for each in registration["deviations"]])
    changed = [f"Changed: {deviations}."] if registration["deviations"] else []
    return " ".join([opening, *registration["reasons"], *changed, *registration["notes"]])


def table_legend(results: Results) -> str:
    comparisons = results["comparisons"]
    units = {"binary": "log loss (nats)", "continuous": "squared error"}
    losses = " or ".join(sorted({units[each["outcome_type"]] for each in comparisons}))
    legend = f"Gain is the fall in held-out {losses}."
    if results["kind"] == "study" and (planned := len(results["analyses"])) > 1:
        legend += f" p is adjusted over {count(planned, 'comparison')}; intervals are not."
    return legend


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

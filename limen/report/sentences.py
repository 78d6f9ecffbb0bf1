"""Results in plain sentences, shared by the report and the terminal."""

from collections import Counter
from typing import Any

from limen.display.formats import count, listing, number
from limen.display.gains import estimate, has_population_gain
from limen.study.record.types import Results, StudyResults

CORRECTIONS = {"holm": "Holm's method", "bh": "the Benjamini–Hochberg method"}
LIMITS = (
    "No result here makes a metric a universal invariant, a locator of function or a causal control signal. "
    "A gain is a gain beyond this baseline model, on these models and prompts."
)
_MEANINGS = {
    "useful": "add a real gain beyond this baseline model, large enough to matter",
    "detectable": "add a real gain beyond this baseline model, though not clearly one large enough to matter",
    "inconclusive": "show no clear gain, though the data cannot rule one out",
    "negligible": "add less than the smallest gain of interest",
}
# The first version of the method could not tell a small gain from a curve that the baseline predictor missed.
_FIRST_MEANINGS = _MEANINGS | {
    "useful": "add held-out value beyond this baseline model",
    "detectable": "improve the fit detectably, perhaps through a curve that the baseline predictor missed",
}


def _meaning(name: str, comparisons: list[dict[str, Any]]) -> str:
    return (_MEANINGS if has_population_gain(comparisons) else _FIRST_MEANINGS)[name]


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
        every = "both" if total == 2 else f"all {total}"
        return f"In {every} comparisons, the metrics {_meaning(name, comparisons)}."
    others = listing(
        [f"{name} in {verdicts[name]}" for name in _MEANINGS if name != "useful" and name in verdicts]
    )
    if verdicts["useful"]:
        return (
            f"The metrics {_meaning('useful', comparisons)}, in {verdicts['useful']} of {total} "
            f"comparisons. The gain is {others}."
        )
    return (
        f"None of the {total} comparisons shows a useful gain over the model's own confidence. The gain "
        f"is {others}."
    )


def verdict(comparison: dict[str, Any]) -> str:
    subject = "metrics" if "claim" in comparison else "candidates"
    sentences = [
        f"The {subject} {_meaning(comparison['verdict'], [comparison])}.",
        _size(comparison),
        f"The smallest gain of interest is {100 * comparison['min_gain']:g}%.",
    ]
    if (comparison["other_shapes"] or {}).get("found") and comparison["verdict"] != "useful":
        sentences.append("A curve, a product or the robustness learner keeps it from being negligible.")
    if needed := comparison["clusters_needed"]:
        sentences.append(f"About {needed:,} clusters would settle it; this has {comparison['n_clusters']:,}.")
    return " ".join(sentences)


def _size(comparison: dict[str, Any]) -> str:
    change, (gain, (low, high)) = comparison["relative_gain"], estimate(comparison)
    held_out = f"{'falls' if change > 0 else 'rises'} by {abs(change):.2%}"
    interval = f"95% interval: {number(low, '.2%')} to {number(high, '.2%')}"
    if has_population_gain([comparison]):
        return (
            f"With unlimited data they would cut the loss by an estimated {gain:.2%} ({interval}); "
            f"on held-out rows here, it {held_out}."
        )
    bound = f"95% upper bound on the gain: {number(comparison['upper_bound'], '.2%')}"
    return f"Held-out loss {held_out} ({interval if comparison['verdict'] == 'useful' else bound})."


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
    if has_population_gain(comparisons):
        legend = (
            f"Gain is the share of the baseline's {losses.replace(' (nats)', '')} that unlimited data would "
            "remove, and held-out gain the share removed on rows that the predictors had not seen."
        )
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

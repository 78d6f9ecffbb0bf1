"""The steps from a signal's apparent gain to what is left of it, as pages name them."""

from dataclasses import dataclass

from limen.report.wording import Group, baseline_title, baselines_name, controls_name
from limen.results.comparison import (
    ALONE,
    CONFIDENCE,
    CONTROLS,
    IDENTITY,
    OWN_COLUMNS,
    ComparisonRecord,
    Interval,
    Step,
)


@dataclass(frozen=True)
class NamedStep:
    """The gain over a predictor that knows `joined`, and all that joined before."""

    name: str
    joined: str
    gain: float
    interval: Interval
    score_without: float | None  # that predictor's AUROC or R²
    score_with: float | None


def steps(comparison: ComparisonRecord) -> list[NamedStep]:
    """`compare` makes only the last one."""
    key = comparison.score_key
    if not comparison.steps:
        estimate, score = (comparison.population_gain, comparison.population_interval), comparison.score
        return [NamedStep(CONFIDENCE, "the baseline", *estimate, score["baseline"], score["full"])]
    return [
        NamedStep(
            step["name"],
            _joined(comparison, step),
            step["population_gain"],
            step["population_interval"],
            step["baseline"][key],
            step["full"][key],
        )
        for step in comparison.steps
    ]


def _joined(comparison: ComparisonRecord, step: Step) -> str:
    if step["name"] == CONTROLS:
        return controls_name(step["columns"])
    if step["name"] == OWN_COLUMNS or (step["name"] == CONFIDENCE and not comparison.is_of_study):
        return baselines_name(step["columns"])
    return "nothing" if step["name"] == ALONE else baseline_title(step["name"])


def shared_steps(group: Group) -> dict[str, list[NamedStep | None]]:
    """By what joins, each comparison's step. A model lacks one whose columns did not vary for it."""
    own = [{step.name: step for step in steps(each)} for each in group]
    names = dict.fromkeys([ALONE, CONTROLS, CONFIDENCE, IDENTITY, *(name for each in own for name in each)])
    shared = {}
    for name in names:
        row = [each.get(name) for each in own]
        if joined := {step.joined for step in row if step}:
            label = joined.pop() if len(joined) == 1 else f"the {name}"
            shared[label if label not in shared else f"{label} ({name})"] = row
    return shared

"""A comparison's gains in one unit, the share of a predictor's loss, whichever release saved them."""

from collections.abc import Sequence
from dataclasses import dataclass

from limen.report.wording import Interval, Record, baselines_name, controls_name, is_of_study, score_name

ALONE, CONTROLS, CONFIDENCE, IDENTITY = "alone", "controls", "confidence", "identity"
_ESTIMATE = ("population_gain", "population_interval")
OWN_COLUMNS = "own columns"  # baselines that come from the user's data file


@dataclass(frozen=True)
class Step:
    """The gain over a predictor that knows `joined`, and all that joined before."""

    name: str
    joined: str
    gain: float
    interval: Interval
    score_without: float | None  # that predictor's AUROC or R²
    score_with: float | None


def has_population_gain(comparisons: Sequence[Record]) -> bool:
    """Results of the method's first version have none, and their verdicts rest on the held-out gain."""
    return all("population_gain" in each for each in comparisons)


def estimate(comparison: Record) -> tuple[float, Interval]:
    """The gain that the verdict rests on, and its 95% interval."""
    if has_population_gain([comparison]):
        return comparison["population_gain"], comparison["population_interval"]
    return comparison["relative_gain"], comparison["relative_interval"]


def relative(
    comparison: Record, gain: float | None, interval: Interval | None
) -> tuple[float | None, Interval]:
    """A gain that was saved in nats or squared error, as a share of the baseline's loss."""
    key = "log_loss" if comparison["outcome_type"] == "binary" else "squared_error"
    loss = comparison["scores"][key]["baseline"]
    share, *ends = (each / loss if loss and each is not None else None for each in (gain, *(interval or ())))
    return share, ends


def steps(comparison: Record) -> list[Step]:
    """From the apparent gain to what is left. The first release saved two steps, and `compare` makes one."""
    key = score_name(comparison)[0]
    if "steps" in comparison:
        # The second method's steps are held-out gains. Here too the last is the verdict's own.
        *earlier_steps, last_step = comparison["steps"]
        return [
            Step(
                step["name"],
                _joined(comparison, step),
                *estimate(step),
                step["baseline"][key],
                step["full"][key],
            )
            for step in (*earlier_steps, {**last_step, **{name: comparison[name] for name in _ESTIMATE}})
        ]
    earlier, scores = [], comparison["scores"][key]
    if rungs := comparison.get("ladder"):
        without, added, *_ = rungs
        gain = 1 - added["loss"] / without["loss"]
        earlier = [Step(CONTROLS, "the controls", gain, (), without[key], added[key])]
    last = (*estimate(comparison), scores["baseline"], scores["full"])
    return [*earlier, Step(CONFIDENCE, "the baseline", *last)]


def _joined(comparison: Record, step: Record) -> str:
    if step["name"] == CONTROLS:
        return controls_name(step["columns"])
    if step["name"] == OWN_COLUMNS or (step["name"] == CONFIDENCE and not is_of_study(comparison)):
        return baselines_name(step["columns"])
    return "nothing" if step["name"] == ALONE else str(step["name"]).replace("_", " ")


def shared_steps(group: Sequence[Record]) -> dict[str, list[Step | None]]:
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


def score_alone(comparison: Record) -> float | None:
    first = steps(comparison)[0]
    return first.score_with if first.name == ALONE else None


def outcome_mean(comparison: Record) -> float | None:
    if "outcome_mean" in comparison:
        return comparison["outcome_mean"]
    families = comparison.get("groups", {}).get("family")
    return families and sum(each["n_rows"] * each["outcome_mean"] for each in families) / comparison["n_rows"]

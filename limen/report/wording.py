"""Numbers, names and a run's status in the words that every page shares. No number has an exponent."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from limen.results.comparison import (
    ComparisonRecord,
    ComparisonSet,
    Interval,
    Planned,
    not_evaluated_of,
    point_name,
)
from limen.results.types import StudyResults
from limen.signals import title_of

Group = Sequence[ComparisonRecord]  # one hypothesis on each of its models
AnyPlanned = TypeVar("AnyPlanned", bound=Planned)

MISSING = "–"
_LOWEST_P = 0.001

_ALWAYS = ("lines", "squares", "fitted scores")
_LENGTHS = ("response_length", "prompt_length", "span_length", "length")
_BASELINE_TITLES = {
    "text_alone": "the words of the text",
    "self_certainty": "self-certainty",
    "confidence_windows": "windowed confidence",
    "p_true": "P(True)",
}

PICKS = {
    "oracle": "oracle",
    "full": "with the signal",
    "baseline": "by the baseline",
    "majority": "by majority vote",
    "random": "at random",
}
CORRECTIONS = {"holm": "Holm's method", "bh": "the Benjamini–Hochberg method"}
LIMITS = (
    "No result here makes a metric a universal invariant, a locator of function or a causal control signal. "
    "A gain is a gain beyond this baseline model, on these models and prompts."
)


def number(value: float | None, spec: str = ".3f") -> str:
    return MISSING if value is None else format(value, spec)


def decimals(scale: float | None) -> int:
    """Enough for four digits of `scale`, since a continuous outcome's errors can be of any size."""
    return max(0, 3 - math.floor(math.log10(abs(scale)))) if scale else 4


def gain(value: float | None, interval: Interval = (), places: int | None = None) -> str:
    """A difference in a score's own units."""
    if places is None:
        places = max(4, decimals(max((abs(each) for each in (value, *interval) if each), default=0)) - 2)
    return _bracketed(lambda each: number(each, f"+z.{places}f"), value, interval)


def percent(value: float | None, interval: Interval = ()) -> str:
    return _bracketed(lambda each: number(each, "z.1%" if abs(each or 0) >= 0.1 else "z.2%"), value, interval)


def short_percent(share: float) -> str:
    """For a share that the user set: 1%, not 1.00%."""
    return f"{100 * share:g}%"


def _bracketed(show: Callable[[float | None], str], value: float | None, interval: Interval) -> str:
    return show(value) + (f" [{show(interval[0])}, {show(interval[1])}]" if interval else "")


def p_value(value: float | None) -> str:
    if value is not None and value < _LOWEST_P:
        return f"< {_LOWEST_P}"
    return number(value, ".3f" if value is not None and value < 0.1 else ".2f")


def p_statement(value: float) -> str:
    return f"p {p_value(value)}" if value < _LOWEST_P else f"p = {p_value(value)}"


def extent(values: Iterable[float | None], show: Callable[[float], str]) -> str:
    """The one value, or the lowest and the highest."""
    known = sorted(value for value in values if value is not None)
    return (" to " if known and known[0] < 0 else "–").join(
        dict.fromkeys(map(show, known[:1] + known[-1:]))
    ) or MISSING


def listing(names: Sequence[object], most: int | None = None) -> str:
    words = [str(name) for name in names]
    if most and len(words) > most:
        words[most - 1 :] = [f"{len(words) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]])) or "none"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'' if amount == 1 else 's'}"


def score_name(comparison: ComparisonRecord) -> str:
    return "AUROC" if comparison.is_binary else "R²"


def by_question(comparisons: Sequence[AnyPlanned]) -> list[list[AnyPlanned]]:
    """Each hypothesis with all its models, the primary ones first."""
    groups: dict[str, list[AnyPlanned]] = {}
    for each in sorted(comparisons, key=lambda each: not each.is_primary):
        groups.setdefault(each.label, []).append(each)
    return list(groups.values())


def by_subject(sets: Sequence[ComparisonSet], hypothesis: str | None = None) -> list[list[ComparisonSet]]:
    """Each curve or ranking with all its models. If a hypothesis is named, the curves are its own."""
    groups: dict[object, list[ComparisonSet]] = {}
    for each in sets:
        names = None if each["along"] else frozenset(member["name"] for member in each["members"])
        subject = Planned.from_dict(each)
        if names or hypothesis in (None, subject.hypothesis, subject.question):
            groups.setdefault((subject.question, names), []).append(each)
    return list(groups.values())


def model_names(comparisons: Sequence[Planned]) -> list[str]:
    """Without their publishers, unless those tell two apart."""
    names = [each.model for each in comparisons]
    short = [name.rpartition("/")[2] for name in names]
    is_of_study = all(each.is_of_study for each in comparisons)
    return short if is_of_study and len(set(short)) == len(set(names)) else names


def signal_title(comparison: ComparisonRecord) -> str:
    """Such as "the deep-thinking ratio". A table's columns have none, whatever they are called."""
    if not comparison.is_of_study:
        return ""
    if len(comparison.candidates) == len(comparison.probes) == 1:
        return probe_name(comparison, comparison.probes[0])
    return title_of(comparison.signal_names)


def probe_name(comparison: ComparisonRecord, column: object) -> str:
    return f"a {'mass-mean' if column in comparison.mass_mean else 'linear'} probe"


def is_accuracy(comparison: ComparisonRecord) -> bool:
    return comparison.outcome == "correct" and comparison.is_binary


def controls_name(columns: Sequence[str]) -> str:
    """Such as "length", or "controls such as length"."""
    names = sorted({"length" if name in _LENGTHS else str(name) for name in columns})
    return f"controls such as {'length' if 'length' in names else names[0]}" if names[1:] else names[0]


def baseline_title(name: str) -> str:
    """Of a stronger baseline, within a sentence."""
    return _BASELINE_TITLES.get(name, name.replace("_", " "))


def baselines_name(columns: Sequence[str]) -> str:
    return f"baselines such as {columns[0]}" if columns[1:] else str(columns[0])


def predictor_family(comparison: ComparisonRecord, whose: str = "its") -> str:
    """What a predictor was allowed to make of the signal, such as "its lines and squares"."""
    probes = comparison.probes
    further = [name for name in comparison.predictor_family if name not in _ALWAYS]
    terms = ["lines", "squares", *further] if len(probes) < len(comparison.candidates) else []
    return " and ".join(
        [*["a linear probe's score"] * bool(probes), *[f"{whose} {listing(terms)}"] * bool(terms)]
    )


def pooling_clause(comparison: ComparisonRecord) -> str:
    """Levels that were pooled are not controlled, and a signal may know how easy each of them is."""
    nouns = ["answers" if name == "emitted_answer" else "tokens" for name in comparison.pooled_identity]
    return f" (of the {listing(nouns)}, only recurring ones are controlled)" if nouns else ""


def describe_status(results: StudyResults) -> str:
    registration = results["registration"]
    opening = f"{registration['status'].capitalize()}."
    if registration["second_look"]:
        opening = f"{opening[:-1]}, with prior exposure."
    elif registration["status"] == "confirmatory" and not registration["reserved_clusters"]:
        opening = f"{opening[:-1]}, with no items reserved."
    if (runs := registration["openings"]) > 1:
        opening = (
            f"A re-analysis: run {runs} of this plan, on items that were already opened. "
            f"The plan's status is {opening.lower()}"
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
        " / ".join(filter(None, [each.hypothesis, each.model, each.variant, point_name(each.read_at)]))
        + f" was not evaluated: {each.error}"
        for each in not_evaluated_of(results)
    ]
    return list(dict.fromkeys([*cells, *missing]))

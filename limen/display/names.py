"""What to call the parts of a comparison, which is plain data here, as in results.json."""

from collections.abc import Mapping, Sequence
from typing import Any

from limen.display.formats import listing

Record = Mapping[str, Any]
_ALWAYS = ("lines", "squares", "fitted scores")
_LENGTHS = ("response_length", "prompt_length", "span_length", "length")


def is_of_study(comparison: Record) -> bool:
    """Only there does LIMEN know what the columns mean."""
    return "hypothesis" in comparison


def is_primary(comparison: Record) -> bool:
    return comparison.get("role") != "secondary"


def score_name(comparison: Record) -> tuple[str, str]:
    """Its key, and how it is written."""
    return ("auroc", "AUROC") if comparison["outcome_type"] == "binary" else ("r2", "R²")


def question_label(comparison: Record) -> str:
    """The hypothesis, with the swept choices that set this comparison apart."""
    parts = [comparison.get("hypothesis"), comparison.get("variant")]
    return " ".join(filter(None, [*parts, None if is_primary(comparison) else "(secondary)"]))


def by_question(comparisons: Sequence[Record]) -> list[list[Record]]:
    """Each hypothesis with all its models, the primary ones first."""
    groups: dict[str, list[Record]] = {}
    for each in sorted(comparisons, key=is_primary, reverse=True):
        groups.setdefault(question_label(each), []).append(each)
    return list(groups.values())


def model_names(comparisons: Sequence[Record]) -> list[str]:
    """Without their publishers, unless those tell two apart."""
    names = [each.get("model", "") for each in comparisons]
    short = [name.rpartition("/")[2] for name in names]
    return short if all(map(is_of_study, comparisons)) and len(set(short)) == len(set(names)) else names


def signal_names(comparison: Record) -> list[str]:
    return [str(each["name"]) for each in comparison.get("per_metric", ())] or [
        str(name) for name in comparison["candidates"]
    ]


def is_accuracy(comparison: Record) -> bool:
    return comparison["outcome"] == "correct" and comparison["outcome_type"] == "binary"


def controls_name(columns: Sequence[str]) -> str:
    """Such as "length", or "controls such as length"."""
    names = sorted({"length" if name in _LENGTHS else str(name) for name in columns})
    return f"controls such as {'length' if 'length' in names else names[0]}" if names[1:] else names[0]


def baselines_name(columns: Sequence[str]) -> str:
    return f"baselines such as {columns[0]}" if columns[1:] else str(columns[0])


def method_of(comparison: Record) -> int:
    return comparison.get("method_version", 1)


def predictor_family(comparison: Record, whose: str = "its") -> str:
    """What a predictor was allowed to make of the signal, such as "its lines and squares"."""
    probes = comparison["probes"]
    further = [name for name in comparison["predictor_family"] if name not in _ALWAYS]
    terms = ["lines", "squares", *further] if len(probes) < len(comparison["candidates"]) else []
    return " and ".join(
        [*["a linear probe's score"] * bool(probes), *[f"{whose} {listing(terms)}"] * bool(terms)]
    )


def pooling_clause(comparison: Record) -> str:
    """Levels that were pooled are not controlled, and a signal may know how easy each of them is."""
    nouns = [
        "answers" if name == "emitted_answer" else "tokens" for name in comparison.get("pooled_identity", ())
    ]
    return f" (of the {listing(nouns)}, only recurring ones are controlled)" if nouns else ""

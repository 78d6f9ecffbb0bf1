"""Earlier results.json and features.parquet. Files stay as they are, so that their digests hold.

Format 1 has local paths, graded examples and clusters in plain text, and no manifest beside it. The first
release also saved no method version, caveats or response diagnostics. Methods 1 and 2 had other fields.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

from limen.results.publishing import published
from limen.results.types import Diagnostics, Results, Sealed, StudyResults
from limen.signals import BUILT_IN, built_in
from limen.signals.geometry import window
from limen.signals.signal import caveats_of

AnyResults = TypeVar("AnyResults", bound=Results)


@dataclass(frozen=True)
class RetiredCheck:
    name: str
    relative_gain: float | None
    relative_interval: list[float | None]
    p_value: float | None


@dataclass(frozen=True)
class EarlierMethod:
    """What a page must say otherwise of a comparison that an earlier version of the method made."""

    inference: str  # for the methods paragraph
    rests_on_held_out_gain: bool = False
    meanings: Mapping[str, str] = field(default_factory=dict)  # of verdicts
    checks: tuple[RetiredCheck, ...] = ()


_METHODS = {
    1: EarlierMethod(
        "The gain was tested by an approximate conditional score test with cluster sign flips, and by "
        "swapping held-out losses within clusters{draws} each, at α = {alpha}. The smallest gain of interest "
        "was {smallest} of the baseline loss, and intervals are 95% cluster bootstrap intervals.",
        rests_on_held_out_gain=True,
        meanings={
            "detectable": "the fit improves, but perhaps only through a curve in what was already known"
        },
    ),
    2: EarlierMethod(
        "What baselines and controls predict of each candidate was removed, and the rest was tested by an "
        "approximate conditional score test with cluster sign flips{draws}, at α = {alpha} (method version "
        "2). The gain with unlimited data was estimated from the fall in deviance less its cluster-robust "
        "noise, with a 95% noncentral χ² interval. The smallest gain of interest was {smallest} of the "
        "baseline loss."
    ),
}
_ESTIMATE = {"population_gain": "relative_gain", "population_interval": "relative_interval"}


def method_of(record: Sealed) -> int:
    """The version of the statistical method behind results or a lock."""
    return record.get("method_version", 1)


def method_of_features(metadata: Mapping[bytes, bytes] | None) -> int:
    return int((metadata or {}).get(b"limen_method_version", 1))


def predates_manifest(results: Results) -> bool:
    return results["format_version"] == 1


def hashed_clusters(results: Results, clusters: Iterable[str], hashed: Callable[[str], str]) -> Iterable[str]:
    return map(hashed, clusters) if results["format_version"] == 1 else clusters


def upgraded(results: AnyResults) -> AnyResults:
    """Fit to publish, and with every key that a page reads."""
    current: Results = published(results)
    if current["kind"] == "study":
        if "caveats" not in current:
            current["caveats"] = _built_in_caveats(current)
        current["cells"] = [
            cast(
                Any, {**dict.fromkeys(Diagnostics.__annotations__, 0), "precisions": [cell["dtype"]], **cell}
            )
            if cell["status"] == "complete"
            else cell
            for cell in current["cells"]
        ]
    return cast(AnyResults, current)


def _built_in_caveats(results: StudyResults) -> list[dict[str, str]]:
    depth = max(model["layers"] for model in results["models"])
    signals = [built_in(name).for_depth(depth) for name in BUILT_IN]
    for variant in results["config"]["variants"].values():
        signals += [window(start, end, depth) for start, end in variant["features"]["windows"]]
    names = (name for each in results["analyses"] for name in each["design"]["metrics"])
    return list(map(vars, caveats_of(names, signals)))


def upgraded_comparison(saved: Mapping[str, Any]) -> dict[str, Any]:
    version = saved.get("method_version", 1)
    if version not in _METHODS:
        return dict(saved)
    current = {
        **dict.fromkeys(("probes", "fitted", "predictor_family", "strongest", "safeguards"), ()),
        **{name: saved[held_out] for name, held_out in _ESTIMATE.items()},
        "positive_label": 1,
        "outcome_mean": _mean_over_families(saved),
        "leak_warnings": [note for note in saved["notes"] if "leak" in note],
        "method_version": version,
        "earlier_method": replace(_METHODS[version], checks=tuple(_retired_checks(saved))),
        **saved,
    }
    # Their steps are held-out gains. As today, the last shows the verdict's own.
    steps = saved.get("steps") or _steps_of_ladder(saved)
    current["steps"] = [step | {name: step[old] for name, old in _ESTIMATE.items()} for step in steps[:-1]]
    current["steps"] += [step | {name: current[name] for name in _ESTIMATE} for step in steps[-1:]]
    return current


def _mean_over_families(saved: Mapping[str, Any]) -> float | None:
    families = saved.get("groups", {}).get("family")
    return families and sum(each["n_rows"] * each["outcome_mean"] for each in families) / saved["n_rows"]


def _steps_of_ladder(saved: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The first release saved the losses with the controls alone, and with the candidates added to them."""
    if not (saved.get("ladder") and saved["baselines"]):
        return []
    (without, added, *_), key = saved["ladder"], "auroc" if saved["outcome_type"] == "binary" else "r2"
    first = {
        "name": "controls" if saved["controls"] else "alone",
        "columns": saved["controls"],
        "relative_gain": 1 - added["loss"] / without["loss"],
        "relative_interval": [],
        "baseline": without,
        "full": added,
    }
    scores = {side: {key: saved["scores"][key][side]} for side in ("baseline", "full")}
    return [first, {"name": "own columns", "columns": saved["baselines"], **scores}]


def _retired_checks(saved: Mapping[str, Any]) -> Iterable[RetiredCheck]:
    if misfit := saved.get("misfit"):
        name = "the same, once the baseline has what its own columns predict of the signal"
        interval = misfit.get("relative_interval", [])
        yield RetiredCheck(name, misfit["relative_gain"], interval, misfit["held_out_p_value"])
    if probe := saved.get("probe"):
        key = "log_loss" if saved["outcome_type"] == "binary" else "squared_error"
        loss = saved["scores"][key]["baseline"]
        gain, *ends = (each and each / loss for each in (probe["gain"], *probe["interval"]))
        yield RetiredCheck("for comparison, a linear probe on full states", gain, ends, None)

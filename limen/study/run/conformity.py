"""Whether a saved run did what its plan says. This holds whichever method evaluated it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from limen.features.settings import FeatureSettings
from limen.storage import digest
from limen.study.config.schema import EvaluationSettings
from limen.study.design.analysis import Analysis
from limen.study.design.split import is_reserved
from limen.study.prereg.freeze import reserved_fraction
from limen.study.record.deviations import deviations
from limen.study.record.lock import read_lock
from limen.study.record.rundir import FEATURES_FILE, LOCK_FILE
from limen.study.record.types import ComparisonRecord, Plan, Settings, StudyResults


def plan_problems(results: StudyResults, features: pd.DataFrame, folder: Path) -> Iterator[str]:
    """A digest shows only careless edits, so the analyses are also held against plan and lock."""
    plan, standing = results["config"], results["registration"]
    analyses = [Analysis.from_dict(each) for each in results["analyses"]]
    if digest(plan) != standing["plan_digest"]:
        yield "The saved config is not the one that was run."
    yield from _count_problems(plan, analyses)
    is_opened = bool(standing["lock_digest"] and plan["split"]["confirmation_clusters"])
    for analysis in analyses:
        variant = plan["variants"][analysis.variant]
        for choice in _unplanned_choices(analysis, variant, analysis.rows(features), is_opened):
            yield f"{analysis.name} did not use the planned {choice}."
    fraction = reserved_fraction(plan)
    reserved = [is_reserved(cluster, fraction) for cluster in features["cluster"]]
    if features["confirmation"].tolist() != reserved or (any(reserved) and not is_opened):
        yield f"The rows of {FEATURES_FILE} do not follow the planned split."
    yield from _comparison_problems(results, analyses)
    if standing["status"] == "confirmatory":
        lock = read_lock(folder / LOCK_FILE)
        if lock is None or lock["digest"] != standing["lock_digest"] or deviations(lock["plan"], plan):
            yield f"The run is labelled confirmatory, but {LOCK_FILE} does not hold its plan."
        if standing["earlier_looks"] or standing["second_look"]:
            yield "The run is labelled confirmatory, but it is a second look."


def _count_problems(plan: Plan, analyses: Sequence[Analysis]) -> Iterator[str]:
    planned = Counter(
        (label, hypothesis)
        for label, variant in plan["variants"].items()
        for hypothesis in variant["hypotheses"]
        for _ in variant["models"]
    )
    distinct = {(each.variant, each.hypothesis, each.model) for each in analyses}
    if planned.total() != len(analyses):
        yield f"The config plans {planned.total()} comparisons, not {len(analyses)}."
    elif planned != Counter((label, hypothesis) for label, hypothesis, _ in distinct):
        yield "The comparisons are not the planned ones: one for each hypothesis and model."


def _unplanned_choices(
    analysis: Analysis, variant: Settings, rows: pd.DataFrame, is_opened: bool
) -> list[str]:
    design, hypothesis = analysis.design, variant["hypotheses"][analysis.hypothesis]
    features = FeatureSettings.model_validate(variant["features"])
    planned = EvaluationSettings().model_dump() | variant["evaluation"] | hypothesis
    has_model = "states" not in variant["models"].get(analysis.model, {})
    planned |= {"confirmation split": is_opened, "shuffles": features.possible_draws(has_model=has_model)}
    planned["max_levels"] = features.identity_levels
    used = analysis.options | {
        "correction": analysis.correction,
        "role": analysis.role,
        "outcome": design.outcome,
        "families": analysis.families,
        "controls": sorted([*design.controls, *design.identity]),
        "split": "leave_family_out" if analysis.leave_family_out else "folds",
        "confirmation split": analysis.confirmation,
        "shuffles": analysis.shuffle_draws,
    }
    unplanned = [choice for choice in used if used[choice] != planned[choice]]
    suffixes = ["", *(f"_{summary}" for summary in features.summaries)]
    candidates = [name + suffix for name in hypothesis["candidates"] for suffix in suffixes]
    if not _uses_all_it_can(analysis.candidates, candidates, rows):
        unplanned.append("candidates")
    if not _uses_all_it_can(design.baselines, hypothesis["baselines"], rows):
        unplanned.append("baselines")
    if (rows["model"] != analysis.model).any():
        unplanned.append("model")
    return unplanned


def _uses_all_it_can(used: Sequence[str], planned: Sequence[str], rows: pd.DataFrame) -> bool:
    """A plan lists the columns of all its models, and a shallow model lacks some of a deep one's."""
    available = {column for column in planned if column in rows and rows[column].notna().any()}
    return available <= set(used) <= set(planned)


def _comparison_problems(results: StudyResults, analyses: Sequence[Analysis]) -> Iterator[str]:
    def key(record: ComparisonRecord) -> tuple[str, str, str]:
        return record["hypothesis"], record["model"], record["variant"]

    by_key = {(each.hypothesis, each.model, each.variant): each for each in analyses}
    if sorted(map(key, [*results["comparisons"], *results["not_evaluated"]])) != sorted(by_key):
        yield "The results do not report each planned comparison once."
        return
    for comparison in results["comparisons"]:
        analysis = by_key[key(comparison)]
        stated = {name: analysis.options[name] for name in ("alpha", "min_gain")}
        stated |= {"outcome": analysis.design.outcome, "families": analysis.families}
        for name, value in stated.items():
            if comparison[name] != value:
                yield f"{analysis.name} does not report the planned {name}."
        if (comparison["split"] == "confirmation") != analysis.confirmation:
            yield f"{analysis.name} does not report the planned split."

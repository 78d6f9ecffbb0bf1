"""Whether a saved run did what its plan says. This holds whichever method evaluated it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from limen.features.settings import FeatureSettings
from limen.storage import digest
from limen.study.claims.examinations import cells_of
from limen.study.config.schema import EvaluationSettings
from limen.study.design.analysis import Analysis, analysis_key
from limen.study.design.models import FOLDER_KEY
from limen.study.design.split import cluster_hash, is_reserved_hash
from limen.study.prereg.freeze import reserved_fraction
from limen.study.record.deviations import deviations
from limen.study.record.lock import read_lock
from limen.study.record.retired import without_retired
from limen.study.record.rundir import FEATURES_FILE, LOCK_FILE
from limen.study.record.seals import method_of
from limen.study.record.types import Plan, Settings, StudyResults
from limen.study.run.planned_columns import planned_catalogue, unplanned_assumptions, unplanned_columns
from limen.version import METHOD_VERSION

_PINNED = ("revision", "tokenizer_revision", "model_type")


def plan_problems(results: StudyResults, features: pd.DataFrame, folder: Path) -> Iterator[str]:
    """A digest shows only careless edits, so the analyses are also held against plan and lock."""
    plan, standing = results["config"], results["registration"]
    analyses = [Analysis.from_dict(each) for each in results["analyses"]]
    if digest(plan) != standing["plan_digest"]:
        yield "The saved config is not the one that was run."
    yield from _count_problems(plan, analyses)
    is_opened = bool(standing["lock_digest"] and plan["split"]["confirmation_clusters"])
    for analysis in analyses:
        variant, rows = plan["variants"][analysis.variant], analysis.rows(features)
        unplanned = _unplanned_choices(analysis, variant, rows, is_opened)
        for choice in dict.fromkeys([*unplanned, *_unplanned_evidence(analysis, variant, rows, results)]):
            yield f"{analysis.name} did not use the planned {choice}."
    yield from _model_problems(results)
    fraction = reserved_fraction(plan)
    hashes = map(cluster_hash, features["cluster"]) if results["format_version"] == 1 else features["cluster"]
    reserved = [is_reserved_hash(each, fraction) for each in hashes]
    if features["confirmation"].tolist() != reserved or (any(reserved) and not is_opened):
        yield f"The rows of {FEATURES_FILE} do not follow the planned split."
    yield from _comparison_problems(results, analyses)
    lock = read_lock(folder / LOCK_FILE) if standing["lock_digest"] else None
    if standing["status"] != "confirmatory":
        if lock and lock["digest"] != standing["lock_digest"]:
            yield f"{LOCK_FILE} is not the lock that the run was held against."
    else:
        if lock is None or lock["digest"] != standing["lock_digest"] or deviations(lock["plan"], plan):
            yield f"The run is labelled confirmatory, but {LOCK_FILE} does not hold its plan."
        if standing["earlier_looks"] or standing["second_look"]:
            yield "The run is labelled confirmatory, but it is a second look."


def _model_problems(results: StudyResults) -> Iterator[str]:
    """The report's list of models, against the plan."""
    variants = results["config"]["variants"].values()
    planned = {tuple(map(model.get, _PINNED)) for variant in variants for model in variant["models"].values()}
    for model in results["models"]:
        if tuple(map(model.get, _PINNED)) not in planned:
            yield f"{model['name']} is not listed with the planned model_type and revisions."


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
    features = FeatureSettings.model_validate(without_retired(variant["features"], "features"))
    planned = EvaluationSettings().model_dump() | variant["evaluation"] | hypothesis
    has_model = "states" not in variant["models"].get(analysis.model, {})
    planned |= {"confirmation split": is_opened, "shuffles": features.possible_draws(has_model=has_model)}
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
    return [*unplanned, "model"] if (rows["model"] != analysis.model).any() else unplanned


def _unplanned_evidence(
    analysis: Analysis, variant: Settings, rows: pd.DataFrame, results: StudyResults
) -> Iterator[str]:
    """What its grade rests on, besides the numbers."""
    cells = [cell for cell in cells_of(analysis, results["cells"]) if cell["status"] == "complete"]
    for cell in cells:
        yield from _unplanned_model(cell, analysis.model, variant["models"])
        is_saved = "states" in variant["models"].get(analysis.model, {})
        if cell["location"] != ("saved" if is_saved else variant["features"]["location"]):
            yield "location"
        if cell["kind"] != variant["data"][cell["family"]]["kind"]:
            yield "kind of family"
    if cells and not rows.empty:
        catalogue = planned_catalogue(analysis, variant, rows, cells[0])
        wrong = list(unplanned_columns(analysis, variant, rows, catalogue))
        yield from wrong
        if not wrong and method_of(results) == METHOD_VERSION:  # other methods assume other things
            yield from unplanned_assumptions(analysis, variant, rows, catalogue)


def _unplanned_model(found: Mapping[str, Any], name: str, models: Settings) -> list[str]:
    """How a cell differs from its model in the plan, which knows an unnamed folder by its contents."""

    def differences(planned: Settings) -> list[str]:
        keys = [key for key in _PINNED if found[key] != planned[key]]
        # The first release's locks give a folder another digest than its cells do.
        keys = [key for key in keys if not all(each[key].startswith("sha256:") for each in (found, planned))]
        return keys if found.get("saved", {}).get("digest") == planned.get("states") else [*keys, "states"]

    folders = [model for key, model in models.items() if key.startswith(FOLDER_KEY)]
    return min(map(differences, [models[name]] if name in models else folders), key=len, default=["model"])


def _comparison_problems(results: StudyResults, analyses: Sequence[Analysis]) -> Iterator[str]:
    by_key = {each.key: each for each in analyses}
    if sorted(map(analysis_key, [*results["comparisons"], *results["not_evaluated"]])) != sorted(by_key):
        yield "The results do not report each planned comparison once."
        return
    for comparison in results["comparisons"]:
        analysis = by_key[analysis_key(comparison)]
        stated = {name: analysis.options[name] for name in ("alpha", "min_gain")}
        stated |= {"outcome": analysis.design.outcome, "families": analysis.families}
        for name, value in stated.items():
            if comparison[name] != value:
                yield f"{analysis.name} does not report the planned {name}."
        if (comparison["split"] == "confirmation") != analysis.confirmation:
            yield f"{analysis.name} does not report the planned split."

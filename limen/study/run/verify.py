"""Checking a finished run with no model: it did what its plan says, and its features give its results."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from limen._util.plugins import skips
from limen._util.storage import digest, file_digest, is_unedited, jsonable
from limen.errors import StorageError
from limen.prompts.kinds import KINDS
from limen.records import UNSTATED, ModelIdentity
from limen.results.folder import FEATURES_FILE, LOCK_FILE, RESULTS_FILE
from limen.results.lock import deviations, read_lock
from limen.results.migrate.plans import without_retired
from limen.results.migrate.results import hashed_clusters, method_of
from limen.results.run import read_features, read_features_method, read_results
from limen.results.sealing import MalformedRecordError
from limen.results.types import CompleteCell, Plan, Results, Settings, StudyResults
from limen.signals.signal import as_declared
from limen.study.claims.conclusions import cells_of, conclude
from limen.study.config.schema import EvaluationSettings, FeatureSettings, tokens_at
from limen.study.design.analysis import Analysis, analysis_key
from limen.study.design.hypotheses import design_of
from limen.study.design.materials import cluster_hash, is_reserved_hash
from limen.study.design.models import FOLDER_KEY
from limen.study.features.columns import OF_THE_END, Catalogue, default_controls
from limen.study.features.selection import select_signals
from limen.study.prereg.plan import reserved_fraction
from limen.version import METHOD_VERSION

_DECLARED = {
    "level": "level",
    "identity": "controls of identity",
    "shuffles": "shuffles",
    "fitted": "fits",
    "foreign_candidates": "foreign candidates",
    "stronger": "stronger baselines",
}

_PINNED = ("revision", "tokenizer_revision", "model_type")

# Sentences, which a later release may word differently.
_PROSE = (
    ".notes",
    ".leak_warnings",
    ".error",
    ".claim.wording",
    ".claim.missing",
    ".controls.name",
    ".evidence",
    ".learner",
)

# Another machine's linear algebra rounds differently. That shows more in single precision (probes and sign
# flips), and in a fit that stops at a tolerance of its own (text baselines).
_NARROW, _WIDE = {"rel_tol": 1e-5, "abs_tol": 1e-7}, {"rel_tol": 1e-3, "abs_tol": 5e-5}

_Place = tuple[Any, ...]  # the keys and indices that lead to a value of the results


def _planned_features(variant: Settings) -> FeatureSettings:
    return FeatureSettings.model_validate(without_retired(variant["features"], "features"))


def _planned_catalogue(
    analysis: Analysis, variant: Settings, rows: pd.DataFrame, cell: CompleteCell
) -> Catalogue:
    """From what LIMEN's signals declare, and what the results say that the user's did."""
    settings, design = _planned_features(variant), analysis.design
    columns = {name: set(family["columns"]) for name, family in variant["families"].items()}
    carried = set().union(*columns.values())
    named = {*variant["hypotheses"][analysis.hypothesis]["candidates"], *design.baselines, *design.controls}
    model = ModelIdentity(analysis.model, UNSTATED, UNSTATED, UNSTATED, cell["layers"], width=0)
    own = list(map(as_declared, analysis.own_signals))
    signals = select_signals(settings, model, Path(), named - carried, "saved" not in cell, own)
    kind = KINDS[variant["data"][cell["family"]]["kind"]]
    own_columns = [columns[name] for name in analysis.families]
    controls = default_controls(
        kind,
        has_templates=not rows["template"].str.endswith(" 1").all(),
        has_subtasks=bool((rows["subtask"] != rows["family"]).any()),
    )
    # A study leaves out those of the preset that it cannot give, and a column may then have the name.
    signals = tuple(each for each in signals if each.target or not any(each.name in n for n in own_columns))
    return Catalogue(kind, own_columns, controls, signals, settings, tokens_at(analysis.read_at))


def _unplanned_columns(
    analysis: Analysis, variant: Settings, rows: pd.DataFrame, catalogue: Catalogue
) -> Iterator[str]:
    hypothesis = variant["hypotheses"][analysis.hypothesis]
    # The first release's results do not say which columns a user's metric has.
    suffixes = ["", *(f"_{summary}" for summary in variant["features"]["summaries"])]
    candidates = [
        column
        for name in hypothesis["candidates"]
        for column in catalogue.known.get(name, [name + suffix for suffix in suffixes])
    ]
    if not _uses_all_it_can(analysis.candidates, candidates, rows):
        yield "candidates"
    if not _uses_all_it_can(analysis.design.baselines, hypothesis["baselines"], rows):
        yield "baselines"


def _unplanned_assumptions(
    analysis: Analysis, variant: Settings, rows: pd.DataFrame, catalogue: Catalogue
) -> Iterator[str]:
    design, features = analysis.design, variant["features"]
    targets = [spec["_target_"] for spec in (*features.get("signals", ()), *features["custom"])]
    if [each["target"] for each in analysis.own_signals] != targets:
        yield "signals"
    controls = [*design.controls, *design.identity]
    planned = design_of(catalogue, design.outcome, design.metrics, design.baselines, controls)
    yield from (words for key, words in _DECLARED.items() if getattr(design, key) != getattr(planned, key))
    for key in ("expected_baselines", "expected_identity"):
        if not _available(getattr(planned, key), rows) <= set(getattr(design, key)):
            yield key.replace("_", " ")


def _uses_all_it_can(used: Sequence[str], planned: Sequence[str], rows: pd.DataFrame) -> bool:
    """A plan lists the columns of all its models, and a shallow model lacks some of a deep one's."""
    return _available(planned, rows) <= set(used) <= set(planned)


def _available(columns: Sequence[str], rows: pd.DataFrame) -> set[str]:
    return {column for column in columns if column in rows and rows[column].notna().any()}


def plan_problems(results: StudyResults, features: pd.DataFrame, folder: Path) -> Iterator[str]:
    """A digest shows only careless edits, so the analyses are also held against plan and lock."""
    plan, registration = results["config"], results["registration"]
    analyses = [Analysis.from_dict(each) for each in results["analyses"]]
    if digest(plan) != registration["plan_digest"]:
        yield "The saved config is not the one that was run."
    yield from _count_problems(plan, analyses)
    is_opened = bool(registration["lock_digest"] and plan["split"]["confirmation_clusters"])
    for analysis in analyses:
        variant, rows = plan["variants"][analysis.variant], analysis.rows(features)
        unplanned = _unplanned_choices(analysis, variant, rows, is_opened)
        for choice in dict.fromkeys([*unplanned, *_unplanned_evidence(analysis, variant, rows, results)]):
            yield f"{analysis.name} did not use the planned {choice}."
    yield from _model_problems(results)
    fraction = reserved_fraction(plan)
    hashes = hashed_clusters(results, features["cluster"], cluster_hash)
    reserved = [is_reserved_hash(each, fraction) for each in hashes]
    if features["confirmation"].tolist() != reserved or (any(reserved) and not is_opened):
        yield f"The rows of {FEATURES_FILE} do not follow the planned split."
    yield from _comparison_problems(results, analyses)
    lock = read_lock(folder / LOCK_FILE) if registration["lock_digest"] else None
    if registration["status"] != "confirmatory":
        if lock and lock["digest"] != registration["lock_digest"]:
            yield f"{LOCK_FILE} is not the lock that the run was held against."
    else:
        if lock is None or lock["digest"] != registration["lock_digest"] or deviations(lock["plan"], plan):
            yield f"The run is labelled confirmatory, but {LOCK_FILE} does not hold its plan."
        if registration["earlier_looks"] or registration["second_look"]:
            yield "The run is labelled confirmatory, but its rows had prior exposure."


def _model_problems(results: StudyResults) -> Iterator[str]:
    """The report's list of models, against the plan."""
    variants = results["config"]["variants"].values()
    planned = {tuple(map(model.get, _PINNED)) for variant in variants for model in variant["models"].values()}
    for model in results["models"]:
        if tuple(map(model.get, _PINNED)) not in planned:
            yield f"{model['name']} is not listed with the planned model_type and revisions."


def _count_problems(plan: Plan, analyses: Sequence[Analysis]) -> Iterator[str]:
    planned = Counter(
        (label, hypothesis, point)
        for label, variant in plan["variants"].items()
        for hypothesis, stated in variant["hypotheses"].items()
        for point in stated.get("read_at") or variant["features"].get("read_at", [None])
        for _ in variant["models"]
    )
    distinct = {(each.variant, each.hypothesis, each.read_at, each.model) for each in analyses}
    if planned.total() != len(analyses):
        yield f"The config plans {planned.total()} comparisons, not {len(analyses)}."
    elif planned != Counter(each[:-1] for each in distinct):
        yield "The comparisons are not the planned ones: one for each hypothesis, model and reading point."


def _unplanned_choices(
    analysis: Analysis, variant: Settings, rows: pd.DataFrame, is_opened: bool
) -> list[str]:
    design, hypothesis = analysis.design, variant["hypotheses"][analysis.hypothesis]
    defaults = EvaluationSettings().model_dump() | {"within": None, "answer": None}
    planned = defaults | variant["evaluation"] | hypothesis
    has_model = "states" not in variant["models"].get(analysis.model, {})
    draws = _planned_features(variant).possible_draws(has_model=has_model)
    planned |= {"confirmation split": is_opened, "shuffles": draws}
    if tokens_at(analysis.read_at) is not None:
        planned["controls"] = [name for name in planned["controls"] if name not in OF_THE_END]
    used = analysis.options | {
        "correction": analysis.correction,
        "role": analysis.role,
        "outcome": design.outcome,
        "families": analysis.families,
        "controls": sorted([*design.controls, *design.identity]),
        "split": "leave_family_out" if analysis.leave_family_out else "folds",
        "within": analysis.within,
        "answer": analysis.answer,
        "confirmation split": analysis.confirmation,
        "shuffles": analysis.shuffle_draws,
    }
    unplanned = [choice for choice in used if used[choice] != planned[choice]]
    if (
        analysis.read_at is not None
        and "read_at" in rows
        and (rows["read_at"] != str(analysis.read_at)).any()
    ):
        unplanned.append("reading point")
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
        catalogue = _planned_catalogue(analysis, variant, rows, cells[0])
        wrong = list(_unplanned_columns(analysis, variant, rows, catalogue))
        yield from wrong
        if not wrong and method_of(results) == METHOD_VERSION:  # other methods assume other things
            yield from _unplanned_assumptions(analysis, variant, rows, catalogue)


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
    reported = map(analysis_key, [*results["comparisons"], *results["not_evaluated"]])
    if Counter(reported) != Counter(by_key.keys()):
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


@dataclass(frozen=True)
class Verification:
    problems: list[str]  # what does not match
    results: Results | None = None


def verify_run(folder: Path) -> Verification:
    """Only one method lives in the code, so another's numbers are not worked out again. Nor are a table's."""
    try:
        results = read_results(folder)
    except MalformedRecordError as error:
        return Verification([str(error)])
    problems = (
        [] if is_unedited(results) else [f"{RESULTS_FILE} was edited after the run: its digest differs."]
    )
    if results["kind"] == "table":
        return Verification(problems, results)
    features, method = read_features(folder), method_of(results)
    if method != read_features_method(folder):
        problems.append(f"{RESULTS_FILE} and {FEATURES_FILE} state different versions of the method.")
    if file_digest(folder / FEATURES_FILE) != results["features_sha256"]:
        problems.append(f"{FEATURES_FILE} is not the file that the run wrote: its digest differs.")
    try:
        problems += plan_problems(results, features, folder)
        if is_recomputed(results):
            problems += _recomputation_problems(results, features)
    except StorageError as error:
        problems.append(str(error))
    except (KeyError, TypeError, IndexError, ValueError) as error:
        problems.append(f"The run's files lack something that LIMEN writes: {error!r}.")
    return Verification(problems, results)


def is_recomputed(results: Results) -> bool:
    return results["kind"] == "study" and method_of(results) == METHOD_VERSION


def _recomputation_problems(results: StudyResults, features: pd.DataFrame) -> Iterator[str]:
    analyses = [Analysis.from_dict(each) for each in results["analyses"]]
    recomputed = jsonable(conclude(features, analyses, results["cells"]))
    learners = {each.key: each.options.get("learner") for each in analyses}
    for comparison, saved in zip(recomputed["comparisons"], results["comparisons"], strict=False):
        if (learner := learners[analysis_key(comparison)]) and skips(str(learner.get("_target_"))):
            comparison["robustness"] = saved.get("robustness")
    fitted = {(each.hypothesis, each.variant) for each in analyses if each.design.fitted}
    stated = {key: value for key, value in results.items() if key in recomputed}
    return _mismatches(stated, recomputed, (), partial(_tolerance, recomputed, fitted))


def _tolerance(
    conclusions: Mapping[str, Any], fitted: set[tuple[str, str]], path: _Place
) -> dict[str, float]:
    """`fitted` has the hypotheses, each with its variant, that use a probe or a text baseline."""
    section, index, *keys = path
    if "nulls" in keys:
        return _WIDE
    if str(keys[-1]).startswith("adjusted_") or (section, keys[-1]) == ("comparison_sets", "p_value"):
        return _WIDE if fitted else _NARROW  # a correction reads every comparison's p-value
    record = conclusions[section][index]
    names = [record["hypothesis"]] if "hypothesis" in record else [each["name"] for each in record["members"]]
    return _WIDE if any((name, record["variant"]) in fitted for name in names) else _NARROW


def _mismatches(
    saved: Any, found: Any, path: _Place, tolerance: Callable[[_Place], dict[str, float]]
) -> Iterator[str]:
    if ".".join(part for part in path if isinstance(part, str)).endswith(_PROSE):
        return
    where = ".".join(map(str, path))
    if isinstance(saved, dict) and isinstance(found, dict) and saved.keys() <= found.keys():
        for key in saved:
            yield from _mismatches(saved[key], found[key], (*path, key), tolerance)
    elif isinstance(saved, list) and isinstance(found, list) and len(saved) == len(found):
        for index, pair in enumerate(zip(saved, found, strict=True)):
            yield from _mismatches(*pair, (*path, index), tolerance)
    elif isinstance(saved, float) and isinstance(found, float):
        if not math.isclose(saved, found, **tolerance(path)):
            yield f"{where}: saved {saved:.6g}, recomputed {found:.6g}"
    elif saved != found:
        yield f"{where}: saved {saved!r:.80}, recomputed {found!r:.80}"

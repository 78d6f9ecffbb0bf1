"""Checking a finished run against its own saved features, with no model."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from limen.storage import digest, file_digest, is_unedited, jsonable
from limen.study.claims.conclusions import conclude
from limen.study.design.analysis import Analysis
from limen.study.prereg.freeze import deviations
from limen.study.record.lock import read_lock
from limen.study.record.results import read_features, read_results
from limen.study.record.rundir import FEATURES_FILE, LOCK_FILE, RESULTS_FILE


def verify_run(folder: Path) -> list[str]:
    """What does not match. An empty list means that everything does."""
    results = read_results(folder)
    problems = (
        [] if is_unedited(results) else [f"{RESULTS_FILE} was edited after the run: its digest differs."]
    )
    features = read_features(folder)
    try:
        if file_digest(folder / FEATURES_FILE) != results["features_sha256"]:
            problems.append(f"{FEATURES_FILE} is not the file that the run wrote: its digest differs.")
        analyses = [Analysis.from_dict(each) for each in results["analyses"]]
        problems += _plan_problems(results, analyses, folder)
        recomputed = jsonable(conclude(features, analyses, results["cells"]))
        recomputed["status"] = "incomplete" if recomputed["not_evaluated"] else "complete"
        for key, value in recomputed.items():
            problems += _mismatches(results[key], value, key)
    except (KeyError, TypeError, IndexError) as error:
        problems.append(f"The run's files lack something that LIMEN writes: {error!r}.")
    return problems


def _plan_problems(results: dict[str, Any], analyses: list[Analysis], folder: Path) -> Iterator[str]:
    """The digest shows only careless edits, so the analyses are also held against plan and lock."""
    config, standing = results["config"], results["registration"]
    if digest(config) != standing["plan_digest"]:
        yield "The saved config is not the one that was run."
    planned = sum(len(each["models"]) * len(each["hypotheses"]) for each in config["variants"].values())
    if planned != len(analyses):
        yield f"The config plans {planned} comparisons, not {len(analyses)}."
    for analysis in analyses:
        variant = config["variants"][analysis.variant]
        stated = variant["evaluation"] | variant["hypotheses"][analysis.hypothesis]
        design = analysis.design
        used = analysis.options | {
            "correction": analysis.correction,
            "outcome": design.outcome,
            "families": analysis.families,
            "baselines": sorted(design.baselines),
            "controls": sorted([*design.controls, *design.identity]),
        }
        yield from (
            f"{analysis.name} did not use the planned {key}." for key in used if used[key] != stated[key]
        )
    if standing["status"] == "confirmatory":
        lock = read_lock(folder / LOCK_FILE)
        if lock is None or lock["digest"] != standing["lock_digest"] or deviations(lock["plan"], config):
            yield f"The run is labelled confirmatory, but {LOCK_FILE} does not hold its plan."
        if standing["earlier_looks"] or standing["second_look"]:
            yield "The run is labelled confirmatory, but it is a second look."


def _mismatches(saved: Any, found: Any, path: str) -> Iterator[str]:
    if isinstance(saved, dict) and isinstance(found, dict) and saved.keys() <= found.keys():
        for key in saved:
            yield from _mismatches(saved[key], found[key], f"{path}.{key}")
    elif isinstance(saved, list) and isinstance(found, list) and len(saved) == len(found):
        for index, pair in enumerate(zip(saved, found, strict=True)):
            yield from _mismatches(*pair, f"{path}.{index}")
    elif isinstance(saved, float) and isinstance(found, float):
        # Another machine's linear algebra rounds differently.
        if not math.isclose(saved, found, rel_tol=1e-5, abs_tol=1e-7):
            yield f"{path}: saved {saved:.6g}, recomputed {found:.6g}"
    elif saved != found:
        yield f"{path}: saved {saved!r:.80}, recomputed {found!r:.80}"

"""Checking a finished run against its own saved features, with no model."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from limen.errors import StorageError
from limen.plugins import skips
from limen.storage import file_digest, is_unedited, jsonable
from limen.study.claims.conclusions import conclude
from limen.study.design.analysis import Analysis, analysis_key
from limen.study.record.results import method_of_features, read_features, read_results
from limen.study.record.rundir import FEATURES_FILE, RESULTS_FILE
from limen.study.record.seals import MalformedRecordError, method_of
from limen.study.record.types import Results, StudyResults
from limen.study.run.conformity import plan_problems
from limen.version import METHOD_VERSION

# Sentences, which a later release may word differently.
_PROSE = (".notes", ".error", ".claim.wording", ".claim.missing", ".controls.name", ".evidence", ".learner")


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
    if method != method_of_features(folder):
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
    return _mismatches({key: value for key, value in results.items() if key in recomputed}, recomputed, ())


def _mismatches(saved: Any, found: Any, path: tuple[str | int, ...]) -> Iterator[str]:
    if ".".join(part for part in path if isinstance(part, str)).endswith(_PROSE):
        return
    where = ".".join(map(str, path))
    if isinstance(saved, dict) and isinstance(found, dict) and saved.keys() <= found.keys():
        for key in saved:
            yield from _mismatches(saved[key], found[key], (*path, key))
    elif isinstance(saved, list) and isinstance(found, list) and len(saved) == len(found):
        for index, pair in enumerate(zip(saved, found, strict=True)):
            yield from _mismatches(*pair, (*path, index))
    elif isinstance(saved, float) and isinstance(found, float):
        # Another machine's linear algebra rounds differently.
        if not math.isclose(saved, found, rel_tol=1e-5, abs_tol=1e-7):
            yield f"{where}: saved {saved:.6g}, recomputed {found:.6g}"
    elif saved != found:
        yield f"{where}: saved {saved!r:.80}, recomputed {found!r:.80}"

"""From the feature table to corrected comparisons and graded claims. It needs no model."""

import re
from collections.abc import Sequence
from importlib import import_module
from threading import Lock
from typing import Any

import numpy as np
import pandas as pd
import psutil
from joblib import Parallel, cpu_count, delayed
from threadpoolctl import threadpool_limits

from limen._util.terminal import progress_bar
from limen.errors import LimenError
from limen.evaluation import Comparison, Examination, adjust, replication
from limen.evaluation.examination import STEPS
from limen.records import UNSTATED
from limen.results.comparison import ComparisonRecord
from limen.results.types import CellRecord, Conclusions, Replication, SavedComparison
from limen.study.claims.grades import Evidence, grade_claims
from limen.study.design.analysis import Analysis, Question
from limen.study.features.outcomes import UNSHARED

MAX_AT_ONCE = 4
BYTES_PER_ROW = 10_000  # each comparison holds its own matrices


def cells_of(analysis: Analysis, cells: Sequence[CellRecord]) -> list[CellRecord]:
    return [cell for cell in cells if cell["table"] == analysis.table and cell["family"] in analysis.families]


def examine_all(
    features: pd.DataFrame, analyses: Sequence[Analysis], cells: Sequence[CellRecord]
) -> list[Examination | LimenError]:
    """Each comparison, or why it could not be made. Each runs on one thread, so no digit depends on cores."""
    lock = Lock()

    def examine(analysis: Analysis) -> Examination | LimenError:
        steps_left = STEPS

        def advance(steps: int = 1) -> None:
            nonlocal steps_left
            steps_left -= steps
            with lock:
                bar.update(steps)

        try:
            # Evaluating what is left would answer another question than the one that was asked.
            if failed := [cell["name"] for cell in cells_of(analysis, cells) if cell["status"] == "failed"]:
                raise LimenError(f"It needs the failed cell {failed[0]}.")
            if features.empty:
                raise LimenError("Its rows were withheld.")
            with lock:  # a frame is not safe to share between threads
                rows = analysis.rows(features)
            return analysis.examine(rows, advance)
        except LimenError as error:
            advance(steps_left)
            return error

    at_once = _at_once(features, len(analyses))
    if at_once > 1:  # two threads that import it first can each find it half made
        import_module("sklearn.ensemble")
        import_module("sklearn.feature_extraction.text")
    # The outer limit keeps a comparison that ends from lifting the limit of one that still runs.
    with progress_bar("evaluation", STEPS * len(analyses), "step") as bar, threadpool_limits(1):
        return Parallel(at_once, backend="threading")(map(delayed(examine), analyses))


def _at_once(features: pd.DataFrame, comparisons: int) -> int:
    rows = 1 if features.empty else int(features["table"].value_counts().max())
    room = psutil.virtual_memory().available // (BYTES_PER_ROW * rows)
    return max(min(cpu_count(), MAX_AT_ONCE, comparisons, room), 1)


def conclude(
    features: pd.DataFrame, analyses: Sequence[Analysis], cells: Sequence[CellRecord]
) -> Conclusions:
    examined, not_evaluated = {}, []
    for index, outcome in enumerate(examine_all(features, analyses, cells)):
        if isinstance(outcome, LimenError):
            not_evaluated.append(_heading(analyses[index]) | {"error": str(outcome)})
        else:
            examined[index] = outcome
    adjusted = _adjust({index: each.comparison for index, each in examined.items()}, analyses)
    saved, evidence, cells = {}, [], _with_one_spelling(cells)
    for index, examination in examined.items():
        analysis, rows = analyses[index], analyses[index].rows(features)
        result = _heading(analysis) | examination.to_dict() | adjusted[index].to_dict()
        result["layer_profiles"] = _layer_profiles(rows, analysis.design.outcome)
        result["pooled_identity"] = [
            name for name in analysis.design.identity if rows[name].eq(UNSHARED).any()
        ]
        complete = [cell for cell in cells_of(analysis, cells) if cell["status"] == "complete"]
        saved[analysis.key] = result
        evidence.append(Evidence(ComparisonRecord.from_dict(result), analysis, rows, complete))
    replications = []
    for question in dict.fromkeys(each.question for each in analyses):
        group = [each for each in evidence if each.analysis.question == question]
        replications.append(_replication(question, group, analyses))
        for each, claim in zip(group, grade_claims(group, replications[-1]["adjusted_p_value"]), strict=True):
            saved[each.analysis.key]["claim"] = claim
    return {
        "status": "incomplete" if not_evaluated else "complete",
        "comparisons": list(saved.values()),
        "not_evaluated": not_evaluated,
        "replications": replications,
    }


def _with_one_spelling(cells: Sequence[CellRecord]) -> list[CellRecord]:
    """A user states the architecture of saved states, and GPT-2 is no other than gpt2."""
    spellings: dict[str, str] = {}

    def first_spelling(name: str) -> str:
        return spellings.setdefault(re.sub(r"[\W_]", "", name.casefold()), name)

    return [
        {**cell, "model_type": first_spelling(cell["model_type"])} if cell["status"] == "complete" else cell
        for cell in cells
    ]


def _heading(analysis: Analysis) -> SavedComparison:
    names = ("model", "hypothesis", "variant", "role", "statement", "families", "correction")
    heading = {name: getattr(analysis, name) for name in names} | {"level": analysis.design.level}
    return heading if analysis.read_at is None else heading | {"read_at": analysis.read_at}


def _adjust(comparisons: dict[int, Comparison], analyses: Sequence[Analysis]) -> dict[int, Comparison]:
    """Every method corrects over the whole sweep, what could not be evaluated included."""
    adjusted: dict[int, Comparison] = {}
    for method in {analyses[index].correction for index in comparisons}:
        corrected = adjust(list(comparisons.values()), method=method, total=len(analyses))
        pairs = zip(comparisons, corrected, strict=True)
        adjusted |= {index: each for index, each in pairs if analyses[index].correction == method}
    return adjusted


def _replication(question: Question, group: Sequence[Evidence], analyses: Sequence[Analysis]) -> Replication:
    tried = sum(each.question == question for each in analyses)
    questions = len({each.question for each in analyses})
    p_values: dict[str, list[float]] = {}
    group = [each for each in group if each.architecture != UNSTATED]  # it may be any of the others
    for each in group:
        result = each.result
        p_values.setdefault(each.architecture, []).append(result.p_value if result.gain > 0 else 1.0)
    architectures = sorted(p_values)
    p_values |= {f"not evaluated {index}": [1.0] for index in range(tried - len(group))}
    p_value = replication(p_values) if len(architectures) > 1 else None
    record: Replication = {
        "hypothesis": question[0],
        "variant": question[1],
        "architectures": architectures,
        "models_tried": tried,
        "p_value": p_value,
        "adjusted_p_value": None if p_value is None else min(1.0, p_value * questions),
    }
    return record if question[2] is None else {**record, "read_at": question[2]}


def _layer_profiles(rows: pd.DataFrame, outcome: str) -> dict[str, Any]:
    """Quartiles of speed and angle at each layer, for high and low outcomes."""
    values = pd.to_numeric(rows[outcome], errors="coerce")
    if values.nunique() == 2:
        sides = {f"{outcome} = {level:g}": values == level for level in sorted(values.dropna().unique())}
    else:
        middle = values.median()
        sides = {f"{outcome} ≤ median": values <= middle, f"{outcome} > median": values > middle}
    profiles: dict[str, Any] = {}
    for metric in ("speed", "angle"):
        column = rows.get(f"{metric}_by_layer")
        for side, chosen in sides.items():
            if column is not None and len(vectors := column[chosen].dropna()):
                low, median, high = (
                    pd.DataFrame(np.stack(vectors.to_list())).quantile([0.25, 0.5, 0.75]).to_numpy()
                )
                profiles.setdefault(metric, {})[side] = {"low": low, "median": median, "high": high}
    return profiles

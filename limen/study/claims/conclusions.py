"""From the feature table to corrected comparisons and graded claims. It needs no model."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import psutil
from joblib import Parallel, cpu_count, delayed

from limen._util.storage import digest
from limen._util.terminal import progress_bar
from limen.errors import LimenError
from limen.evaluation import Comparison, Examination, adjust, replication
from limen.evaluation.examination import STEPS
from limen.evaluation.simultaneous import comparison_set
from limen.records import UNSTATED
from limen.results.comparison import READ_AT, ComparisonRecord
from limen.results.types import CellRecord, Conclusions, Replication, SavedComparison
from limen.study.claims.cache import ComparisonCache
from limen.study.claims.grades import Evidence, grade_claims
from limen.study.design.analysis import Analysis, Question
from limen.study.features.outcomes import UNSHARED

ROWS_FOR_WORKERS = 500  # besides those of the largest comparison
BYTES_PER_WORKER = 400_000_000
BYTES_PER_ROW = 10_000  # each comparison holds its own matrices


def cells_of(analysis: Analysis, cells: Sequence[CellRecord]) -> list[CellRecord]:
    return [cell for cell in cells if cell["table"] == analysis.table and cell["family"] in analysis.families]


def examine_all(
    features: pd.DataFrame, analyses: Sequence[Analysis], cells: Sequence[CellRecord], cache: ComparisonCache
) -> list[Examination | LimenError]:
    """Each comparison, or why it could not be made."""
    found: dict[int, Examination | LimenError] = {}
    places = {}
    for index, analysis in enumerate(analyses):
        # Evaluating what is left would answer another question than the one that was asked.
        if failed := [cell["name"] for cell in cells_of(analysis, cells) if cell["status"] == "failed"]:
            found[index] = LimenError(f"It needs the failed cell {failed[0]}.")
        elif features.empty:
            found[index] = LimenError("Its rows were withheld.")
        elif known := cache.read(place := cache.place(analysis, analysis.rows(features))):
            found[index] = known
        else:
            places[index] = place
    made = _side_by_side(features, [analyses[index] for index in places]) if places else []
    for (index, place), outcome in zip(places.items(), made, strict=True):
        found[index] = outcome
        if isinstance(outcome, Examination):
            cache.add(place, outcome)
    return [found[index] for index in range(len(analyses))]


def _examine(
    analysis: Analysis, rows: pd.DataFrame, on_step: Callable[[], object]
) -> Examination | LimenError:
    try:
        examination = analysis.examine(rows, on_step)
    except LimenError as error:
        return error
    whole = examination.comparison  # it holds a copy of its table, which nothing here needs
    companion = whole.companion and replace(whole.companion, data=None)
    return replace(examination, comparison=replace(whole, data=None, companion=companion))


def _workers(rows: Sequence[int]) -> int:
    """For comparisons of so many rows. A worker takes seconds to start."""
    room = psutil.virtual_memory().available // (BYTES_PER_ROW * max(rows) + BYTES_PER_WORKER)
    return 1 if sum(rows) - max(rows) < ROWS_FOR_WORKERS else max(min(cpu_count(), len(rows), room), 1)


def _side_by_side(features: pd.DataFrame, analyses: Sequence[Analysis]) -> list[Examination | LimenError]:
    """Each runs on one thread, so no digit depends on the cores."""
    sizes, found = features["table"].value_counts(), []
    # A worker cannot import the code that lies beside a study.
    is_portable = not any(each.runs_own_code for each in analyses)
    workers = _workers([int(sizes.get(each.table, 1)) for each in analyses]) if is_portable else 1
    with progress_bar("evaluation", STEPS * len(analyses), "step") as bar:
        on_step = partial(bar.update, 1) if workers == 1 else int
        tasks = (delayed(_examine)(each, each.rows(features), on_step) for each in analyses)
        for outcome in Parallel(workers, return_as="generator", pre_dispatch="n_jobs", max_nbytes=None)(
            tasks
        ):
            found.append(outcome)
            bar.update(STEPS * len(found) - bar.n)
    return found


def conclude(
    features: pd.DataFrame,
    analyses: Sequence[Analysis],
    cells: Sequence[CellRecord],
    cache: ComparisonCache | None = None,
) -> Conclusions:
    examined, not_evaluated = {}, []
    for index, outcome in enumerate(examine_all(features, analyses, cells, cache or ComparisonCache())):
        if isinstance(outcome, LimenError):
            not_evaluated.append(_heading(analyses[index]) | {"error": str(outcome)})
        else:
            examined[index] = outcome
    adjusted = _adjust({index: each.comparison for index, each in examined.items()}, analyses)
    saved, evidence, cells = {}, [], _with_one_spelling(cells)
    for index, examination in examined.items():
        analysis, rows = analyses[index], analyses[index].rows(features)
        result = _heading(analysis) | replace(examination, comparison=adjusted[index]).to_dict()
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
        "comparison_sets": _sets(analyses, adjusted),
    }


def _sets(analyses: Sequence[Analysis], made: dict[int, Comparison]) -> list[dict[str, Any]]:
    """The curve of each hypothesis over its reading points, and a ranking of those that share a baseline."""
    curves: dict[tuple[str, ...], dict[str, Comparison | None]] = defaultdict(dict)
    rankings: dict[str, list[int]] = defaultdict(list)
    for index, each in enumerate(analyses):
        if each.read_at is not None:
            curves[each.hypothesis, each.model, each.variant][str(each.read_at)] = made.get(index)
        design, options = each.design, each.options | {"alpha": None, "min_gain": None}
        known = design.outcome, sorted(design.baselines), sorted([*design.controls, *design.identity])
        rows = each.table, each.variant, each.families, each.within, each.leave_family_out
        rankings[digest([known, rows, options])].append(index)
    sets = [
        {
            **comparison_set(points, READ_AT, paired=False),
            "hypothesis": hypothesis,
            "model": model,
            "variant": variant,
        }
        for (hypothesis, model, variant), points in curves.items()
        if len(points) > 1 and any(points.values())
    ]
    for indices in rankings.values():
        if sum(index in made for index in indices) > 1:
            rivals, first = (
                {analyses[index].hypothesis: made.get(index) for index in indices},
                analyses[indices[0]],
            )
            shared = {
                name: value
                for name, value in _heading(first).items()
                if name in ("model", "variant", READ_AT)
            }
            sets.append({**comparison_set(rivals, None, paired=True), **shared})
    return sets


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

"""Pooling cached cells into the run's one feature table."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from limen.errors import StorageError
from limen.features.identity import with_identity_controls, without_answer_text
from limen.features.table import CellTable, cell_table
from limen.progress import progress_bar
from limen.prompts.kinds import KINDS
from limen.study.design.cells import Cell, CellJob
from limen.study.design.workload import CellGroup, Workload
from limen.study.run.launch import Failure

_LEADING = ["table", "model", "family", "seed", "item", "cluster", "confirmation"]
_EXAMPLE_CHARACTERS = 400


@dataclass(frozen=True)
class Pooled:
    features: pd.DataFrame
    cells: list[dict[str, Any]]
    examples: list[dict[str, Any]]


def pool(workload: Workload, failures: dict[CellJob, Failure], examples_per_cell: int) -> Pooled:
    frames, records = [], []
    examples: dict[tuple[str, str], list[dict[str, Any]]] = {}
    with progress_bar("features", sum(len(table.cells) for table in workload.tables), "cell") as bar:
        for number, table in enumerate(workload.tables):
            parts = []
            for cell in table.cells:
                built, record = _build(cell, table, failures.get(cell.job))
                records.append({"table": number, **record})
                if built is not None:
                    parts.append(built.rows.assign(model=cell.model.name, seed=cell.seed))
                    examples.setdefault(
                        (cell.model.name, cell.family.name), _examples(cell, built, examples_per_cell)
                    )
                bar.update()
            if parts:
                rows = with_identity_controls(
                    pd.concat(parts, ignore_index=True), table.settings.identity_levels
                )
                rows = rows if examples_per_cell else without_answer_text(rows)
                frames.append(
                    rows.assign(table=number, confirmation=rows["cluster"].isin(workload.confirmation))
                )
    features = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=_LEADING)
    return Pooled(_tidy(features), records, [each for chosen in examples.values() for each in chosen])


def _build(cell: Cell, table: CellGroup, failure: Failure | None) -> tuple[CellTable | None, dict[str, Any]]:
    record = {"name": cell.job.name, "model": cell.model.name, "family": cell.family.name, "seed": cell.seed}
    if failure is None:
        try:
            run, *scrambled = cell.job.read()
            built = cell_table(cell.family, run, scrambled, table.signals, table.settings)
        except StorageError:
            raise
        except Exception as error:
            failure = Failure.of(error)
        else:
            outcome = built.rows[KINDS[cell.family.kind].outcome]
            return built, record | {
                "status": "complete",
                "kind": cell.family.kind,
                "revision": run.model.revision,
                "tokenizer_revision": run.model.tokenizer_revision,
                "model_type": run.model.model_type,
                "layers": run.model.layers,
                "location": run.location,
                "devices": run.devices,
                "dtype": cell.job.options["dtype"],
                "outcome_mean": outcome.mean(),
                **built.counts,
            }
    # Results get published, so a local model goes by its name and not by its path.
    message = failure.message.replace(cell.model.source, cell.model.name)
    return None, record | {"status": "failed", "error": message, "user_can_fix": failure.user_can_fix}


def _tidy(features: pd.DataFrame) -> pd.DataFrame:
    for name, column in features.items():
        # A user's column can hold numbers in one family and text in another.
        if column.dtype == object and column.map(type).isin([str]).any():
            features[name] = column.map(str, na_action="ignore")
    rest = [name for name in features if name not in _LEADING]
    return features[[*_LEADING, *rest]].astype({"seed": "Int64"})


def _examples(cell: Cell, built: CellTable, count: int) -> list[dict[str, Any]]:
    """Answers graded high and low in equal numbers, so that a reader can audit the grader both ways."""
    if not KINDS[cell.family.kind].has_model_answer or not count:
        return []
    scores = built.rows["correct"].to_numpy()
    order = np.random.default_rng(0).permutation(len(scores))
    ranked = order[np.argsort(-scores[order], kind="stable")]
    chosen = (
        ranked
        if count >= len(ranked)
        else np.delete(ranked, slice((count + 1) // 2, len(ranked) - count // 2))
    )
    examples = []
    for index in chosen:
        item = cell.family.items[index]
        question = item.prompt[item.fixed_prefix :]
        examples.append(
            {
                "model": cell.model.name,
                "family": cell.family.name,
                "prompt": question
                if len(question) <= _EXAMPLE_CHARACTERS
                else f"…{question[-_EXAMPLE_CHARACTERS:]}",
                "response": built.responses[index],
                "expected": item.answers if item.gold is None else [item.choices[item.gold]],
                "score": scores[index],
            }
        )
    return examples

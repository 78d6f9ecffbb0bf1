"""Pooling cached cells into the run's one feature table."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeVar, cast

import numpy as np
import pandas as pd

from limen._util.booleans import are_truth_words
from limen._util.terminal import with_progress
from limen.errors import StorageError
from limen.prompts.grading.graders import NO_ANSWER
from limen.prompts.kinds import KINDS
from limen.records import Trajectories
from limen.results.comparison import point_name
from limen.results.publishing import LEVEL
from limen.results.types import CellName, CellRecord, CompleteCell, FailedCell, GradedExample
from limen.signals.outside import ITEM_DIFFICULTY, error_rate_of
from limen.study.config.schema import tokens_at
from limen.study.design.cells import Cell, CellJob
from limen.study.design.materials import cluster_hash
from limen.study.design.workload import CellGroup, Workload
from limen.study.features.columns import IDENTITY_CONTROLS
from limen.study.features.diagnostics import OF_RESPONSES
from limen.study.features.outcomes import UNSHARED, with_identity_controls
from limen.study.features.questions import numbered, questions_of, with_questions
from limen.study.features.selection import applicable
from limen.study.features.table import CellTable, cell_table
from limen.study.run.launch import Failure

T = TypeVar("T")
_LEADING = ["table", "model", "family", "seed", "item", "cluster", "confirmation"]
_EXAMPLE_CHARACTERS = 400
_NO_LABELS = {"", NO_ANSWER, UNSHARED}  # LIMEN's own words for a value that is absent or pooled


@dataclass(frozen=True)
class Pooled:
    """A run's feature table, with a record of each cell and a few graded answers."""

    features: pd.DataFrame
    cells: list[CellRecord]
    examples: list[GradedExample]
    notes: list[str]

    def withheld(self) -> "Pooled":
        """Without any outcome or signal."""
        cells = [
            {**cell, "outcome_mean": None} if cell["status"] == "complete" else cell for cell in self.cells
        ]
        return Pooled(self.features.iloc[:0], cast(list[CellRecord], cells), [], [])


def pool(
    workload: Workload, failures: dict[CellJob, Failure], examples_per_cell: int, keep_labels: bool = False
) -> Pooled:
    """Read each cell that did not fail from the cache, and compute its rows."""
    records = []
    parts: dict[int, list[pd.DataFrame]] = {}
    outcomes: dict[int, list[pd.DataFrame]] = {}
    examples: dict[tuple[str, str], list[GradedExample]] = {}
    finished = {
        (number, cell): each
        for cell in with_progress(workload.cells, "features", len(workload.cells), "cell")
        for number, each in _build(cell, workload.tables, failures.get(cell.job))
    }
    questions = {id(family): questions_of(family) for family in workload.families}
    in_order = [(number, cell) for number, table in enumerate(workload.tables) for cell in table.cells]
    for number, cell in in_order:
        built, record = finished.pop((number, cell))
        records.append(record)
        if built is not None:
            seed = built.rows.get("seed", cell.seed)  # the rows of a log bring their own
            point = {"read_at": str(record["read_at"])} if "read_at" in record else {}
            rows = with_questions(built.rows, cell.family, questions[id(cell.family)])
            parts.setdefault(number, []).append(rows.assign(model=cell.model.name, seed=seed, **point))
            outcomes.setdefault(number, []).append(built.outcomes)
            if (source := (cell.model.name, cell.family.name)) not in examples:
                examples[source] = _examples(cell, built, examples_per_cell)
    frames, notes = [], []
    for number, of_cells in parts.items():
        rows = _with_difficulty(pd.concat(of_cells, ignore_index=True), outcomes, number, workload)
        rows, pooling_notes = with_identity_controls(rows)
        used = {name for each in workload.analyses if each.table == number for name in each.design.identity}
        model = workload.tables[number].cells[0].model.name
        notes += [f"{model}: {note}" for name, own in pooling_notes.items() if name in used for note in own]
        frames.append(
            numbered(rows).assign(table=number, confirmation=rows["cluster"].isin(workload.confirmation))
        )
    features = pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=_LEADING)
    shown = [each for chosen in examples.values() for each in chosen]
    own = {name for family in workload.families for name in family.items[0].columns}
    features = _pseudonymised(features, () if keep_labels else {*own, *IDENTITY_CONTROLS})
    return Pooled(_tidy(features), records, shown, list(dict.fromkeys(notes)))


def _with_difficulty(
    rows: pd.DataFrame, outcomes: dict[int, list[pd.DataFrame]], number: int, workload: Workload
) -> pd.DataFrame:
    group = workload.tables[number]
    signals = applicable(group.signals, KINDS[group.cells[0].family.kind])
    if not any("peers" in each.needs for each in signals):
        return rows
    # A peer that failed leaves it missing: the others alone would be another baseline than the planned one.
    peers = [pd.concat(outcomes.get(peer, [rows.iloc[:0]])) for peer in workload.peers(number)]
    return rows.assign(**{ITEM_DIFFICULTY.name: error_rate_of(peers, rows, ["family", "item"], "correct")})


def _build(
    cell: Cell, tables: Sequence[CellGroup], failure: Failure | None
) -> Iterator[tuple[int, tuple[CellTable | None, CellRecord]]]:
    """The cell's rows and record for each table that has it. The cache is read once for them all."""
    runs = _attempt(cell.job.read) if failure is None else failure
    own = {number: table for number, table in enumerate(tables) if cell in table.cells}
    for number, table in own.items():
        built, record = _build_one(cell, number, table, runs)
        read = [each.read_at for each in own.values() if each.settings == table.settings]
        # What is wrong with whole responses is said once, at the last point that the cell is read at.
        if table.read_at != max(read, key=table.settings.points.index):
            record = cast(
                CellRecord, {key: value for key, value in record.items() if key not in OF_RESPONSES}
            )
        yield number, (built, record)


def _attempt(work: Callable[[], T]) -> T | Failure:
    try:
        return work()
    except StorageError:
        raise
    except Exception as error:
        return Failure.of(error)


def _build_one(
    cell: Cell, number: int, table: CellGroup, runs: list[Trajectories] | Failure
) -> tuple[CellTable | None, CellRecord]:
    name: CellName = {
        "table": number,
        "name": " / ".join(filter(None, [cell.job.name, point_name(table.read_at)])),
        "model": cell.model.name,
        "family": cell.family.name,
        "seed": cell.seed,
    }
    if table.read_at is not None:
        name["read_at"] = table.read_at
    if isinstance(runs, Failure):
        return None, _failed(name, cell, runs)
    (run, *scrambled), tokens = runs, tokens_at(table.read_at)
    built = _attempt(
        lambda: cell_table(
            cell.family, run, scrambled, table.signals, table.settings, tokens, cell.job.decode
        )
    )
    if isinstance(built, Failure):
        return None, _failed(name, cell, built)
    return built, _complete(name, cell, run, built)


def _failed(name: CellName, cell: Cell, failure: Failure) -> FailedCell:
    # Results get published, so a local model goes by its name and not by its path.
    message = failure.message.replace(cell.model.source, cell.model.name)
    return FailedCell(**name, status="failed", error=message, user_can_fix=failure.user_can_fix)


def _complete(name: CellName, cell: Cell, run: Trajectories, built: CellTable) -> CompleteCell:
    record: CompleteCell = {
        **name,
        "status": "complete",
        "kind": cell.family.kind,
        "revision": run.model.revision,
        "tokenizer_revision": run.model.tokenizer_revision,
        "model_type": run.model.model_type,
        "layers": run.model.layers,
        "location": run.location,
        "devices": list(run.devices),
        "dtype": cell.job.options["dtype"],
        "precisions": list(run.precisions),
        "outcome_mean": built.rows[KINDS[cell.family.kind].outcome].mean(),
        **built.counts,
    }
    if saved := cell.model.saved:
        return {**record, "location": "saved", "saved": saved.record(cell.family)}
    return record


def _pseudonymised(features: pd.DataFrame, labels: Collection[str]) -> pd.DataFrame:
    """Labels are numbered, since a hash gives a short one away. They keep their order, so no result moves."""
    columns = {"cluster": features["cluster"].map(cache(cluster_hash))}  # which the split follows from
    for name in features.columns.intersection(list(labels)):
        texts = {each for each in features[name].unique() if isinstance(each, str)} - _NO_LABELS
        if texts and not are_truth_words(texts):
            width = len(str(len(texts)))
            levels = {text: f"{LEVEL} {number:0{width}}" for number, text in enumerate(sorted(texts), 1)}
            columns[name] = features[name].map(levels).where(features[name].isin(texts), features[name])
    return features.assign(**columns)


def _tidy(features: pd.DataFrame) -> pd.DataFrame:
    for name, column in features.items():
        # A user's column can hold numbers in one family and text in another.
        if column.dtype == object and column.map(type).isin([str]).any():
            features[name] = column.map(str, na_action="ignore")
    rest = [name for name in features if name not in _LEADING]
    return features[[*_LEADING, *rest]].astype({"seed": "Int64"})


def _examples(cell: Cell, built: CellTable, count: int) -> list[GradedExample]:
    """Answers graded high and low in equal numbers, so that a reader can audit the grader both ways."""
    kind = KINDS[cell.family.kind]
    if not (kind.has_model_answer or kind.is_logged) or not count:
        return []
    scores = built.rows["correct"].to_numpy()
    order = np.random.default_rng(0).permutation(len(scores))
    ranked = order[np.argsort(-scores[order], kind="stable")]
    count = min(count, len(ranked))
    highest, lowest = (count + 1) // 2, count // 2
    chosen = [*ranked[:highest], *ranked[len(ranked) - lowest :]]
    examples: list[GradedExample] = []
    for index in chosen:
        item = built.items[index]
        question = item.prompt[item.fixed_prefix :]
        examples.append(
            {
                "model": cell.model.name,
                "family": cell.family.name,
                "prompt": question
                if len(question) <= _EXAMPLE_CHARACTERS
                else f"…{question[-_EXAMPLE_CHARACTERS:]}",
                "response": built.responses[index],
                "expected": list(item.answers) if item.gold is None else [item.choices[item.gold]],
                "score": scores[index],
            }
        )
    return examples

"""`limen compare`."""

import sys
import warnings
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from textwrap import fill
from typing import Any

import pandas as pd

from limen import evaluation
from limen.errors import ConfigError, DataError, LimenWarning
from limen.logs import Log, is_log, open_log
from limen.report import sentences
from limen.report.main_table import main_table
from limen.storage import to_json
from limen.study.record.results import table_results
from limen.tables import Row, Table, read_table
from limen.tables.joins import holder, joined_rows
from limen.terminal import print_table, show

_TEST_OPTIONS = ("alpha", "min_gain", "permutations", "folds", "repeats", "seed", "transform")
_FILE_OPTIONS = ("format", "encoding", "delimiter", "decimal", "sheet", "records")
_LOG_OPTIONS = ("filter", "scorer", "metric")


def compare(arguments: Namespace) -> None:
    _find_table(arguments)
    frame = _read(arguments)
    roles = _given(arguments, ("outcome", "baselines", "candidates", "controls", "cluster", "leave_out"))
    options = _given(arguments, _TEST_OPTIONS)
    result: evaluation.Comparison | evaluation.Examination
    if arguments.output_dir:
        result = evaluation.examine(frame, **roles, options=evaluation.Options(**options))
    else:
        with warnings.catch_warnings(action="ignore", category=LimenWarning):
            result = evaluation.compare(frame, **roles, **options)
    record = result.to_dict()
    for note in record["notes"]:
        show(f"note: {note}", file=sys.stderr)
    if arguments.json:
        show(to_json(record), end="")
    else:
        results = table_results(record, arguments.table.name)
        print_table(*main_table(results))
        show(f"\n{fill(sentences.table_legend(results), 100)}\n\n{fill(sentences.verdict(record), 100)}")
    if arguments.output_dir:
        from limen.workflow import write_report

        run = write_report(result, arguments.output_dir, name=arguments.table.name)
        show(f"Report: {run.report}", file=sys.stderr if arguments.json else sys.stdout)


def _find_table(arguments: Namespace) -> None:
    """In `--cluster item table.csv`, the parser takes the table for a second cluster column."""
    if arguments.table is None and len(arguments.cluster or ()) > 1:
        arguments.table = Path(arguments.cluster.pop())
    if arguments.table is None:
        raise ConfigError("No table was named. Put it first: limen compare TABLE --outcome …")


def _given(arguments: Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _read(arguments: Namespace) -> pd.DataFrame:
    if arguments.on and not arguments.join:
        raise ConfigError("--on says how to match the rows of another file. Name that file with --join.")
    keys = [(name.partition("=")[0], name.rpartition("=")[2]) for name in arguments.on or ()]
    used, options = _used(arguments), _given(arguments, _FILE_OPTIONS)
    if header := arguments.header:
        options["header"] = int(header[0]) if len(header) == 1 and header[0].isdecimal() else header
    choices = _given(arguments, _LOG_OPTIONS)
    if choices or (not options and is_log(arguments.table, [*used, *(own for own, _ in keys)])):
        table = _log_table(open_log(arguments.table, **choices), arguments)
        scored = [row for row in table.rows if row["status"] == "scored"]
        is_repeated = len({row["item"] for row in scored}) < len(scored)
        if not arguments.cluster or (is_repeated and "item" not in arguments.cluster):
            arguments.cluster = [*(arguments.cluster or ()), "item"]
        keys = keys or [("item", "item"), *([("repeat", "repeat")] if is_repeated else [])]
    else:
        table = read_table(arguments.table, used=used, **options)
        scored = list(table.rows)
    tables = [table.with_rows(scored)]
    if arguments.join:
        keys = keys or [("item", "item")]
        other = read_table(arguments.join, used=[theirs for _, theirs in keys], decimal=arguments.decimal)
        tables.append(joined_rows(table, scored, other, keys))
    for note in (note for each in tables for note in each.notes):
        show(f"note: {note}", file=sys.stderr)
    return _typed(tables, [own for own, _ in keys], arguments)


def _grouping(arguments: Namespace) -> list[str]:
    return [*(arguments.cluster or ()), *_given(arguments, ("leave_out",)).values()]


def _used(arguments: Namespace) -> list[str]:
    roles = (arguments.baselines, arguments.candidates, arguments.controls, _grouping(arguments))
    return [arguments.outcome, *(name for names in roles for name in names)]


def _log_table(log: Log, arguments: Namespace) -> Table:
    """Among the baselines, `default` becomes all the log's confidence. The score goes by its own name too."""
    if "default" in arguments.baselines:
        if not log.probability_columns:
            raise DataError(
                f"{log.name} has no log-probabilities for `--baselines default`. Name columns of a file that "
                "you --join, or give the log to a study, which computes them."
            )
        own = [name for name in log.probability_columns if name not in _used(arguments)]
        arguments.baselines = [*own, *(name for name in arguments.baselines if name != "default")]
    table = replace(log.table(), notes=log.notes)
    if arguments.outcome not in table.columns and arguments.outcome in map(
        log.chosen.get, ("metric", "scorer")
    ):
        rows = [Row(row.number, {**row.cells, arguments.outcome: row["score"]}) for row in table.rows]
        return table.with_rows(rows, more_columns=[arguments.outcome])
    return table


def _typed(tables: list[Table], keys: list[str], arguments: Namespace) -> pd.DataFrame:
    """Each column is parsed within its own file, whose other cells settle the decimal mark."""
    home = {name: holder(name, tables, keys) for name in _used(arguments)}
    grouping = _grouping(arguments)
    roles = {
        "numeric": [*arguments.baselines, *arguments.candidates],
        "either": [name for name in arguments.controls if name not in grouping],
        "text": grouping,
    }
    frames = [
        table.to_frame(
            outcome=arguments.outcome if home[arguments.outcome] is table else None,
            **{role: [name for name in names if home[name] is table] for role, names in roles.items()},
        )
        for table in tables
    ]
    return pd.concat(frames, axis=1)

"""The files of `limen compare` as data frames, with their joins and attached arrays."""

import sys
from argparse import Namespace
from copy import copy
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import pandas as pd

from limen.errors import ConfigError, DataError
from limen.logs import Log, is_log, open_log
from limen.tables import Row, Table, read_table
from limen.tables.arrays import as_column, read_array
from limen.tables.files import format_suffix
from limen.tables.joins import holder, joined_rows
from limen.tables.table import column_key
from limen.terminal import show

_FILE_OPTIONS = ("format", "encoding", "delimiter", "decimal", "sheet", "records")
_LOG_OPTIONS = ("filter", "scorer", "metric", "unanswered")


def given(arguments: Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def read_frames(arguments: Namespace) -> dict[str, pd.DataFrame]:
    """By each table's short name. A log settles `default` and adds its cluster, both in `arguments`."""
    _check_files(arguments)
    frames, owns = {}, []
    for place, name in enumerate(_short_names(arguments.tables)):
        own = copy(arguments)
        own.table, own.join = arguments.tables[place], arguments.join and arguments.join[place]
        own.arrays = {column: Path(files[place]) for column, *files in arguments.attach}
        if len(arguments.tables) > 1 and (others := [*filter(None, [own.join]), *own.arrays.values()]):
            show(f"note: {own.table.name} goes with {', '.join(map(str, others))}.", file=sys.stderr)
        frames[name] = _read(own)
        owns.append(own)
    if odd := next(
        (own for own in owns if (own.baselines, own.cluster) != (owns[0].baselines, owns[0].cluster)), None
    ):
        raise DataError(
            f"{owns[0].table} and {odd.table} differ in their default baselines or clusters. Name those that "
            "all tables have, with --baselines and --cluster."
        )
    arguments.baselines, arguments.cluster = owns[0].baselines, owns[0].cluster
    return frames


def _check_files(arguments: Namespace) -> None:
    tables = arguments.tables
    if arguments.on and not arguments.join:
        raise ConfigError("--on says how to match the rows of another file. Name that file with --join.")
    if twice := [path for path in tables if [each.resolve() for each in tables].count(path.resolve()) > 1]:
        raise ConfigError(f"{twice[0]} is named twice. Give each table once.")
    names = [name for name, *_ in arguments.attach]
    for name in names:
        if format_suffix(name) == ".npy" or names.count(name) > 1:
            raise ConfigError(
                f"--attach {name}: give each column a name of its own, as in --attach NAME FILE.npy."
            )
        if name not in _named(arguments):
            raise ConfigError(
                f"The attached column {name!r} has no role. Name it in --candidates or --baselines."
            )
    lists = {f"--attach {name}": files for name, *files in arguments.attach} | (
        {"--join": arguments.join} if arguments.join else {}
    )
    for flag, files in lists.items():
        if len(files) != len(tables):
            raise ConfigError(
                f"{flag} names {len(files)} file(s) for {len(tables)} table(s). Give one for each table, in "
                "the tables' order."
            )


def _short_names(paths: list[Path]) -> list[str]:
    """The files' names, or else those parts of their paths that tell them apart."""
    stems = [Path(path.name.removesuffix(".gz")).stem for path in map(Path.absolute, paths)]
    parts = [path.absolute().parts for path in paths]
    shared = set.intersection(*map(set, parts))
    telling = [" ".join(part for part in each if part not in shared) for each in parts]
    return next(names for names in (stems, telling, list(map(str, paths))) if len(set(names)) == len(paths))


def _read(arguments: Namespace) -> pd.DataFrame:
    keys = [(name.partition("=")[0], name.rpartition("=")[2]) for name in arguments.on or ()]
    used, options = _used(arguments), given(arguments, _FILE_OPTIONS)
    if header := arguments.header:
        options["header"] = int(header[0]) if len(header) == 1 and header[0].isdecimal() else header
    choices = given(arguments, _LOG_OPTIONS)
    if choices or (not options and is_log(arguments.table, [*used, *(own for own, _ in keys)])):
        table = _log_table(open_log(arguments.table, **choices), arguments)
        if arguments.arrays:
            order = "Arrays are matched to the rows of limen.read_log, whose order may not be the file's."
            table = replace(table, notes=(*table.notes, order))
        is_scored = [row["status"] == "scored" for row in table.rows]
        scored = list(compress(table.rows, is_scored))
        is_repeated = len({row["item"] for row in scored}) < len(scored)
        if not arguments.cluster or (is_repeated and "item" not in arguments.cluster):
            arguments.cluster = [*(arguments.cluster or ()), "item"]
        keys = keys or [("item", "item"), *([("repeat", "repeat")] if is_repeated else [])]
        tables = [table.with_rows(scored)]
    else:
        table = read_table(arguments.table, used=used, **options)
        is_scored, tables = [True] * len(table), [table]  # a long table's rows are made only if asked for
    if arguments.join:
        keys = keys or [("item", "item")]
        other = read_table(arguments.join, used=[theirs for _, theirs in keys], decimal=arguments.decimal)
        tables.append(joined_rows(table, tables[0].rows, other, keys))
    for note in (note for each in tables for note in each.notes):
        show(f"note: {f'{table.name}: ' if len(arguments.tables) > 1 else ''}{note}", file=sys.stderr)
    columns = dict(_typed(tables, [own for own, _ in keys], arguments).items())
    for name, path in arguments.arrays.items():
        if taken := [each for each in tables if column_key(name) in map(column_key, each.columns)]:
            raise DataError(
                f"{taken[0].name} already has a column {name!r}. Attach {path} under another name."
            )
        attached = pd.Series(as_column(read_array(path, len(table), table.name)))
        columns[name] = attached[is_scored].reset_index(drop=True)
    return pd.DataFrame(columns)


def _labels(arguments: Namespace) -> list[str]:
    """The columns that are read as text."""
    single = given(arguments, ("leave_out", "model", "difficulty")).values()
    return [*(arguments.cluster or ()), *single, *arguments.by, *arguments.text]


def _named(arguments: Namespace) -> list[str]:
    roles = (arguments.baselines, arguments.candidates, arguments.controls, _labels(arguments))
    return [arguments.outcome, *(name for names in roles for name in names)]


def _used(arguments: Namespace) -> list[str]:
    """The columns that must come from a table."""
    return [name for name in _named(arguments) if name not in arguments.arrays]


def _log_table(log: Log, arguments: Namespace) -> Table:
    """Among the baselines, `default` becomes all the log's confidence. The score goes by its own name too."""
    log.require_answers()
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
    labels = _labels(arguments)
    roles = {
        "numeric": [*arguments.baselines, *arguments.candidates],
        "either": [name for name in arguments.controls if name not in labels],
        "text": labels,
    }
    frames = [
        table.to_frame(
            outcome=arguments.outcome if home.get(arguments.outcome) is table else None,
            **{role: [name for name in names if home.get(name) is table] for role, names in roles.items()},
        )
        for table in tables
    ]
    return pd.concat(frames, axis=1)

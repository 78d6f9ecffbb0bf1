"""The tables that `limen compare` names, as typed data frames."""

import operator
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from limen._util.booleans import truth_value
from limen._util.terminal import show
from limen.errors import ConfigError, DataError, suggest
from limen.evaluation.data.guards import listed
from limen.io.logs import Log, is_log, open_log
from limen.io.tables import Row, Table, read_table
from limen.io.tables.files import format_suffix
from limen.io.tables.joins import as_column, holder, joined_rows, key_pairs, read_array
from limen.io.tables.table import column_key
from limen.io.tables.values import as_name, parse_numbers
from limen.prompts.reading.logs import scoring_spec, with_joined
from limen.records import Array

_FILE_OPTIONS = ("format", "encoding", "delimiter", "decimal", "sheet", "records")
_LOG_OPTIONS = ("filter", "scorer", "metric", "unanswered", "requests")
_SETTLED = (
    "baselines",
    "candidates",
    "controls",
    "cluster",
    "answer",
    "text",
    "signal",
    "fitted",
    "mass_mean",
)  # by a table
_CONDITION = re.compile(r"(.+?)(==|!=|<=|>=|=|<|>)(.*)", re.DOTALL)
_ORDERS: dict[str, Callable[[Array, float], Array]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def given(arguments: Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def read_frames(arguments: Namespace) -> dict[str, pd.DataFrame]:
    """By each table's short name. They settle patterns, `default` and a log's cluster in `arguments`."""
    _check_files(arguments)
    frames, owns = {}, []
    for place, name in enumerate(_short_names(arguments.tables)):
        own = copy(arguments)
        own.table, own.join = arguments.tables[place], arguments.join and arguments.join[place]
        own.requests = arguments.requests and arguments.requests[place]
        own.arrays = {column: Path(files[place]) for column, *files in arguments.attach}
        if len(arguments.tables) > 1 and (others := [*filter(None, [own.join]), *own.arrays.values()]):
            show(f"note: {own.table.name} goes with {', '.join(map(str, others))}.", file=sys.stderr)
        frames[name] = _read(own)
        owns.append(own)
    for role in _SETTLED:
        if odd := next((own for own in owns if getattr(own, role) != getattr(owns[0], role)), None):
            raise DataError(
                f"{owns[0].table} and {odd.table} differ in their default baselines or clusters, or in what "
                f"a pattern matches. Name the columns that all tables have, with --{role.replace('_', '-')}."
            )
        setattr(arguments, role, getattr(owns[0], role))
    return frames


def _check_files(arguments: Namespace) -> None:
    tables = arguments.tables
    if arguments.on and not arguments.join:
        raise ConfigError("--on says how to match the rows of another file. Name that file with --join.")
    if (arguments.target and not arguments.join) or (arguments.grader and not arguments.target):
        raise ConfigError("To grade a batch job, --join a table, and name its right answers with --target.")
    if twice := [path for path in tables if [each.resolve() for each in tables].count(path.resolve()) > 1]:
        raise ConfigError(f"{twice[0]} is named twice. Give each table once.")
    names = [name for name, *_ in arguments.attach]
    for name in names:
        if format_suffix(name) == ".npy" or names.count(name) > 1:
            raise ConfigError(
                f"--attach {name}: give each column a name of its own, as in --attach NAME FILE.npy."
            )
        if not any(name == each or _matches(name, each) for each in _named(arguments)):
            raise ConfigError(
                f"The attached column {name!r} has no role. Name it in --candidates or --baselines."
            )
    lists = {f"--attach {name}": files for name, *files in arguments.attach}
    lists |= {f"--{name}": files for name, files in given(arguments, ("join", "requests")).items()}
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
    keys = key_pairs(arguments.on or ())
    conditions = list(map(_condition, arguments.where))
    used = [name for name in _used(arguments) if not _is_pattern(name)] + [name for name, *_ in conditions]
    options = given(arguments, _FILE_OPTIONS)
    if header := arguments.header:
        options["header"] = int(header[0]) if len(header) == 1 and header[0].isdecimal() else header
    choices = given(arguments, _LOG_OPTIONS)
    joined = None
    if (
        choices
        or arguments.target
        or (not options and is_log(arguments.table, [*used, *(own for own, _ in keys)]))
    ):
        log = _scored(open_log(arguments.table, **choices), arguments)
        table, joined = _log_table(replace(log, joined=None), arguments), log.joined
        if arguments.arrays:
            order = "Arrays are matched to the rows of limen.read_log, whose order may not be the file's."
            table = replace(table, notes=(*table.notes, order))
        is_scored = [row["status"] == "scored" for row in table.rows]
        scored = list(compress(table.rows, is_scored))
        is_repeated = len({row["item"] for row in scored}) < len(scored)
        unit = "prompt" if arguments.requests else "item"  # a job may ask one question in many requests
        is_shared = len({row[unit] for row in scored}) < len(scored)
        if not arguments.cluster or (is_shared and unit not in arguments.cluster):
            arguments.cluster = [*(arguments.cluster or ()), unit]
        keys = keys or [("item", "item"), *([("repeat", "repeat")] if is_repeated or joined else [])]
        if arguments.within and not arguments.answer and any(row["answer"] for row in scored):
            arguments.answer = "answer"
        tables = [table.with_rows(scored)]
        if joined:
            tables.append(replace(joined, rows=tuple(compress(joined.rows, is_scored)), notes=()))
            if arguments.outcome == "score" and not arguments.target:  # the labels have the log's own name
                tables[0] = replace(
                    tables[0], columns=tuple(name for name in table.columns if name != "score")
                )
    else:
        table = read_table(arguments.table, used=used, **options)
        is_scored, tables = [True] * len(table), [table]  # a long table's rows are made only if asked for
    # Rows that the table's own columns rule out need no match in the other file.
    own_columns = set(map(column_key, table.columns))
    first = [each for each in conditions if not arguments.join or column_key(each[0]) in own_columns]
    tables, chosen = _filtered(tables, np.flatnonzero(is_scored), first, [own for own, _ in keys])
    if arguments.join and not joined:
        keys = keys or [("item", "item")]
        other = read_table(arguments.join, used=[theirs for _, theirs in keys], decimal=arguments.decimal)
        tables.append(joined_rows(table, tables[0].rows, other, keys))
    rest = [each for each in conditions if each not in first]
    tables, chosen = _filtered(tables, chosen, rest, [own for own, _ in keys])
    _expand_patterns([*(name for each in tables for name in each.columns), *arguments.arrays], arguments)
    for note in (note for each in tables for note in each.notes):
        show(f"note: {f'{table.name}: ' if len(arguments.tables) > 1 else ''}{note}", file=sys.stderr)
    columns = dict(_typed(tables, [own for own, _ in keys], arguments).items())
    for name, path in arguments.arrays.items():
        if taken := [each for each in tables if column_key(name) in map(column_key, each.columns)]:
            raise DataError(
                f"{taken[0].name} already has a column {name!r}. Attach {path} under another name."
            )
        attached = pd.Series(as_column(read_array(path, len(table), table.name)))
        columns[name] = attached.iloc[chosen].reset_index(drop=True)
    return pd.DataFrame(columns)


def _condition(text: str) -> tuple[str, str, str]:
    if not (parts := _CONDITION.fullmatch(text)):
        raise ConfigError(f"--where {text!r} is no condition. Write it as task=math or 'length<500'.")
    return parts[1].strip(), parts[2].replace("==", "="), parts[3].strip()


def _value(text: str) -> object:
    """The same for 1 and 1.0, and for True and true, which formats write as they please."""
    truth, [number] = truth_value(text) if len(text) > 1 else None, parse_numbers([text], ".")
    if truth is not None:
        return truth
    return number if number is not None and np.isfinite(number) else as_name(text)


def _filtered(
    tables: list[Table], chosen: Array, conditions: Sequence[tuple[str, str, str]], keys: list[str]
) -> tuple[list[Table], Array]:
    """The rows that meet every condition, or any of one column's `=`; and which of `chosen` they are."""
    if not conditions:
        return tables, chosen
    met: dict[object, Array] = {}
    for place, (name, relation, value) in enumerate(conditions):
        table, wanted = holder(name, tables, keys), _value(value)
        if relation in _ORDERS:
            if not isinstance(wanted, float):
                raise ConfigError(f"--where {name}{relation}{value} needs a number after {relation}.")
            met[place] = _ORDERS[relation](np.array(table.numbers(name)), wanted)
            continue
        codes, texts = pd.factorize(np.array(table.texts(name), dtype=object))
        is_equal = np.array([_value(text) == wanted for text in texts])[codes]
        if not is_equal.any():
            raise DataError(f"No row of {table.name} has {value!r} as its {name!r}. {suggest(value, texts)}")
        key = name if relation == "=" else place
        met[key] = met.get(key, False) | (is_equal if relation == "=" else ~is_equal)
    keep = np.all(list(met.values()), axis=0)
    if not keep.any():
        raise DataError(f"No row of {tables[0].name} meets all the conditions of --where. Loosen one.")
    note = f"--where keeps {keep.sum():,} of {len(keep):,} rows."
    tables = [replace(tables[0], notes=(*tables[0].notes, note)), *tables[1:]]
    return [each.with_rows(list(compress(each.rows, keep))) for each in tables], chosen[keep]


def _is_pattern(name: str) -> bool:
    return any(mark in name for mark in "*?[")


def _matches(column: str, pattern: str) -> bool:
    return _is_pattern(pattern) and fnmatchcase(column.casefold(), pattern.casefold())


def _expand_patterns(columns: Sequence[str], arguments: Namespace) -> None:
    """A pattern passes over the columns that are named in full."""
    present = set(map(column_key, columns))
    named = set(map(column_key, _named(arguments)))
    free = [name for name in dict.fromkeys(columns) if column_key(name) not in named]

    def expanded(names: Sequence[str], among: Sequence[str]) -> list[str]:
        found: list[str] = []
        for name in names:
            if not _is_pattern(name) or column_key(name) in present:
                found.append(name)
            elif matched := sorted(column for column in among if _matches(column, name)):
                show(f"note: {name!r} stands for {listed(matched)}.", file=sys.stderr)
                found += matched
            else:
                raise DataError(f"The pattern {name!r} matches no column. {suggest(name, among)}")
        return found

    for role in ("baselines", "candidates", "controls", "text"):
        setattr(arguments, role, expanded(getattr(arguments, role), free))
    arguments.signal = [[name, *expanded(own, free)] for name, *own in arguments.signal]
    arguments.mass_mean = expanded(arguments.mass_mean, _named(arguments))
    arguments.fitted = arguments.fitted and expanded(arguments.fitted, _candidates(arguments))


def _candidates(arguments: Namespace) -> list[str]:
    return [*arguments.candidates, *(name for _, *own in arguments.signal for name in own)]


def _labels(arguments: Namespace) -> list[str]:
    """The columns that are read as text."""
    single = given(arguments, ("leave_out", "model", "difficulty", "answer", "along")).values()
    return [*(arguments.cluster or ()), *(arguments.within or ()), *single, *arguments.by, *arguments.text]


def _named(arguments: Namespace) -> list[str]:
    roles = (arguments.baselines, _candidates(arguments), arguments.controls, _labels(arguments))
    return [arguments.outcome, *(name for names in roles for name in names)]


def _used(arguments: Namespace) -> list[str]:
    """The columns that must come from a table."""
    return [name for name in _named(arguments) if name not in arguments.arrays]


def _scored(log: Log, arguments: Namespace) -> Log:
    """A batch job takes its scores from the joined file: its outcome, or grades against its answers."""
    if not (log.awaits_scores or arguments.target):
        return log
    if not arguments.join:
        raise ConfigError(
            f"{log.name} has no scores. --join a table that has the --outcome, or right answers as --target."
        )
    scores = (
        {"answer": arguments.target, "grader": arguments.grader}
        if arguments.target
        else {"label": arguments.outcome}
    )
    spec = scoring_spec(join=arguments.join, join_on=arguments.on or (), **scores)
    return with_joined(log, arguments.join, spec, arguments.decimal, "--on")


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
        "numeric": [*arguments.baselines, *_candidates(arguments)],
        "either": [name for name in arguments.controls if name not in labels],
        "text": [*labels, *[arguments.outcome] * bool(arguments.label_values)],
    }
    frames = [
        table.to_frame(
            outcome=None
            if arguments.label_values or home.get(arguments.outcome) is not table
            else arguments.outcome,
            **{role: [name for name in names if home.get(name) is table] for role, names in roles.items()},
        )
        for table in tables
    ]
    frame = pd.concat(frames, axis=1)
    if arguments.label_values:
        frame[arguments.outcome] = _relabelled(frame[arguments.outcome], arguments.label_values)
    return frame


def _relabelled(words: pd.Series, pairs: Sequence[str]) -> pd.Series:
    """Case does not count. A word with nothing after its `=` marks rows that have no label."""
    values = {}
    for pair in pairs:
        word, mark, text = pair.rpartition("=")
        value = _value(text.strip()) if text.strip() else np.nan
        if not (word and mark and isinstance(value, float)):
            raise ConfigError(f"--label-values {pair!r} gives no word a number. Write it as supported=1.")
        values[_value(word.strip().casefold())] = value
    found = {word: values.get(_value(word.casefold())) for word in words.dropna().unique()}
    if lacking := [word for word, value in found.items() if value is None]:
        raise DataError(
            f"--label-values lacks {listed(lacking)}, in the column {words.name!r}. Give each word a "
            "number, or nothing after its = to leave those rows out."
        )
    return words.map(found).astype(float)

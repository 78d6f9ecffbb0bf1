"""The tables that `limen compare` names, as typed data frames."""

import operator
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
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
_PATTERNED = ("baselines", "candidates", "controls", "text")
_SETTLED = (*_PATTERNED, "cluster", "answer", "signal", "fitted", "mass_mean")  # by reading a table
_CONDITION = re.compile(r"(.+?)(==|!=|<=|>=|=|<|>)(.*)", re.DOTALL)
_ORDERS: dict[str, Callable[[Array, float], Array]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
Condition = tuple[str, str, str]  # a column, a relation and a value


@dataclass(frozen=True)
class _Chosen:
    """The rows of one file that are still in the comparison."""

    whole: Table  # with all its rows, to which attached arrays are matched
    places: Array  # of the chosen rows there
    tables: list[Table]  # those rows, and then their matches in a joined file
    keys: Sequence[tuple[str, str]]  # the columns that match them: its own, and the other file's

    def holder(self, name: str) -> Table:
        return holder(name, self.tables, [own for own, _ in self.keys])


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
    conditions = list(map(_condition, arguments.where))
    chosen = _open(arguments, [name for name, *_ in conditions])
    # Rows that the table's own columns rule out need no match in the other file.
    own_columns = set(map(column_key, chosen.whole.columns))
    first = [each for each in conditions if not arguments.join or column_key(each[0]) in own_columns]
    chosen = _filtered(chosen, first)
    if arguments.join and len(chosen.tables) == 1:  # a batch job has been joined already, for its scores
        chosen = _joined(chosen, arguments)
    chosen = _filtered(chosen, [each for each in conditions if each not in first])
    columns = [name for each in chosen.tables for name in each.columns]
    _expand_patterns([*columns, *arguments.arrays], arguments)
    source = f"{chosen.whole.name}: " if len(arguments.tables) > 1 else ""
    for note in (note for each in chosen.tables for note in each.notes):
        show(f"note: {source}{note}", file=sys.stderr)
    return pd.DataFrame(dict(_typed(chosen, arguments).items()) | dict(_attached(chosen, arguments)))


def _open(arguments: Namespace, filters: list[str]) -> _Chosen:
    """As a log or as a plain table. `filters` are the columns that --where names."""
    keys = key_pairs(arguments.on or ())
    used = [name for name in _used(arguments) if not _is_pattern(name)] + filters
    options, choices = given(arguments, _FILE_OPTIONS), given(arguments, _LOG_OPTIONS)
    if header := arguments.header:
        options["header"] = int(header[0]) if len(header) == 1 and header[0].isdecimal() else header
    needed = [*used, *(own for own, _ in keys)]
    if choices or arguments.target or (not options and is_log(arguments.table, needed)):
        return _of_log(_scored(open_log(arguments.table, **choices), arguments), keys, arguments)
    table = read_table(arguments.table, used=used, **options)
    return _Chosen(table, np.arange(len(table)), [table], keys)


def _joined(chosen: _Chosen, arguments: Namespace) -> _Chosen:
    [table], keys = chosen.tables, chosen.keys or [("item", "item")]
    other = read_table(arguments.join, used=[theirs for _, theirs in keys], decimal=arguments.decimal)
    return replace(chosen, tables=[table, joined_rows(chosen.whole, table.rows, other, keys)], keys=keys)


def _attached(chosen: _Chosen, arguments: Namespace) -> Iterator[tuple[str, pd.Series]]:
    for name, path in arguments.arrays.items():
        if taken := [each for each in chosen.tables if column_key(name) in map(column_key, each.columns)]:
            raise DataError(
                f"{taken[0].name} already has a column {name!r}. Attach {path} under another name."
            )
        column = pd.Series(as_column(read_array(path, len(chosen.whole), chosen.whole.name)))
        yield name, column.iloc[chosen.places].reset_index(drop=True)


def _condition(text: str) -> Condition:
    if not (parts := _CONDITION.fullmatch(text)):
        raise ConfigError(f"--where {text!r} is no condition. Write it as task=math or 'length<500'.")
    return parts[1].strip(), parts[2].replace("==", "="), parts[3].strip()


def _value(text: str) -> object:
    """The same for 1 and 1.0, and for True and true, which formats write as they please."""
    truth, [number] = truth_value(text) if len(text) > 1 else None, parse_numbers([text], ".")
    if truth is not None:
        return truth
    return number if number is not None and np.isfinite(number) else as_name(text)


def _filtered(chosen: _Chosen, conditions: Sequence[Condition]) -> _Chosen:
    """The rows that meet every condition, or any of one column's `=`."""
    if not conditions:
        return chosen
    met: dict[object, Array] = {}
    for place, (name, relation, value) in enumerate(conditions):
        table, wanted = chosen.holder(name), _value(value)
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
    keep, (own, *joined) = np.all(list(met.values()), axis=0), chosen.tables
    if not keep.any():
        raise DataError(f"No row of {own.name} meets all the conditions of --where. Loosen one.")
    own = replace(own, notes=(*own.notes, f"--where keeps {keep.sum():,} of {len(keep):,} rows."))
    tables = [each.with_rows(list(compress(each.rows, keep))) for each in (own, *joined)]
    return replace(chosen, tables=tables, places=chosen.places[keep])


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

    for role in _PATTERNED:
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


def _of_log(log: Log, keys: Sequence[tuple[str, str]], arguments: Namespace) -> _Chosen:
    """Its scored rows. They settle the cluster and the column of answers in `arguments`."""
    table, joined = _log_table(replace(log, joined=None), arguments), log.joined
    is_scored = [row["status"] == "scored" for row in table.rows]
    scored = table.with_rows(list(compress(table.rows, is_scored)))

    def repeats(column: str) -> bool:
        return len({row[column] for row in scored.rows}) < len(scored)

    unit = "prompt" if arguments.requests else "item"  # a job may ask one question in many requests
    if not arguments.cluster or (repeats(unit) and unit not in arguments.cluster):
        arguments.cluster = [*(arguments.cluster or ()), unit]
    if arguments.within and not arguments.answer and any(row["answer"] for row in scored.rows):
        arguments.answer = "answer"
    keys = keys or [("item", "item"), *([("repeat", "repeat")] if repeats("item") or joined else [])]
    if joined and arguments.outcome == "score" and not arguments.target:  # the labels have the log's own name
        scored = replace(scored, columns=tuple(name for name in table.columns if name != "score"))
    others = [replace(joined, rows=tuple(compress(joined.rows, is_scored)), notes=())] if joined else []
    return _Chosen(table, np.flatnonzero(is_scored), [scored, *others], keys)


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
    order = "Arrays are matched to the rows of limen.read_log, whose order may not be the file's."
    table = replace(log.table(), notes=(*log.notes, order) if arguments.arrays else log.notes)
    names_of_score = log.chosen.get("metric"), log.chosen.get("scorer")
    if arguments.outcome not in table.columns and arguments.outcome in names_of_score:
        rows = [Row(row.number, {**row.cells, arguments.outcome: row["score"]}) for row in table.rows]
        return table.with_rows(rows, more_columns=[arguments.outcome])
    return table


def _typed(chosen: _Chosen, arguments: Namespace) -> pd.DataFrame:
    """Each column is parsed within its own file, whose other cells settle the decimal mark."""
    home = {name: chosen.holder(name) for name in _used(arguments)}
    labels = _labels(arguments)
    roles = {
        "numeric": [*arguments.baselines, *_candidates(arguments)],
        "either": [name for name in arguments.controls if name not in labels],
        "text": [*labels, *[arguments.outcome] * bool(arguments.label_values)],
    }
    outcome = None if arguments.label_values else arguments.outcome
    frames = [
        table.to_frame(
            outcome=outcome if home.get(arguments.outcome) is table else None,
            **{role: [name for name in names if home.get(name) is table] for role, names in roles.items()},
        )
        for table in chosen.tables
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

"""`limen compare`: files in, and a verdict for the table or for each of its groups out."""

import re
import sys
import warnings
from argparse import Namespace
from copy import copy
from dataclasses import replace
from itertools import compress
from pathlib import Path
from textwrap import fill
from typing import Any

import pandas as pd

from limen import evaluation
from limen._util.storage import to_json
from limen._util.terminal import print_table, show
from limen.errors import ConfigError, DataError, LimenWarning
from limen.evaluation import Comparison, Examination
from limen.evaluation.groups import GroupedComparison, compare_groups, name_of
from limen.io.logs import Log, is_log, open_log
from limen.io.tables import Row, Table, read_table, to_safe_csv
from limen.io.tables.files import format_suffix
from limen.io.tables.joins import as_column, holder, joined_rows, read_array
from limen.io.tables.table import column_key
from limen.prompts.reading.logs import scoring_spec, with_joined
from limen.records import ATTACHED
from limen.report.first_screen import terminal_summary
from limen.report.table import legend, readable_table
from limen.report.wording import gain
from limen.results.comparison import ComparisonRecord, comparisons_of
from limen.results.folder import TABLE_FILE, claim_run_dir, write_own
from limen.results.publishing import names_in, public_message, public_name
from limen.results.run import table_results

_FILE_OPTIONS = ("format", "encoding", "delimiter", "decimal", "sheet", "records")
_LOG_OPTIONS = ("filter", "scorer", "metric", "unanswered", "requests")

_ROLES = (
    "outcome",
    "baselines",
    "candidates",
    "controls",
    "cluster",
    "leave_out",
    "text",
    "mass_mean",
    "fitted",
)
_GROUPING = ("by", "model", "difficulty", "correction")
_TEST_OPTIONS = ("alpha", "min_gain", "permutations", "folds", "repeats", "seed", "transform")


def given(arguments: Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def read_frames(arguments: Namespace) -> dict[str, pd.DataFrame]:
    """By each table's short name. A log settles `default` and adds its cluster, both in `arguments`."""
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
        if name not in _named(arguments):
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
    keys = [(name.partition("=")[0], name.rpartition("=")[2]) for name in arguments.on or ()]
    used, options = _used(arguments), given(arguments, _FILE_OPTIONS)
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
    if arguments.join and not joined:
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


def show_groups(result: GroupedComparison) -> None:
    comparisons = list(map(ComparisonRecord.from_dict, result.to_dict()["comparisons"]))
    header, rows = readable_table(comparisons)
    header[0], place = ", ".join(result.by), header.index("p")
    header[place : place + 1] = ["absolute", "adjusted p"]
    for row, comparison in zip(rows, comparisons, strict=True):
        row.insert(place, gain(comparison.gain))
    print_table(header, rows)
    note = f"{legend(comparisons)} Absolute is the gain in nats, or in squared error."
    show(f"\n{fill(note, 100)}\n\n{fill(result.answer, 100)}")


def write_group_reports(result: GroupedComparison, root: Path) -> Path:
    """A folder with a report for each group. Returns the table that lists them."""
    from limen.workflow import write_report

    with claim_run_dir(root) as folder:
        reports = {}
        for number, (group, each) in enumerate(result.results.items(), 1):
            name = name_of(group, result.by)
            own = "-".join([str(number), *re.findall(r"[A-Za-z0-9]+", public_name(name))])[:60]
            reports[group] = write_report(each, folder / own, name=name).report.relative_to(folder).as_posix()
        columns = {name for each in result.comparisons.values() for name in names_in(each.to_dict())}
        errors = {group: public_message(why, columns) for group, why in result.not_evaluated.items()}
        rows = [
            {"group": public_name(name_of(group, result.by)), **cells}
            | {"report": reports.get(group), "error": errors.get(group)}
            for group, cells in result.to_frame().to_dict("index").items()
        ]
        write_own(folder, {TABLE_FILE: to_safe_csv(rows)})
    return folder / TABLE_FILE


def compare(arguments: Namespace) -> int:
    _find_table(arguments)
    frames = read_frames(arguments)
    for frame in frames.values():
        frame.attrs[ATTACHED] = [name for name, *_ in arguments.attach]
    with warnings.catch_warnings(action="ignore", category=LimenWarning):  # each is a note too
        result = _evaluate(frames, arguments)
    record, name = result.to_dict(), arguments.tables[0].name
    for note in result.notes if isinstance(result, GroupedComparison) else record["notes"]:
        show(f"note: {note}", file=sys.stderr)
    if arguments.json:
        show(to_json(record), end="")
    elif isinstance(result, GroupedComparison):
        show_groups(result)
    else:
        results = table_results(record, name)
        print_table(*readable_table(comparisons := comparisons_of(results)))
        show(f"\n{fill(legend(comparisons), 100)}\n\n{terminal_summary(results)}")
    if arguments.output_dir:
        show(_write(result, arguments.output_dir, name), file=sys.stderr if arguments.json else sys.stdout)
    if isinstance(result, GroupedComparison) and result.problems:
        show("error: the answer is incomplete.", *result.problems, sep="\n  ", file=sys.stderr)
        return 2
    return 0


def _find_table(arguments: Namespace) -> None:
    """In `--cluster item table.csv`, the parser takes the table for a second cluster column."""
    for values in (arguments.join, arguments.cluster):
        if not arguments.tables and len(values or ()) > 1:
            arguments.tables = [Path(values.pop())]
    if not arguments.tables:
        raise ConfigError("No table was named. Put it first: limen compare TABLE --outcome …")


def _evaluate(
    frames: dict[str, pd.DataFrame], arguments: Namespace
) -> Comparison | Examination | GroupedComparison:
    roles, options = given(arguments, _ROLES), given(arguments, _TEST_OPTIONS)
    grouping = {name: value for name, value in given(arguments, _GROUPING).items() if value}
    frame, *others = frames.values()
    if grouping or others:
        tables, examine = frames if others else frame, bool(arguments.output_dir)
        return compare_groups(tables, **roles, **grouping, **options, examine=examine)
    if arguments.output_dir:
        return evaluation.examine(frame, **roles, options=evaluation.Options(**options))
    return evaluation.compare(frame, **roles, **options)


def _write(result: Comparison | Examination | GroupedComparison, folder: Path, name: str) -> str:
    from limen.workflow import write_report

    if isinstance(result, GroupedComparison):
        return f"All groups, and where each one's report is: {write_group_reports(result, folder)}"
    return f"Report: {write_report(result, folder, name=name).report}"

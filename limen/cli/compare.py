"""`limen compare`: files in, and a verdict for the table, or for each of its groups or signals, out."""

import re
import sys
import warnings
from argparse import Namespace
from pathlib import Path
from textwrap import fill
from typing import Any

import pandas as pd

from limen import evaluation
from limen._util.storage import to_json
from limen._util.terminal import print_table, show
from limen.cli.frames import given, read_frames
from limen.errors import ConfigError, LimenWarning
from limen.evaluation import Comparison, Examination
from limen.evaluation.groups import compare_groups
from limen.evaluation.sets import Comparisons, SignalComparison, compare_signals
from limen.io.tables import to_safe_csv
from limen.records import ATTACHED
from limen.report import plots
from limen.report.document import printable_throughout
from limen.report.first_screen import terminal_summary
from limen.report.table import legend, readable_table
from limen.results.comparison import comparisons_of
from limen.results.folder import TABLE_FILE, claim_run_dir, write_own
from limen.results.publishing import map_texts, names_in, public_message, public_name
from limen.results.run import table_results

Result = Comparison | Examination | Comparisons[Any]

_ROLES = (
    "outcome",
    "baselines",
    "controls",
    "cluster",
    "within",
    "answer",
    "leave_out",
    "text",
    "mass_mean",
    "fitted",
)
_GROUPING = ("by", "along", "model", "difficulty")
_TEST_OPTIONS = ("alpha", "min_gain", "permutations", "folds", "repeats", "seed", "transform")


def compare(arguments: Namespace) -> int:
    _find_table(arguments)
    _check_request(arguments)
    frames = read_frames(arguments)
    for frame in frames.values():
        frame.attrs[ATTACHED] = [name for name, *_ in arguments.attach]
    with warnings.catch_warnings(action="ignore", category=LimenWarning):  # each is a note too
        result = _evaluate(frames, arguments)
    record, name = result.to_dict(), arguments.tables[0].name
    for note in result.notes if isinstance(result, Comparisons) else record["notes"]:
        show(f"note: {note}", file=sys.stderr)
    if arguments.json:
        show(to_json(record), end="")
    elif isinstance(result, Comparisons):
        show(str(result))
    else:
        results = table_results(record, name)
        comparisons = comparisons_of(results)
        if not comparisons[0].companion:  # or else the summary opens with a table of both
            print_table(*readable_table(comparisons))
            show(f"\n{fill(legend(comparisons), 100)}\n")
        show(terminal_summary(results))
    aside = sys.stderr if arguments.json else sys.stdout
    if arguments.output_dir:
        show(_write(result, arguments.output_dir, name), file=aside)
    if arguments.detector and not isinstance(result, Comparisons):
        result.detector().save(arguments.detector)
        show(f"Detector: {arguments.detector}", file=aside)
    if isinstance(result, Comparisons) and result.problems:
        show("error: the answer is incomplete.", *result.problems, sep="\n  ", file=sys.stderr)
        return 2
    return 0


def _find_table(arguments: Namespace) -> None:
    """In `--cluster item table.csv`, the parser takes the table for a second cluster column."""
    for values in (arguments.join, arguments.cluster, arguments.within):
        if not arguments.tables and len(values or ()) > 1:
            arguments.tables = [Path(values.pop())]
    if not arguments.tables:
        raise ConfigError("No table was named. Put it first: limen compare TABLE --outcome …")


def _check_request(arguments: Namespace) -> None:
    names = [name for name, *_ in arguments.signal]
    if not (names or arguments.candidates):
        raise ConfigError("There is nothing to test. Name columns with --candidates, or with --signal.")
    if names and arguments.candidates and not arguments.each:
        raise ConfigError("With --signal, give the other candidates a --signal too, or add --each.")
    if twice := [name for name in names if names.count(name) > 1 or name in arguments.candidates]:
        raise ConfigError(f"Two signals are named {twice[0]!r}. Give each a name of its own.")
    has_groups = len(arguments.tables) > 1 or any(given(arguments, _GROUPING).values())
    if has_groups and (names or arguments.each):
        raise ConfigError("Signals are ranked on one set of rows. Choose those with --where, in one table.")
    if arguments.detector and (has_groups or names or arguments.each):
        raise ConfigError("A detector is of one signal on one set of rows. Choose those with --where.")


def _evaluate(frames: dict[str, pd.DataFrame], arguments: Namespace) -> Result:
    roles, options = given(arguments, _ROLES), given(arguments, _TEST_OPTIONS)
    grouping = {name: value for name, value in given(arguments, _GROUPING).items() if value}
    of_many: dict[str, Any] = given(arguments, ("correction",)) | {"examine": bool(arguments.output_dir)}
    frame, *others = frames.values()
    if arguments.signal or arguments.each:
        signals = {name: own for name, *own in arguments.signal}
        signals |= {name: [name] for name in arguments.candidates}
        return compare_signals(frame, signals=signals, **roles, **options, **of_many)
    roles["candidates"] = arguments.candidates
    if grouping or others or arguments.correction:
        return compare_groups(frames if others else frame, **roles, **grouping, **options, **of_many)
    if arguments.output_dir:
        return evaluation.examine(frame, **roles, options=evaluation.Options(**options))
    return evaluation.compare(frame, **roles, **options)


def _write(result: Result, folder: Path, name: str) -> str:
    from limen.workflow import write_report

    if isinstance(result, Comparisons):
        return f"All results, and where each one's report is: {_write_all(result, folder)}"
    return f"Report: {write_report(result, folder, name=name).report}"


def _write_all(result: Comparisons[Any], root: Path) -> Path:
    """A folder with a report for each member, and a table and a figure of all. Returns the table."""
    from limen.workflow import write_report

    with claim_run_dir(root) as folder:
        reports, names = {}, result.names
        for number, (key, each) in enumerate(result.results.items(), 1):
            own = "-".join([str(number), *re.findall(r"[A-Za-z0-9]+", public_name(names[key]))])[:60]
            report = write_report(each, folder / own, name=names[key]).report
            reports[key] = report.relative_to(folder).as_posix()
        columns = {name for each in result.comparisons.values() for name in names_in(each.to_dict())}
        errors = {key: public_message(why, columns) for key, why in result.not_evaluated.items()}
        rows = [
            {"group": public_name(names[key]), **cells, "report": reports.get(key), "error": errors.get(key)}
            for key, cells in result.to_frame().to_dict("index").items()
        ]
        sets = printable_throughout(map_texts(public_name, result.to_dict()["comparison_sets"]))
        files = {
            TABLE_FILE: to_safe_csv(rows),
            "table.tex": result.to_latex(),
            "figures/gains.svg": plots.of_sets(sets).svg,
        }
        if isinstance(result, SignalComparison) and len(result.differences):
            files["differences.csv"] = to_safe_csv(
                map_texts(public_name, result.differences.to_dict("records"))
            )
        write_own(folder, files)
    return folder / TABLE_FILE

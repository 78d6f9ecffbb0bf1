"""`limen compare`."""

import sys
import warnings
from argparse import Namespace
from pathlib import Path
from textwrap import fill

import pandas as pd

from limen import evaluation
from limen.cli.compare_groups import show_groups, write_group_reports
from limen.cli.compare_input import given, read_frames
from limen.display.table import legend, readable_table
from limen.errors import ConfigError, LimenWarning
from limen.evaluation import Comparison, Examination
from limen.groups import GroupedComparison, compare_groups
from limen.records import ATTACHED
from limen.report.overview import terminal_summary
from limen.storage import to_json
from limen.study.record.results import table_results
from limen.terminal import print_table, show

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
        print_table(*readable_table([record | {"model": name}]))
        show(f"\n{fill(legend([record]), 100)}\n\n{terminal_summary(table_results(record, name))}")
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

"""`limen compare`."""

import sys
import warnings
from argparse import Namespace
from pathlib import Path
from textwrap import fill
from typing import Any

from limen import evaluation
from limen.errors import ConfigError, LimenWarning
from limen.report import sentences
from limen.report.main_table import main_table
from limen.storage import to_json
from limen.study.record.results import table_results
from limen.tables import read_table
from limen.terminal import print_table, show

_TEST_OPTIONS = ("alpha", "min_gain", "permutations", "folds", "repeats", "seed", "transform")
_FILE_OPTIONS = ("format", "encoding", "delimiter", "decimal", "sheet", "records")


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


def _read(arguments: Namespace) -> Any:
    header = arguments.header
    if header and len(header) == 1 and header[0].isdecimal():
        header = int(header[0])
    grouping = [*(arguments.cluster or ()), *_given(arguments, ("leave_out",)).values()]
    used = [arguments.outcome, *arguments.baselines, *arguments.candidates, *arguments.controls, *grouping]
    table = read_table(arguments.table, header=header, used=used, **_given(arguments, _FILE_OPTIONS))
    frame = table.to_frame(
        outcome=arguments.outcome,
        numeric=[*arguments.baselines, *arguments.candidates],
        either=[name for name in arguments.controls if name not in grouping],
        text=grouping,
    )
    for note in table.notes:
        show(f"note: {note}", file=sys.stderr)
    return frame

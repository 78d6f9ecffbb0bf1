"""`limen run` and `limen report`."""

import sys
from argparse import Namespace

from limen.cli.studies import sweep_of
from limen.storage import file_digest
from limen.study.record.rundir import RESULTS_FILE, make_room
from limen.terminal import show


def run(arguments: Namespace) -> int:
    sweep = sweep_of(arguments)

    from limen.report.overview import terminal_summary
    from limen.workflow import places, run_sweep

    finished = run_sweep(sweep, allow_deviations=arguments.allow_deviations)
    results = finished.results
    show(f"\n{terminal_summary(results)}\n", *places(finished), sep="\n")
    if finished.status == "complete":
        return 0
    show("error: the run is incomplete.", *finished.problems, sep="\n  ", file=sys.stderr)
    return 2 if all(cell["user_can_fix"] for cell in results["cells"] if cell["status"] == "failed") else 1


def report(arguments: Namespace) -> None:
    from limen.report import render_examples, render_report
    from limen.workflow import places, read_run

    run = read_run(arguments.directory)
    render_report(run.results, run.directory)
    render_examples(run.results, run.directory)
    make_room(
        run.directory, {RESULTS_FILE: file_digest(run.directory / RESULTS_FILE)}
    )  # what the pages are of
    show(*places(run), sep="\n")

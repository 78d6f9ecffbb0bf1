"""`limen run` and `limen report`."""

import sys
from argparse import Namespace

from limen.study.config.compose import load_sweep
from limen.terminal import show


def run(arguments: Namespace) -> int:
    sweep = load_sweep(arguments.study, arguments.overrides, needs_flag=True)

    from limen.report import sentences
    from limen.report.overview import terminal_summary
    from limen.workflow import run_sweep

    finished = run_sweep(sweep, allow_deviations=arguments.allow_deviations)
    results = finished.results
    show(f"\n{terminal_summary(results)}\n\nReport: {finished.report}")
    if finished.status == "complete":
        return 0
    show("error: the run is incomplete.", *sentences.problems(results), sep="\n  ", file=sys.stderr)
    return 2 if all(cell["user_can_fix"] for cell in results["cells"] if cell["status"] == "failed") else 1


def report(arguments: Namespace) -> None:
    from limen.report import render_report
    from limen.workflow import read_run

    run = read_run(arguments.directory)
    show(f"Report: {render_report(run.results, run.directory)}")

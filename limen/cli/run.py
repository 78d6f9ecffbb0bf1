"""`limen run` and `limen report`."""

import sys
from argparse import Namespace
from textwrap import fill

from limen.errors import StorageError
from limen.storage import is_unedited
from limen.study.config.compose import load_sweep
from limen.terminal import print_table, show


def run(arguments: Namespace) -> int:
    sweep = load_sweep(arguments.study, arguments.overrides, needs_flag=True)

    from limen.report import sentences
    from limen.report.main_table import main_table
    from limen.workflow import run_sweep

    finished = run_sweep(sweep, allow_deviations=arguments.allow_deviations)
    results = finished.results
    show()
    if finished.comparisons:
        print_table(*main_table(results))
        show(f"\n{sentences.table_legend(results)}\n")
    for paragraph in (sentences.headline(results), sentences.standing(results)):
        show(fill(paragraph, 100))
    show(f"\nReport: {finished.report}")
    if finished.status == "complete":
        return 0
    show("error: the run is incomplete.", *sentences.problems(results), sep="\n  ", file=sys.stderr)
    return 2 if all(cell["user_can_fix"] for cell in results["cells"] if cell["status"] == "failed") else 1


def report(arguments: Namespace) -> None:
    from limen.report import render_report
    from limen.study.record.results import read_results

    results = read_results(arguments.directory)
    if not is_unedited(results):
        raise StorageError(
            f"The results in {arguments.directory} were edited after the run, so no report is made of them. "
            "Restore results.json, or run the study again."
        )
    show(f"Report: {render_report(results, arguments.directory)}")

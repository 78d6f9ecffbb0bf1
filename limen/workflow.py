"""Whole jobs, from a study or a comparison to a folder with results and a report."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

from limen.errors import LimenError, LimenWarning
from limen.study.config.compose import Sweep, load_sweep
from limen.study.record.results import table_results, write_results
from limen.study.record.rundir import claim_run_dir, default_run_dir
from limen.study.record.types import ComparisonRecord, StudyResults, TableResults

if TYPE_CHECKING:
    from limen.evaluation import Comparison, Examination

SavedResults = TypeVar("SavedResults", StudyResults, TableResults)


@dataclass(frozen=True)
class Run(Generic[SavedResults]):
    """A finished run: its folder, and the contents of its results.json."""

    directory: Path
    results: SavedResults = field(repr=False)

    @property
    def status(self) -> str:
        return self.results["status"]

    @property
    def comparisons(self) -> list[ComparisonRecord]:
        return list(self.results["comparisons"])

    @property
    def report(self) -> Path:
        return self.directory / "report.html"


def run_study(
    study: str | Path, overrides: Sequence[str] = (), *, allow_deviations: bool = False
) -> Run[StudyResults]:
    """Run a study as `limen run` does. An override with several values sweeps them.

    An incomplete run warns. One in which nothing could be evaluated raises, once its record is saved.
    """
    from limen.report.sentences import problems

    run = run_sweep(load_sweep(study, overrides), allow_deviations=allow_deviations)
    if run.status != "complete":
        message = f"The run in {run.directory} is incomplete. {' '.join(problems(run.results))}"
        if not run.comparisons:
            raise LimenError(message)
        warnings.warn(message, LimenWarning, stacklevel=2)
    return run


def run_sweep(sweep: Sweep, *, allow_deviations: bool) -> Run[StudyResults]:
    from limen.study.prereg.prepared import prepare
    from limen.study.run.execute import execute

    prepared = prepare(sweep)
    if not allow_deviations:
        prepared.refuse_deviations()
    with claim_run_dir(sweep.settings.output_dir or default_run_dir(sweep.settings.name)) as folder:
        return _finish(execute(prepared, folder), folder)


def write_report(
    result: "Comparison | Examination", output_dir: str | Path, *, name: str = "table"
) -> Run[TableResults]:
    """Save what `compare` returned as results.json, with the same report that a study gets."""
    with claim_run_dir(Path(output_dir)) as folder:
        return _finish(table_results(result.to_dict(), name), folder)


def _finish(results: SavedResults, folder: Path) -> Run[SavedResults]:
    from limen.report import render_report

    return Run(folder, write_results(folder, results, before=lambda saved: render_report(saved, folder)))

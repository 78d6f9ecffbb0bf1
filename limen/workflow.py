"""Whole jobs, from a study or a comparison to a folder with results and a report."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from limen._util.storage import is_unedited, jsonable
from limen._util.terminal import one_line
from limen.errors import LimenError, LimenWarning, StorageError
from limen.records import Array
from limen.report.views import Views, in_brief
from limen.results.folder import EXAMPLES_FILE, claim_run_dir, default_run_dir
from limen.results.run import read_results, table_results, write_results
from limen.results.types import ComparisonRecord, StudyResults, TableResults
from limen.study.config.compose import Sweep, load_sweep

if TYPE_CHECKING:
    import pandas as pd

    from limen.evaluation import Comparison, Examination
    from limen.report.document import Block

SavedResults = TypeVar("SavedResults", StudyResults, TableResults)


@dataclass(frozen=True, repr=False)
class Run(Views, Generic[SavedResults]):
    """A finished run: its folder, and the contents of its results.json."""

    directory: Path
    results: SavedResults
    _predictions: Mapping[str, Array] | None = field(default=None, compare=False)  # of a table
    problems: Sequence[str] = field(default=(), compare=False)  # in full, which only a fresh run has

    @property
    def status(self) -> str:
        return self.results["status"]

    @property
    def comparisons(self) -> list[ComparisonRecord]:
        return list(self.results["comparisons"])

    @property
    def report(self) -> Path:
        return self.directory / "report.html"

    @property
    def examples(self) -> Path | None:
        """The page of graded examples, which quotes the data."""
        return path if (path := self.directory / EXAMPLES_FILE).is_file() else None

    @cached_property
    def predictions(self) -> "pd.DataFrame":
        """Each row's held-out predictions. A study's are fitted again from its features, on first use."""
        import pandas as pd

        from limen.study.run.predictions import held_out_predictions

        if self.results["kind"] == "study":
            return held_out_predictions(self.results, self.directory)
        if self._predictions is None:
            raise StorageError(
                f"{self.directory} holds a comparison of a table, but not its rows. "
                "Take the predictions from the result of limen.compare."
            )
        return pd.DataFrame(self._predictions)

    def _records(self) -> tuple[Sequence[ComparisonRecord], Sequence[ComparisonRecord]]:
        return self.comparisons, self.results["not_evaluated"] if self.results["kind"] == "study" else []

    def _screen(self) -> "list[Block]":
        from limen.report.document import Text, printable_throughout
        from limen.report.overview import summary_blocks

        return [
            *summary_blocks(printable_throughout(self.results)),
            *(Text(each, "note") for each in places(self)),
        ]

    def __repr__(self) -> str:
        verdicts = Counter(each.get("verdict", "not evaluated") for part in self._records() for each in part)
        found = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())
        if verdicts.total() == len(self.comparisons) == 1:
            found = in_brief(self.comparisons[0])
        return one_line(f"Run({self.results['study']}: {found}; in {self.directory})")


def places(run: Run[Any]) -> list[str]:
    """Where to read on."""
    examples = [f"Graded examples, which quote your data: {run.examples}"] if run.examples else []
    return list(map(one_line, [*examples, f"Report: {run.report}"]))


def read_run(directory: str | Path) -> Run[Any]:
    """Open the folder of an earlier run."""
    results: Any = read_results(Path(directory))
    if not is_unedited(results):
        raise StorageError(
            f"The results in {directory} were edited after the run, so they are not shown. "
            "Restore results.json, or run the study again."
        )
    return Run(Path(directory), results)


def run_study(
    study: str | Path,
    overrides: Sequence[str] = (),
    *,
    allow_deviations: bool = False,
    trust_code: bool = False,
) -> Run[StudyResults]:
    """Run a study as `limen run` does. An override with several values sweeps them.

    An incomplete run warns. One in which nothing could be evaluated raises, once its record is saved.
    """
    run = run_sweep(load_sweep(study, overrides, trust_code=trust_code), allow_deviations=allow_deviations)
    if run.status != "complete":
        message = f"The run in {run.directory} is incomplete. {' '.join(run.problems)}"
        if not run.comparisons:
            raise LimenError(message)
        warnings.warn(message, LimenWarning, stacklevel=2)
    return run


def run_sweep(sweep: Sweep, *, allow_deviations: bool) -> Run[StudyResults]:
    from limen.report.wording import problems
    from limen.study.prereg.status import prepare
    from limen.study.run.execute import execute

    with sweep.running():
        prepared = prepare(sweep)
        if not allow_deviations:
            prepared.refuse_deviations()
        with claim_run_dir(sweep.settings.output_dir or default_run_dir(sweep.settings.name)) as folder:
            results = execute(prepared, folder)
            return replace(_finish(results, folder), problems=problems(results))


def write_report(
    result: "Comparison | Examination", output_dir: str | Path, *, name: str = "table"
) -> Run[TableResults]:
    """Save what `compare` returned as results.json, with the same report that a study gets."""
    with claim_run_dir(Path(output_dir)) as folder:
        run = _finish(table_results(result.to_dict(), name), folder)
    comparison = getattr(result, "comparison", result)
    return replace(run, _predictions=getattr(comparison, "predictions", None))


def _finish(results: SavedResults, folder: Path) -> Run[SavedResults]:
    from limen.report.files import render_examples, render_report

    render_examples(jsonable(results), folder)
    return Run(folder, write_results(folder, results, before=lambda saved: render_report(saved, folder)))

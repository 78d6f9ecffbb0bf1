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
from limen.errors import ConfigError, LimenError, LimenWarning, StorageError
from limen.records import Array
from limen.report.views import Views, in_brief
from limen.report.wording import problems
from limen.results.comparison import (
    NOT_EVALUATED,
    ComparisonRecord,
    ComparisonSet,
    NotEvaluated,
    comparisons_of,
    not_evaluated_of,
    sets_of,
)
from limen.results.folder import EXAMPLES_FILE, claim_run_dir, default_run_dir
from limen.results.run import read_results, table_results, write_results
from limen.results.types import SavedComparison, StudyResults, TableResults
from limen.study.config.compose import Sweep, load_sweep

if TYPE_CHECKING:
    import pandas as pd

    from limen.evaluation import Comparison, Examination
    from limen.evaluation.detector import Detector
    from limen.report.document import Block

SavedResults = TypeVar("SavedResults", StudyResults, TableResults)


@dataclass(frozen=True, repr=False)
class Run(Views, Generic[SavedResults]):
    """A finished run: the result of `run_study`, `write_report` and `read_run`.

    It shows its report's first screen in a notebook, and the same as text when printed.

    Attributes
    ----------
    directory : pathlib.Path
        Its folder.
    results : dict
        The whole of its results.json.
    problems : list of str
        Why it is incomplete, with paths and values that results.json omits. Only a fresh run has them.

    Examples
    --------
    >>> import limen, numpy as np, pandas as pd
    >>> confidence, signal, noise = np.random.default_rng(0).normal(size=(3, 300))
    >>> rows = pd.DataFrame({"confidence": confidence, "signal": signal})
    >>> rows["correct"] = confidence + signal + noise > 0
    >>> roles = dict(outcome="correct", baselines=["confidence"], candidates=["signal"])
    >>> import tempfile
    >>> folder = tempfile.TemporaryDirectory()
    >>> run = limen.write_report(limen.compare(rows, **roles), folder.name)
    >>> run.status, list(run.to_frame().verdict)
    ('complete', ['useful'])
    """

    directory: Path
    results: SavedResults
    _predictions: Mapping[str, Array] | None = field(default=None, compare=False)  # of a table
    problems: Sequence[str] = field(default=(), compare=False)

    @property
    def status(self) -> str:
        """Either "complete" or "incomplete"."""
        return self.results["status"]

    @property
    def comparisons(self) -> list[SavedComparison]:
        """One dict for each hypothesis, model, reading point and swept variant, as in results.json."""
        return list(self.results["comparisons"])

    @property
    def report(self) -> Path:
        """The path of report.html."""
        return self.directory / "report.html"

    @property
    def examples(self) -> Path | None:
        """The path of the page of graded examples, which quotes the data, or None if there is none."""
        return path if (path := self.directory / EXAMPLES_FILE).is_file() else None

    @cached_property
    def predictions(self) -> "pd.DataFrame":
        """A table of each row's held-out predictions, with the columns of a comparison's `predictions`.

        A study's has a row for each comparison and scored row, and the index of features.parquet. They are
        fitted again from that file on first use, which takes about as long as the run's evaluation did.

        Raises
        ------
        LimenError
            If the study used an earlier version of the method, or if `read_run` opened the comparison of a
            table, whose rows are not saved.
        """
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

    def detector(
        self,
        hypothesis: str | None = None,
        *,
        model: str | None = None,
        variant: str | None = None,
        read_at: int | str | None = None,
    ) -> "Detector":
        """Fit one comparison's full predictor on all its rows. It predicts rows of a features.parquet.

        Parameters
        ----------
        hypothesis, model, variant, read_at : str, optional
            Each is needed only where the run has several.

        Returns
        -------
        Detector
            Without the controls of identity, and those whose labels the run has numbered.

        Raises
        ------
        LimenError
            If the run is no study, or the arguments do not single out one comparison.
        """
        from limen.study.run.predictions import detector_of

        if self.results["kind"] != "study":
            raise StorageError(
                f"{self.directory} holds a comparison of a table, but not its rows. Take the detector from "
                "the result of limen.compare, or add --detector to `limen compare`."
            )
        choices = {"hypothesis": hypothesis, "model": model, "variant": variant, "read_at": read_at}
        return detector_of(self.results, self.directory, choices)

    def _records(self) -> list[ComparisonRecord]:
        return comparisons_of(self.results)

    def _not_evaluated(self) -> list[NotEvaluated]:
        return not_evaluated_of(self.results)

    def _sets(self) -> list[ComparisonSet]:
        return sets_of(self.results)

    def _screen(self) -> "list[Block]":
        from limen.report.document import Text, printable_throughout
        from limen.report.first_screen import summary_blocks

        return [
            *summary_blocks(printable_throughout(self.results)),
            *(Text(each, "note") for each in places(self)),
        ]

    def __repr__(self) -> str:
        records, missing = self._records(), [NOT_EVALUATED] * len(self._not_evaluated())
        verdicts = Counter([each.verdict for each in records] + missing)
        found = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())
        if verdicts.total() == len(records) == 1:
            found = in_brief(*records)
        return one_line(f"Run({self.results['study']}: {found}; in {self.directory})")


def places(run: Run[Any]) -> list[str]:
    """Where to read on."""
    examples = [f"Graded examples, which quote your data: {run.examples}"] if run.examples else []
    return list(map(one_line, [*examples, f"Report: {run.report}"]))


def read_run(directory: str | Path) -> Run[Any]:
    """Open the folder of an earlier run, of any release. None of its code is executed.

    Parameters
    ----------
    directory : str or pathlib.Path
        The folder that holds results.json.

    Returns
    -------
    Run
        Of a study, or of `write_report`.

    Raises
    ------
    LimenError
        If the results are missing, or were edited.

    Examples
    --------
    >>> import limen, numpy as np, pandas as pd
    >>> confidence, signal, noise = np.random.default_rng(0).normal(size=(3, 300))
    >>> rows = pd.DataFrame({"confidence": confidence, "signal": signal})
    >>> rows["correct"] = confidence + signal + noise > 0
    >>> roles = dict(outcome="correct", baselines=["confidence"], candidates=["signal"])
    >>> import tempfile
    >>> folder = tempfile.TemporaryDirectory()
    >>> run = limen.write_report(limen.compare(rows, **roles), folder.name)
    >>> limen.read_run(folder.name).comparisons[0]["verdict"]
    'useful'
    """
    folder = Path(directory).expanduser()
    results: Any = read_results(folder)
    if not is_unedited(results):
        raise StorageError(
            f"The results in {directory} were edited after the run, so they are not shown. "
            "Restore results.json, or run the study again."
        )
    return Run(folder, results)


def run_study(
    study: str | Path,
    overrides: Sequence[str] = (),
    *,
    allow_deviations: bool = False,
    trust_code: bool = False,
) -> Run[StudyResults]:
    """Run a study, as `limen run` does.

    Parameters
    ----------
    study : str or pathlib.Path
        A study file, or the name of a built-in study.
    overrides : list of str, optional
        Such as ``"evaluation.alpha=0.01"``. One with several values sweeps them.
    allow_deviations : bool, default False
        Whether to run a registered study that no longer matches its lock. The result is then exploratory.
    trust_code : bool, default False
        Whether a `_target_` may run that is neither beside the study nor a scikit-learn estimator.

    Returns
    -------
    Run
        An incomplete one comes with a warning.

    Raises
    ------
    LimenError
        If the study is wrong, or if nothing could be evaluated. In the second case its record is saved first.

    Examples
    --------
    >>> import limen, pathlib, tempfile
    >>> folder = tempfile.TemporaryDirectory()
    >>> study = pathlib.Path(folder.name, "study.yaml")
    >>> _ = study.write_text("{models: [distilgpt2], families: [{builtin: agreement, limit: 80}]}")
    >>> run = limen.run_study(study, [f"output_dir={folder.name}/out", "evaluation=quick"])
    >>> run.status, run.results["registration"]["status"]
    ('complete', 'exploratory')
    """
    run = run_sweep(load_sweep(study, overrides, trust_code=trust_code), allow_deviations=allow_deviations)
    if run.status != "complete":
        message = f"The run in {run.directory} is incomplete. {' '.join(run.problems)}"
        if not run.comparisons:
            raise LimenError(message)
        warnings.warn(message, LimenWarning, stacklevel=2)
    return run


def run_sweep(sweep: Sweep, *, allow_deviations: bool) -> Run[StudyResults]:
    from limen.study.design.forecast import require_room_for_given
    from limen.study.prereg.status import prepare
    from limen.study.run.execute import execute

    with sweep.running():
        prepared = prepare(sweep)
        if not allow_deviations:
            prepared.refuse_deviations()
        require_room_for_given(prepared.workload.cells, prepared.workload.cache_dir)
        with claim_run_dir(sweep.settings.output_dir or default_run_dir(sweep.settings.name)) as folder:
            results = execute(prepared, folder)
            return replace(_finish(results, folder), problems=problems(results))


def write_report(
    result: "Comparison | Examination", output_dir: str | Path, *, name: str = "table"
) -> Run[TableResults]:
    """Save a comparison as results.json, with the same report that a study gets.

    Parameters
    ----------
    result : Comparison or Examination
        What `compare` or `limen.evaluation.examine` returned.
    output_dir : str or pathlib.Path
        If it holds a run already, the new one goes into ``run-2`` inside it, and so on.
    name : str, default "table"
        What the report calls the table.

    Returns
    -------
    Run
        Its `report` is the path of the page.

    Raises
    ------
    LimenError
        If the result holds several comparisons. Pass one of its `results`.

    Examples
    --------
    >>> import limen, numpy as np, pandas as pd
    >>> confidence, signal, noise = np.random.default_rng(0).normal(size=(3, 300))
    >>> rows = pd.DataFrame({"confidence": confidence, "signal": signal})
    >>> rows["correct"] = confidence + signal + noise > 0
    >>> roles = dict(outcome="correct", baselines=["confidence"], candidates=["signal"])
    >>> import tempfile
    >>> folder = tempfile.TemporaryDirectory()
    >>> run = limen.write_report(limen.compare(rows, **roles), folder.name)
    >>> run.report.is_file()
    True
    """
    if hasattr(result, "comparisons"):
        raise ConfigError("A report is of one comparison. Pass one of this result's `results`.")
    with claim_run_dir(Path(output_dir).expanduser()) as folder:
        run = _finish(table_results(result.to_dict(), name), folder)
    comparison = getattr(result, "comparison", result)
    return replace(run, _predictions=getattr(comparison, "predictions", None))


def _finish(results: SavedResults, folder: Path) -> Run[SavedResults]:
    from limen.report.files import render_examples, render_report

    render_examples(jsonable(results), folder)
    return Run(folder, write_results(folder, results, before=lambda saved: render_report(saved, folder)))

"""How a result shows itself at a prompt and in a notebook."""

from typing import TYPE_CHECKING

from limen._util.terminal import one_line
from limen.errors import ConfigError, DataError, require_one_of, suggest
from limen.report.table import numeric_rows
from limen.report.wording import (
    Group,
    by_question,
    p_statement,
    percent,
)
from limen.results.comparison import ComparisonRecord, NotEvaluated

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from limen.report.document import Block

PLOTS = ("gains", "roc", "calibration")


def in_brief(comparison: ComparisonRecord) -> str:
    gain = percent(comparison.population_gain, comparison.population_interval)
    p = p_statement(comparison.adjusted_p_value)
    return one_line(f"{comparison.verdict}, estimate {gain}, {p}, {comparison.n_rows:,} rows")


class Views:
    """For whatever holds comparisons. Pages and plots are imported late, since most callers want numbers."""

    def _records(self) -> list[ComparisonRecord]:
        raise NotImplementedError

    def _not_evaluated(self) -> list[NotEvaluated]:
        return []

    def _screen(self) -> "list[Block]":
        from limen.report.document import printable_throughout
        from limen.report.first_screen import first_screen

        return first_screen(printable_throughout(self._records()))

    def __str__(self) -> str:
        from limen.report.document import to_text

        return to_text(self._screen())

    def _repr_html_(self) -> str:
        from limen.report.document import to_fragment

        return to_fragment(self._screen())

    def to_frame(self) -> "pd.DataFrame":
        """A row for each comparison, with the columns of a report's table.csv."""
        import pandas as pd

        return pd.DataFrame(numeric_rows(self._records(), self._not_evaluated()))

    def plot(
        self, kind: str = "gains", *, hypothesis: str | None = None, ax: "Axes | None" = None
    ) -> "Figure":
        """Draw the gains, or the held-out curves, with every model.

        Parameters
        ----------
        kind : {"gains", "roc", "calibration"}, default "gains"
            The curves need a binary outcome.
        hypothesis : str, optional
            Of a run. By default it is the first primary one.
        ax : matplotlib.axes.Axes, optional
            To draw on.

        Returns
        -------
        matplotlib.figure.Figure
            pyplot does not know a new one, so save it with its own `savefig`.
        """
        from limen.report import figures, plots
        from limen.report.document import printable_throughout

        require_one_of("kind", kind, PLOTS)
        group = printable_throughout(_chosen(self._records(), hypothesis))
        found = {each.name: each for each in (plots.stepping(group), *plots.curves(group))}
        if kind not in found:
            raise DataError(f"A continuous outcome has no {kind} curve. Plot its gains.")
        return figures.drawn(found[kind].draw, found[kind].height, ax)


def _chosen(comparisons: Group, hypothesis: str | None) -> Group:
    groups = {group[0].question: group for group in by_question(comparisons)}
    if not groups:
        raise DataError("No comparison could be evaluated, so there is nothing to plot.")
    if hypothesis is not None and hypothesis not in groups:
        known = suggest(hypothesis, groups) if any(groups) else "Only a study has them; leave it out."
        raise ConfigError(f"There is no result for a hypothesis {hypothesis!r}. {known}")
    return groups[next(iter(groups)) if hypothesis is None else hypothesis]

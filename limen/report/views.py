"""How a result shows itself at a prompt and in a notebook."""

from dataclasses import replace
from typing import TYPE_CHECKING

from limen._util.terminal import one_line
from limen.errors import ConfigError, DataError, require_one_of, suggest
from limen.report.table import numeric_rows
from limen.report.wording import (
    Group,
    by_question,
    by_subject,
    p_statement,
    percent,
)
from limen.results.comparison import ComparisonRecord, ComparisonSet, NotEvaluated

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from limen.report.document import Block

_NEEDS = {
    "gains": "",
    **dict.fromkeys(("roc", "calibration"), "a binary outcome, in a pooled comparison"),
    "risk_coverage": "a binary outcome",
    "selection": "several responses to each question, and `within`",
    "layers": "a probe of several layers or a signal of each, in a study or from `examine`",
    "curve": "reading points, or `along`",
    "ranking": "several signals on the same rows, or several groups",
}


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

    def _sets(self) -> list[ComparisonSet]:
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
        """Draw one of the report's figures, with every model.

        Parameters
        ----------
        kind : str, default "gains"
            "gains"; "roc", "calibration" or "risk_coverage" of a binary outcome; "selection" on the first
            model; the gain by "layers", as a "curve" over reading points, or as a "ranking".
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

        require_one_of("kind", kind, list(_NEEDS))
        records, sets = printable_throughout((self._records(), self._sets()))
        group, shown = (
            _chosen(records, hypothesis),
            [plots.of_sets(each) for each in by_subject(sets, hypothesis)],
        )
        layers = [plots.of_sets(each)] if (each := plots.layer_sets(group)) else []
        # Groups and signals have no hypothesis to choose, and the figure of them all is that of their gains.
        gains = (
            replace(shown[0], name="gains") if shown and not group[0].is_of_study else plots.stepping(group)
        )
        every = [gains, *plots.curves(group), *plots.selection(group), *layers, *shown]
        found = {each.name: each for each in reversed(every)}
        if kind not in found:
            raise DataError(f"There is no {kind} figure, which needs {_NEEDS[kind]}. Plot the gains.")
        return figures.drawn(found[kind].draw, found[kind].height, ax)


def _chosen(comparisons: Group, hypothesis: str | None) -> Group:
    groups = {group[0].question: group for group in by_question(comparisons)}
    groups |= {each[0].hypothesis or "": each for each in groups.values() if each[0].read_at is not None}
    if not groups:
        raise DataError("No comparison could be evaluated, so there is nothing to plot.")
    if hypothesis is not None and hypothesis not in groups:
        known = suggest(hypothesis, groups) if any(groups) else "Only a study has them; leave it out."
        raise ConfigError(f"There is no result for a hypothesis {hypothesis!r}. {known}")
    return groups[next(iter(groups)) if hypothesis is None else hypothesis]

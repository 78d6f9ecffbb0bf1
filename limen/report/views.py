"""How a result shows itself at a prompt and in a notebook."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from limen._util.terminal import one_line
from limen.errors import ConfigError, DataError, require_one_of, suggest
from limen.report.gains import estimate
from limen.report.table import numeric_rows
from limen.report.wording import Record, by_question, p_statement, percent, question_label

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from limen.report.document import Block

PLOTS = ("gains", "roc", "calibration")


def in_brief(comparison: Record) -> str:
    gain, p = percent(*estimate(comparison)), p_statement(comparison["adjusted_p_value"])
    return one_line(f"{comparison['verdict']}, estimate {gain}, {p}, {comparison['n_rows']:,} rows")


class Views:
    """For whatever holds comparisons. Pages and plots are imported late, since most callers want numbers."""

    def _records(self) -> tuple[Sequence[Record], Sequence[Record]]:
        """The comparisons as plain data, and those that could not be evaluated."""
        raise NotImplementedError

    def _screen(self) -> "list[Block]":
        from limen.report.document import printable_throughout
        from limen.report.first_screen import first_screen

        return first_screen(*map(printable_throughout, self._records()))

    def __str__(self) -> str:
        from limen.report.document import to_text

        return to_text(self._screen())

    def _repr_html_(self) -> str:
        from limen.report.document import to_fragment

        return to_fragment(self._screen())

    def to_frame(self) -> "pd.DataFrame":
        """A row for each comparison, with the columns of a report's table.csv."""
        import pandas as pd

        return pd.DataFrame(numeric_rows(*self._records()))

    def plot(
        self, kind: str = "gains", *, hypothesis: str | None = None, ax: "Axes | None" = None
    ) -> "Figure":
        """A matplotlib figure of the `gains`, or of the `roc` or `calibration` curves, drawn on any `ax`.

        A run's figure shows every model, for its first primary hypothesis unless you name another.
        """
        from limen.report import figures, plots
        from limen.report.document import printable_throughout

        require_one_of("kind", kind, PLOTS)
        group = printable_throughout(_chosen(self._records()[0], hypothesis))
        found = {each.name: each for each in (plots.stepping(group), *plots.curves(group))}
        if kind not in found:
            raise DataError(f"A continuous outcome has no {kind} curve. Plot its gains.")
        return figures.drawn(found[kind].draw, found[kind].height, ax)


def _chosen(comparisons: Sequence[Record], hypothesis: str | None) -> list[Any]:
    groups = {question_label({**group[0], "role": None}): group for group in by_question(comparisons)}
    if not groups:
        raise DataError("No comparison could be evaluated, so there is nothing to plot.")
    if hypothesis is not None and hypothesis not in groups:
        known = suggest(hypothesis, groups) if any(groups) else "Only a study has them; leave it out."
        raise ConfigError(f"There is no result for a hypothesis {hypothesis!r}. {known}")
    return groups[next(iter(groups)) if hypothesis is None else hypothesis]

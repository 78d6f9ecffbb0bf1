"""Comparisons as rows: for reading, as numbers, and exported as CSV and LaTeX."""

import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from limen.io.tables import to_safe_csv
from limen.report.wording import (
    MISSING,
    Group,
    listing,
    model_names,
    number,
    p_value,
    percent,
    score_name,
)
from limen.results.comparison import (
    NOT_EVALUATED,
    SIDES,
    ComparisonRecord,
    NotEvaluated,
    Planned,
    comparisons_of,
    not_evaluated_of,
)
from limen.results.types import Results

P_MEANS = "p is the chance of evidence this strong if the signal added nothing"
_HEADING = ("hypothesis", "variant", "role", "model")
_NUMBERS = (
    *("outcome", "n_rows", "n_clusters", "gain", "relative_gain", "upper_bound", "p_value"),
    *("held_out_p_value", "adjusted_p_value", "adjusted_held_out_p_value", "verdict"),
)

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "²": "$^2$"}
_LATEX |= {"–": "--", "<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "]": "{]}", "*": "{*}", "\n": " "}


def readable_table(
    comparisons: Group, not_evaluated: Sequence[NotEvaluated] = (), heading: str | None = None
) -> tuple[list[str], list[list[str]]]:
    """`heading` is that of the column that names models or tables."""
    heading = heading or ("model" if all(each.is_of_study for each in comparisons) else "table")
    planned: list[Planned] = [*comparisons, *not_evaluated]
    score = " or ".join(sorted(set(map(score_name, comparisons)))) or "AUROC"
    columns = {
        "hypothesis": [each.label for each in planned],
        "": model_names(planned),
        f"{score} alone": [number(each.score_alone) for each in comparisons],
        **{f"{side} {score}": [number(each.score[side]) for each in comparisons] for side in SIDES},
        "gain [95% interval]": [
            percent(each.population_gain, each.population_interval) for each in comparisons
        ],
        "held out": [percent(each.relative_gain) for each in comparisons],
        "p": [p_value(each.adjusted_p_value) for each in comparisons],
        "verdict": [each.verdict for each in comparisons] + [NOT_EVALUATED] * len(not_evaluated),
    }
    if any(each.companion for each in comparisons):
        columns["the other answer"] = [_beside(each) for each in comparisons]
    if len(set(columns["hypothesis"])) <= 1:
        del columns["hypothesis"]
    if all(each.score_alone is None for each in comparisons):
        del columns[f"{score} alone"]
    if not all(each.has_population_gain for each in comparisons):
        del columns["held out"]
    return [name or heading for name in columns], [
        list(row) for row in zip_longest(*columns.values(), fillvalue=MISSING)
    ]


def _beside(comparison: ComparisonRecord) -> str:
    other = comparison.companion
    return f"{view_name(other)}: {other.verdict}, {percent(other.population_gain)}" if other else MISSING


def view_name(comparison: ComparisonRecord) -> str:
    return "within questions" if comparison.within else "pooled"


def n_label_columns(header: Sequence[str]) -> int:
    """Those before the numbers."""
    return 2 if header[0] == "hypothesis" else 1


def legend(comparisons: Group, n_tests: int = 1) -> str:
    sentences = [
        "Baseline is the prediction without the signal, and full the one with it.",
        P_MEANS + (f", adjusted for making {n_tests:,} comparisons." if n_tests > 1 else "."),
        "Gain is the share of the baseline's error that the signal removes.",
    ]
    if all(each.has_population_gain for each in comparisons):
        sentences.append("Held out is the same share on items left out of the fit, as a check.")
    if within := dict.fromkeys(each.hypothesis for each in comparisons if each.within):
        which = f"The figures of {listing(list(within))}" if all(within) else "The figures"
        sentences.append(f"{which} are within questions, and “the other answer” is the pooled one.")
    return " ".join(sentences)


def numeric_rows(comparisons: Group, not_evaluated: Sequence[NotEvaluated] = ()) -> list[dict[str, Any]]:
    missing = [_heading(each) | {"verdict": NOT_EVALUATED} for each in not_evaluated]
    return [*map(_numbers, comparisons), *missing]


def _heading(planned: Planned) -> dict[str, Any]:
    names = _HEADING if planned.is_of_study else ["model"] if planned.model else []
    names = [*names, *(["read_at"] if planned.read_at is not None else [])]
    return {name: getattr(planned, name) for name in names}


def _numbers(comparison: ComparisonRecord) -> dict[str, Any]:
    row = _heading(comparison) | {name: getattr(comparison, name) for name in _NUMBERS}
    row["gain_low"], row["gain_high"] = comparison.interval
    row |= {f"{side}_{comparison.score_key}": comparison.score[side] for side in SIDES}
    if comparison.claim:
        row["claim"] = comparison.claim["grade"]
    if comparison.has_population_gain:
        row["population_gain"] = comparison.population_gain
        row["population_low"], row["population_high"] = comparison.population_interval
    if comparison.score_alone is not None:
        row[f"alone_{comparison.score_key}"] = comparison.score_alone
    row["relative_low"], row["relative_high"] = comparison.relative_interval
    if comparison.column_auroc is not None:
        row["column_auroc"] = comparison.column_auroc
    if other := comparison.companion:
        view = "within" if other.within else "pooled"
        row |= {
            f"{view}_{name}": getattr(other, name)
            for name in ("population_gain", "adjusted_p_value", "verdict")
        }
        row |= {f"{view}_{side}_{other.score_key}": other.score[side] for side in SIDES}
    return row


def main_table_csv(results: Results) -> str:
    return to_safe_csv(numeric_rows(comparisons_of(results), not_evaluated_of(results)))


def main_table_latex(results: Results) -> str:
    return to_latex(comparisons_of(results), status=results["status"])


def to_latex(
    comparisons: Group,
    not_evaluated: Sequence[NotEvaluated] = (),
    heading: str | None = None,
    status: str = "",
) -> str:
    def line(cells: list[str]) -> str:
        escaped = (
            re.sub(r"[\\~^²–<>|\[\]*\n&%$#_{}]", lambda m: _LATEX.get(m[0], f"\\{m[0]}"), cell)
            for cell in cells
        )
        return " & ".join(escaped) + r" \\"

    header, rows = readable_table(comparisons, not_evaluated, heading)
    lines = [
        f"% Needs \\usepackage{{booktabs}}. {f'The run is {status}; ' if status else ''}p is adjusted, "
        "intervals are not.",
        f"\\begin{{tabular}}{{{('l' * n_label_columns(header)).ljust(len(header) - 1, 'r')}l}}",
        r"\toprule",
        line(header),
        r"\midrule",
        *map(line, rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"

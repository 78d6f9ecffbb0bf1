"""Comparisons as rows: for reading, as numbers, and exported as CSV and LaTeX."""

import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from limen.io.tables import to_safe_csv
from limen.report.gains import estimate, has_population_gain, score_alone
from limen.report.wording import (
    MISSING,
    Record,
    is_of_study,
    model_names,
    number,
    p_value,
    percent,
    question_label,
    score_name,
)
from limen.results.types import Results

P_MEANS = "p is the chance of evidence this strong if the signal added nothing"
_HEADING = ("hypothesis", "variant", "role", "model")
_NUMBERS = (
    *("outcome", "n_rows", "n_clusters", "gain", "relative_gain", "upper_bound", "p_value"),
    *("held_out_p_value", "adjusted_p_value", "adjusted_held_out_p_value", "verdict"),
)

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "²": "$^2$",
    "–": "--",
}


def readable_table(
    comparisons: Sequence[Record], not_evaluated: Sequence[Record] = ()
) -> tuple[list[str], list[list[str]]]:
    planned = [*comparisons, *not_evaluated]
    of_study = all(map(is_of_study, comparisons))
    score = " or ".join(sorted({score_name(each)[1] for each in comparisons})) or "AUROC"
    columns = {
        "hypothesis": [question_label(each) for each in planned],
        "model" if of_study else "table": model_names(planned),
        f"{score} alone": [number(score_alone(each)) for each in comparisons],
        **{
            f"{side} {score}": [number(e["scores"][score_name(e)[0]][side]) for e in comparisons]
            for side in ("baseline", "full")
        },
        **_gain_columns(comparisons),
        "p": [p_value(each["adjusted_p_value"]) for each in comparisons],
        "verdict": [each.get("verdict", "not evaluated") for each in planned],
    }
    if len(set(columns["hypothesis"])) <= 1:
        del columns["hypothesis"]
    if all(score_alone(each) is None for each in comparisons):
        del columns[f"{score} alone"]
    return list(columns), [list(row) for row in zip_longest(*columns.values(), fillvalue=MISSING)]


def _gain_columns(comparisons: Sequence[Record]) -> dict[str, list[str]]:
    estimates = [percent(*estimate(each)) for each in comparisons]
    if not has_population_gain(comparisons):
        return {"gain [95% interval]": estimates}
    gains = [percent(each["relative_gain"]) for each in comparisons]
    return {"gain [95% interval]": estimates, "held out": gains}


def n_label_columns(header: Sequence[str]) -> int:
    """Those before the numbers."""
    return 2 if header[0] == "hypothesis" else 1


def legend(comparisons: Sequence[Record], n_tests: int = 1) -> str:
    sentences = [
        "Baseline is the prediction without the signal, and full the one with it.",
        P_MEANS + (f", adjusted for making {n_tests:,} comparisons." if n_tests > 1 else "."),
        "Gain is the share of the baseline's error that the signal removes.",
    ]
    if has_population_gain(comparisons):
        sentences.append("Held out is the same share on items left out of the fit, as a check.")
    return " ".join(sentences)


def numeric_rows(comparisons: Sequence[Record], not_evaluated: Sequence[Record] = ()) -> list[dict[str, Any]]:
    missing = [
        {name: each[name] for name in _HEADING} | {"verdict": "not evaluated"} for each in not_evaluated
    ]
    return [*map(_numbers, comparisons), *missing]


def _numbers(comparison: Record) -> dict[str, Any]:
    key = score_name(comparison)[0]
    row = {name: comparison[name] for name in (*_HEADING, *_NUMBERS) if name in comparison}
    row["gain_low"], row["gain_high"] = comparison["interval"]
    row |= {f"{side}_{key}": comparison["scores"][key][side] for side in ("baseline", "full")}
    if is_of_study(comparison):
        row["claim"] = comparison["claim"]["grade"]
    if has_population_gain([comparison]):
        row["population_gain"], (row["population_low"], row["population_high"]) = estimate(comparison)
    if (alone := score_alone(comparison)) is not None:
        row[f"alone_{key}"] = alone
    row["relative_low"], row["relative_high"] = comparison["relative_interval"]
    return row


_LATEX |= {"<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "]": "{]}", "*": "{*}", "\n": " "}


def main_table_csv(results: Results) -> str:
    missing = results["not_evaluated"] if results["kind"] == "study" else []
    return to_safe_csv(numeric_rows(results["comparisons"], missing))


def main_table_latex(results: Results) -> str:
    def line(cells: list[str]) -> str:
        escaped = (
            re.sub(r"[\\~^²–<>|\[\]*\n&%$#_{}]", lambda m: _LATEX.get(m[0], f"\\{m[0]}"), cell)
            for cell in cells
        )
        return " & ".join(escaped) + r" \\"

    header, rows = readable_table(results["comparisons"])
    lines = [
        f"% Needs \\usepackage{{booktabs}}. The run is {results['status']}; p is adjusted, "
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

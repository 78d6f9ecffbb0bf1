"""The table of all comparisons: on screen, as CSV and as LaTeX."""

import re
from collections.abc import Mapping
from typing import Any

from limen.display import formats
from limen.display.gains import estimate, has_population_gain
from limen.study.record.types import Results
from limen.tables import to_safe_csv

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "²": "$^2$",
    "–": "--",
}
_LATEX |= {"<": "$<$", ">": "$>$", "|": "$|$", "[": "{[}", "]": "{]}", "*": "{*}", "\n": " "}
_CSV_KEYS = (
    *("hypothesis", "variant", "role", "model", "outcome", "n_rows", "n_clusters", "gain", "relative_gain"),
    *(
        "upper_bound",
        "p_value",
        "held_out_p_value",
        "adjusted_p_value",
        "adjusted_held_out_p_value",
        "verdict",
    ),
)


def score_name(comparison: dict[str, Any]) -> tuple[str, str]:
    return ("auroc", "AUROC") if comparison["outcome_type"] == "binary" else ("r2", "R²")


def question_label(comparison: Mapping[str, Any]) -> str:
    """The hypothesis, with the swept choices that set this comparison apart."""
    parts = [comparison.get("hypothesis"), comparison.get("variant")]
    if comparison.get("role") == "secondary":
        parts.append("(secondary)")
    return " ".join(filter(None, parts))


def _gains(comparison: dict[str, Any]) -> list[str]:
    if has_population_gain([comparison]):
        return [formats.share(*estimate(comparison)), formats.number(comparison["relative_gain"], "+.2%")]
    return [formats.gain(comparison["gain"], comparison["interval"])]


def n_label_columns(header: list[str]) -> int:
    """Those before the numbers."""
    return next(index for index, name in enumerate(header) if name.startswith("baseline"))


def main_table(results: Results) -> tuple[list[str], list[list[str]]]:
    comparisons = results["comparisons"]
    score = " or ".join(sorted({score_name(each)[1] for each in comparisons})) or "AUROC"
    subject = "model" if results["kind"] == "study" else "table"
    header = [
        "hypothesis",
        subject,
        f"baseline {score}",
        f"full {score}",
        "gain [95% interval]",
        *(["held-out gain"] if has_population_gain(comparisons) else []),
        "p",
        "verdict",
    ]
    rows = [
        [
            question_label(each),
            each["model"],
            *(formats.number(each["scores"][score_name(each)[0]][side]) for side in ("baseline", "full")),
            *_gains(each),
            formats.p_value(each["adjusted_p_value"]),
            each["verdict"],
        ]
        for each in comparisons
    ]
    first = 0 if len({row[0] for row in rows}) > 1 else 1
    return header[first:], [row[first:] for row in rows]


def _population_cells(comparison: dict[str, Any]) -> dict[str, float | None]:
    gain, (low, high) = estimate(comparison)
    return {"population_gain": gain, "population_low": low, "population_high": high}


def main_table_csv(results: Results) -> str:
    rows = []
    for each in results["comparisons"]:
        key = score_name(each)[0]
        rows.append(
            {name: each[name] for name in _CSV_KEYS if name in each}
            | dict(zip(("gain_low", "gain_high"), each["interval"], strict=True))
            | {f"{side}_{key}": each["scores"][key][side] for side in ("baseline", "full")}
            | ({"claim": each["claim"]["grade"]} if "claim" in each else {})
            | (_population_cells(each) if has_population_gain([each]) else {})
        )
    missing = results["not_evaluated"] if results["kind"] == "study" else []
    rows += [{name: each[name] for name in _CSV_KEYS[:4]} | {"verdict": "not evaluated"} for each in missing]
    return to_safe_csv(rows)


def main_table_latex(results: Results) -> str:
    def line(cells: list[str]) -> str:
        escaped = (
            re.sub(r"[\\~^²–<>|\[\]*\n&%$#_{}]", lambda m: _LATEX.get(m[0], f"\\{m[0]}"), cell)
            for cell in cells
        )
        return " & ".join(escaped) + r" \\"

    header, rows = main_table(results)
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

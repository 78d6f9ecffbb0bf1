"""The table of all comparisons, as CSV and as LaTeX."""

import re

from limen.display.table import n_label_columns, numeric_rows, readable_table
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

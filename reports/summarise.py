"""Writes the figure and the table that open README.md, from the studies' own table.csv.

python reports/summarise.py
"""

import re
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

HERE = Path(__file__).parent
PROBE, SEVEN = "Linear probe", "LIMEN's seven metrics"
OF_ANSWERS = {
    "probe": PROBE,
    "eigenscore": "EigenScore",
    "coe": "Chain-of-Embedding",
    "lens_depth": "Lens depth",
    "attention_score": "Attention score",
    "seven_metrics": SEVEN,
}
OF_SOLUTIONS = {
    "probe": PROBE,
    "deep_thinking": "Deep-thinking ratio",
    "time_path": "Path through time",
    "layer_path": SEVEN,
}
# The data, its study and reading point, the signal, and the hypotheses of the first and the stricter test.
ROWS = [
    *(
        ("Trivia", "signals_on_trial", "", title, name, f"{name}_strong")
        for name, title in OF_ANSWERS.items()
    ),
    ("ParaRel", "pararel_lead", "", SEVEN, "beyond_confidence", "beyond_words"),
    *(
        ("GSM8K, prompt", "hard_or_bad", "prompt", title, f"{name}_at_prompt", None)
        for name, title in OF_SOLUTIONS.items()
        if name != "time_path"
    ),
    *(
        (f"GSM8K, {where}", "hard_or_bad", point, title, f"{name}_pooled", f"{name}_within")
        for point, where in (("40", "token 40"), ("end", "end"))
        for name, title in OF_SOLUTIONS.items()
    ),
]
TESTS = ("Beyond confidence", "Stricter test")
COLOURS = {"useful": "#0072B2", "detectable": "#56B4E9", "negligible": "#222222", "inconclusive": "#D55E00"}


class Finding(NamedTuple):
    data: str
    signal: str
    model: str
    tests: list[pd.Series]  # rows of table.csv, in the order of TESTS


def findings() -> list[Finding]:
    found = []
    for data, study, point, signal, *hypotheses in ROWS:
        table = pd.read_csv(HERE / study / "table.csv", dtype={"read_at": str})
        table = (table[table.read_at == point] if point else table).set_index(["hypothesis", "model"])
        for model in table.loc[hypotheses[0]].index:
            name = model.rpartition("/")[2].removesuffix("-Instruct").replace("-0425", "")
            found.append(Finding(data, signal, name, [table.loc[each, model] for each in hypotheses if each]))
    return found


def percentages(row: pd.Series) -> list[float]:
    return [100 * row[f"population_{end}"] for end in ("gain", "low", "high")]


def markdown(found: list[Finding]) -> str:
    header = ["Data", "Signal", "Model", "AUROC alone", *TESTS]
    lines = [header, ["---"] * len(header)]
    for *names, tests in found:
        gains = ["{:.1f} ({:.1f}, {:.1f}) ".format(*percentages(row)) + row.verdict for row in tests]
        lines.append([*names, f"{tests[0].alone_auroc:.2f}", *gains, *[""] * (len(TESTS) - len(gains))])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def figure(found: list[Finding]) -> Figure:
    lines: list[Finding | str] = []
    for data, group in groupby(found, lambda each: each.data):
        lines += [data, *group]
    drawn = Figure(figsize=(10, 1.2 + 0.21 * len(lines)), layout="constrained")
    alone, *gains = drawn.subplots(1, 3, sharey=True)
    gains[0].sharex(gains[1])
    labels = [each if isinstance(each, str) else f"{each.signal}, {each.model}" for each in lines]
    alone.set_yticks(range(len(lines)), labels)
    for place, (line, label) in enumerate(zip(lines, alone.get_yticklabels(), strict=True)):
        if isinstance(line, str):
            label.set_fontweight("bold")
            continue
        alone.barh(place, line.tests[0].alone_auroc - 0.5, 0.6, left=0.5, color="#B9C2CC")
        for axes, row in zip(gains, line.tests, strict=False):
            gain, *ends = percentages(row)
            axes.plot(ends, [place] * 2, color=COLOURS[row.verdict])
            axes.plot(gain, place, "o", color=COLOURS[row.verdict], markersize=4, label=row.verdict)
    alone.set(title="The signal alone", xlabel="AUROC", xlim=(None, 1), ylim=(len(lines) - 0.4, -0.6))
    for axes, title in zip(gains, TESTS, strict=True):
        axes.set(title=title, xlabel="gain in %, 95% interval")
    marks = {line.get_label(): line for axes in gains for line in axes.lines}
    verdicts = [each for each in COLOURS if each in marks]
    drawn.legend(
        [marks[each] for each in verdicts], verdicts, loc="outside upper right", ncols=4, frameon=False
    )
    return drawn


if __name__ == "__main__":
    found, page = findings(), HERE / "README.md"
    style = {"font.size": 9, "axes.spines.top": False, "axes.spines.right": False, "svg.hashsalt": "limen"}
    style |= {"ytick.left": False, "axes.grid": True, "grid.color": "#F0F0F0", "axes.axisbelow": True}
    with matplotlib.rc_context(style):
        figure(found).savefig(HERE / "findings.svg", metadata={"Date": None, "Creator": None})
    first_table = re.compile(r"(^\|.*\n)+", re.MULTILINE)
    page.write_text(first_table.sub(lambda _: markdown(found), page.read_text("utf-8"), count=1), "utf-8")

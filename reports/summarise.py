"""Writes the figure and the table that open README.md, from the studies' own table.csv.

python reports/summarise.py
"""

import re
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

HERE = Path(__file__).parent
SIGNALS = {
    "probe": "A linear probe",
    "eigenscore": "EigenScore",
    "coe": "Chain-of-Embedding",
    "lens_depth": "Lens depth",
    "attention_score": "Attention score",
    "seven_metrics": "LIMEN's seven metrics",
}
# The data, its study, the signal, and the hypotheses against confidence and against stronger baselines.
ROWS = [
    *(("Trivia", "signals_on_trial", title, name, f"{name}_strong") for name, title in SIGNALS.items()),
    ("ParaRel", "pararel_lead", SIGNALS["seven_metrics"], "beyond_confidence", "beyond_words"),
]
COLOURS = {"useful": "#0072B2", "detectable": "#56B4E9", "negligible": "#222222", "inconclusive": "#D55E00"}


def comparisons() -> list[tuple[list[str], pd.Series, pd.Series]]:
    found = []
    for data, study, signal, plain, strong in ROWS:
        table = pd.read_csv(HERE / study / "table.csv").set_index(["hypothesis", "model"])
        for model, row in table.loc[plain].iterrows():
            name = model.rpartition("/")[2].removesuffix("-Instruct").replace("-0425", "")
            found.append(([data, signal, name], row, table.loc[strong, model]))
    return found


def markdown(found: list) -> str:
    def gain(row: pd.Series) -> str:
        size, low, high = (100 * row[f"population_{end}"] for end in ("gain", "low", "high"))
        return f"{size:.1f} ({low:.1f}, {high:.1f}) {row.verdict}"

    header = ["Data", "Signal", "Model", "AUROC alone", "Beyond confidence", "Beyond stronger baselines"]
    rows = [[*names, f"{plain.alone_auroc:.2f}", gain(plain), gain(strong)] for names, plain, strong in found]
    return "".join(f"| {' | '.join(line)} |\n" for line in [header, ["---"] * len(header), *rows])


def figure(found: list) -> Figure:
    drawn = Figure(figsize=(10, 1.3 + 0.27 * len(found)), layout="constrained")
    alone, *gains = drawn.subplots(1, 3, sharey=True)
    places = range(len(found))
    alone.barh(places, [plain.alone_auroc - 0.5 for _, plain, _ in found], 0.6, left=0.5, color="#B9C2CC")
    alone.set(title="The signal alone", xlabel="AUROC", xlim=(0.5, 1), ylim=(len(found) - 0.4, -0.6))
    alone.set_yticks(places, [f"{signal}: {model}, {data}" for (data, signal, model), *_ in found])
    gains[0].sharex(gains[1])
    for side, (axes, title) in enumerate(zip(gains, ("confidence", "stronger baselines"), strict=True), 1):
        for place, row in enumerate(each[side] for each in found):
            ends = [100 * row.population_low, 100 * row.population_high]
            axes.plot(ends, [place] * 2, color=COLOURS[row.verdict])
            axes.plot(
                100 * row.population_gain,
                place,
                "o",
                color=COLOURS[row.verdict],
                markersize=4,
                label=row.verdict,
            )
        axes.set(title=f"Beyond\n{title}", xlabel="gain in %, 95% interval")
    marks = {line.get_label(): line for axes in gains for line in axes.lines}
    verdicts = [each for each in COLOURS if each in marks]
    drawn.legend(
        [marks[each] for each in verdicts], verdicts, loc="outside upper right", ncols=4, frameon=False
    )
    return drawn


if __name__ == "__main__":
    found, page = comparisons(), HERE / "README.md"
    style = {"font.size": 9, "axes.spines.top": False, "axes.spines.right": False, "svg.hashsalt": "limen"}
    with matplotlib.rc_context(style):
        figure(found).savefig(HERE / "findings.svg", metadata={"Date": None, "Creator": None})
    first_table = re.compile(r"(^\|.*\n)+", re.MULTILINE)
    page.write_text(first_table.sub(lambda _: markdown(found), page.read_text("utf-8"), count=1), "utf-8")

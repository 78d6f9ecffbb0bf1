"""Writes the end of docs/metrics.md from the signals' declarations: `make docs`."""

from pathlib import Path
from textwrap import fill

from limen.signals import BUILT_IN, Signal, built_in

PAGE = Path(__file__).parents[2] / "docs/metrics.md"
MARK = "<!-- `make docs` writes the rest of this page from the signals' declarations. -->\n"


def _entry(signal: Signal) -> str:
    caveats = [metric.caveat for metric in signal.metrics]
    rows = [f"| `{each.label}` | {each.describes} | {each.no_evidence_of} |" for each in caveats]
    notes = [
        fill(f"- **{title}:** {text}", 110, subsequent_indent="  ", break_on_hyphens=False)
        for title, text in signal.notes.items()
    ]
    table = "\n".join(["| Metric | Describes | Is no evidence of |", "|---|---|---|", *rows])
    return "\n\n".join(filter(None, [f"\n### `{signal.name}`", table, "\n".join(notes)])) + "\n"


def page() -> str:
    written, _, _ = PAGE.read_text("utf-8").partition(MARK)
    return written + MARK + "".join(_entry(built_in(name)) for name in BUILT_IN)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")

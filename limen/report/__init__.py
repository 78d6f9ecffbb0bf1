"""Saved results to pages. Nothing here fits a model."""

from pathlib import Path

from limen.report.main_table import main_table_csv, main_table_latex
from limen.storage import write_atomically
from limen.study.record.types import Lock, Results

__all__ = ["render_preregistration", "render_report"]


def render_report(results: Results, folder: Path) -> Path:
    """Write the report in both forms, with its exports, and return the HTML file."""
    from limen.display.document import Figures, flattened, printable_throughout, to_html, to_markdown
    from limen.report.methods import methods_paragraph
    from limen.report.overview import report_blocks

    results = printable_throughout(results)
    blocks = report_blocks(results)
    for block in flattened(blocks):
        if isinstance(block, Figures):
            for figure in block.figures:
                write_atomically(folder / block.file(figure), figure.svg)
    write_atomically(folder / "table.csv", main_table_csv(results))
    write_atomically(folder / "table.tex", main_table_latex(results))
    write_atomically(folder / "methods.txt", methods_paragraph(results) + "\n")
    write_atomically(folder / "report.md", to_markdown(blocks))
    write_atomically(folder / "report.html", to_html(f"LIMEN report: {results['study']}", blocks))
    return folder / "report.html"


def render_preregistration(lock: Lock, path: Path) -> Path:
    from limen.display.document import printable_throughout, to_markdown
    from limen.report.preregistration import preregistration_blocks

    write_atomically(path, to_markdown(preregistration_blocks(printable_throughout(lock))))
    return path

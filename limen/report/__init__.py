"""Saved results to pages. Nothing here fits a model."""

from pathlib import Path

from limen.report.main_table import main_table_csv, main_table_latex
from limen.study.record.publishing import published
from limen.study.record.rundir import EXAMPLES_FILE, TABLE_FILE, write_own
from limen.study.record.types import Results

__all__ = ["render_examples", "render_report", "report_files"]


def report_files(results: Results) -> dict[str, str]:
    """The report in both forms, with its exports, by their names in a run's folder."""
    from limen.display.document import Figures, flattened, printable_throughout, to_html, to_markdown
    from limen.report.methods import methods_paragraph
    from limen.report.overview import report_blocks

    results = printable_throughout(published(results))  # those of format 1 were saved as they came
    blocks = report_blocks(results)
    drawn = (block for block in flattened(blocks) if isinstance(block, Figures))
    return {block.file(figure): figure.svg for block in drawn for figure in block.figures} | {
        TABLE_FILE: main_table_csv(results),
        "table.tex": main_table_latex(results),
        "methods.txt": methods_paragraph(results) + "\n",
        "report.md": to_markdown(blocks),
        "report.html": to_html(f"LIMEN report: {results['study']}", blocks),
    }


def render_report(results: Results, folder: Path) -> Path:
    write_own(folder, report_files(results))
    return folder / "report.html"


def render_examples(results: Results, folder: Path) -> None:
    """The one page that quotes the data. Saved results have no examples, but for those of format 1."""
    from limen.display.document import printable_throughout, to_html
    from limen.report.appendix import examples

    if results["kind"] == "study" and results.get("examples"):
        blocks = examples(printable_throughout(results["examples"]))
        write_own(folder, {EXAMPLES_FILE: to_html("LIMEN: graded examples", blocks)})

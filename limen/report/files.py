"""The files of a report: writing them, and checking that they say what the saved results do."""

import csv
import io
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from limen.report.document import Figures, flattened, printable_throughout, to_html, to_markdown
from limen.report.methods import methods_paragraph
from limen.report.page import examples, report_blocks
from limen.report.table import main_table_csv, main_table_latex
from limen.results.comparison import NOT_EVALUATED
from limen.results.folder import (
    EXAMPLES_FILE,
    FIGURES_FOLDER,
    PAGES,
    RESULTS_FILE,
    TABLE_FILE,
    is_own,
    read_manifest,
    write_own,
)
from limen.results.migrate.results import predates_manifest, upgraded
from limen.results.types import Results

Row = dict[str, str]


def report_files(results: Results) -> dict[str, str]:
    """The report in both forms, with its exports, by their names in a run's folder."""
    results = printable_throughout(upgraded(results))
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
    """The one page that quotes the data."""
    if results["kind"] == "study" and results.get("examples"):
        blocks = examples(printable_throughout(results["examples"]))
        write_own(folder, {EXAMPLES_FILE: to_html("LIMEN: graded examples", blocks)})


@dataclass(frozen=True)
class PageCheck:
    problems: list[str] = field(default_factory=list)
    matching: list[str] = field(default_factory=list)
    older: list[str] = field(default_factory=list)  # another release's, whose wording cannot be made again


def check_pages(results: Results, folder: Path) -> PageCheck:
    """Each that is there is rendered again. If it differs, it must be as the manifest has it."""
    check = PageCheck()
    if not any((folder / name).exists() for name in (*PAGES, FIGURES_FOLDER)):
        return check
    has_no_manifest = predates_manifest(results) and not read_manifest(folder)
    for name, text in report_files(results).items():
        if not (folder / name).is_file():
            continue
        found = (folder / name).read_text("utf-8", "replace")  # whatever line endings git gave it
        is_vouched_for = has_no_manifest or (is_own(folder, name) and is_own(folder, RESULTS_FILE))
        if found == text:
            check.matching.append(name)
        elif is_vouched_for and (name != TABLE_FILE or _tables_agree(_rows(found), _rows(text))):
            check.older.append(name)
        else:
            check.problems.append(f"{name} is not what LIMEN wrote from these results.")
    return check


def group_folders(folder: Path) -> list[Path]:
    """Where `limen compare` wrote a report for each of many groups."""
    if (folder / RESULTS_FILE).exists() or not (folder / TABLE_FILE).is_file():
        return []
    return sorted(path.parent for path in folder.glob(f"[0-9]*/{RESULTS_FILE}"))


def check_group_table(folder: Path, groups: Mapping[Path, Results]) -> list[str]:
    rows = _rows((folder / TABLE_FILE).read_text("utf-8", "replace"))
    evaluated = [row for row in rows if row.get("verdict") != NOT_EVALUATED]
    expected = [
        {**row, "group": row["model"], "report": f"{place.name}/report.html"}
        for place, results in groups.items()
        for row in _rows(main_table_csv(results))
    ]
    evaluated, expected = (
        sorted(each, key=lambda row: str(row.get("report"))) for each in (evaluated, expected)
    )
    is_edited = TABLE_FILE in read_manifest(folder) and not is_own(folder, TABLE_FILE)
    is_sound = not is_edited and _tables_agree(evaluated, expected)
    others = (name for name in read_manifest(folder) if name != TABLE_FILE and (folder / name).exists())
    edited = [*([] if is_sound else [TABLE_FILE]), *(name for name in others if not is_own(folder, name))]
    return [f"{name} is not what LIMEN wrote from the groups' results." for name in edited]


def _rows(text: str) -> list[Row]:
    return list(csv.DictReader(io.StringIO(text)))


def _tables_agree(found: list[Row], expected: list[Row]) -> bool:
    """In the columns that both have."""
    return len(found) == len(expected) and all(
        "verdict" in one and all(_cells_agree(one[name], other[name]) for name in one.keys() & other.keys())
        for one, other in zip(found, expected, strict=True)
    )


def _cells_agree(found: str, expected: str) -> bool:
    try:
        return math.isclose(float(found), float(expected))
    except (TypeError, ValueError):
        return found == expected

"""Whether the files that a reader opens say what the saved results do."""

import csv
import io
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from limen.report import report_files
from limen.report.main_table import main_table_csv
from limen.study.record.rundir import FIGURES_FOLDER, PAGES, RESULTS_FILE, TABLE_FILE, is_own, read_manifest
from limen.study.record.types import Results

Row = dict[str, str]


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
    has_no_manifest = results["format_version"] == 1 and not read_manifest(folder)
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
    evaluated = [row for row in rows if row.get("verdict") != "not evaluated"]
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
    return [] if is_sound else [f"{TABLE_FILE} is not what LIMEN wrote from the groups' results."]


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

"""What `limen compare` prints and writes for many groups."""

import re
from pathlib import Path
from textwrap import fill

from limen.display import formats
from limen.display.table import legend, readable_table
from limen.groups import GroupedComparison
from limen.groups.rows import name_of
from limen.study.record.publishing import names_in, public_message, public_name
from limen.study.record.rundir import TABLE_FILE, claim_run_dir, write_own
from limen.tables import to_safe_csv
from limen.terminal import print_table, show


def show_groups(result: GroupedComparison) -> None:
    comparisons = result.to_dict()["comparisons"]
    header, rows = readable_table(comparisons)
    header[0], place = ", ".join(result.by), header.index("p")
    header[place : place + 1] = ["absolute", "adjusted p"]
    for row, comparison in zip(rows, comparisons, strict=True):
        row.insert(place, formats.gain(comparison["gain"]))
    print_table(header, rows)
    note = f"{legend(comparisons)} Absolute is the gain in nats, or in squared error."
    show(f"\n{fill(note, 100)}\n\n{fill(result.answer, 100)}")


def write_group_reports(result: GroupedComparison, root: Path) -> Path:
    """A folder with a report for each group. Returns the table that lists them."""
    from limen.workflow import write_report

    with claim_run_dir(root) as folder:
        reports = {}
        for number, (group, each) in enumerate(result.results.items(), 1):
            name = name_of(group, result.by)
            own = "-".join([str(number), *re.findall(r"[A-Za-z0-9]+", public_name(name))])[:60]
            reports[group] = write_report(each, folder / own, name=name).report.relative_to(folder).as_posix()
        columns = {name for each in result.comparisons.values() for name in names_in(each.to_dict())}
        errors = {group: public_message(why, columns) for group, why in result.not_evaluated.items()}
        rows = [
            {"group": public_name(name_of(group, result.by)), **cells}
            | {"report": reports.get(group), "error": errors.get(group)}
            for group, cells in result.to_frame().to_dict("index").items()
        ]
        write_own(folder, {TABLE_FILE: to_safe_csv(rows)})
    return folder / TABLE_FILE

"""The ledger file: a line for every opening of a confirmation split."""

import json
from pathlib import Path
from typing import cast

from limen.errors import StorageError
from limen.storage import check_version, exclusive, is_unedited, sealed, write_atomically
from limen.study.record.seals import checked
from limen.study.record.types import Opening

LEDGER_VERSION = 2
LEDGER_FILE = "limen.ledger.jsonl"


def read_ledger(path: Path) -> list[Opening]:
    entries: list[Opening] = []
    for number, line in enumerate(path.read_bytes().splitlines() if path.is_file() else [], 1):
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        try:
            entry = json.loads(line)
        except ValueError as error:
            raise StorageError(f"{where} is not valid JSON. Restore the ledger from a copy.") from error
        check_version(entry, where, LEDGER_VERSION)
        if not is_unedited(entry):
            raise StorageError(f"{where} was edited. Restore the ledger from a copy.")
        # Any earlier entry will do as the parent, so that ledgers from two clones can be merged.
        if entry["follows"] not in [None, *(each["digest"] for each in entries)]:
            raise StorageError(f"{where} follows an entry that was removed. Restore the ledger from a copy.")
        entries.append(checked(entry, Opening, where))
    return entries


def record_opening(path: Path, opening: Opening) -> Opening:
    """Append it after the last line, less the rows that its plan has listed. Returns it as saved."""
    with exclusive(path):
        entries = read_ledger(path)
        listed = (each.get("rows", ()) for each in entries if each["plan_digest"] == opening["plan_digest"])
        entry = {
            "format_version": LEDGER_VERSION,
            **opening,
            "follows": entries[-1]["digest"] if entries else None,
            "rows": sorted(set(opening["rows"]).difference(*listed)),
        }
        entries.append(cast(Opening, sealed(entry)))
        write_atomically(path, "".join(json.dumps(each, separators=(",", ":")) + "\n" for each in entries))
    return entries[-1]

"""CSV that a spreadsheet opens without running anything."""

import csv
import io
import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any


def to_safe_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """Rows as CSV. Text that could start a formula gets a leading apostrophe; numbers stay numbers."""
    columns = list(dict.fromkeys(name for row in rows for name in row))
    out = io.StringIO()
    # Quoted text stays one cell even in a spreadsheet that splits at semicolons or tabs.
    writer = csv.writer(out, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    if columns:
        writer.writerow(map(_safe, columns))
        writer.writerows([_safe(row.get(name)) for name in columns] for row in rows)
    return out.getvalue()


def _safe(value: Any) -> Any:
    if isinstance(value, Real):
        return "" if math.isnan(value) else value
    text = "" if value is None else str(value)
    risky = text.startswith(("\t", "\r")) or text.lstrip().startswith(tuple("=+-@＝＋－＠"))
    return f"'{text}" if risky else text

"""Plain tables for the terminal."""

from collections.abc import Sequence


def format_table(header: Sequence[str], rows: Sequence[Sequence[object]], *, numeric: bool = False) -> str:
    """Columns aligned to the left. In a `numeric` table, all but the first are aligned to the right."""
    lines = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    align = str.rjust if numeric else str.ljust
    return "\n".join(
        "  ".join([line[0].ljust(widths[0]), *map(align, line[1:], widths[1:])]).rstrip() for line in lines
    )


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(format_table(header, rows))

"""Sizes beyond which a file is refused, well above real use."""

from limen.errors import DataError

MAX_FILE_BYTES = 512 * 2**20
MAX_UNPACKED_BYTES = 2 * 2**30
MAX_ROWS = 10_000_000
MAX_CELLS = 100_000_000
MAX_FIELD_CHARACTERS = 1_000_000
MAX_NESTING = 32


def check_size(name: str, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise DataError(
            f"{name} holds {size:,} {unit}, and LIMEN reads up to {limit:,}. "
            "Save only the rows and columns that you need."
        )


def too_long(where: str) -> DataError:
    return DataError(
        f"{where}: a field is longer than {MAX_FIELD_CHARACTERS:,} characters. "
        "Close any open quote, or split the text."
    )


def too_deep(where: str) -> DataError:
    return DataError(f"{where}: values are nested more than {MAX_NESTING} deep. Flatten the records.")

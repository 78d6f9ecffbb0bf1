"""From a file to its text: size limits, unpacking and decoding."""

import codecs
import gzip
import io
import re
import zlib
from itertools import islice
from pathlib import Path

import chardet

from limen.errors import ConfigError, DataError

MAX_FILE_BYTES = 512 * 2**20
MAX_UNPACKED_BYTES = 2 * 2**30
MAX_ROWS = 10_000_000
MAX_CELLS = 100_000_000
MAX_FIELD_CHARACTERS = 1_000_000
MAX_NESTING = 32

SAVE_AS_TABLE = "Save the data as CSV, TSV, JSON, JSON Lines, Parquet or xlsx"

_WORD_BEYOND_ASCII = re.compile(r"[A-Za-z]{0,12}[^\x00-\x7f][A-Za-z\x80-\uffff]{0,12}")


def format_suffix(name: str) -> str:
    """The extension that names the format: `.csv` for data.CSV.gz."""
    return Path(name.lower().removesuffix(".gz")).suffix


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


def read_bytes(path: Path) -> bytes:
    """The file's content, unpacked if it is gzip."""
    name = str(path)
    try:
        check_size(name, path.stat().st_size, MAX_FILE_BYTES, "bytes")
        with path.open("rb") as file:
            data = file.read(-1 if path.is_file() else MAX_FILE_BYTES + 1)  # a pipe declares no size
    except OSError as error:
        raise DataError(f"Could not read {path}: {error.strerror}. Check the path.") from error
    check_size(name, len(data), MAX_FILE_BYTES, "bytes or more")
    return _gunzip(data, name) if data.startswith(b"\x1f\x8b") else data


def _gunzip(data: bytes, name: str) -> bytes:
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            unpacked = file.read(MAX_FILE_BYTES + 1)
    except EOFError as error:
        raise DataError(f"{name} is a gzip file that was cut off. Save or fetch it again.") from error
    except (OSError, zlib.error) as error:
        raise DataError(f"{name} is a damaged gzip file ({error}). Save or fetch it again.") from error
    check_size(name, len(unpacked), MAX_FILE_BYTES, "bytes or more once unpacked")
    return unpacked


def decode(data: bytes, name: str, encoding: str | None) -> tuple[str, str]:
    """The text, with every line ending as a line feed, and Python's name for its encoding."""
    if not encoding:
        detected = chardet.detect(data, max_bytes=len(data) + 1)
        if not (encoding := detected["encoding"]):
            raise DataError(
                f"{name} is a binary file ({detected['mime_type']}) that LIMEN does not read. "
                f"{SAVE_AS_TABLE}, and compress it only with gzip. If it is text, set `encoding`."
            )
    try:
        text = data.decode(encoding)
    except LookupError as error:
        raise ConfigError(
            f"Unknown encoding {encoding!r}. Set `encoding` to utf-8, utf-16 or cp1252."
        ) from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"{name}, line {line}: byte {data[error.start]:#04x} is not {encoding} text. "
            "Save the file as UTF-8, or set `encoding`."
        ) from error
    text = text.removeprefix("\ufeff").removesuffix("\x1a")  # a byte order mark, and DOS's end of file
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text, codecs.lookup(encoding).name


def encoding_notes(text: str, detected: str) -> list[str]:
    """A note on any encoding but UTF-8. It quotes words that depend on it, so that a wrong guess shows."""
    if detected in ("ascii", "utf-8", "utf-8-sig"):
        return []
    words = dict.fromkeys(repr(match[0]) for match in islice(_WORD_BEYOND_ASCII.finditer(text), 3))
    check = f" That gives {', '.join(words)}. If this looks wrong, set `encoding`." if words else ""
    return [f"Read as {detected}.{check}"]

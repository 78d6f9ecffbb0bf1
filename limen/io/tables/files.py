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

_UNPACK = "Unpack it first; only gzip is read as it is"
_CONVERT = "Save the data as CSV, TSV, JSON, JSON Lines, Parquet or xlsx"
_REFUSED = {
    rb"BZh\d1AY&SY": ("compressed with bzip2", _UNPACK),
    rb"\xfd7zXZ\x00": ("compressed with xz", _UNPACK),
    rb"\x28\xb5\x2f\xfd": ("compressed with Zstandard", _UNPACK),
    rb"7z\xbc\xaf\x27\x1c": ("a 7z archive", _UNPACK),
    rb"PK\x05\x06": ("an empty zip archive", _CONVERT),
    rb"Rar!\x1a\x07": ("a RAR archive", _UNPACK),
    rb"(?s:.){257}ustar(?:\x00|  \x00)": ("a tar archive", _UNPACK),
    rb"\x1f\x8b": ("compressed twice with gzip", "Unpack it once"),
    rb"\xd0\xcf\x11\xe0": ("an old or password-protected Office file", "Save it as plain xlsx or CSV"),
    rb"%PDF-": ("a PDF", _CONVERT),
    rb"RD[ABX][23]\n": ("an RData file", _CONVERT),
    rb"X\n\x00\x00\x00[\x02\x03]": ("an RDS file of R", _CONVERT),
    rb"SQLite format 3\x00": ("an SQLite database", _CONVERT),
    rb"ARROW1\x00|FEA1\x00|\xff\xff\xff\xff": ("an Arrow or Feather file", _CONVERT),
    rb"\x89HDF\r\n": ("an HDF5 file", _CONVERT),
    rb"\x93NUMPY": ("a NumPy array", _CONVERT),
    rb"\x80[\x02-\x05]": ("a Python pickle", _CONVERT),
    rb"\$FL[23]@": ("an SPSS file", _CONVERT),
    rb"<stata_dta>|[\x71-\x73][\x01\x02]\x01\x00": ("a Stata file", _CONVERT),
    rb"MATLAB \d\.\d MAT-file": ("a MATLAB file", _CONVERT),
    rb"version https://git-lfs": ("a Git LFS pointer, not the data", "Run `git lfs pull`"),
}
_WEB_PAGE = re.compile(r"\s*<(!doctype html|html[\s>]|table[\s>])", re.IGNORECASE)
_XML = re.compile(r"\s*(<\?xml\s|<!DOCTYPE\s|<([\w:.-]+)(\s[^<>]*)?>\s*<(?s:.*)</\2>\s*\Z)")

_WORD_BEYOND_ASCII = re.compile(r"[A-Za-z]{0,12}[^\x00-\x7f][A-Za-z\x80-\uffff]{0,12}")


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
    name = str(path)
    try:
        check_size(name, path.stat().st_size, MAX_FILE_BYTES, "bytes")
        with path.open("rb") as file:
            data = file.read(-1 if path.is_file() else MAX_FILE_BYTES + 1)  # a pipe declares no size
    except OSError as error:
        raise DataError(f"Could not read {path}: {error.strerror}. Check the path.") from error
    check_size(name, len(data), MAX_FILE_BYTES, "bytes or more")
    if data.startswith(b"\x1f\x8b"):
        data = _gunzip(data, name)
    for signature, (what, fix) in _REFUSED.items():
        if re.match(signature, data):
            raise refusal(name, what, fix)
    return data


def format_suffix(name: str) -> str:
    """The extension that names the format: `.csv` for data.CSV.gz."""
    return Path(name.lower().removesuffix(".gz")).suffix


def refuse_markup(text: str, name: str) -> None:
    """Such text would otherwise be read as a table of one odd column."""
    if _WEB_PAGE.match(text):
        raise refusal(name, "an HTML page", f"If it was downloaded, fetch the raw file. {_CONVERT}")
    if _XML.match(text) or (format_suffix(name) == ".xml" and text.lstrip().startswith("<")):
        raise refusal(name, "XML")
    if format_suffix(name) in (".yaml", ".yml") and re.search(r"^(- )?[\w\"']+:\s", text, re.MULTILINE):
        raise refusal(name, "YAML")


def refusal(name: str, what: str, fix: str = _CONVERT) -> DataError:
    return DataError(f"{name} is {what}, which LIMEN does not read. {fix}.")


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
    # chardet names no encoding for text that is full of control characters.
    found = encoding or chardet.detect(data, max_bytes=len(data) + 1)["encoding"] or "utf-8"
    try:
        text = data.decode(found)
    except LookupError as error:
        raise ConfigError(
            f"Unknown encoding {found!r}. Set `encoding` to utf-8, utf-16 or cp1252."
        ) from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"{name}, line {line}: byte {data[error.start]:#04x} is not {found} text. "
            "Save the file as UTF-8, or set `encoding`."
        ) from error
    text = text.removeprefix("\ufeff").removesuffix("\x1a")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n"), codecs.lookup(found).name


def encoding_notes(text: str, detected: str) -> list[str]:
    """Unless it is UTF-8. It shows words whose letters depend on the encoding, so a wrong one is plain."""
    if detected in ("ascii", "utf-8", "utf-8-sig"):
        return []
    words = dict.fromkeys(repr(match[0]) for match in islice(_WORD_BEYOND_ASCII.finditer(text), 3))
    check = f" That gives {', '.join(words)}. If this looks wrong, set `encoding`." if words else ""
    return [f"Read as {detected}.{check}"]

"""Bytes to text."""

from charset_normalizer import from_bytes

from limen.errors import ConfigError, DataError

# Single-byte code pages cannot be told apart reliably, so only the commonest is tried unasked.
_TRIED = ["utf_16", "utf_32", "utf_16_le", "utf_16_be", "cp1252"]


def decode(data: bytes, name: str, encoding: str | None) -> tuple[str, list[str]]:
    """The text, with every line ending as a line feed, and a note if its encoding was a guess."""
    notes = []
    if encoding is None and not _is_meant_as_utf8(data):
        match = from_bytes(data, cp_isolation=_TRIED, threshold=0.5).best()
        if match is None:
            raise DataError(
                f"{name} is not UTF-8, UTF-16 or Windows-1252 text. Save it as UTF-8, or set `encoding`."
            )
        encoding = match.encoding
        if encoding == "cp1252":
            notes.append("Read as Windows-1252, since it is not UTF-8; set `encoding` if letters look wrong.")
    try:
        text = data.decode(encoding or "utf-8")
    except LookupError as error:
        raise ConfigError(f"Unknown encoding {encoding!r}. Try utf-8, utf-16 or cp1252.") from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"{name}, line {line}: byte {data[error.start]:#04x} is not {encoding or 'UTF-8'} text. "
            "Save the file as UTF-8, or set `encoding`."
        ) from error
    text = text.removeprefix("\ufeff").removesuffix("\x1a")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n"), notes


def _is_meant_as_utf8(data: bytes) -> bool:
    """True for damaged UTF-8 as well, which must be refused and not read as another encoding."""
    if data.count(b"\0") > len(data) / 20:  # UTF-16 has one in nearly every Latin letter, digit and space
        return False
    text = data.decode("utf-8", "replace")
    damaged = text.count("\ufffd") - data.count("\ufffd".encode())
    return len(text) - len(text.encode("ascii", "ignore")) >= 2 * damaged

"""Bytes to text."""

import chardet

from limen.errors import ConfigError, DataError

# Single-byte code pages cannot be told apart reliably, so only the commonest is tried unasked.
_TRIED = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def decode(data: bytes, name: str, encoding: str | None) -> tuple[str, list[str]]:
    """The text, with every line ending as a line feed, and a note if its encoding was a guess."""
    found = encoding or chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_TRIED)["encoding"]
    try:
        text = data.decode(found or "utf-8")
    except LookupError as error:
        raise ConfigError(f"Unknown encoding {encoding!r}. Try utf-8, utf-16 or cp1252.") from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"{name}, line {line}: byte {data[error.start]:#04x} is not {found or 'UTF-8'} text. "
            "Save the file as UTF-8, or set `encoding`."
        ) from error
    is_guess = not encoding and found == "Windows-1252" and not text.isascii()
    note = "Read as Windows-1252, since it is not UTF-8; set `encoding` if letters look wrong."
    text = text.removeprefix("\ufeff").removesuffix("\x1a")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n"), [note] if is_guess else []

"""Bytes to text."""

import codecs
import re
from itertools import islice

import chardet

from limen.errors import ConfigError, DataError

_WORD_BEYOND_ASCII = re.compile(r"[A-Za-z]{0,12}[^\x00-\x7f][A-Za-z\x80-\uffff]{0,12}")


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

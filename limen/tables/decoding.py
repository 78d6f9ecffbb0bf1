"""Bytes to text."""

import re
from itertools import islice

import chardet

from limen.errors import ConfigError, DataError

# Single-byte code pages cannot be told apart reliably, so only the commonest is tried unasked.
_TRIED = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_ACCENTED_WORD = re.compile(r"[A-Za-z]{0,12}[^\x00-\x7f][A-Za-z\x80-\uffff]{0,12}")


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
    text = text.removeprefix("\ufeff").removesuffix("\x1a")
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    is_guess = not encoding and found == "Windows-1252" and not text.isascii()
    return text, [_guess_note(text)] if is_guess else []


def _guess_note(text: str) -> str:
    """Shows words whose letters depend on the guess, so that a wrong one is plain to see."""
    samples = dict.fromkeys(repr(match[0]) for match in islice(_ACCENTED_WORD.finditer(text), 3))
    return (
        f"Read as Windows-1252, since it is not valid UTF-8. That gives {', '.join(samples)}. If this looks "
        "wrong, set `encoding`; with utf-8, the error names the damaged line."
    )

"""Bytes to text."""

import codecs
import re
from itertools import islice

import chardet

from limen.errors import ConfigError, DataError

_ACCENTED_WORD = re.compile(r"[A-Za-z]{0,12}[^\x00-\x7f][A-Za-z\x80-\uffff]{0,12}")


def decode(data: bytes, name: str, encoding: str | None) -> tuple[str, list[str]]:
    """The text, with every line ending as a line feed, and a note if its encoding was a guess."""
    found = encoding or _likely_encoding(data)
    try:
        text = data.decode(found)
    except LookupError as error:
        raise ConfigError(f"Unknown encoding {encoding!r}. Try utf-8, utf-16 or cp1252.") from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"{name}, line {line}: byte {data[error.start]:#04x} is not {found} text. "
            "Save the file as UTF-8, or set `encoding`."
        ) from error
    text = text.removeprefix("\ufeff").removesuffix("\x1a")
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    is_guess = not encoding and found == "Windows-1252" and not text.isascii()
    return text, [_guess_note(text)] if is_guess else []


def _likely_encoding(data: bytes) -> str:
    """Single-byte code pages cannot be told apart reliably, so only the commonest is tried unasked."""
    start = data[:8192]
    if b"\0" in start or start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        # No option of chardet 7 is used, since lm-eval cannot be installed beside that version.
        wide = (chardet.detect(start)["encoding"] or "").upper()
        if wide.startswith(("UTF-16", "UTF-32")):
            return wide
    try:
        data.decode("utf-8")
    except UnicodeDecodeError:
        return "UTF-8" if b"\0" in start or start.startswith(codecs.BOM_UTF8) else "Windows-1252"
    return "UTF-8"


def _guess_note(text: str) -> str:
    """Shows words whose letters depend on the guess, so that a wrong one is plain to see."""
    samples = dict.fromkeys(repr(match[0]) for match in islice(_ACCENTED_WORD.finditer(text), 3))
    return (
        f"Read as Windows-1252, since it is not valid UTF-8. That gives {', '.join(samples)}. If this looks "
        "wrong, set `encoding`; with utf-8, the error names the damaged line."
    )

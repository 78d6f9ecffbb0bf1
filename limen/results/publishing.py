"""Results and locks get published, so local paths and quotations of the data are taken out of them."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, cast

from limen._util.storage import digest
from limen.results.sealing import Record

LEVEL = "level"  # with a number, what features.parquet calls a value of a text column
_MESSAGES = ("notes", "leak_warnings", "error")
_ROOT = re.compile(r"(?<![\w.…~*)\]}>-])(~|[A-Za-z]:)?[/\\]")
_FOLDER = re.compile(r"[^/\\\n]+[/\\]+")
_PLAIN_FOLDERS = re.compile(r"""(?:[^/\\\s'",]+[/\\]+)*""")
# As `repr` writes it. One that a message cut short has no closing quote, and runs on to the next that does.
_QUOTED = re.compile(r"""(?<![\w'"])(['"])((?:\\.|[^\\])*?)(?:(?<! )\1(?![\w'"])|\\?\Z)""", re.DOTALL)


def without_paths(text: str) -> str:
    """Each absolute path is cut to its last part: …/data.csv.

    The file system tells a path from other text with slashes, and where one with spaces ends.
    """
    position = 0
    while root := _ROOT.search(text, position):
        start, end = root.span()
        while (folder := _FOLDER.match(text, end)) and _is_folder(text[start : folder.end()]):
            end = folder.end()
        if end > root.end() or root[1] == "~":
            missing = cast(re.Match[str], _PLAIN_FOLDERS.match(text, end))
            text, end = f"{text[:start]}…/{text[missing.end() :]}", start + 2
        position = end
    return text


def _is_folder(path: str) -> bool:
    return os.path.isdir(os.path.expanduser(path))  # noqa: PTH111, PTH112 (these never raise)


def public_name(text: str, locked: Collection[str] = ()) -> str:
    """Without paths, and then with a hash that keeps it apart from its namesakes in other folders.

    `locked` are the texts of a lock, whose spelling holds on any machine.
    """
    if "/" not in text.replace("\\", "/") or text in locked:
        return text
    mark, bare = f" ({digest(text)[:8]})", without_paths(text)
    return next((each for each in locked if each.endswith(mark)), text if bare == text else bare + mark)


def map_texts(change: Callable[[str], str], value: Any) -> Any:
    """JSON data with each of its texts changed, keys included."""
    if isinstance(value, Mapping):
        return {map_texts(change, key): map_texts(change, each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [map_texts(change, each) for each in value]
    return change(value) if isinstance(value, str) else value


def names_in(value: Any) -> Iterator[str]:
    """Every text of JSON data but its messages."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        for key, each in value.items():
            yield from () if key in _MESSAGES else names_in([key, each])
    elif isinstance(value, list | tuple):
        for each in value:
            yield from names_in(each)


def public_message(message: str, names: Collection[str] = ()) -> str:
    """Messages quote both names and cells. Any quotation that is none of `names` is taken for a cell."""

    def quotation(match: re.Match[str]) -> str:
        is_harmless = match[2] in names or re.fullmatch(rf"\W*|{LEVEL} \d+", match[2])
        return match[0] if is_harmless else "'…'"

    return _QUOTED.sub(quotation, without_paths(message))


def published(record: Record) -> Record:
    """Results or a lock, fit to share. The plan in them is so already, and has a digest that must hold."""
    public = {key: value for key, value in record.items() if key != "examples"}
    names = set(names_in(public))

    def clean(key: str, value: Any) -> Any:
        if key in _MESSAGES:
            return map_texts(lambda message: public_message(message, names), value)
        if key == "command":
            return map_texts(without_paths, value)
        if isinstance(value, Mapping):
            return {map_texts(public_name, inner): clean(inner, each) for inner, each in value.items()}
        if isinstance(value, list | tuple):
            return [clean(key, each) for each in value]
        return map_texts(public_name, value)

    return cast(
        Record,
        {key: value if key in ("config", "plan") else clean(key, value) for key, value in public.items()},
    )

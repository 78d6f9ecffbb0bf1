"""The data files that a user's code reads, such as a probe's weights."""

import ast
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

_Stamp = tuple[int, int, int] | None
_OUTSIDE_USERS_CODE = (f"{Path(__file__).parent}{os.sep}", "<frozen importlib")
_read: dict[str, dict[Path, _Stamp]] = {}  # by source file: its data files, as they were when first met
_spelt: dict[str, set[str]] = {}  # by source file: the texts in it, any of which may be a path
_written: defaultdict[str, set[Path]] = defaultdict(set)


def watch(sources: Mapping[Path, str], folder: Path) -> None:
    """From now on, note the files that this code opens. Those that it names count at once."""
    _listen()
    for file, source in sources.items():
        if str(file) not in _read:
            texts = _spelt[str(file)] = _constants(source)
            _read[str(file)] = {path: _stamp(path) for path in _named_by(texts, [folder, file.parent])}


def forget(sources: Iterable[Path]) -> None:
    for file in sources:
        _read.pop(str(file), None)
        _written.pop(str(file), None)


def have_changed(sources: Iterable[Path]) -> bool:
    return any(_stamp(path) != stamp for path, stamp in _inputs(list(sources)).items())


def files_used(sources: Iterable[Path], arguments: Any, folder: Path) -> set[str]:
    """By their paths from `folder`: those below it that the code reads, and any whose path is spelt out."""
    sources, home = list(sources), _absolute(folder)
    below = filter(None, (_from_folder(path, folder) for path in _inputs(sources)))
    used = {path.as_posix() for path in below if _is_data(path) and (home / path).is_file()}
    # A log is no input, and nor is a folder that holds a log or the study.
    ruled_out = [home, *(path for file in sources for path in _written[str(file)])]
    spelt = (text for file in sources for text in _spelt.get(str(file), ()))
    elsewhere = [text for text in spelt if _is_file_outside(_absolute(folder / text), folder)]
    for text in (*_texts(arguments), *elsewhere):
        path = _absolute(folder / text)
        if _stamp(path) and not any(each.is_relative_to(path) for each in ruled_out):
            used.add(path.relative_to(home).as_posix() if path.is_relative_to(home) else text)
    return used


def _inputs(sources: list[Path]) -> dict[Path, _Stamp]:
    outputs = set(map(_absolute, sources)).union(*(_written[str(file)] for file in sources))
    read = (pair for file in sources for pair in list(_read.get(str(file), {}).items()))
    return {path: stamp for path, stamp in read if path not in outputs}


def _is_file_outside(path: Path, folder: Path) -> bool:
    """The system's own files, as in /proc, state no size and change from one reading to the next."""
    stamp = _stamp(path)
    return bool(stamp and stamp[0] and path.is_file()) and _from_folder(path, folder) is None


def _is_data(path: Path) -> bool:
    return not any(part.startswith(".") or part in ("site-packages", "__pycache__") for part in path.parts)


@cache
def _listen() -> None:
    sys.addaudithook(_note_opening)


def _note_opening(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or isinstance(arguments[0], int):
        return
    frame: FrameType | None = sys._getframe().f_back
    while frame and not (source := frame.f_code.co_filename).startswith(_OUTSIDE_USERS_CODE):
        if source in _read:
            path = _absolute(Path(os.fsdecode(arguments[0])))
            if arguments[2] & (os.O_WRONLY | os.O_CREAT):
                _written[source].add(path)
            else:
                _read[source].setdefault(path, _stamp(path))
            return
        frame = frame.f_back


def _constants(source: str) -> set[str]:
    try:
        statements = ast.parse(source).body
    except SyntaxError:
        return set()
    imported = [
        each for each in statements if not (isinstance(each, ast.If) and "__main__" in ast.dump(each.test))
    ]
    constants = (node for each in imported for node in ast.walk(each) if isinstance(node, ast.Constant))
    return {node.value for node in constants if isinstance(node.value, str)}


def _named_by(texts: set[str], bases: list[Path]) -> Iterator[Path]:
    """Compiled readers, such as those of safetensors and Parquet, open files without telling Python."""
    named = [base / text for base in bases for text in texts]
    folders = {*bases, *(path for path in named if _stamp(path) and path.is_dir())}
    paths = (each / text for each in folders for text in texts)
    yield from (_absolute(path) for path in paths if _stamp(path) and path.is_file())


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(each)


def _absolute(path: Path) -> Path:
    """Links stay as they are, so that a linked file or folder still lies beside the study."""
    return Path(os.path.normpath(path.absolute()))


def _from_folder(path: Path, folder: Path) -> Path | None:
    homes = (_absolute(folder), folder.resolve())
    return next((path.relative_to(home) for home in homes if path.is_relative_to(home)), None)


def _stamp(path: Path) -> _Stamp:
    with suppress(OSError, ValueError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None

"""Users' own metrics, graders and learners, which a study names by `_target_`.

In order: which of them a command may run, loading one, and what a lock freezes of it, which is its source and
the data files that it reads.
"""

import ast
import importlib
import inspect
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from types import FrameType
from typing import Any, Literal

from limen._util.storage import digest
from limen.errors import ConfigError

# Not a context variable, which the threads that fit a learner would not see. Outside a command, as in
# `load_family`, the caller has named the code.
_permissions: list["Permission"] = []

_imported: dict[str, tuple[Path, dict[Path, str]]] = {}  # by package: its folder and sources at the time
_added_paths: set[str] = set()

_Stamp = tuple[int, int, int] | None
_OUTSIDE_USERS_CODE = (f"{Path(__file__).parents[1]}{os.sep}", "<frozen importlib")
_read: dict[str, dict[Path, _Stamp]] = {}  # by source file: its data files, as they were when first met
_spelt: dict[str, set[str]] = {}  # by source file: the texts in it, any of which may be a path
_written: defaultdict[str, set[Path]] = defaultdict(set)


@dataclass(frozen=True)
class Permission:
    """What code a command may run, besides scikit-learn's estimators."""

    folder: Path  # of the study or the run
    scope: Literal["none", "beside", "any"]
    skipped: set[str] = field(default_factory=set)


@contextmanager
def permitting(permission: Permission) -> Iterator[Permission]:
    _permissions.append(permission)
    try:
        yield permission
    finally:
        _permissions.remove(permission)


def looking_at(folder: Path, trust_code: bool) -> AbstractContextManager[Permission]:
    """For a command that only looks at a study or a run, which may be someone else's."""
    return permitting(Permission(folder.absolute(), "any" if trust_code else "none"))


def may_run_code() -> bool:
    return not _permissions or _permissions[-1].scope != "none"


def skips(target: str) -> bool:
    """Whether this command must do without the target. If so, that is noted for it to say."""
    if may_run_code() or _is_estimator(target):
        return False
    _permissions[-1].skipped.add(target)
    return True


def _is_estimator(target: str) -> bool:
    """The name is checked first, since importing any other module would run it."""
    if not target.startswith("sklearn."):
        return False
    from sklearn.base import BaseEstimator

    found = _import(target)
    return isinstance(found, type) and issubclass(found, BaseEstimator)


def _require_permission(target: str, is_beside: bool) -> None:
    scope = _permissions[-1].scope if _permissions else "any"
    if not (scope == "any" or (scope == "beside" and is_beside) or _is_estimator(target)):
        raise ConfigError(
            f"_target_ {target!r} is neither in a module beside the study nor a scikit-learn estimator. "
            "Check its name, or add --trust-code (in Python, trust_code=True) to let it run."
        )


def load_target(spec: Mapping[str, Any], folder: Path | None = None) -> Callable[..., Any]:
    """A function with the spec's other keys bound, or an instance of a class built from them."""
    target = spec["_target_"]
    if skips(target):
        return partial(_refuse_call, target)
    found = locate(target, folder)
    # Arguments stay plain data: `instantiate` would interpolate any `${…}` in them.
    arguments = {key: value for key, value in spec.items() if key not in ("_target_", "_partial_")}
    if not callable(found):
        raise ConfigError(f"_target_ {target!r} is a {type(found).__name__}. Name a function or a class.")
    try:
        if isinstance(found, type):
            return found(**arguments)
        if arguments:
            inspect.signature(found).bind_partial(**arguments)
    except TypeError as error:
        raise ConfigError(f"_target_ {target!r} refused its arguments: {error}. Check the keys.") from error
    return partial(found, **arguments)


def _refuse_call(target: str, *_: Any) -> None:
    raise ConfigError(f"This needs to run {target}. Read that code, and add --trust-code if you trust it.")


def locate(target: str, folder: Path | None = None) -> Any:
    """Import the target, if the command may, from the files that lie beside the study now."""
    folder = folder or (_permissions[-1].folder if _permissions else None)
    sources = _sources(_code_beside(target, folder), folder) if folder and may_run_code() else {}
    _require_permission(target, is_beside=bool(sources))
    if folder and sources:
        _forget_other_versions(folder, sources)
        _watch(sources, folder)
    found = _import(target)
    package = target.partition(".")[0]
    if folder and sources and not _lies_in(sys.modules[package], [folder]):
        raise ConfigError(f"The module {package!r} beside the study has an installed namesake. Rename yours.")
    return found


def _import(target: str) -> Any:
    from hydra.utils import get_object

    try:
        return get_object(target)
    except (ImportError, ValueError) as error:
        raise ConfigError(
            f"Could not import _target_ {target!r}: {error.__cause__ or error}. "
            "Write it as module.name, with the module beside the study file or installed."
        ) from error


def _forget_other_versions(folder: Path, sources: dict[Path, str]) -> None:
    """In a notebook, Python would keep running a module after its files changed, or another study's."""
    folders = {folder, *(home for home, _ in _imported.values())}
    sys.path[:] = [entry for entry in sys.path if entry not in _added_paths]
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
        _added_paths.add(str(folder))
    packages = {file.relative_to(folder).parts[0].removesuffix(".py") for file in sources}
    has_new_data = _have_changed(sources)
    for package in packages:
        is_outdated = has_new_data or _imported.get(package) != (folder, sources)
        if is_outdated and _lies_in(sys.modules.get(package), folders):
            _forget(sources)
            for name in [name for name in sys.modules if name.partition(".")[0] == package]:
                del sys.modules[name]
        _imported[package] = folder, sources
    importlib.invalidate_caches()


def _lies_in(module: Any, folders: Iterable[Path]) -> bool:
    places = [*getattr(module, "__path__", []), getattr(module, "__file__", None)]
    parents = {Path(place).parent.resolve() for place in places if place}
    return any(folder.resolve() in parents for folder in folders)


def target_digest(spec: Mapping[str, Any], folder: Path, *, hidden: bool = False) -> str | None:
    """Of the target's module and the code beside the study that it imports. None if it is out of reach."""
    target = spec["_target_"]
    if not (files := _code_beside(target, folder, hidden)):
        if skips(target):  # only importing it would tell where it is
            return None
        home = getattr(inspect.getmodule(locate(target, folder)), "__file__", None) or ""
        files = [Path(home)] * home.endswith(".py")
    return digest(sorted((file.name, source) for file, source in _sources(files, folder, hidden).items()))


def _sources(pending: list[Path], folder: Path, hidden: bool = False) -> dict[Path, str]:
    sources: dict[Path, str] = {}
    while pending:
        if (file := pending.pop()) not in sources:
            sources[file] = file.read_text("utf-8-sig", "replace")
            pending += [
                each for name in _imports(sources[file]) for each in _code_beside(name, folder, hidden)
            ]
    return sources


def _code_beside(module: str, folder: Path, hidden: bool = False) -> list[Path]:
    package = module.partition(".")[0]
    if package in ("", "limen"):
        return []
    files = [*folder.glob(f"{package}.py"), *(folder / package).rglob("*.py")]
    return [file for file in files if hidden or "/." not in file.relative_to(folder).as_posix()]


def _imports(source: str) -> Iterator[str]:
    with suppress(SyntaxError):  # a file that cannot be parsed cannot import anything either
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module or ""


def target_files(spec: Mapping[str, Any], folder: Path) -> set[str]:
    """The data files that the target's code has read or names, and those that its arguments name."""
    arguments = [value for key, value in spec.items() if key not in ("_target_", "name")]
    sources = _sources(_code_beside(spec["_target_"], folder), folder)
    if not may_run_code():  # what it names is known without running it
        _watch(sources, folder)
    return _files_used(sources, arguments, folder)


def _watch(sources: Mapping[Path, str], folder: Path) -> None:
    """From now on, note the files that this code opens. Those that it names count at once."""
    _listen()
    for file, source in sources.items():
        if str(file) not in _read:
            texts = _spelt[str(file)] = _constants(source)
            _read[str(file)] = {path: _stamp(path) for path in _named_by(texts, [folder, file.parent])}


def _forget(sources: Iterable[Path]) -> None:
    for file in sources:
        _read.pop(str(file), None)
        _written.pop(str(file), None)


def _have_changed(sources: Iterable[Path]) -> bool:
    return any(_stamp(path) != stamp for path, stamp in _inputs(list(sources)).items())


def _files_used(sources: Iterable[Path], arguments: Any, folder: Path) -> set[str]:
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

"""Users' own metrics, graders and learners, named by Hydra's `_target_`."""

import ast
import importlib
import inspect
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from limen import plugin_files
from limen.errors import ConfigError
from limen.storage import digest

_imported: dict[str, tuple[Path, dict[Path, str]]] = {}  # by package: its folder and sources at the time
_added_paths: set[str] = set()


def locate(target: str, folder: Path | None = None) -> Any:
    from hydra.utils import get_object

    sources = _sources(_code_beside(target, folder), folder) if folder else {}
    if folder and sources:
        _forget_other_versions(folder, sources)
        plugin_files.watch(sources, folder)
    try:
        found = get_object(target)
    except (ImportError, ValueError) as error:
        raise ConfigError(
            f"Could not import _target_ {target!r}: {error.__cause__ or error}. "
            "Write it as module.name, with the module beside the study file or installed."
        ) from error
    package = target.partition(".")[0]
    if folder and sources and not _lies_in(sys.modules[package], [folder]):
        raise ConfigError(f"The module {package!r} beside the study has an installed namesake. Rename yours.")
    return found


def _forget_other_versions(folder: Path, sources: dict[Path, str]) -> None:
    """In a notebook, Python would keep running a module after its files changed, or another study's."""
    folders = {folder, *(home for home, _ in _imported.values())}
    sys.path[:] = [entry for entry in sys.path if entry not in _added_paths]
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
        _added_paths.add(str(folder))
    packages = {file.relative_to(folder).parts[0].removesuffix(".py") for file in sources}
    has_new_data = plugin_files.have_changed(sources)
    for package in packages:
        is_outdated = has_new_data or _imported.get(package) != (folder, sources)
        if is_outdated and _lies_in(sys.modules.get(package), folders):
            plugin_files.forget(sources)
            for name in [name for name in sys.modules if name.partition(".")[0] == package]:
                del sys.modules[name]
        _imported[package] = folder, sources
    importlib.invalidate_caches()


def _lies_in(module: Any, folders: Iterable[Path]) -> bool:
    places = [*getattr(module, "__path__", []), getattr(module, "__file__", None)]
    parents = {Path(place).parent.resolve() for place in places if place}
    return any(folder.resolve() in parents for folder in folders)


def load_target(spec: Mapping[str, Any], folder: Path | None = None) -> Callable[..., Any]:
    """A function with the spec's other keys bound, or an instance of a class built from them."""
    target = spec["_target_"]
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


def target_digest(spec: Mapping[str, Any], folder: Path, *, hidden: bool = False) -> str:
    """Digest of the target's module and of the code beside the study that it imports."""
    target = spec["_target_"]
    home = getattr(inspect.getmodule(locate(target, folder)), "__file__", None) or ""
    sources = _sources(
        _code_beside(target, folder, hidden) or [Path(home)] * home.endswith(".py"), folder, hidden
    )
    return digest(sorted((file.name, source) for file, source in sources.items()))


def target_files(spec: Mapping[str, Any], folder: Path) -> set[str]:
    """The data files that the target's code has read or names, and those that its arguments name."""
    arguments = [value for key, value in spec.items() if key not in ("_target_", "name")]
    return plugin_files.files_used(
        _sources(_code_beside(spec["_target_"], folder), folder), arguments, folder
    )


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

"""Users' own metrics, graders and learners, named by Hydra's `_target_`."""

import ast
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from limen.errors import ConfigError
from limen.storage import digest


def locate(target: str, folder: Path | None = None) -> Any:
    from hydra.utils import get_object

    if folder is not None and str(folder) not in sys.path:
        sys.path.append(str(folder))
    try:
        return get_object(target)
    except (ImportError, ValueError) as error:
        raise ConfigError(
            f"Could not import _target_ {target!r}: {error.__cause__ or error}. "
            "Write it as module.name, with the module beside the study file or installed."
        ) from error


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


def target_digest(spec: Mapping[str, Any], folder: Path) -> str:
    """Digest of the target's module and of the code beside the study that it imports."""
    target = spec["_target_"]
    home = getattr(inspect.getmodule(locate(target, folder)), "__file__", None) or ""
    pending = _code_beside(target, folder) or [Path(home)] * home.endswith(".py")
    sources: dict[Path, str] = {}
    while pending:
        if (file := pending.pop()) not in sources:
            sources[file] = file.read_text("utf-8-sig", "replace")
            pending += [each for name in _imports(sources[file]) for each in _code_beside(name, folder)]
    return digest(sorted((file.name, source) for file, source in sources.items()))


def _code_beside(module: str, folder: Path) -> list[Path]:
    package = module.partition(".")[0]
    if package in ("", "limen"):
        return []
    return [*folder.glob(f"{package}.py"), *(folder / package).rglob("*.py")]


def _imports(source: str) -> Iterator[str]:
    with suppress(SyntaxError):  # a file that cannot be parsed cannot import anything either
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module or ""

"""Users' own metrics, graders and learners, named by Hydra's `_target_`."""

import inspect
import sys
from collections.abc import Callable, Mapping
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
        if inspect.isclass(found):
            return found(**arguments)
        if arguments:
            inspect.signature(found).bind_partial(**arguments)
    except TypeError as error:
        raise ConfigError(f"_target_ {target!r} refused its arguments: {error}. Check the keys.") from error
    return partial(found, **arguments)


def target_digest(spec: Mapping[str, Any], folder: Path | None = None) -> str:
    """Digest of the target's module and of the modules beside the study that it imports."""
    target = spec["_target_"]
    pending = [inspect.getmodule(locate(target, folder)), sys.modules.get(target.rpartition(".")[0])]
    sources: dict[str, str] = {}
    while pending:
        module = pending.pop()
        if module is None or module.__name__ in sources:
            continue
        file = getattr(module, "__file__", None) or ""
        sources[module.__name__] = Path(file).read_text("utf-8", "replace") if file.endswith(".py") else ""
        imported = (inspect.getmodule(value) for value in list(vars(module).values()))
        pending.extend(other for other in imported if _is_beside(other, folder))
    return digest(sources)


def _is_beside(module: Any, folder: Path | None) -> bool:
    """Whether the module was imported from `folder` itself, not from an environment kept below it."""
    file = getattr(module, "__file__", None)
    if folder is None or file is None:
        return False
    package = module.__name__.partition(".")[0]
    inside = Path(file) == folder / f"{package}.py" or Path(file).is_relative_to(folder / package)
    return inside and package != "limen"

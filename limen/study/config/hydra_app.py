"""A private Hydra instance, so that a caller's own Hydra application is left alone.

Only this module imports Hydra's internals. Its public `compose` launches nothing, and its `main` takes over
the process.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from omegaconf.errors import OmegaConfBaseException

from limen.errors import ConfigError
from limen.study.config.files import config_folders


def hydra_app(study_folder: Path, content: dict[str, Any]) -> Hydra:
    """Hydra over the config groups, with `content` standing in for the study in conf/limen.yaml."""
    if not version.VersionBase.instance().getbase():
        version.setbase("1.3")
    ConfigStore.instance().store(group="limen_study", name="current", node=content, package="_global_")
    *own, built_in = config_folders(study_folder)
    search_path = create_config_search_path(f"file://{built_in}")
    for folder in reversed(own):
        search_path.prepend("study", f"file://{folder}")
    return Hydra("limen", ConfigLoaderImpl(search_path))


def sweep_points(overrides: list[Override]) -> list[list[str]]:
    """Every combination of the overrides' values, each as a list of single-valued overrides."""
    [points] = BasicSweeper.split_arguments(overrides, None)
    return points


def as_text(value: Any) -> Any:
    """Escape every `${`, so that resolving the config gives the user's text back unchanged."""
    if isinstance(value, dict):
        return {key: as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_text(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


@contextmanager
def hydra_errors(source: str) -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        message = str(error).partition("Config search path:")[0].strip()
        if isinstance(cause := error.__cause__, IndexError) and str(cause).splitlines()[0] not in message:
            message += ": the list has no such entry. Entries are counted from 0."
        if "submitit" in message:
            message += "\nThe submitit launchers come with LIMEN's `slurm` extra."
        raise ConfigError(f"{source}: {message}") from error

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
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from limen.errors import ConfigError
from limen.study.config.files import config_folders

# Each imports, calls or writes to what it names, or sets up the workers.
_CODE_KEYS = ("callbacks", "searchpath", "job.env_set", "sweeper.params", "output_subdir")
_NO_LOGGING = {"version": 1, "root": None, "disable_existing_loggers": False}
_PLUGINS = {
    "sweeper": ("hydra._internal.core_plugins.basic_sweeper.BasicSweeper",),
    "launcher": (
        "hydra._internal.core_plugins.basic_launcher.BasicLauncher",
        "hydra_plugins.hydra_joblib_launcher.joblib_launcher.JoblibLauncher",
        "hydra_plugins.hydra_submitit_launcher.submitit_launcher.LocalLauncher",
        "hydra_plugins.hydra_submitit_launcher.submitit_launcher.SlurmLauncher",
    ),
}


class _Loader(ConfigLoaderImpl):
    def _process_config_searchpath(self, *_: Any, **__: Any) -> None:
        """Hydra would import each `pkg://` of hydra.searchpath, before the key could be refused."""


def hydra_app(study_folder: Path, content: dict[str, Any]) -> Hydra:
    """Hydra over the config groups, with `content` standing in for the study in conf/limen.yaml."""
    if not version.VersionBase.instance().getbase():
        version.setbase("1.3")
    ConfigStore.instance().store(group="limen_study", name="current", node=content, package="_global_")
    *own, built_in = config_folders(study_folder)
    search_path = create_config_search_path(f"file://{built_in}")
    for folder in reversed(own):
        search_path.prepend("study", f"file://{folder}")
    return Hydra("limen", _Loader(search_path))


def launcher_commands(config: DictConfig, source: str) -> tuple[str, ...]:
    """Refuses the keys that call code, and returns the launcher's that can hold shell commands.

    `config` is composed, since a preset or an override can set any key that the study file can.
    """
    hydra: Any = OmegaConf.to_container(config.hydra)
    refused = [key for key in _CODE_KEYS if OmegaConf.select(config.hydra, key)]
    refused += [key for key in ("job_logging", "hydra_logging") if hydra[key] not in (_NO_LOGGING, None)]
    for kind, plugins in _PLUGINS.items():
        settings = dict(hydra[kind]) if isinstance(hydra[kind], dict) else {}
        if settings.pop("_target_", None) not in plugins or "_target_" in str(settings):
            refused.append(f"{kind}._target_")
    if refused:
        raise ConfigError(
            f"{source} sets hydra.{refused[0]}, by which Hydra could run code or write files. Remove it. "
            "A study may choose and set up the launcher basic, joblib, submitit_local or submitit_slurm."
        )
    return tuple(
        f"hydra.launcher.{key}"
        for key, value in hydra["launcher"].items()
        if value and (key in ("setup", "python") or not _is_plain(value, hydra["job"]["name"]))
    )


def _is_plain(value: Any, job_name: str) -> bool:
    """A line break would end a comment of Slurm's script, and an interpolation could bring one in."""
    text = str(value).replace("${hydra.job.name}", job_name).replace("${hydra.sweep.dir}", "")
    return not isinstance(value, dict | list) and "${" not in text and text.isprintable()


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

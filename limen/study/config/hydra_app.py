"""What LIMEN asks of Hydra: composing configs, choosing a launcher, and parsing overrides and sweeps.

Only this module imports Hydra's internals. Its public `compose` and `main` use one global instance, which
would disturb a caller's own Hydra application.
"""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from limen.errors import ConfigError
from limen.study.config.files import config_folders
from limen.study.config.schema import GRID_KEYS, LOCATION_KEYS, MAX_SWEEP, RUNTIME_KEYS

# Each imports, calls or writes to what it names, or sets up the workers.
_CODE_KEYS = ("callbacks", "searchpath", "job.env_set", "sweeper.params", "output_subdir")
_NO_LOGGING = {"version": 1, "root": None, "disable_existing_loggers": False}
_SWEEPER = "hydra._internal.core_plugins.basic_sweeper.BasicSweeper"
_LAUNCHERS = {
    "hydra._internal.core_plugins.basic_launcher.BasicLauncher": "basic",
    "hydra_plugins.hydra_joblib_launcher.joblib_launcher.JoblibLauncher": "joblib",
    "hydra_plugins.hydra_submitit_launcher.submitit_launcher.LocalLauncher": "submitit_local",
    "hydra_plugins.hydra_submitit_launcher.submitit_launcher.SlurmLauncher": "submitit_slurm",
}
MULTIRUN_FLAGS = ("-m", "--multirun")


class _Loader(ConfigLoaderImpl):
    def _process_config_searchpath(self, *_: Any, **__: Any) -> None:
        """Hydra would import each `pkg://` of hydra.searchpath, before the key could be refused."""


def compose(study_folder: Path, content: dict[str, Any], overrides: Sequence[str]) -> DictConfig:
    """conf/limen.yaml over the config groups, with `content` in the place of the study."""
    if not version.VersionBase.instance().getbase():
        version.setbase("1.3")
    ConfigStore.instance().store(group="limen_study", name="current", node=content, package="_global_")
    *own, built_in = config_folders(study_folder)
    search_path = create_config_search_path(f"file://{built_in}")
    for folder in reversed(own):
        search_path.prepend("study", f"file://{folder}")
    return Hydra("limen", _Loader(search_path)).compose_config("limen", list(overrides), RunMode.RUN)


def as_text(value: Any) -> Any:
    """Escape every `${`, so that resolving the config gives the user's text back unchanged."""
    if isinstance(value, dict):
        return {key: as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_text(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


@contextmanager
def hydra_errors(source: str) -> Iterator[None]:
    """Turns Hydra's errors into LIMEN's, about the file `source`."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        message = str(error).partition("Config search path:")[0].strip()
        if isinstance(error.__cause__, IndexError):
            message += ": the list has no such entry. Entries are counted from 0."
        if isinstance(error, MissingConfigException) and "submitit" in (error.missing_cfg_file or ""):
            message += "\nThe submitit launchers come with LIMEN's `slurm` extra."
        raise ConfigError(f"{source}: {message}") from error


@dataclass(frozen=True)
class Launcher:
    """Where a study's cells run."""

    name: str = "basic"
    commands: tuple[str, ...] = ()  # the keys that can hold shell commands
    composed: Any = field(default=None, repr=False)  # the config that chose it

    @property
    def is_remote(self) -> bool:
        """Whether cells run on other machines than this one."""
        return self.name == "submitit_slurm"

    def settings(self, jobs_folder: Path) -> dict[str, Any]:
        """Those of hydra.launcher. This resolves their interpolations, so `commands` must be trusted."""
        config = OmegaConf.merge(self.composed, {"hydra": {"sweep": {"dir": as_text(str(jobs_folder))}}})
        settings: Any = OmegaConf.to_container(config.hydra.launcher, resolve=True)
        return {key: value for key, value in settings.items() if key != "_target_"}


def launcher_of(composed: DictConfig, source: str) -> Launcher:
    """Refuses the keys that call code, once composed: a preset or an override can set any that a file can."""
    hydra: Any = OmegaConf.to_container(composed.hydra)
    refused = [key for key in _CODE_KEYS if OmegaConf.select(composed.hydra, key)]
    refused += [key for key in ("job_logging", "hydra_logging") if hydra[key] not in (_NO_LOGGING, None)]
    for kind, plugins in (("sweeper", [_SWEEPER]), ("launcher", list(_LAUNCHERS))):
        settings = dict(hydra[kind]) if isinstance(hydra[kind], dict) else {}
        if settings.pop("_target_", None) not in plugins or "_target_" in str(settings):
            refused.append(f"{kind}._target_")
    if refused:
        raise ConfigError(
            f"{source} sets hydra.{refused[0]}, by which Hydra could run code or write files. Remove it. "
            "A study may choose and set up the launcher basic, joblib, submitit_local or submitit_slurm."
        )
    commands = tuple(
        f"hydra.launcher.{key}"
        for key, value in hydra["launcher"].items()
        if value and (key in ("setup", "python") or not _is_plain(value, hydra["job"]["name"]))
    )
    return Launcher(_LAUNCHERS[hydra["launcher"]["_target_"]], commands, composed)


def _is_plain(value: Any, job_name: str) -> bool:
    """A line break would end a comment of Slurm's script, and an interpolation could bring one in."""
    text = str(value).replace("${hydra.job.name}", job_name).replace("${hydra.sweep.dir}", "")
    return not isinstance(value, dict | list) and "${" not in text and text.isprintable()


@dataclass(frozen=True)
class Overrides:
    """A command line's `key=value` arguments, by who reads them."""

    verbatim: dict[str, str | None]  # paths and prose, in which commas and `${` are no syntax
    hydra: list[str]
    points: list[list[str]]  # one list of overrides per point of the sweep
    swept: list[str]  # keys that take several values


def parse_overrides(texts: Sequence[str]) -> Overrides:
    verbatim: dict[str, str | None] = {}
    hydra, parsed = [], []
    for text in texts:
        key, value = key_of(text), text.partition("=")[2]
        if text in MULTIRUN_FLAGS:
            continue
        if "=" not in text and not text.startswith("~"):
            raise ConfigError(f"{text!r} is not an override. Write key=value, such as evaluation.alpha=0.01.")
        if key in (*LOCATION_KEYS, "name", "question"):
            quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
            verbatim[key] = value[1:-1] if quoted else None if value in ("null", "") else value
        elif key.startswith(("hydra/", "hydra.")):
            hydra.append(text)
        else:
            parsed.append(_parse(text))
    swept = [each.key_or_group for each in parsed if each.is_sweep_override()]
    whole_run = (*RUNTIME_KEYS, "confirmation")
    if fixed := [key for key in swept if key.partition(".")[0] in whole_run or key.endswith(".server")]:
        raise ConfigError(f"{fixed[0]} holds for a whole run and cannot be swept. Give it one value.")
    last_by_key = {each.key_or_group: each for each in parsed}
    if math.prod(map(_count_values, last_by_key.values())) > MAX_SWEEP:
        raise ConfigError(
            f"The sweep over {', '.join(swept)} has more than {MAX_SWEEP:,} combinations. Sweep fewer values."
        )
    deletions = [str(each.input_line) for each in parsed if each.is_delete()]
    try:
        [points] = BasicSweeper.split_arguments([each for each in parsed if not each.is_delete()], None)
    except HydraException as error:
        raise ConfigError(f"{error}. List the values, or use range().") from error
    return Overrides(verbatim, hydra, [[*point, *deletions] for point in points], swept)


def _parse(text: str) -> Any:
    try:
        return OverridesParser.create().parse_overrides([text])[0]
    except HydraException as error:
        raise ConfigError(
            f"Hydra cannot parse the override {text!r}: {str(error).splitlines()[0]}. "
            f"""Quote a value with spaces, commas or brackets: "{key_of(text)}='…'"."""
        ) from error


def _count_values(override: Any) -> float:
    """Without listing them."""
    if not override.is_range_sweep():
        return len(override.value().list) if isinstance(override.value(), ChoiceSweep) else 1
    sweep = override.value()
    steps = (sweep.stop - sweep.start) / sweep.step if sweep.step else 0
    if not steps > 0:
        raise ConfigError(f"{override.input_line} has no values. Check its start, stop and step.")
    return math.ceil(min(steps, MAX_SWEEP + 1))


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def value_of(override: str) -> Any:
    return OverridesParser.create().parse_override(override).value()


def variant_label(point: Sequence[str], swept: Sequence[str]) -> str:
    """The swept choices that make a separate analysis. Models, families and seeds make none."""
    apart = set(swept) - {*GRID_KEYS, *GRID_KEYS.values()}
    return " ".join(sorted(text.lstrip("+") for text in point if key_of(text) in apart))

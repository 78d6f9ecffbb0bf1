"""From a study file and overrides to validated studies. Hydra's `DictConfig` ends here."""

import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra.types import RunMode
from omegaconf import OmegaConf

from limen.errors import ConfigError, suggest
from limen.plugins import Permission, permitting
from limen.study.config.files import find_study, group_options, read_mapping
from limen.study.config.grid import expand_grid, select_entries
from limen.study.config.hydra_app import as_text, hydra_app, hydra_errors, launcher_commands
from limen.study.config.overrides import MULTIRUN_FLAGS, key_of, parse_overrides, value_of, variant_label
from limen.study.config.schema import GRID_KEYS, LOCATION_KEYS, Study
from limen.study.config.validation import validate_study

SECTION_GROUPS = ("decoding", "features", "evaluation")


@dataclass(frozen=True)
class Launcher:
    """What the study and the command line say to Hydra itself."""

    config: dict[str, Any]
    overrides: tuple[str, ...]
    commands: tuple[str, ...] = ()  # the keys that can hold shell commands

    @property
    def is_remote(self) -> bool:
        """Whether cells run on other machines than this one."""
        chosen = [text for text in self.overrides if key_of(text) == "hydra/launcher"]
        return bool(chosen) and "slurm" in chosen[-1]


@dataclass(frozen=True)
class Sweep:
    path: Path
    overrides: tuple[str, ...]
    variants: dict[str, Study]  # by swept analysis choices; a study with none has the one variant ""
    launcher: Launcher
    trust_code: bool = False

    @property
    def folder(self) -> Path:
        return self.path.parent

    @property
    def settings(self) -> Study:
        """Any variant, for the keys that all share."""
        return next(iter(self.variants.values()))

    def running(self) -> AbstractContextManager[Permission]:
        """For `run` and `register`, which execute the modules beside a study as a script would."""
        if self.launcher.commands and not self.trust_code:
            raise ConfigError(
                f"{self.launcher.commands[0]} can run shell commands. Read it, and add --trust-code "
                "(in Python, trust_code=True) to let it."
            )
        return permitting(Permission(self.folder, "any" if self.trust_code else "beside"))


def load_sweep(
    study: str | Path, overrides: Sequence[str] = (), *, needs_flag: bool = False, trust_code: bool = False
) -> Sweep:
    """With `needs_flag`, a comma in an override sweeps only if `-m` is among them, as in Hydra."""
    if isinstance(overrides, str):
        raise ConfigError(f"overrides must be a list of strings. Pass [{overrides!r}].")
    path = find_study(study)
    if needs_flag:
        _require_multirun_flag(overrides)
    content = read_mapping(path)
    content.setdefault("name", re.sub(r"[^\w .+-]|^\W", "_", path.stem))
    _check_sections(content, path)
    hydra_config = content.pop("hydra", None) or {}
    choices, declared = _take_declarations(content, hydra_config, path)
    parsed = parse_overrides([*declared, *overrides])
    if len({text for text in parsed.hydra if key_of(text) == "hydra/launcher"}) > 1:
        hydra_config.pop("launcher", None)  # the file's settings are for the launcher that was replaced
    fixed = _kept_from_hydra(content, parsed.verbatim, path.parent)
    for singular, plural in GRID_KEYS.items():
        if singular in content and plural not in content:
            content[plural] = content.pop(singular)
    expand_grid(content, path.parent)

    pooled: dict[str, dict[str, Any]] = {}
    with hydra_errors(path.name):
        app = hydra_app(path.parent, {"hydra": hydra_config})
        commands = launcher_commands(app.compose_config("limen", parsed.hydra, RunMode.RUN), path.name)
        for point in parsed.points:
            config: dict[str, Any] = _compose(content, choices, point, path.parent) | fixed
            validate_study(config, path.name)
            first = pooled.setdefault(variant_label(point, parsed.swept), config)
            for key in GRID_KEYS.values():
                if key in config:
                    first[key] += [entry for entry in config[key] if entry not in first[key]]
    variants = {label: validate_study(config, path.name) for label, config in pooled.items()}
    launcher = Launcher(hydra_config, tuple(parsed.hydra), commands)
    return Sweep(path, tuple(overrides), variants, launcher, trust_code)


def _require_multirun_flag(overrides: Sequence[str]) -> None:
    if not set(MULTIRUN_FLAGS) & set(overrides) and (swept := parse_overrides(overrides).swept):
        raise ConfigError(f"{swept[0]} has several values. Add -m to sweep them, or write a list as [a,b].")


def _kept_from_hydra(content: dict[str, Any], typed: dict[str, str | None], folder: Path) -> dict[str, Any]:
    """Paths and prose. A path in the file starts at its folder, and a typed one at the working folder."""
    prose = {key: value for key, value in typed.items() if key not in LOCATION_KEYS}
    return _take_locations(content, folder) | _take_locations(dict(typed), Path.cwd()) | prose


def _check_sections(content: dict[str, Any], path: Path) -> None:
    """Mistakes that Hydra would meet first, and explain in its own terms."""
    if content.get("confirmation", True) is None:
        raise ConfigError(
            f"{path.name}: `confirmation` is empty. Write {{fraction: 0.5}}, or remove the key."
        )
    for group in SECTION_GROUPS:
        if not isinstance(content.get(group, {}), dict | str):
            options = ", ".join(group_options(group, path.parent))
            raise ConfigError(f"{path.name}: `{group}` takes a mapping of its keys, or one of: {options}.")
    if isinstance(hydra := content.get("hydra"), dict) and isinstance(name := hydra.get("launcher"), str):
        raise ConfigError(
            f"{path.name}: choose a launcher with `defaults: [{{override hydra/launcher: {name}}}]`."
        )


def _take_declarations(
    content: dict[str, Any], hydra_config: Any, path: Path
) -> tuple[dict[str, str], list[str]]:
    """Take out the file's choice of option for each group, and what else it declares as overrides."""
    defaults: Any = content.pop("defaults", None) or []
    declared = {group: content.pop(group) for group in SECTION_GROUPS if isinstance(content.get(group), str)}
    try:
        for entry in defaults:
            for key, value in () if entry == "_self_" else entry.items():
                declared[key.removeprefix("override ").lstrip("/")] = value
        choices = {group: str(declared.pop(group)) for group in SECTION_GROUPS if group in declared}
        declared |= hydra_config.get("sweeper", {}).pop("params", {})
    except (AttributeError, TypeError, ValueError) as error:
        raise ConfigError(
            f"{path.name}: write `defaults` as a list of `group: option`, and hydra.sweeper.params as "
            "`key: value,value`."
        ) from error
    hydra_config.pop("mode", None)
    return choices, [f"{key}={value}" for key, value in declared.items()]


def _option_file(group: str, option: str, folder: Path) -> Path:
    if option not in (known := group_options(group, folder)):
        raise ConfigError(f"There is no {group} option {option!r}. {suggest(option, known)}")
    return known[option]


def _take_locations(content: dict[str, Any], base: Path) -> dict[str, Any]:
    given = {key: content.pop(key) for key in LOCATION_KEYS if key in content}
    return {
        key: None if value is None else base / Path(str(value)).expanduser() for key, value in given.items()
    }


def _compose(
    content: dict[str, Any], choices: dict[str, str], point: Sequence[str], folder: Path
) -> dict[str, Any]:
    content, choices = dict(content), dict(choices)
    overrides = []
    for text in point:
        key = key_of(text)
        plural = GRID_KEYS.get(key, key)
        if text.startswith("~"):
            overrides.append(text)
        elif plural in GRID_KEYS.values():
            content[plural] = select_entries(plural, value_of(text), content.get(plural, []), folder)
        elif key in SECTION_GROUPS and not isinstance(value_of(text), dict):
            option = choices[key] = str(value_of(text))
            # Hydra merges the file over its groups, which would silently undo this choice.
            if isinstance(section := content.get(key), dict):
                chosen = read_mapping(_option_file(key, option, folder))
                content[key] = {name: value for name, value in section.items() if name not in chosen}
        else:
            # Forced in, so that the schema judges the key and can suggest the right one.
            overrides.append("++" + as_text(text.lstrip("+")))
    overrides += [f"{group}={_option_file(group, option, folder).stem}" for group, option in choices.items()]
    composed = hydra_app(folder, as_text(content)).compose_config("limen", overrides, RunMode.RUN)
    config: Any = OmegaConf.to_container(
        OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"]), resolve=True
    )
    expand_grid(config, folder)
    for singular in ("model", "family"):
        if isinstance(config.get(singular), dict):
            shared = config.pop(singular)
            config[GRID_KEYS[singular]] = [entry | shared for entry in config.get(GRID_KEYS[singular], [])]
    return config

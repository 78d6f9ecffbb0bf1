"""From a study file, presets and overrides to a `Sweep` of validated studies."""

import os
import re
import shlex
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from limen._util.plugins import Permission, permitting
from limen.errors import ConfigError, suggest
from limen.prompts.spec import default_name
from limen.results.publishing import without_paths
from limen.study.config.files import built_in_studies, find_study, group_options, read_mapping
from limen.study.config.hydra_app import (
    MULTIRUN_FLAGS,
    Launcher,
    as_text,
    compose,
    hydra_errors,
    key_of,
    launcher_of,
    parse_overrides,
    value_of,
    variant_label,
)
from limen.study.config.schema import GRID_KEYS, LOCATION_KEYS, Study, validate_study

_SECTION_GROUPS = ("decoding", "features", "evaluation")
_SERVER = re.compile(r"""(\bserver\s*[=:]\s*)(?!null\b)(?:'[^']*'|"[^"]*"|[^,}]+)""")


@dataclass(frozen=True)
class Sweep:
    """A study file with its overrides applied: one run, of one or more variants."""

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
    _expand_grid(content, path.parent)

    pooled: dict[str, dict[str, Any]] = {}
    with hydra_errors(path.name):
        for point in parsed.points:
            at_point, applied = _at_point(content, choices, point, path.parent)
            composed = compose(path.parent, at_point | {"hydra": hydra_config}, [*applied, *parsed.hydra])
            launcher = launcher_of(composed, path.name)
            config = _as_plain_data(composed, path.parent) | fixed
            validate_study(config, path.name)
            first = pooled.setdefault(variant_label(point, parsed.swept), config)
            for key in GRID_KEYS.values():
                if key in config:
                    first[key] += [entry for entry in config[key] if entry not in first[key]]
    variants = {label: validate_study(config, path.name) for label, config in pooled.items()}
    return Sweep(path, tuple(overrides), variants, launcher, trust_code)


def command(sweep: Sweep, *, allow_deviations: bool = False) -> str:
    """How to run the same study from its folder. Paths and servers stay out, since results get published."""
    built_in = built_in_studies().get(sweep.path.stem) == sweep.path.resolve()
    overrides = [each for each in sweep.overrides if key_of(each) not in (*LOCATION_KEYS, *MULTIRUN_FLAGS)]
    flags = ["-m"] if parse_overrides(overrides).swept else []
    inside = re.compile(rf"(?<=[=,:\['\" ]){re.escape(str(sweep.folder) + os.sep)}")
    overrides = [
        without_paths(inside.sub("", _SERVER.sub(r"\1http://SERVER/v1", each))) for each in overrides
    ]
    if allow_deviations:
        flags.append("--allow-deviations")
    if sweep.trust_code:
        flags.append("--trust-code")
    return shlex.join(["limen", "run", sweep.path.stem if built_in else sweep.path.name, *flags, *overrides])


def _require_multirun_flag(overrides: Sequence[str]) -> None:
    if not set(MULTIRUN_FLAGS) & set(overrides) and (swept := parse_overrides(overrides).swept):
        raise ConfigError(f"{swept[0]} has several values. Add -m to sweep them, or write a list as [a,b].")


def _check_sections(content: dict[str, Any], path: Path) -> None:
    """Mistakes that Hydra would meet first, and explain in its own terms."""
    if content.get("confirmation", True) is None:
        raise ConfigError(
            f"{path.name}: `confirmation` is empty. Write {{fraction: 0.5}}, or remove the key."
        )
    for group in _SECTION_GROUPS:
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
    declared = {group: content.pop(group) for group in _SECTION_GROUPS if isinstance(content.get(group), str)}
    try:
        for entry in defaults:
            for key, value in () if entry == "_self_" else entry.items():
                declared[key.removeprefix("override ").lstrip("/")] = value
        choices = {group: str(declared.pop(group)) for group in _SECTION_GROUPS if group in declared}
        declared |= hydra_config.get("sweeper", {}).pop("params", {})
    except (AttributeError, TypeError, ValueError) as error:
        raise ConfigError(
            f"{path.name}: write `defaults` as a list of `group: option`, and hydra.sweeper.params as "
            "`key: value,value`."
        ) from error
    hydra_config.pop("mode", None)
    return choices, [f"{key}={value}" for key, value in declared.items()]


def _kept_from_hydra(content: dict[str, Any], typed: dict[str, str | None], folder: Path) -> dict[str, Any]:
    """Paths and prose. A path in the file starts at its folder, and a typed one at the working folder."""
    prose = {key: value for key, value in typed.items() if key not in LOCATION_KEYS}
    return _take_locations(content, folder) | _take_locations(dict(typed), Path.cwd()) | prose


def _take_locations(content: dict[str, Any], base: Path) -> dict[str, Any]:
    given = {key: content.pop(key) for key in LOCATION_KEYS if key in content}
    return {
        key: None if value is None else base / Path(str(value)).expanduser() for key, value in given.items()
    }


def _at_point(
    content: dict[str, Any], choices: dict[str, str], point: Sequence[str], folder: Path
) -> tuple[dict[str, Any], list[str]]:
    """The file's content and the overrides for Hydra, at one point of the sweep."""
    content, choices = dict(content), dict(choices)
    overrides = []
    for text in point:
        key = key_of(text)
        plural = GRID_KEYS.get(key, key)
        if text.startswith("~"):
            overrides.append(text)
        elif plural in GRID_KEYS.values():
            content[plural] = _select_entries(plural, value_of(text), content.get(plural, []), folder)
        elif key in _SECTION_GROUPS and not isinstance(value_of(text), dict):
            option = choices[key] = str(value_of(text))
            # Hydra merges the file over its groups, which would silently undo this choice.
            if isinstance(section := content.get(key), dict):
                chosen = read_mapping(_option_file(key, option, folder))
                content[key] = {name: value for name, value in section.items() if name not in chosen}
        else:
            # Forced in, so that the schema judges the key and can suggest the right one.
            overrides.append("++" + as_text(text.lstrip("+")))
    overrides += [f"{group}={_option_file(group, option, folder).stem}" for group, option in choices.items()]
    return as_text(content), overrides


def _as_plain_data(composed: DictConfig, folder: Path) -> dict[str, Any]:
    """Without Hydra's own section, and with a key of `model` or `family` given to every entry."""
    config: Any = OmegaConf.to_container(
        OmegaConf.masked_copy(composed, [str(key) for key in composed if key != "hydra"]), resolve=True
    )
    _expand_grid(config, folder)
    for singular in ("model", "family"):
        if isinstance(config.get(singular), dict):
            shared = config.pop(singular)
            config[GRID_KEYS[singular]] = [entry | shared for entry in config.get(GRID_KEYS[singular], [])]
    return config


def _option_file(group: str, option: str, folder: Path) -> Path:
    if option not in (known := group_options(group, folder)):
        raise ConfigError(f"There is no {group} option {option!r}. {suggest(option, known)}")
    return known[option]


def _select_entries(plural: str, value: Any, declared: list[Any], folder: Path) -> list[Any]:
    """A name on the command line means the study's own entry of that name, if it has one."""
    entries = value if isinstance(value, list) else [value]
    if plural == "seeds":
        return entries
    own = {_entry_name(entry): entry for entry in declared}
    chosen = [own.get(entry, entry) if isinstance(entry, str) else entry for entry in entries]
    if plural == "models":
        # A folder typed on the command line lies below the working folder, not the study's.
        chosen = [
            str(Path(each).absolute()) if isinstance(each, str) and Path(each).is_dir() else each
            for each in chosen
        ]
    return [_expand(plural, entry, folder, list(own)) for entry in chosen]


def _entry_name(entry: dict[str, Any]) -> str:
    source = entry.get("path") or entry.get("url") or entry.get("log") or entry.get("dataset") or ""
    return str(entry.get("name") or entry.get("builtin") or entry.get("id") or default_name(source))


def _expand_grid(content: dict[str, Any], folder: Path) -> None:
    for plural in GRID_KEYS.values():
        if plural in content:
            entries = content[plural] if isinstance(content[plural], list) else [content[plural]]
            content[plural] = entries if plural == "seeds" else [_expand(plural, e, folder) for e in entries]


def _expand(plural: str, entry: Any, folder: Path, also_known: Sequence[str] = ()) -> dict[str, Any]:
    """A mapping stands as it is; a name is an option of the config group, or else a model's id."""
    if isinstance(entry, dict):
        return entry
    if not isinstance(entry, str):
        raise ConfigError(f"{plural} holds {entry!r:.80}. Each entry is a name or a mapping.")
    options = group_options("model" if plural == "models" else "family", folder)
    if plural == "models":
        is_option = entry in options and not (folder / entry).is_dir()
        return read_mapping(options[entry]) if is_option else {"id": entry}
    if entry not in options and Path(entry).suffix:
        raise ConfigError(f"To read {entry!r}, map its columns: {{path: {entry}, prompt: …, answer: …}}.")
    if entry not in options:
        raise ConfigError(f"There is no family {entry!r}. {suggest(entry, [*also_known, *options])}")
    return {"name": entry} | read_mapping(options[entry])

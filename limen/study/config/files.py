"""Finding and reading study files and config-group files."""

from pathlib import Path
from typing import Any

import yaml

from limen.errors import ConfigError, suggest
from limen.prompts.reading.cells import keep_as_written

_MAX_BYTES = 5 * 2**20
_MAX_VALUES = 100_000
_MAX_DEPTH = 30
_COMPARED_WITH_CELLS = ("where", "exclude", "label_values")


def built_in_folder(name: str) -> Path:
    """`conf` and `studies` lie inside an installed package, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[2]
    return package / name if (package / name).is_dir() else package.parent / name


def built_in_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(built_in_folder("studies").glob("*.yaml"))}


def find_study(study: str | Path) -> Path:
    path = Path(study).expanduser()
    built_in = built_in_studies()
    for candidate in (path, path / "study.yaml", Path(f"{path}.yaml"), built_in.get(str(study))):
        if candidate is not None and candidate.is_file():
            return candidate.absolute()
    raise ConfigError(f"{str(study)!r} is neither a file nor a built-in study. {suggest(study, built_in)}")


def config_folders(study_folder: Path | None) -> list[Path]:
    """Where config groups are looked up. The user's files come before the built-in ones."""
    own = [] if study_folder is None else [study_folder / "conf", study_folder]
    return [*(folder for folder in own if folder.is_dir()), built_in_folder("conf")]


def group_options(group: str, study_folder: Path | None = None) -> dict[str, Path]:
    folders = reversed(config_folders(study_folder))
    return {path.stem: path for folder in folders for path in sorted((folder / group).glob("*.yaml"))}


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"{key.value!r} is given twice", key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


class _AsWritten(_Loader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        self.flatten_mapping(node)  # so that merged keys count too
        for key, value in node.value:
            keep_as_written(key, value)
        return yaml.SafeLoader.construct_mapping(self, node, deep)


def read_mapping(path: Path) -> dict[str, Any]:
    """A family's filters and label values are compared with cells, so they alone stay as written."""
    content = _load(path, _Loader)
    _check_size(content, path)
    if any(key in family for family in _families(content) for key in _COMPARED_WITH_CELLS):
        written = _families(_load(path, _AsWritten))
        for family, own in zip(_families(content), written, strict=True):
            family |= {key: own[key] for key in _COMPARED_WITH_CELLS if key in own}
    return content


def _families(content: dict[str, Any]) -> list[dict[str, Any]]:
    given = [content, content.get("families"), content.get("family")]  # a preset is itself one
    entries = (entry for each in given for entry in (each if isinstance(each, list) else [each]))
    return [entry for entry in entries if isinstance(entry, dict)]


def _load(path: Path, loader: type[_Loader]) -> dict[str, Any]:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ConfigError(
                f"{path} is over {_MAX_BYTES >> 20} MiB. Keep data in files that families name."
            )
        content = yaml.load(path.read_bytes(), loader)
    except OSError as error:
        raise ConfigError(f"Could not read {path}: {error.strerror}.") from error
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(
            f"{path}{line}: {error.problem}. Mend the YAML there; text with braces or colons needs quotes."
        ) from error
    except (yaml.YAMLError, RecursionError) as error:
        raise ConfigError(f"{path} is not readable YAML ({error}). Save it as plain UTF-8 text.") from error
    if not isinstance(content, dict):
        raise ConfigError(f"{path} must hold `key: value` lines. `limen init DIR` writes an example.")
    return content


def _check_size(content: Any, path: Path) -> None:
    """Aliases let a small file unfold into a huge or endless one."""
    level = [content]
    for _ in range(_MAX_DEPTH):
        containers = [
            each.values() if isinstance(each, dict) else each
            for each in level
            if isinstance(each, dict | list)
        ]
        if not containers:
            return
        if sum(map(len, containers)) > _MAX_VALUES:
            break
        level = [value for each in containers for value in each]
    raise ConfigError(f"{path} unfolds to over {_MAX_VALUES:,} values or {_MAX_DEPTH} levels. Simplify it.")

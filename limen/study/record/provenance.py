"""When, and with what software, something was run."""

import platform
import shlex
import subprocess
from collections.abc import Mapping
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from limen.study.config.compose import Sweep
from limen.study.config.files import built_in_studies
from limen.study.config.overrides import MULTIRUN_FLAGS, key_of, parse_overrides
from limen.study.config.schema import LOCATION_KEYS
from limen.version import __version__

_PACKAGES = (
    "torch",
    "transformers",
    "tokenizers",
    "numpy",
    "scipy",
    "pandas",
    "scikit-learn",
    "statsmodels",
    "hydra-core",
)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def method_of(record: Mapping[str, Any]) -> int:
    """The version of the statistical method behind results or a lock. The first release stated none."""
    return int(record.get("method_version", 1))


def environment(folder: Path | None = None) -> dict[str, Any]:
    return {
        "limen": __version__,
        "python": platform.python_version(),
        "platform": f"{platform.system()} {platform.machine()}",
        "packages": {name: _version(name) for name in _PACKAGES},
        "git": folder and _git_state(folder),
    }


def command(sweep: Sweep, *, allow_deviations: bool = False) -> str:
    """How to run the same study from its folder. Local paths stay out, since results get published."""
    built_in = built_in_studies().get(sweep.path.stem) == sweep.path.resolve()
    overrides = [each for each in sweep.overrides if key_of(each) not in (*LOCATION_KEYS, *MULTIRUN_FLAGS)]
    flags = ["-m"] if parse_overrides(overrides).swept else []
    if allow_deviations:
        flags.append("--allow-deviations")
    return shlex.join(["limen", "run", sweep.path.stem if built_in else sweep.path.name, *flags, *overrides])


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _git_state(folder: Path) -> dict[str, Any] | None:
    """Of the repository that holds the study, if one does."""

    def git(*arguments: str) -> str:
        return subprocess.run(
            ["git", *arguments], cwd=folder, capture_output=True, text=True, check=True
        ).stdout.strip()

    try:
        return {
            "commit": git("rev-parse", "HEAD"),
            "dirty": bool(git("status", "--porcelain", "--untracked-files=no")),
        }
    except (OSError, subprocess.CalledProcessError):
        return None

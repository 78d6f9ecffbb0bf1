"""LIMEN: do layer-wise trajectory metrics predict what output probabilities do not?"""

# `python -m limen` runs this while the working folder still comes first on the path, so it imports nothing
# that a file there could stand in for. importlib is loaded by then.
from importlib import import_module

from limen.version import __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from limen.errors import LimenError, LimenWarning
    from limen.evaluation import compare
    from limen.extraction import extract
    from limen.groups import compare_groups
    from limen.logs import read_log
    from limen.metrics import probability_baselines, trajectory_metrics
    from limen.tables.arrays import attach_arrays
    from limen.workflow import read_run, run_study, write_report

__all__ = [
    "LimenError",
    "LimenWarning",
    "__version__",
    "attach_arrays",
    "compare",
    "compare_groups",
    "extract",
    "probability_baselines",
    "read_log",
    "read_run",
    "run_study",
    "trajectory_metrics",
    "write_report",
]

# Imported on first use, so that `limen --help` is instant and `compare` never loads torch.
_HOMES = {
    "LimenError": "limen.errors",
    "LimenWarning": "limen.errors",
    "attach_arrays": "limen.tables.arrays",
    "compare": "limen.evaluation",
    "compare_groups": "limen.groups",
    "extract": "limen.extraction",
    "probability_baselines": "limen.metrics",
    "read_log": "limen.logs",
    "read_run": "limen.workflow",
    "run_study": "limen.workflow",
    "trajectory_metrics": "limen.metrics",
    "write_report": "limen.workflow",
}


def __getattr__(name: str) -> "Any":
    if name not in _HOMES:
        raise AttributeError(f"module 'limen' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)

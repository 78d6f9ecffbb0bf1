"""LIMEN: does a signal inside a language model predict anything that its output probabilities do not?

The names in `__all__`, and those that the manual gives in full, are public and keep working in later
versions. The rest is internal. Whatever you can fix raises a `LimenError`, and a repair gives a
`LimenWarning`. Only running a model imports torch.
"""

# `python -m limen` runs this while the working folder still comes first on the path, so it imports nothing
# that a file there could stand in for. importlib is loaded by then.
from importlib import import_module

from limen.version import __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from limen.errors import LimenError, LimenWarning
    from limen.evaluation import compare
    from limen.evaluation.detector import load_detector
    from limen.evaluation.groups import compare_groups
    from limen.evaluation.sets import compare_signals
    from limen.extraction import extract
    from limen.io.tables.joins import attach_arrays
    from limen.prompts.reading.logs import read_log
    from limen.signals.confidence import probability_baselines
    from limen.signals.geometry import trajectory_metrics
    from limen.workflow import read_run, run_study, write_report

__all__ = [
    "LimenError",
    "LimenWarning",
    "__version__",
    "attach_arrays",
    "compare",
    "compare_groups",
    "compare_signals",
    "extract",
    "load_detector",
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
    "attach_arrays": "limen.io.tables.joins",
    "compare": "limen.evaluation",
    "compare_groups": "limen.evaluation.groups",
    "compare_signals": "limen.evaluation.sets",
    "extract": "limen.extraction",
    "load_detector": "limen.evaluation.detector",
    "probability_baselines": "limen.signals.confidence",
    "read_log": "limen.prompts.reading.logs",
    "read_run": "limen.workflow",
    "run_study": "limen.workflow",
    "trajectory_metrics": "limen.signals.geometry",
    "write_report": "limen.workflow",
}


_PACKAGES = ("calibration", "evaluation", "extraction", "prompts", "records", "signals")


def __getattr__(name: str) -> "Any":
    if name in _PACKAGES:
        return import_module(f"limen.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'limen' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, *_PACKAGES]

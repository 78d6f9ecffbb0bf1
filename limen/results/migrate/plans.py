"""Settings that earlier versions of the method had. Their locks and results still hold them."""

from collections.abc import Mapping
from typing import Any

from limen.results.types import Settings

_RETIRED = {
    "features": ("probe", "probe_depth", "identity_levels"),
    "evaluation": ("misfit_check",),
    "analysis": ("probe",),
    "options": ("misfit_check", "learner_check", "max_levels"),
}


def without_retired(saved: Mapping[str, Any], section: str) -> dict[str, Any]:
    return {key: value for key, value in saved.items() if key not in _RETIRED[section]}


def keep_retired(variant: Settings, locked: Settings) -> None:
    """They decide no result any more, so a plan takes them over from its lock and keeps the lock's digest."""
    for section in ("features", "evaluation"):
        variant[section] |= {key: value for key, value in locked[section].items() if key in _RETIRED[section]}

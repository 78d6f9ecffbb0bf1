"""What `default` meant when a study was registered. A later release may have added columns to it."""

from limen.study.design.materials import ColumnsByRole, Materials
from limen.study.record.types import Deviation, Lock

_ROLES = ("candidates", "baselines", "controls")


def default_roles(materials: Materials) -> dict[str, dict[str, list[str]]]:
    """By variant and hypothesis, the roles whose list says `default`."""
    return {
        variant.label: {
            hypothesis.name: [role for role in _ROLES if "default" in getattr(hypothesis, role)]
            for hypothesis in variant.hypotheses
        }
        for variant in materials.variants
    }


def registered_defaults(lock: Lock) -> dict[str, dict[str, ColumnsByRole]]:
    """By variant and hypothesis, the lock's columns for those roles."""

    def roles(label: str, hypothesis: str) -> tuple[str, ...] | list[str]:
        # The first release's locks do not say which lists were `default`, so any may have been.
        return lock["default_roles"][label][hypothesis] if "default_roles" in lock else _ROLES

    return {
        label: {
            name: {role: hypothesis[role] for role in roles(label, name)}
            for name, hypothesis in variant["hypotheses"].items()
        }
        for label, variant in lock["plan"]["variants"].items()
    }


def notes_on_defaults(differences: list[Deviation]) -> list[str]:
    """From how the plan would differ from its lock under today's `default`."""
    return [
        f"{each['field']} are those of the lock. Today `default` would add "
        f"{', '.join(name for name in each['now'] if name not in each['registered'])}."
        for each in differences
    ]

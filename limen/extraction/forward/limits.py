"""How much one batch may hold."""

from dataclasses import dataclass

from limen.checks import require_whole


@dataclass(frozen=True)
class BatchLimits:
    """None leaves a limit to the device's default."""

    batch_size: int | None
    token_budget: int | None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None:
                require_whole(name, value, least=1)

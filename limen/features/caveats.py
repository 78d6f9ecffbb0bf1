"""What a report says of each candidate."""

from collections.abc import Iterable
from typing import get_args

from limen.signals import Caveat, Signal
from limen.signals.signal import Summary


def caveats_of(names: Iterable[str], signals: Iterable[Signal]) -> list[Caveat]:
    """A name is a metric, one summary of a metric, or else a column of the user's own."""
    metrics = [metric for signal in signals for metric in signal.metrics]
    known = {f"{metric.name}_{summary}": metric.caveat for metric in metrics for summary in get_args(Summary)}
    known |= {metric.name: metric.caveat for metric in metrics}
    return list(dict.fromkeys(known.get(name, Caveat(name)) for name in names))

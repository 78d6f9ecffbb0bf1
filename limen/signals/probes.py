"""Full states, for a predictor that the evaluation fits on training rows."""

from limen.signals.signal import Metric, Signal

PROBE_COLUMN = "probe_state"


def probe(depth: float, blocks: int) -> Signal:
    """The state at this fraction of a model's depth."""
    return Signal(
        name="probe",
        metrics=(
            Metric(PROBE_COLUMN, "what a linear readout of one layer finds", "the model's own use of it"),
        ),
        compute=lambda trace: {PROBE_COLUMN: trace.states[:, round(depth * blocks)]},
        level="token",
        needs={"states"},
        role="comparator",
    )

"""Linear probes. A signal only hands over full states: the evaluation fits the probe, on training rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from limen.records import Array
from limen.signals.signal import Metric, Signal, Trace

_NO_EVIDENCE = "the model's own use of that direction"


PROBE = Signal(
    name="probe",
    metrics=(Metric("probe", "what a linear readout of one layer finds at the last token", _NO_EVIDENCE),),
    compute=lambda trace: {"probe": trace.states},
    level="token",
    needs={"states"},
    fitted="logistic",
    source="after Azaria and Mitchell, arXiv 2304.13734",
    variant="Ridge regression on the baseline's residuals, where they use a small network. Training rows "
    "choose layer and penalty.",
    caveat="It can read the words themselves, or how hard the item is. Try it against `text_alone` "
    "and `item_difficulty`.",
)
MASS_MEAN_PROBE = replace(
    PROBE,
    name="mass_mean_probe",
    metrics=(
        Metric(
            "mass_mean_probe", "where the last token's state lies between the classes' means", _NO_EVIDENCE
        ),
    ),
    compute=lambda trace: {"mass_mean_probe": trace.states},
    fitted="mass_mean",
    source="Marks and Tegmark, arXiv 2310.06824",
    variant="Centring, layer and sign come from training rows, where their code centres each whole set.",
)
PROBES = (PROBE.name, MASS_MEAN_PROBE.name)


def at_depths(signal: Signal, depths: Sequence[float], blocks: int) -> Signal:
    """The probe, offered the states at these fractions of a model's depth. No others need be kept."""
    layers = sorted({round(depth * blocks) for depth in depths})

    def read(trace: Trace) -> dict[str, Array]:
        if trace.run.states is not None:
            return {signal.name: trace.states[:, layers]}
        probed, by_token = trace.run.stretches["probed"], np.full(len(trace.run.token_id), None)
        for row, states in zip(probed.starts, probed.values, strict=True):
            by_token[row] = states
        return {signal.name: by_token}

    return replace(signal, compute=read, needs={"probed_states"}, layers=tuple(layers))

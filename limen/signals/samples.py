"""How far further samples of the model's answer differ."""

import numpy as np

from limen.metrics.across_tokens import eigenscore
from limen.signals.signal import Metric, Signal

EIGENSCORE = Signal(
    name="eigenscore",
    metrics=(
        Metric("eigenscore", "how spread out the states of sampled answers are", "a spread of meanings"),
    ),
    compute=lambda trace: {"eigenscore": np.array(list(map(eigenscore, trace.reading("sample_states"))))},
    level="response",
    needs={"sample_states", "whole_response"},
    source="INSIDE: Chen et al., arXiv 2402.03744",
    variant="As the authors' code: 10 samples at temperature 0.5, top-p 0.99 and top-k 10, and of each the "
    "state that predicts its last token before the stop, at the layer that `reading_depth` sets. The score "
    "is the mean log10 eigenvalue of their covariance plus 0.001. lm-polygraph takes the natural log and "
    "does not divide by the width, which can rank items differently.",
    caveat="Answers of one token all have the same state, unless `state` is `after`.",
)

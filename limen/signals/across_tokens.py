"""The path from token to token at one layer. LIMEN's trajectories run through the layers instead."""

from limen.signals.signal import Metric, Signal

_STATES = "At the layer that `reading_depth` sets. The authors' states are those of `state: after`."

TOKEN_CURVATURE = Signal(
    name="token_curvature",
    metrics=(Metric("token_curvature", "the turn from token to token, at one layer", "a change of thought"),),
    compute=lambda trace: {"token_curvature": trace.reading("token_curvature")},
    level="token",
    needs={"across_tokens"},
    shuffles=("token_rows", "token_input"),
    source="Hosseini and Fedorenko, arXiv 2311.04930",
    variant=f"The angle, in radians, between the two steps that lead to a token's state. {_STATES}",
    caveat="A response's first two tokens have no value, so a response of fewer than three is left out.",
)

EFFECTIVE_RANK = Signal(
    name="effective_rank",
    metrics=(
        Metric(
            "effective_rank", "how many directions a response's states span, at one layer", "richer content"
        ),
    ),
    compute=lambda trace: {"effective_rank": trace.reading("effective_rank")},
    level="response",
    needs={"across_tokens", "whole_response"},
    shuffles={"token_input"},
    source="Wei et al., arXiv 2401.17139",
    variant="exp of the entropy of the covariance's eigenvalues, for the response's states once they are "
    f"centred and of unit length. {_STATES}",
    caveat="It is less than the number of tokens, so on short answers it is mostly length. One token has "
    "none.",
)

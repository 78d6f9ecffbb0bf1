"""Signals of where a model's heads attend, from the attention weights that extraction has reduced."""

import numpy as np

from limen.records import Array
from limen.signals.signal import Metric, Signal, Trace

_CAUSE = "which tokens caused the answer"


def _attention_score(trace: Trace) -> dict[str, Array]:
    by_head = trace.reading("self_attention")[:, max(trace.layer, 1) - 1]
    return {"attention_score": by_head.sum(axis=1, dtype=np.float64)}


ATTENTION_SCORE = Signal(
    name="attention_score",
    title="the attention score",
    metrics=(Metric("attention_score", "how much tokens attend to themselves", _CAUSE),),
    compute=_attention_score,
    level="response",
    needs={"attention", "whole_response"},
    shuffles={"token_input"},
    source="LLM-Check: Sriramanan et al., NeurIPS 2024",
    variant="The log of a token's attention to itself, averaged over prompt and response and summed over "
    "heads. The block is fixed by `reading_depth`, where the authors pick it on the evaluation data. "
    "lm-polygraph sums over tokens, averages over heads and changes the sign.",
    caveat="Under uniform attention it is a function of length alone.",
)


def _lookback_ratios(trace: Trace) -> dict[str, Array]:
    by_block = trace.reading("lookback").mean(axis=2, dtype=np.float64).T
    return {f"lookback_{block}": values for block, values in enumerate(by_block, 1)}


LOOKBACK = Signal(
    name="lookback",
    metrics=(
        Metric(
            "lookback",
            "one block's attention to the prompt, against that to the response",
            _CAUSE,
            per_layer=lambda blocks: range(1, blocks + 1),
        ),
    ),
    compute=_lookback_ratios,
    level="token",
    needs={"attention"},
    shuffles=("token_rows", "token_input"),
    source="Lookback Lens: Chuang et al., arXiv 2407.07071",
    variant="a / (a + b), with a the mean attention to a token of the context and b to a later one. The "
    "context is the prompt without its last token. Heads are averaged, where the authors fit a weight to "
    "each.",
    caveat="It has no value without a prompt. Many heads rest on the first token, which counts as context.",
)

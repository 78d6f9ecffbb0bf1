"""Hold EigenScore and the attention score against lm-polygraph's, on the tokens that it generated.

python -m benchmarks.agreement --polygraph polygraph/bin/python
"""

import argparse
import math
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.extraction_workloads import ask
from limen.extraction import Extractor
from limen.extraction.models.identity import resolve_model
from limen.records import Request
from limen.signals import Trace, built_in

MODELS = ("distilbert/distilgpt2",)
PROMPTS = [
    "The capital of Peru is a city that",
    "After the long winter, the farmers went to",
    "Water boils when it",
    "She opened the letter and found that",
    "The best way to learn a language is to",
    "In 1969 two men walked on",
    "A triangle has three sides, and a square has",
    "He could not sleep because",
]
NEW_TOKENS = 4
TOLERANCE = 1e-4


def pairs(model: str, python: str) -> Iterator[tuple[str, float, float]]:
    """Each score's name, LIMEN's value in lm-polygraph's variant, and lm-polygraph's.

    LIMEN is given texts, so a prompt is skipped where they split into other tokens than were generated.
    """
    theirs = ask(
        python, "agreement_polygraph", {"model": model, "prompts": PROMPTS, "new_tokens": NEW_TOKENS}
    )
    identity = resolve_model(model)
    middle = identity.layers // 2
    extractor = Extractor(model, readings=["attention", "last_state"], reading_depth=middle / identity.layers)

    def replayed(prompt: str, responses: list[Any]) -> Any:
        run = extractor.run([Request(prompt, text) for text, _ in responses])
        return run if run.token_id.tolist() == [token for _, own in responses for token in own] else None

    for prompt, their in zip(PROMPTS, theirs, strict=True):
        if run := replayed(prompt, [their["greedy"]]):
            # It counts blocks from zero, sums over tokens, averages over heads and changes the sign.
            trace = Trace(run, reading_depth=(middle + 1) / identity.layers)
            score = built_in("attention_score").compute(trace)["attention_score"][0]
            tokens, heads = run.prompt_tokens[0] + run.lengths[0], run.readings["self_attention"].shape[-1]
            yield "attention_score", -score * tokens / heads, their["attention_score"]
        # It does not list an end token, though that is the token whose state it takes.
        are_whole = [len(own) for _, own in their["samples"]] == [NEW_TOKENS] * 10
        if are_whole and (run := replayed(prompt, their["samples"])):
            # It takes the natural log, and does not divide the covariance by the width less one.
            states = run.readings["last_state"].astype(np.float64) * math.sqrt(identity.width - 1)
            trace = Trace(replace(run, readings={"sample_states": states[None]}))
            score = built_in("eigenscore").compute(trace)["eigenscore"][0]
            yield "eigenscore", score * math.log(10), their["eigenscore"]


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--polygraph", required=True, help="the Python of an environment with lm-polygraph 0.7"
    )
    parser.add_argument("models", nargs="*", default=MODELS)
    options, agree = parser.parse_args(), True
    for model in options.models:
        found = list(pairs(model, options.polygraph))
        for score in ("attention_score", "eigenscore"):
            errors = [abs(ours / theirs - 1) for name, ours, theirs in found if name == score]
            worst = max(errors, default=math.nan)
            agree &= bool(worst <= TOLERANCE)
            print(
                f"{model}, {score}: {len(errors)} of {len(PROMPTS)} prompts, relative difference ≤ "
                f"{worst:.1e}"
            )
    return agree


if __name__ == "__main__":
    sys.exit(0 if main() else f"The scores differ by more than {TOLERANCE}, or no prompt could be compared.")

"""lm-polygraph's EigenScore and attention score, with the tokens that it generated. It imports no LIMEN."""

import json
import sys
from typing import Any

import torch
from lm_polygraph.estimators import AttentionScore, EigenScore
from lm_polygraph.stat_calculators import (
    AttentionForwardPassCalculator,
    GreedyProbsCalculator,
    SamplingGenerationCalculator,
)

from benchmarks.extraction_polygraph import load


def main(request: dict[str, Any]) -> list[dict[str, Any]]:
    model, results = load(request["model"]), []
    torch.manual_seed(0)
    for prompt in request["prompts"]:  # one at a time, since its attention pass ignores padding
        stats: dict[str, Any] = {"model": model}
        for step in (
            GreedyProbsCalculator(),
            AttentionForwardPassCalculator(),
            SamplingGenerationCalculator(),
        ):
            stats |= step(stats, [prompt], model, request["new_tokens"])
        greedy = stats["greedy_tokens"][0]
        results.append(
            {
                "greedy": [model.tokenizer.decode(greedy), greedy],
                "samples": list(zip(stats["sample_texts"][0], stats["sample_tokens"][0], strict=True)),
                "attention_score": float(AttentionScore()(stats)[0]),
                "eigenscore": float(EigenScore()(stats)[0]),
            }
        )
    return results


if __name__ == "__main__":
    print(json.dumps(main(json.load(sys.stdin))))

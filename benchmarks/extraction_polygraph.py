"""Times lm-polygraph. It runs in an environment of its own, so it imports nothing of LIMEN's:

python -m venv polygraph && polygraph/bin/pip install torch==2.13.0 "lm-polygraph==0.7.*"
"""

import json
import sys
import time
from typing import Any

import torch
from lm_polygraph.defaults.register_default_stat_calculators import register_default_stat_calculators
from lm_polygraph.estimators import MeanTokenEntropy
from lm_polygraph.utils.builder_enviroment_stat_calculator import BuilderEnvironmentStatCalculator
from lm_polygraph.utils.dataset import Dataset
from lm_polygraph.utils.manager import UEManager
from lm_polygraph.utils.model import WhiteboxModel
from transformers import AutoModelForCausalLM, AutoTokenizer


def load(name: str) -> WhiteboxModel:
    # Its default calculators read attention weights, which only eager attention returns.
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, attn_implementation="eager")
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    return WhiteboxModel(model.eval(), tokenizer, model_path=name)


def estimate(model: WhiteboxModel, prompts: list[str], new_tokens: int, batch_size: int) -> tuple[float, Any]:
    manager = UEManager(
        Dataset(prompts, [""] * len(prompts), batch_size=batch_size),
        model,
        [MeanTokenEntropy()],
        builder_env_stat_calc=BuilderEnvironmentStatCalculator(model),
        available_stat_calculators=register_default_stat_calculators("Whitebox"),
        generation_metrics=[],
        ue_metrics=[],
        processors=[],
        ignore_exceptions=False,
        verbose=False,
        max_new_tokens=new_tokens,
        save_stats=["entropy"],
    )
    start = time.perf_counter()
    manager()
    return time.perf_counter() - start, manager


def main(request: dict[str, Any]) -> dict[str, Any]:
    model, prompts, new_tokens = load(request["model"]), request["prompts"], request["new_tokens"]
    estimate(model, prompts[:1], 2, 1)
    trials = [estimate(model, prompts, new_tokens, size) for size in request["batch_sizes"]]
    took, manager = min(trials, key=lambda trial: trial[0])
    return {
        "seconds": took,
        "tokens": manager.stats["greedy_tokens"],
        "entropy": [float(value) for values in manager.stats["entropy"] for value in values],
    }


if __name__ == "__main__":
    print(json.dumps(main(json.load(sys.stdin))))

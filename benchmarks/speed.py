"""Extraction's speed and memory beside the alternatives, as Markdown tables.

LIMEN's times include its metrics and writes to an empty cache; nobody's include loading weights.
"""

import argparse
import gc
import sys
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
import transformers

from benchmarks import extraction_baselines as plain
from benchmarks.extraction_workloads import MODELS, ask, four_shot_prompts, passages, seconds

NEW_TOKENS = 6
PROMPTS_ALONE = 2  # one at a time costs the same for each, so a sample is timed and scaled
PASSAGE_WORDS = 130


@dataclass(frozen=True)
class Plan:
    model: str
    prompts: int = 64
    batch_sizes: tuple[int, ...] = (16, 64)
    passages: int = 8
    rounds: int = 3


PLANS = {
    "gpt2": Plan(MODELS[0]),
    "135M": Plan(MODELS[1]),
    "1.7B": Plan("HuggingFaceTB/SmolLM2-1.7B-Instruct", 16, (16,), passages=5, rounds=1),
}


def measure(plan: Plan, polygraph: str | None) -> tuple[dict[str, str], dict[str, str]]:
    """One model's column of figures, and that of its profile."""
    prompts, texts = four_shot_prompts(plan.prompts), passages(plan.passages, PASSAGE_WORDS)
    ours = _run_limen(plan, prompts, texts)
    frames = {name: pd.DataFrame(ours[name]["frame"]) for name in ("generation", "scoring")}

    model, tokenizer = plain.load(plan.model)
    scored, generated = frames["scoring"], frames["generation"]
    plain.check_equal(scored[scored.prompt_index == 0], plain.score(model, tokenizer, [""], texts[:1]))
    alone, batched = _generate_seconds(plan, model, tokenizer, prompts, generated)
    operations = plain.forward_operations(model, scored.groupby("prompt_index").size())
    weights = sum(weight.nbytes for weight in model.parameters())
    del model
    gc.collect()

    own, scoring, rates = ours["generation"]["seconds"], ours["scoring"]["seconds"], ours["rates"]
    share = operations / scoring / max(rates.values())
    column = {
        "Matrix products in GFLOP/s: default, oneDNN": ", ".join(f"{r / 1e9:.0f}" for r in rates.values()),
        "Generation": f"{own:.1f} s for {plan.prompts} prompts",
        "Speed-up over `generate`, one prompt at a time": f"{alone / own:.1f}×",
        "Speed-up over batched `generate`": f"{batched / own:.1f}×",
        "Speed-up over lm-polygraph": (
            f"{_polygraph_seconds(plan, polygraph, prompts, generated) / own:.1f}×"
            if polygraph
            else "not run"
        ),
        "Scoring, tokens a second": f"{len(scored) / scoring:.0f}",
        "Scoring, as a share of the faster product": f"{share:.0%}",
        "Float32 weights": f"{weights / 1e9:.1f} GB",
        "Peak memory": f"{ours['peak'] / 1e9:.1f} GB",
    }
    return column, {kind: f"{part:.0%}" for kind, part in ours["profile"].items()}


def _run_limen(plan: Plan, prompts: list[str], texts: list[str]) -> dict[str, Any]:
    generation = {"prompts": prompts, "max_new_tokens": NEW_TOKENS}
    scoring = {"prompts": [""] * len(texts), "responses": texts}
    tasks = {
        "generation": {"arguments": generation, "rounds": plan.rounds},
        "scoring": {"arguments": scoring, "rounds": plan.rounds, "explain": True},
    }
    return ask(sys.executable, "extraction_worker", {"model": plan.model, "tasks": tasks})


def _generate_seconds(
    plan: Plan, model: Any, tokenizer: Any, prompts: list[str], ours: pd.DataFrame
) -> tuple[float, float]:
    """One prompt at a time, and at the best batch size."""
    generate = partial(plain.generate, model, tokenizer)
    alone, frame = seconds(partial(generate, prompts[:PROMPTS_ALONE], NEW_TOKENS, 1))
    plain.check_equal(ours[ours.prompt_index < PROMPTS_ALONE], frame)
    trials = [seconds(partial(generate, prompts, NEW_TOKENS, size)) for size in plan.batch_sizes]
    for _, frame in trials:
        plain.check_equal(ours, frame)
    return alone * len(prompts) / PROMPTS_ALONE, min(took for took, _ in trials)


def _polygraph_seconds(plan: Plan, python: str, prompts: list[str], ours: pd.DataFrame) -> float:
    request = {"prompts": prompts, "new_tokens": NEW_TOKENS, "batch_sizes": plan.batch_sizes}
    theirs = ask(python, "extraction_polygraph", {"model": plan.model, **request})
    np.testing.assert_array_equal(ours.token_id, np.concatenate(theirs["tokens"]))
    raw = ours.position >= 2  # it bans the end token at the first two steps, which changes their entropy
    np.testing.assert_allclose(ours.entropy[raw], np.array(theirs["entropy"])[raw], atol=plain.TOLERANCE)
    return theirs["seconds"]


def _markdown(title: str, columns: dict[str, dict[str, str]]) -> str:
    rows = dict.fromkeys(row for column in columns.values() for row in column)
    lines = [[title, *columns], *([row, *(each.get(row, "") for each in columns.values())] for row in rows)]
    header, *body = (f"| {' | '.join(line)} |" for line in lines)
    return "\n".join([header, "|---|" + "--:|" * len(columns), *body])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--polygraph", help="the Python of an environment that has lm-polygraph 0.7")
    parser.add_argument("--models", nargs="+", choices=PLANS, default=list(PLANS))
    parser.add_argument("--trial", action="store_true", help="tiny workloads, to see that it all runs")
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    figures, profiles = {}, {}
    for plan in map(PLANS.__getitem__, options.models):
        if options.trial:
            plan = replace(plan, prompts=4, batch_sizes=(4,), passages=1, rounds=1)
        name = plan.model.split("/")[-1]
        took, columns = seconds(partial(measure, plan, options.polygraph))
        figures[name], profiles[name] = columns
        print(f"{name}, in {took:.0f} s: {columns}", file=sys.stderr, flush=True)
    print(f"{torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}\n")
    print(_markdown("Measure", figures), _markdown("Share of scoring's time", profiles), sep="\n\n")


if __name__ == "__main__":
    main()

"""Extraction's speed and memory beside an earlier checkout and the alternatives, as Markdown tables.

LIMEN's times include its metrics and writes to an empty cache; nobody's include loading weights.
"""

import argparse
import gc
import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import transformers

from benchmarks import extraction_baselines as plain
from benchmarks.extraction_workloads import MODELS, ROOT, ask, four_shot_prompts, passages, seconds

NEW_TOKENS = 6
PROMPTS_ALONE = 2  # one at a time costs the same for each, so a sample is timed and scaled
PASSAGE_WORDS = 130
LONG_PROMPTS = 12
CLEAR_LEAD = 1.4  # of oneDNN's rate over the default's, from which generation has a target


@dataclass(frozen=True)
class Plan:
    model: str
    prompts: int = 64
    batch_sizes: tuple[int, ...] = (16, 64)
    passages: int = 8
    rounds: int = 3
    least_share: float = 0.7
    long_tokens: int = 0
    limits_memory: bool = False


PLANS = {
    "gpt2": Plan(MODELS[0], long_tokens=600),
    "135M": Plan(MODELS[1], least_share=0.6),
    "1.7B": Plan("HuggingFaceTB/SmolLM2-1.7B-Instruct", 16, (16,), passages=5, rounds=1, limits_memory=True),
}
TARGETS = {
    "Speed-up over the release": "≥ 1.5× where oneDNN leads",
    "Speed-up over `generate`, one prompt at a time": "≥ 6×",
    "Speed-up over batched `generate`": "≥ 2.5×",
    "Speed-up over lm-polygraph": "≥ 3×",
    "Scoring, as a share of the faster product": "≥ 70%; 60% for 135M",
    "Long responses, speed-up over the release": "≥ 2×",
    "Peak memory": "≤ 1.3 × weights + 1.5 GB for 1.7B",
}


def measure(plan: Plan, release: Path, polygraph: str | None) -> tuple[dict[str, str], dict[str, str]]:
    """One model's column of figures, and that of its profile."""
    prompts, texts = four_shot_prompts(plan.prompts), passages(plan.passages, PASSAGE_WORDS)
    ours, earlier = (_run_checkout(plan, checkout, prompts, texts) for checkout in (ROOT, release))
    frames = {name: pd.DataFrame(ours[name]["frame"]) for name in ("generation", "scoring")}
    for name, frame in frames.items():
        plain.check_equal(frame, pd.DataFrame(earlier[name]["frame"]))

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
    leads = max(rates.values()) > CLEAR_LEAD * rates["default"]
    most = 1.3 * weights + 1.5e9 if plan.limits_memory else np.inf
    column = {
        "Matrix products in GFLOP/s: default, oneDNN": ", ".join(f"{r / 1e9:.0f}" for r in rates.values()),
        "Generation": f"{own:.1f} s for {plan.prompts} prompts",
        "Speed-up over the release": _ratio(earlier["generation"]["seconds"] / own, 1.5 if leads else 0),
        "Speed-up over `generate`, one prompt at a time": _ratio(alone / own, 6),
        "Speed-up over batched `generate`": _ratio(batched / own, 2.5),
        "Speed-up over lm-polygraph": (
            _ratio(_polygraph_seconds(plan, polygraph, prompts, generated) / own, 3)
            if polygraph
            else "not run"
        ),
        "Scoring, tokens a second": f"{len(scored) / scoring:.0f}",
        "Scoring, as a share of the faster product": _judged(f"{share:.0%}", share >= plan.least_share),
        "Scoring, speed-up over the release": _ratio(earlier["scoring"]["seconds"] / scoring, 0),
        "Float32 weights": f"{weights / 1e9:.1f} GB",
        "Peak memory": _judged(f"{ours['peak'] / 1e9:.1f} GB", ours["peak"] <= most),
        "Peak memory of the release": f"{earlier['peak'] / 1e9:.1f} GB",
    }
    if plan.long_tokens:
        plain.check_equal_until_ties(*(pd.DataFrame(each["long"]["frame"]) for each in (ours, earlier)))
        took = ours["long"]["seconds"]
        column["Long responses"] = f"{took:.0f} s for {len(ours['long']['frame']['token_id']):,} tokens"
        column["Long responses, speed-up over the release"] = _ratio(earlier["long"]["seconds"] / took, 2)
    return column, {kind: f"{part:.0%}" for kind, part in ours["profile"].items()}


def _run_checkout(plan: Plan, checkout: Path, prompts: list[str], texts: list[str]) -> dict[str, Any]:
    generation = {"prompts": prompts, "max_new_tokens": NEW_TOKENS}
    scoring = {"prompts": [""] * len(texts), "responses": texts}
    tasks = {
        "generation": {"arguments": generation, "rounds": plan.rounds},
        "scoring": {"arguments": scoring, "rounds": plan.rounds, "explain": checkout is ROOT},
    }
    if plan.long_tokens:
        long = {"prompts": passages(LONG_PROMPTS, 12), "max_new_tokens": plan.long_tokens}
        tasks["long"] = {"arguments": long, "rounds": 1}
    request = {"checkout": str(checkout), "model": plan.model, "tasks": tasks}
    return ask(sys.executable, "extraction_worker", request)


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


def _ratio(ratio: float, least: float) -> str:
    return _judged(f"{ratio:.2f}×", ratio >= least)


def _judged(figure: str, met: bool) -> str:
    return figure if met else f"**{figure}, missed**"


def _markdown(title: str, columns: dict[str, dict[str, str]]) -> str:
    rows = dict.fromkeys(row for column in columns.values() for row in column)
    if TARGETS.keys() & rows:
        columns = {"Target": TARGETS, **columns}
    lines = [[title, *columns], *([row, *(each.get(row, "") for each in columns.values())] for row in rows)]
    header, *body = (f"| {' | '.join(line)} |" for line in lines)
    return "\n".join([header, "|---|" + "--:|" * len(columns), *body])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--release", type=Path, required=True, help="a checkout of the release to beat")
    parser.add_argument("--polygraph", help="the Python of an environment that has lm-polygraph 0.7")
    parser.add_argument("--models", nargs="+", choices=PLANS, default=list(PLANS))
    parser.add_argument("--trial", action="store_true", help="tiny workloads, to see that it all runs")
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    figures, profiles = {}, {}
    for plan in map(PLANS.__getitem__, options.models):
        if options.trial:
            short = min(plan.long_tokens, 8)
            plan = replace(plan, prompts=4, batch_sizes=(4,), passages=1, rounds=1, long_tokens=short)
        name = plan.model.split("/")[-1]
        took, columns = seconds(partial(measure, plan, options.release.resolve(), options.polygraph))
        figures[name], profiles[name] = columns
        print(f"{name}, in {took:.0f} s: {columns}", file=sys.stderr, flush=True)
    print(f"{torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}\n")
    print(_markdown("Measure", figures), _markdown("Share of scoring's time", profiles), sep="\n\n")


if __name__ == "__main__":
    main()

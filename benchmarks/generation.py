"""Tiny models generate: prompts of unequal length against an earlier commit, and a stop string's cost."""

import argparse
import random
import sys
import tempfile
import time
from collections import Counter
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.extraction_workloads import ROOT
from tests.tiny_models import save_tiny_model, tiny_model

# The first three run as a prefix tree. Qwen3-Next has recurrent layers, and runs padded.
TARGETS = {"gpt_oss": 4, "gemma3": 4, "qwen3_moe": 4, "qwen3_next": None}
PROMPTS, NEW_TOKENS = 200, 32
LONG_RESPONSE, ROUNDS = 2000, 3


def timed(model: Any, prompts: list[str], **options: Any) -> tuple[float, list[list[int]]]:
    """CPU seconds, and the responses' tokens."""
    import limen  # late, so that a worker can choose the checkout

    start = time.process_time()
    rows = limen.extract(model, prompts, **options).trajectories
    took = time.process_time() - start
    return took, [rows.token_id[rows.prompt_index == index].tolist() for index in range(len(prompts))]


def work(request: dict[str, Any]) -> list[Any]:
    """In a process of its own, which has not imported LIMEN yet."""
    sys.path.insert(0, request["checkout"])
    import limen

    if not Path(limen.__file__).is_relative_to(request["checkout"]):
        raise RuntimeError(f"{request['checkout']} is not a checkout of LIMEN.")
    results = []
    for folder in request["folders"]:
        timed(folder, ["Warm up"], max_new_tokens=2)
        results.append(timed(folder, request["prompts"], max_new_tokens=NEW_TOKENS))
    return results


def unequal_prompts(before: Path) -> None:
    stream = random.Random(0)
    prompts = ["".join(stream.choices("abcdfg ", k=stream.randint(20, 200))) for _ in range(PROMPTS)]
    with tempfile.TemporaryDirectory() as scratch:
        folders = [str(save_tiny_model(name, Path(scratch, name))) for name in TARGETS]
        request = {"folders": folders, "prompts": prompts}
        with get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            old, new = (pool.apply(work, [request | {"checkout": str(each)}]) for each in (before, ROOT))
    for (name, target), (then, expected), (now, found) in zip(TARGETS.items(), old, new, strict=True):
        same = sum(first == second for first, second in zip(expected, found, strict=True))
        if same < 0.98 * PROMPTS:  # rounding may settle a tie otherwise
            raise RuntimeError(f"{name}: only {same} of {PROMPTS} responses are as before.")
        verdict = f" (≥ {target}×: {'met' if then / now >= target else 'MISSED'})" if target else ""
        print(f"{name}: {then / now:.1f}× as fast{verdict}. {then:.1f} s, now {now:.2f} s; {same} equal")


def stop_string() -> None:
    """It ends in the responses' commonest letter, so that it is often looked for, and it is never found."""
    model, tokenizer = tiny_model("llama", max_position_embeddings=2 * LONG_RESPONSE, eos_token_id=None)
    tokenizer.eos_token = None
    prompts, options = list("abcd"), {"tokenizer": tokenizer, "max_new_tokens": LONG_RESPONSE}
    written = "".join(tokenizer.batch_decode(timed(model, prompts, **options)[1]))
    ending = "Question:" + Counter(filter(str.isalpha, written)).most_common(1)[0][0]
    ratios = []
    for _ in range(ROUNDS):
        (plain, expected), (stopped, found) = (
            timed(model, prompts, stop=stop, **options) for stop in ((), ending)
        )
        if found != expected or min(map(len, found)) < LONG_RESPONSE:
            raise RuntimeError("The responses ended early.")
        ratios.append(stopped / plain - 1)
    verdict = "met" if median(ratios) <= 0.1 else "MISSED"
    print(f"A stop string at {LONG_RESPONSE:,} tokens: {median(ratios):+.1%} (≤ 10%: {verdict})")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.generation", description=__doc__)
    parser.add_argument("--before", type=Path, help="a folder that holds commit 210c050")
    options = parser.parse_args()
    if options.before:
        unequal_prompts(options.before.resolve())
    stop_string()


if __name__ == "__main__":
    main()

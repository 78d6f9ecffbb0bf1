"""Time and peak memory for some passages, then for ten times as many. Needs a process of its own."""

import json
import sys
from functools import partial
from statistics import median
from typing import Any

from benchmarks.extraction_workloads import extract_to_empty_cache, passages, peak_bytes, seconds


def measure(model: str, texts: list[str], rounds: int) -> dict[str, Any]:
    score = partial(extract_to_empty_cache, model, [""] * len(texts), responses=texts)
    times, frames = zip(*(seconds(score) for _ in range(rounds)), strict=True)
    return {"seconds": median(times), "tokens": len(frames[0]), "peak": peak_bytes()}


if __name__ == "__main__":
    request = json.load(sys.stdin)
    name, texts = request["model"], passages(10 * request["passages"], request["words"])
    sizes = ((texts[:1], 1), (texts[::10], request["rounds"]), (texts, 1))  # the first loads the weights
    print(json.dumps([measure(name, part, rounds) for part, rounds in sizes]))

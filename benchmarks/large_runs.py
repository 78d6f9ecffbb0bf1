"""Two workers on a cell, and memory by items: `python -m benchmarks.large_runs workers|memory [ITEMS]`.

Each run is a whole study, from an empty cache, in a single-threaded process of its own.
"""

import json
import os
import random
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.extraction_workloads import ask, passages, peak_bytes, seconds

WORDS = ["red", "fox", "under", "seven", "glass", "river", "old", "sings", "north", "lamp", "is", "very"]


def write_study(folder: Path, model: str, texts: list[str], **keys: Any) -> None:
    draw = random.Random(0)
    rows = (json.dumps({"text": text, "label": draw.randrange(2)}) for text in texts)
    (folder / "items.jsonl").write_text("\n".join(rows))
    family = {"path": "items.jsonl", "response": "text", "label": "label"}
    (folder / "study.yaml").write_text(json.dumps({"models": [model], "families": [family], **keys}))


def measure(folder: Path, *overrides: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", XDG_STATE_HOME=scratch)
        places = [f"output_dir={scratch}/out", f"cache_dir={scratch}/cache"]
        request = {"study": str(folder / "study.yaml"), "overrides": [*places, *overrides]}
        return dict(ask(sys.executable, "large_runs", request))


def run_study(study: str, overrides: list[str]) -> dict[str, Any]:
    """The seconds that each stage takes, and the peak memory at its end."""
    import limen
    from limen.study.run import execute

    stages = {}

    def measured(name: str, work: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            took, result = seconds(lambda: work(*arguments))
            stages[name] = {"seconds": took, "peak": peak_bytes()}
            return result

        return call

    for name, function in (("extraction", "run_jobs"), ("features", "pool"), ("evaluation", "conclude")):
        setattr(execute, function, measured(name, getattr(execute, function)))
    measured("whole run", limen.run_study)(study, overrides)
    return stages


def workers(folder: Path, items: int = 1300) -> None:
    """Both runs start a worker process, which loads the model."""
    write_study(folder, "distilbert/distilgpt2", passages(items, 40), evaluation="quick")
    pool = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    one, two = measure(folder, *pool, "jobs_per_cell=1"), measure(folder, *pool)
    for stage in ("extraction", "whole run"):
        slow, fast = one[stage]["seconds"], two[stage]["seconds"]
        print(f"{stage}: {slow:.1f} s on one worker, {fast:.1f} s on two: {slow / fast:.2f}× (target ≥ 1.7×)")


def memory(folder: Path, items: int = 50_000) -> None:
    from tests.tiny_models import save_tiny_model

    model, draw, runs = str(save_tiny_model("gpt2", folder / "model")), random.Random(0), []
    for count in (items // 10, items):
        texts = [" ".join([*draw.choices(WORDS, k=draw.randint(1, 3)), str(each)]) for each in range(count)]
        write_study(folder, model, texts, evaluation="quick")
        runs.append(measure(folder))
    for stage in runs[0]:
        few, many = (each[stage]["peak"] / 1e6 for each in runs)
        print(
            f"by the end of {stage} ({runs[1][stage]['seconds']:.0f} s): {few:,.0f} MB for {items // 10:,} "
            f"items, {many:,.0f} MB for {items:,}: {many / few:.2f}× (target ≤ 1.3×)"
        )


if __name__ == "__main__":
    if sys.argv[1:]:
        with tempfile.TemporaryDirectory() as place:
            {"workers": workers, "memory": memory}[sys.argv[1]](Path(place), *map(int, sys.argv[2:]))
    else:
        print(json.dumps(run_study(**json.load(sys.stdin))))

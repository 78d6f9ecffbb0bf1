"""How long the command line takes before it has any work to do."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any


def _median_seconds(arguments: list[str], expected_code: int) -> float:
    times = []
    for _ in range(6):
        start = time.perf_counter()
        done = subprocess.run([sys.executable, "-m", "limen", *arguments], capture_output=True)
        times.append(time.perf_counter() - start)
        if done.returncode != expected_code:
            raise RuntimeError(f"limen {' '.join(arguments)} exited with {done.returncode}: {done.stderr!r}")
    return statistics.median(times[1:])


def run() -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        study = Path(folder) / "study.yaml"
        study.write_text("models: [gpt2]\nfamilies: [facts]\nevalution: {alpha: 0.01}\n")
        timings = {
            "limen --help": (_median_seconds(["--help"], 0), 1),
            "error for a misspelt key": (_median_seconds(["run", str(study)], 2), 3),
        }
    return [
        {
            "name": name,
            "measured": f"{took:.2f} s",
            "target": f"< {limit} s",
            "met": took < limit,
            "detail": "median of 5",
        }
        for name, (took, limit) in timings.items()
    ]

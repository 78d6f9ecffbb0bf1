"""A token-level study's evaluation, on a simulated table: `python benchmarks/token_study.py --release DIR`.

It uses public names alone, so that it can run itself on an earlier checkout.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from limen.evaluation import examine

METRICS = [f"metric_{index}" for index in range(7)]
SHUFFLES = {"layers": 5, "token_rows": 3, "token_input": 1}
VOCABULARY, TOKENS = 20_000, 100
ROWS = 200_000


def table(rows: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    frequency = 1 / np.arange(1, VOCABULARY + 1)
    token = rng.choice(VOCABULARY, rows, p=frequency / frequency.sum())
    ease, confidence = 0.5 * rng.standard_normal(VOCABULARY)[token], rng.standard_normal(rows)
    own, text = rng.standard_normal((len(METRICS), rows)), np.arange(rows) // TOKENS
    columns = {
        "correct": rng.random(rows) < expit(1.5 * confidence + ease + 0.5 * own[0]),
        **{name: confidence + 0.4 * rng.standard_normal(rows) for name in ("entropy", "margin", "top1")},
        "position": np.arange(rows) % TOKENS,
        "length": rng.integers(80, 120, text[-1] + 1)[text],
        "family": "text",
        "token": token.astype(str),
        "token_frequency": np.log(np.bincount(token)[token]),
        "text": text,
        **dict(zip(METRICS, 0.7 * confidence + ease + own, strict=True)),
    }
    for shuffle, draws in SHUFFLES.items():
        for draw in range(draws):
            columns |= {
                f"{name} {shuffle} {draw}": 0.7 * confidence + rng.standard_normal(rows) for name in METRICS
            }
    return pd.DataFrame(columns)


def evaluate(frame: pd.DataFrame) -> Any:
    return examine(
        frame,
        outcome="correct",
        baselines=["entropy", "margin", "top1"],
        candidates=METRICS,
        controls=["position", "length", "family"],
        identity=["token", "token_frequency"],
        cluster="text",
        groups=["family"],
        shuffles={
            shuffle: [[f"{name} {shuffle} {draw}" for name in METRICS] for draw in range(draws)]
            for shuffle, draws in SHUFFLES.items()
        },
    ).comparison


def measure(rows: int) -> dict[str, float]:
    frame = table(rows)
    start = time.process_time()
    result = evaluate(frame)
    return {"seconds": time.process_time() - start, "gain": result.gain}


def measure_in(checkout: Path, rows: int) -> dict[str, float]:
    command, variables = [sys.executable, __file__, "--rows", str(rows)], {"PYTHONPATH": str(checkout)}
    return json.loads(subprocess.check_output(command, env=os.environ | variables))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("--release", type=Path, help="a checkout of the release to beat")
    choice.add_argument("--rows", type=int, help="time one table, with whichever LIMEN is imported")
    options = parser.parse_args()
    if options.rows:
        print(json.dumps(measure(options.rows)))
        return
    small, large = (measure_in(Path(__file__).resolve().parents[1], rows) for rows in (ROWS // 10, ROWS))
    earlier = measure_in(options.release.resolve(), ROWS)
    print(f"Held-out gain: {large['gain']:.4f}, and {earlier['gain']:.4f} in the release")
    if abs(large["gain"] - earlier["gain"]) > 0.2 * earlier["gain"]:
        sys.exit("The gains disagree.")
    print(f"{ROWS:,} rows: {large['seconds']:.0f} CPU-s, and {earlier['seconds']:.0f} in the release")
    print(f"Speed-up: {earlier['seconds'] / large['seconds']:.1f}×")
    print(f"Ten times the rows: {large['seconds'] / small['seconds']:.1f}× the time (target ≤ 12×)")


if __name__ == "__main__":
    main()

"""How a token-level study's evaluation grows with its rows: `python -m benchmarks.token_study`."""

import time
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from threadpoolctl import threadpool_limits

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


def cpu_seconds(rows: int) -> float:
    frame = table(rows)
    start = time.process_time()
    with threadpool_limits(1):
        evaluate(frame)
    return time.process_time() - start


if __name__ == "__main__":
    small, large = cpu_seconds(ROWS // 10), cpu_seconds(ROWS)
    print(f"{ROWS:,} rows: {large:.0f} CPU-s")
    print(f"Ten times the rows: {large / small:.1f}× the time (target ≤ 12×)")

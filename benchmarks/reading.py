"""How long `limen compare` takes to read a long CSV file: `python -m benchmarks reading`."""

import tempfile
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.extraction_workloads import seconds
from limen.cli.arguments import parse_arguments
from limen.cli.compare import read_frames

ROWS = 200_000
SCORES = [f"score{number}" for number in range(11)]
TARGET = 2


def _read(path: Path) -> pd.DataFrame:
    roles = f"--outcome correct --baselines {SCORES[0]} --controls position token --cluster item --candidates"
    [frame] = read_frames(parse_arguments(["compare", str(path), *roles.split(), *SCORES[1:]])).values()
    return frame


def run() -> list[dict[str, Any]]:
    draw, index = np.random.default_rng(0), np.arange(ROWS)
    saved = pd.DataFrame(draw.normal(size=(ROWS, len(SCORES))), columns=SCORES).assign(
        item=[f"q{number}" for number in index // 20],
        correct=draw.integers(0, 2, ROWS),
        position=index % 20,
        token=draw.choice(["the", "a", ",", "NA", '"'], ROWS),
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "tokens.csv"
        saved.to_csv(path, index=False)
        pd.testing.assert_frame_equal(_read(path)[saved.columns], saved, check_dtype=False, check_exact=True)
        took = median(seconds(partial(_read, path))[0] for _ in range(3))
        detail = f"{saved.shape[1]} columns, {path.stat().st_size / 1e6:.0f} MB, median of 3"
    figures = {"measured": f"{took:.2f} s", "target": f"≤ {TARGET} s", "met": took <= TARGET}
    return [{"name": f"reading a CSV file of {ROWS:,} rows", **figures, "detail": detail}]

"""Two checks on few rows of real features: `python -m benchmarks.few_rows TABLE_OR_RUN ...`.

Is a large gain in 300 rows called useful? And can 700 training rows wreck the held-out predictor? The tables
are those that `benchmarks.plasmode` takes.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.plasmode import Plasmode, tables_in
from benchmarks.worlds.runs import judge
from benchmarks.worlds.table import Sample
from limen._util.terminal import print_table
from limen.errors import DataError
from limen.evaluation import Options

ROWS, PLANTED, LARGE = 300, 0.4, 0.2
TRAINING_ROWS = 700


def large_gain_is_useful(plasmode: Plasmode, rng: np.random.Generator) -> bool | None:
    """None unless the held-out gain is large."""
    items = round(ROWS * (plasmode.cluster.max() + 1) / len(plasmode.table))
    try:
        analysis = judge(plasmode.draw(rng, "boosting", "line", PLANTED, items), Options())
    except DataError:
        return None
    return analysis.verdict() == "useful" if analysis.held_out.relative_gain >= LARGE else None


def confirmation_gain(plasmode: Plasmode, rng: np.random.Generator) -> float:
    """With the table's real outcome, and as many confirmation rows as training rows."""
    place = rng.permutation(plasmode.cluster.max() + 1)[plasmode.cluster]
    share = pd.Series(place).rank(method="max").to_numpy() / TRAINING_ROWS
    frame = plasmode.table.assign(confirm=share > 1)[share <= 2]
    try:
        analysis = judge(Sample(frame, plasmode.roles | {"confirmation": "confirm"}), Options(permutations=1))
    except DataError:
        return np.nan
    return analysis.held_out.relative_gain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, metavar="TABLE_OR_RUN")
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments, rows = parser.parse_args(), []
    for name, table, roles in (each for path in arguments.paths for each in tables_in(path)):
        with threadpool_limits(1):
            plasmode, rng = Plasmode(table, roles), np.random.default_rng(arguments.seed)
            useful = [large_gain_is_useful(plasmode, rng) for _ in range(arguments.runs)]
            gains = [confirmation_gain(plasmode, rng) for _ in range(arguments.runs)]
        counts = useful.count(True) + useful.count(False), useful.count(True)
        rows.append([name, *counts, f"{np.nanmedian(gains):.1%}", f"{np.nanmin(gains):.1%}"])
    print_table(["table", "large gains", "useful", "median confirmation gain", "worst"], rows)


if __name__ == "__main__":
    main()

"""Two checks that take several comparisons a table: `python -m benchmarks.stability`.

Does the verdict depend on the seed of the folds? And does a study of the size that `clusters_needed` names
reach a verdict?
"""

import argparse

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.worlds.effects import at_gain
from benchmarks.worlds.runs import draw, judge
from limen._util.terminal import print_table
from limen.calibration import run_all
from limen.evaluation import Options

SEEDS = 5
WORLDS = ("correlated", "effect_0.3", "effect_0.45", "clustered_1.5")
PILOTS = [(gain, tokens) for tokens in (1, 5) for gain in (0.0, 0.003, 0.01)]
PILOT_ROWS = 600


def seeds_agree(world: str, run: int) -> bool:
    sample = draw(world, 0, run)
    with threadpool_limits(1):
        return len({judge(sample, Options(seed=seed)).verdict() for seed in range(SEEDS)}) == 1


def follow_up(gain: float, tokens: int, run: int) -> tuple[int, bool]:
    """The clusters that an inconclusive pilot asks for, and whether a new table of that size is settled."""
    rng, options = np.random.default_rng([tokens, round(1000 * gain), run]), Options(seed=run)
    with threadpool_limits(1):
        needed = None
        while needed is None:
            needed = judge(at_gain(rng, gain, PILOT_ROWS, tokens), options).comparison().clusters_needed
        return needed, judge(at_gain(rng, gain, needed * tokens, tokens), options).verdict() != "inconclusive"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=100)
    parser.add_argument("--pilots", type=int, default=50)
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    rows = []
    for world in WORLDS if arguments.tables else ():
        agree = run_all(seeds_agree, [(world, run) for run in range(arguments.tables)], arguments.jobs, world)
        rows.append([world, len(agree), f"{np.mean(agree):.0%}"])
    print_table(["world", "tables", f"{SEEDS} seeds agree"], rows)
    rows = []
    for gain, tokens in PILOTS if arguments.pilots else ():
        tasks = [(gain, tokens, run) for run in range(arguments.pilots)]
        needed, settled = zip(*run_all(follow_up, tasks, arguments.jobs, f"gain {gain:.1%}"), strict=True)
        rows.append(
            [f"{gain:.1%}", tokens, len(needed), f"{np.median(needed):,.0f}", f"{np.mean(settled):.0%}"]
        )
    print_table(["true gain", "rows a cluster", "pilots", "median clusters_needed", "settled"], rows)


if __name__ == "__main__":
    main()

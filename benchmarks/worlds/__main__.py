"""Error rates on simulated tables whose truth is known: `python -m benchmarks.worlds [WORLD ...]`."""

import argparse

from benchmarks.worlds.runs import calibrate_worlds, format_worlds
from limen._util.storage import to_json

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("worlds", nargs="*", metavar="WORLD", help="all by default")
parser.add_argument("--runs", type=int, help="by default, each world's own number")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--jobs", type=int, default=1)
parser.add_argument("--json", action="store_true")
arguments = parser.parse_args()
rows = calibrate_worlds(
    arguments.worlds, runs=arguments.runs, seed=arguments.seed, jobs=arguments.jobs, progress=True
)
print(to_json(rows) if arguments.json else format_worlds(rows))

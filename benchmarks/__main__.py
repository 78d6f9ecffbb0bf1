"""Every speed benchmark: `python -m benchmarks [startup] [reading] [evaluation] [extraction]`."""

import sys
from importlib import import_module

SUITES = ("startup", "reading", "evaluation", "extraction")

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(SUITES):
        sys.exit(f"There is no benchmark {unknown.pop()!r}. Choose from: {', '.join(SUITES)}.")
    for suite in sys.argv[1:] or SUITES:
        for row in import_module(f"benchmarks.{suite}").run():
            status = {True: "met", False: "MISSED", None: "not run"}[row["met"]]
            print(f"{row['name']}: {row['measured']} (target {row['target']}, {status})")
            print(f"    {row['detail']}", flush=True)

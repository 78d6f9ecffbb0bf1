"""What the commands on a study or a run share."""

import sys
from argparse import Namespace
from collections.abc import Collection

from limen.study.config.compose import Sweep, load_sweep
from limen.terminal import show


def sweep_of(arguments: Namespace) -> Sweep:
    return load_sweep(arguments.study, arguments.overrides, needs_flag=True, trust_code=arguments.trust_code)


def show_skipped(targets: Collection[str], consequence: str, *, aside: bool = False) -> None:
    """`aside` keeps it out of output that a program reads."""
    if targets:
        show(
            f"Skipped the code of {', '.join(sorted(targets))}: {consequence}. "
            "Read it, and add --trust-code to run it.",
            file=sys.stderr if aside else sys.stdout,
        )

"""`limen register`."""

import shlex
import sys
from argparse import Namespace

from limen.cli.plan import describe_reach
from limen.cli.studies import sweep_of
from limen.terminal import show


def register(arguments: Namespace) -> None:
    sweep = sweep_of(arguments)

    from limen.report.preregistration import write_preregistration
    from limen.study.prereg import registration
    from limen.study.prereg.prepared import prepare

    with sweep.running():  # first, so that a wrong --pilot leaves no lock
        reach = describe_reach(prepare(sweep), arguments)
    path, lock = registration.register(sweep, replace_lock=arguments.replace)
    page = write_preregistration(lock, sweep.path)
    for note in lock["notes"]:
        show(f"warning: {note}", file=sys.stderr)
    show(f"{reach.lstrip()}\n")
    show(f"Lock: {path}\nPreregistration: {page}\nDigest: {lock['digest']}")
    # As it was typed, since the lock's command has no local paths.
    run = shlex.join(
        ["limen", "run", arguments.study, *["--trust-code"] * sweep.trust_code, *sweep.overrides]
    )
    show(f"Post the page or the digest publicly, since a local file proves no date. Then: {run}")

"""`limen register`."""

import sys
from argparse import Namespace

from limen.cli.studies import sweep_of
from limen.terminal import show


def register(arguments: Namespace) -> None:
    sweep = sweep_of(arguments)

    from limen.report.preregistration import write_preregistration
    from limen.study.prereg import registration

    path, lock = registration.register(sweep, replace_lock=arguments.replace)
    page = write_preregistration(lock, sweep.path)
    for note in lock["notes"]:
        show(f"warning: {note}", file=sys.stderr)
    show(f"Lock: {path}\nPreregistration: {page}\nDigest: {lock['digest']}")
    show(f"Post the page or the digest publicly, since a local file proves no date. Then: {lock['command']}")

"""`limen register` and `limen verify`."""

import sys
from argparse import Namespace
from pathlib import Path

from limen.cli.plan import describe_reach
from limen.errors import ConfigError
from limen.storage import digest
from limen.study.config.compose import load_sweep
from limen.study.record.rundir import RESULTS_FILE
from limen.terminal import show
from limen.version import METHOD_VERSION

_MOST_SHOWN = 20


def register(arguments: Namespace) -> None:
    sweep = load_sweep(arguments.study, arguments.overrides, needs_flag=True)

    from limen.report import render_preregistration
    from limen.study.prereg import registration
    from limen.study.prereg.prepared import prepare

    reach = describe_reach(prepare(sweep), arguments)  # first, so that a wrong --pilot leaves no lock
    path, lock = registration.register(sweep, replace_lock=arguments.replace)
    page = render_preregistration(lock, sweep.path.with_suffix(".preregistration.md"))
    for note in lock["notes"]:
        show(f"warning: {note}", file=sys.stderr)
    show(f"{reach.lstrip()}\n")
    show(f"Lock: {path}\nPreregistration: {page}\nDigest: {lock['digest']}")
    show(f"Post the page or the digest publicly, since a local file proves no date. Then: {lock['command']}")


def verify(arguments: Namespace) -> int:
    target = Path(arguments.study)
    if (target / RESULTS_FILE).is_file() or (target.is_dir() and not (target / "study.yaml").is_file()):
        return _verify_run(target, arguments.overrides)
    sweep = load_sweep(arguments.study, arguments.overrides, needs_flag=True)

    from limen.study.prereg.history import read_history
    from limen.study.prereg.prepared import prepare
    from limen.study.record.deviations import describe_deviations
    from limen.study.record.lock import lock_path

    if not lock_path(sweep.path).exists():
        raise ConfigError(f"{sweep.path.name} has no lock beside it. `limen register` writes one.")
    prepared = prepare(sweep)
    if prepared.deviations:
        show(f"{sweep.path.name} differs from its lock:\n{describe_deviations(prepared.deviations)}")
        return 1
    openings = len(read_history(sweep).openings_of(digest(prepared.plan)))
    matches = f"{sweep.path.name} matches its lock in plan, data, models and code."
    show(f"{matches} Openings on the ledger: {openings}.")
    return 0


def _verify_run(folder: Path, overrides: list[str]) -> int:
    from limen.study.run.verify import verify_run

    if overrides:
        raise ConfigError("A run is verified as it was saved. Leave out the overrides.")
    verification = verify_run(folder)
    if problems := verification.problems:
        show(f"{folder} does not verify:", *problems[:_MOST_SHOWN], sep="\n  ")
        if len(problems) > _MOST_SHOWN:
            show(f"  … and {len(problems) - _MOST_SHOWN} more")
        return 1
    if verification.recomputed:
        show(f"{folder} verifies: its comparisons and claims follow from its saved features.")
    else:
        show(
            f"{folder} verifies in its digests, plan and lock. Its numbers were not recomputed: they come "
            f"from version {verification.method} of the statistical method, and this LIMEN has version "
            f"{METHOD_VERSION}. LIMEN {verification.release} recomputes them."
        )
    return 0

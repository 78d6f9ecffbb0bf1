"""`limen verify`."""

from argparse import Namespace
from pathlib import Path

from limen._util.plugins import looking_at
from limen._util.terminal import show
from limen.cli.study import show_skipped, sweep_of
from limen.errors import ConfigError
from limen.report.files import PageCheck, check_group_table, check_pages, group_folders
from limen.report.preregistration import edited_pages
from limen.results.folder import RESULTS_FILE
from limen.results.lock import describe_deviations, lock_path, read_lock
from limen.results.migrate.results import method_of
from limen.results.types import Results
from limen.study.config.compose import Sweep
from limen.study.prereg.exposure import read_history
from limen.study.prereg.status import prepare
from limen.study.run.verify import is_recomputed, verify_run
from limen.version import METHOD_VERSION

_MOST_SHOWN = 20


def verify(arguments: Namespace) -> int:
    target = Path(arguments.study)
    is_study = not target.is_dir() or (target / "study.yaml").is_file()
    if is_study and not ((target / RESULTS_FILE).is_file() or group_folders(target)):
        return _verify_study(sweep_of(arguments))
    if arguments.overrides:
        raise ConfigError("A run is verified as it was saved. Leave out the overrides.")
    with looking_at(target, arguments.trust_code) as permission:
        status = _verify_folder(target)
    show_skipped(permission.skipped, "the check with that learner was not recomputed")
    return status


def _verify_study(sweep: Sweep) -> int:
    name = sweep.path.name
    if not (lock := read_lock(lock_path(sweep.path))):
        raise ConfigError(f"{name} has no lock beside it. `limen register` writes one.")
    with looking_at(sweep.folder, sweep.trust_code) as permission:
        differences = prepare(sweep).deviations
    edited = edited_pages(lock, sweep.path)
    if differences:
        show(f"{name} differs from its lock:\n{describe_deviations(differences)}")
    for page in edited:
        show(f"{page.name} is not as LIMEN wrote it. Move it away, and `limen register` writes it again.")
    if not (differences or edited):
        openings = len(read_history(sweep).openings_of(lock["plan_digest"]))
        code = "the code beside it" if permission.skipped else "code"
        show(f"{name} matches its lock in plan, data, models and {code}. Openings on the ledger: {openings}.")
    show_skipped(permission.skipped, "the columns that it gives, and any installed source, were not checked")
    return 1 if differences or edited else 0


def _verify_folder(root: Path) -> int:
    groups, problems = group_folders(root), []
    sound: dict[Path, tuple[Results, PageCheck]] = {}
    for folder in groups or [root]:
        verification = verify_run(folder)
        found = verification.problems
        if verification.results and not found:
            pages = check_pages(verification.results, folder)
            sound[folder], found = (verification.results, pages), pages.problems
        problems += [f"{folder.name}: {each}" if groups else each for each in found]
    if groups and len(sound) == len(groups):
        problems += check_group_table(root, {folder: results for folder, (results, _) in sound.items()})
    if problems:
        show(f"{root} does not verify:", *problems[:_MOST_SHOWN], sep="\n  ")
        if len(problems) > _MOST_SHOWN:
            show(f"  … and {len(problems) - _MOST_SHOWN} more")
        return 1
    show(f"{root} verifies{_extent(next(iter(sound.values()))[0])}")
    if matching := sum(len(pages.matching) for _, pages in sound.values()):
        show(f"{matching} file(s) of reports, tables and figures say what the results do.")
    if older := sorted({name for _, pages in sound.values() for name in pages.older}):
        show(
            f"Not compared with the results, since other software rendered them: {', '.join(older)}. "
            "`limen report` renders them again."
        )
    return 0


def _extent(results: Results) -> str:
    if is_recomputed(results):
        return ": its comparisons and claims follow from its saved features."
    if results["kind"] == "table":
        return " in its digests. Its numbers were not recomputed, since it does not hold the table's rows."
    return (
        f" in its digests, plan and lock. Its numbers were not recomputed: they come from version "
        f"{method_of(results)} of the statistical method, and this LIMEN has version {METHOD_VERSION}. "
        f"LIMEN {results['provenance']['limen']} recomputes them."
    )

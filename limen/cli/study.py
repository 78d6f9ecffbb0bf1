"""The commands of a study and its runs: `limen plan`, `register`, `run`, `detector` and `report`."""

import shlex
import sys
from argparse import Namespace
from collections.abc import Collection
from textwrap import indent
from typing import TYPE_CHECKING

from limen._util.plugins import looking_at
from limen._util.storage import file_digest
from limen._util.terminal import format_table, print_table, show
from limen.prompts.kinds import KINDS
from limen.report.wording import extent, short_percent
from limen.results.folder import RESULTS_FILE, make_room
from limen.results.lock import describe_deviations
from limen.study.config.compose import Sweep, load_sweep

if TYPE_CHECKING:
    from limen.study.design.workload import Workload
    from limen.study.prereg.status import Prepared


def plan(arguments: Namespace) -> None:
    sweep = sweep_of(arguments)

    from limen.study.prereg.status import prepare

    with looking_at(sweep.folder, sweep.trust_code) as permission:
        _print_plan(prepare(sweep), arguments)
    show_skipped(permission.skipped, "it was not tried, and its columns and their cost are assumed")


def register(arguments: Namespace) -> None:
    sweep = sweep_of(arguments)

    from limen.report.preregistration import write_preregistration
    from limen.study.prereg import registration
    from limen.study.prereg.status import prepare

    with sweep.running():
        prepared = prepare(sweep)
        forecast = _sample_size_forecast(prepared, arguments)  # first, so that a wrong --pilot leaves no lock
        path, lock = registration.register(prepared, replace_lock=arguments.replace)
    page = write_preregistration(lock, sweep.path)
    for note in lock["notes"]:
        show(f"warning: {note}", file=sys.stderr)
    show(f"{forecast.lstrip()}\n")
    show(f"Lock: {path}\nPreregistration: {page}\nDigest: {lock['digest']}")
    # As it was typed, since the lock's command has no local paths.
    run = shlex.join(
        ["limen", "run", arguments.study, *["--trust-code"] * sweep.trust_code, *sweep.overrides]
    )
    show(f"Post the page or the digest publicly, since a local file proves no date. Then: {run}")


def run(arguments: Namespace) -> int:
    sweep = sweep_of(arguments)

    from limen.report.first_screen import terminal_summary
    from limen.workflow import places, run_sweep

    finished = run_sweep(sweep, allow_deviations=arguments.allow_deviations)
    results = finished.results
    show(f"\n{terminal_summary(results)}\n", *places(finished), sep="\n")
    if finished.status == "complete":
        return 0
    show("error: the run is incomplete.", *finished.problems, sep="\n  ", file=sys.stderr)
    return 2 if all(cell["user_can_fix"] for cell in results["cells"] if cell["status"] == "failed") else 1


def detector(arguments: Namespace) -> None:
    from limen.workflow import read_run

    choices = {name: getattr(arguments, name) for name in ("hypothesis", "model", "variant", "read_at")}
    found = read_run(arguments.directory).detector(**choices)
    found.save(arguments.file)
    show(f"{found!r} is in {arguments.file}. It reads: {', '.join(found.columns)}.")


def report(arguments: Namespace) -> None:
    from limen.report.files import render_examples, render_report
    from limen.workflow import places, read_run

    run = read_run(arguments.directory)
    render_report(run.results, run.directory)
    render_examples(run.results, run.directory)
    # The manifest says which results the pages are of.
    make_room(run.directory, {RESULTS_FILE: file_digest(run.directory / RESULTS_FILE)})
    show(*places(run), sep="\n")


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


def _print_plan(prepared: "Prepared", arguments: Namespace) -> None:
    sweep, work = prepared.materials.sweep, prepared.workload
    show(f"{sweep.settings.name}: {len(work.cells)} cell(s), {len(work.analyses)} comparison(s)\n")
    _print_costs(work)
    _print_comparisons(work)
    show(_sample_size_forecast(prepared, arguments))
    _print_prompts(work, prepared.materials.reserved)
    show(f"\n{_registration_status(prepared)}")
    for note in work.notes:
        show(f"warning: {note}")


def _print_costs(work: "Workload") -> None:
    from limen.study.design.forecast import estimate_costs, require_room, size_in_words

    costs = estimate_costs(work.cells)
    rows = [[cost.name, cost.items, cost.size, cost.cached, f"{cost.seconds:.0f}"] for cost in costs]
    print_table(["cell", "items", "sequences", "cached", "seconds"], rows)
    minutes = sum(cost.seconds for cost in costs) / 60
    generates = any(KINDS[cell.family.kind].generates for cell in work.cells)
    # With no limit, a response counts at the first one that is tried, and may go far beyond it.
    bound = "at most " if generates and all(cell.job.decoding.max_new_tokens for cell in work.cells) else ""
    show(
        f"\nEstimated extraction: {bound}about {minutes:.1f} min on this CPU, downloads and evaluation apart."
    )
    if any(cell.model.server for cell in work.cells):
        show("That is for reading the responses. The time that a server takes to write them comes on top.")
    show(f"Estimated disk: about {size_in_words(sum(cost.bytes for cost in costs))} more in the cache.\n")
    require_room(costs, work.cache_dir)


def _print_comparisons(work: "Workload") -> None:
    rows = [
        [each.name, each.design.level, each.design.outcome, len(work.clusters(each)), len(each.candidates)]
        for each in work.analyses
    ]
    print_table(["comparison", "level", "outcome", "clusters", "candidates"], rows)


def _sample_size_forecast(prepared: "Prepared", arguments: Namespace) -> str:
    """Of the run that counts: where items are reserved, the one that opens them."""
    from limen.study.design.forecast import forecast_sample_size
    from limen.study.design.workload import make_workload

    work = make_workload(prepared.materials, open_confirmation=True)
    accuracy = 0.5 if arguments.accuracy is None else arguments.accuracy
    forecasts = forecast_sample_size(work, pilot=arguments.pilot, accuracy=accuracy)
    rows = [
        [
            each.name,
            f"{each.clusters:,}",
            *(extent(gains, "{:.1%}".format) for gains in (each.findable, each.excludable)),
            short_percent(each.min_gain),
        ]
        for each in forecasts
    ]
    items = "reserved items" if work.confirmation else "items"
    lines = [f"The gain that the {items} can find, or rule out if there is none, in 4 of 5 tries:"]
    lines.append(format_table(["comparison", "clusters", "can find", "can rule out", "min_gain"], rows))
    if arguments.pilot is None:
        lines.append(
            f"This assumes {accuracy:.0%} right answers; the stronger the baselines, the higher the figure. "
            "State the model's own with --accuracy X, or give an earlier run with --pilot RUN_DIR."
        )
    lines += [f"No forecast for {each.name}. {each.obstacle}" for each in forecasts if each.obstacle]
    if small := [each for each in forecasts if each.is_too_small]:
        which = small[0].name if len(small) == 1 else f"Each of {len(small)} comparisons"
        needed = max(each.clusters_needed or 0 for each in small)
        more = f"use about {needed:,} clusters" if needed else "add items"
        lines.append(f"{which} is too small to settle its min_gain: raise that, or {more}.")
    return "\n" + "\n".join(lines)


def _print_prompts(work: "Workload", reserved: frozenset[str]) -> None:
    for family in {cell.family.name: cell.family for cell in work.cells}.values():
        items = [item for item in family.items if item.cluster not in reserved]
        # A response with spans shows whether their offsets are right.
        if item := max(items, key=lambda item: bool(item.spans), default=None):
            show(f"\nA prompt of {family.name}:")
            show(indent(item.prompt or "(empty)", "  | ", lambda _: True))
            texts = item.choices or (item.answers if item.response is None else [item.response])
            show(f"  {KINDS[family.kind].shown_as}: {', '.join(map(repr, texts))}")
            if item.steps:
                show(f"  first error, from step 0: {item.first_error}")
            if item.spans is not None:
                show(f"  spans: {[texts[0][start:end] for start, end in item.spans]}")


def _registration_status(prepared: "Prepared") -> str:
    if prepared.deviations:
        differences = describe_deviations(prepared.deviations)
        return f"It deviates from its lock, so `limen run` will refuse:\n{differences}"
    if prepared.lock:
        return f"Registered on {prepared.lock['registered_at'][:10]}, and it matches its lock."
    reserved = prepared.materials.reserved
    closed = f" {len(reserved):,} confirmation clusters stay closed." if reserved else ""
    return f"Not registered: a run is exploratory.{closed}"

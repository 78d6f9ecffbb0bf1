"""`limen plan`."""

from argparse import Namespace
from textwrap import indent

from limen.prompts.kinds import KINDS
from limen.study.config.compose import load_sweep
from limen.terminal import print_table


def plan(arguments: Namespace) -> None:
    sweep = load_sweep(arguments.study, arguments.overrides, needs_flag=True)

    from limen.study.design.cost import estimate_costs
    from limen.study.prereg.prepared import prepare
    from limen.study.record.deviations import describe_deviations

    prepared = prepare(sweep)
    work, reserved = prepared.workload, prepared.materials.reserved
    print(f"{sweep.settings.name}: {len(work.cells)} cell(s), {len(work.analyses)} comparison(s)\n")
    costs = estimate_costs(work.cells)
    print_table(
        ["cell", "items", "sequences", "cached", "seconds"],
        [
            [cell.job.name, len(cell.family.items), cell.job.size, cost.cached, f"{cost.seconds:.0f}"]
            for cell, cost in zip(work.cells, costs, strict=True)
        ],
    )
    minutes = sum(cost.seconds for cost in costs) / 60
    print(f"\nEstimated extraction: about {minutes:.1f} min on this CPU, downloads and evaluation apart.\n")
    print_table(
        ["comparison", "level", "outcome", "clusters", "candidates"],
        [
            [
                each.name,
                each.design.level,
                each.design.outcome,
                len(work.clusters(each)),
                len(each.candidates),
            ]
            for each in work.analyses
        ],
    )
    for family in {cell.family.name: cell.family for cell in work.cells}.values():
        if item := next((item for item in family.items if item.cluster not in reserved), None):
            print(f"\nA prompt of {family.name}:")
            print(indent(item.prompt or "(empty)", "  | ", lambda _: True))
            what = KINDS[family.kind].shown_as
            print(f"  {what}: {', '.join(map(repr, item.choices or item.answers or [item.response or '']))}")
    print()
    if prepared.deviations:
        print("It deviates from its lock, so `limen run` will refuse:")
        print(describe_deviations(prepared.deviations))
    elif prepared.lock:
        print(f"Registered on {prepared.lock['registered_at'][:10]}, and it matches its lock.")
    else:
        closed = f" {len(reserved):,} confirmation clusters stay closed." if reserved else ""
        print(f"Not registered: a run is exploratory.{closed}")
    for note in work.notes:
        print(f"warning: {note}")

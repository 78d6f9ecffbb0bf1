"""One finding from all the candidates: the numeric ones together, and each probe."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from limen.evaluation.adjustment import Adjustment
from limen.evaluation.clusters import count_groups
from limen.evaluation.conditional import Conditional, Finding
from limen.evaluation.directions import ProbeTest
from limen.evaluation.guards import Notes
from limen.evaluation.options import Options
from limen.evaluation.population import TAIL
from limen.evaluation.significance import Test, all_of

HeldOutGain = Callable[[], tuple[float, tuple[float, float]]]  # relative, with its interval


def _any_of(tests: Sequence[Test]) -> Test:
    best = min(tests, key=lambda test: test.p_value)
    return replace(best, p_value=min(best.p_value * len(tests), 1.0))


def _weakest(findings: Sequence[Finding]) -> Finding:
    smallest, test = min(findings, key=lambda each: each.gain), all_of(each.test for each in findings)
    if test.p_value > 2 * TAIL:
        smallest = replace(smallest, interval=(0.0, smallest.interval[1]))
    return replace(smallest, test=test)


def conditional_test(adjustment: Adjustment, options: Options) -> Test:
    """The test alone, at less cost than a finding."""
    tests = [ProbeTest(adjustment, probe).test(options) for probe in adjustment.probes]
    numeric = [Conditional(each).test(options) for each in adjustment.for_numeric_candidates()]
    return _any_of([*tests, all_of(numeric)] if numeric else tests)


def find(adjustment: Adjustment, options: Options, notes: Notes, held_out_gain: HeldOutGain) -> Finding:
    found = [Conditional(each).finding(options, notes) for each in adjustment.for_numeric_candidates()]
    numeric = [_weakest(found)] if found else []
    if not adjustment.probes:
        return numeric[0]
    tests, upper = [each.test for each in numeric], sum(each.interval[1] for each in numeric)
    outlooks = []
    for probe in adjustment.probes:
        examined = ProbeTest(adjustment, probe)
        tests.append(examined.test(options))
        outlooks.append(examined.outlook)
        upper += examined.upper_bound
    test = _any_of(tests)
    notes.add(
        "With a probe among the candidates, population_gain is what probes trained on this many rows gain on "
        "held-out ones. More rows could gain more, up to the end of population_interval.",
        warn=False,
    )
    gain, (low, high) = held_out_gain()
    gain = max(gain, 0, *(each.gain for each in numeric))
    low = max(low, 0, *(each.interval[0] for each in numeric)) if test.p_value <= 2 * TAIL else 0.0
    return Finding(
        test=test,
        gain=gain,
        interval=(min(low, gain), min(max(upper, high, gain), 1.0)),
        outlook=max(outlooks, key=lambda outlook: outlook.main.noise),
        n_units=min(count_groups(codes) for codes in (adjustment.data.cluster, *adjustment.data.crossed)),
        plain_upper_bound=upper,
        further_kinds=numeric[0].further_kinds if numeric else (),
        further_p_value=numeric[0].further_p_value if numeric else 1.0,
    )

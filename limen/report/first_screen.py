"""The first screen of a report, terminal or notebook. It explains each term where it first appears."""

from collections.abc import Sequence
from itertools import pairwise

from limen.report import decisions, plots, table, verdicts
from limen.report.document import (
    Beside,
    Block,
    Bullets,
    Fact,
    Facts,
    Figures,
    Heading,
    TableBlock,
    Text,
    printable_throughout,
    to_text,
)
from limen.report.sets import blocks_of_sets
from limen.report.steps import shared_steps, steps
from limen.report.wording import (
    Group,
    baseline_title,
    by_question,
    count,
    describe_status,
    extent,
    is_accuracy,
    listing,
    model_names,
    percent,
    problems,
    score_name,
    signal_title,
)
from limen.results.comparison import (
    ALONE,
    CONFIDENCE,
    CONTROLS,
    IDENTITY,
    SIDES,
    ComparisonRecord,
    ComparisonSet,
    NotEvaluated,
    comparisons_of,
    not_evaluated_of,
    sets_of,
)
from limen.results.types import Results

MOST_SENTENCES = 3
_EXPLANATIONS = {
    CONFIDENCE: "the model's own probabilities",
    IDENTITY: "which token or answer it is",
    "self_certainty": "how peaked those probabilities are",
    "consistency": "whether sampled answers agree",
    "semantic_entropy": "whether sampled answers mean the same",
    "p_true": "whether the model calls its answer true",
    "item_difficulty": "how other models fare on it",
}
_CONFIDENCE_CAUTION = "A useful signal may only measure confidence better; stronger baselines test that."
_HOW_TO_EXAMINE = "To see the signal alone, add --output-dir, or import examine from limen.evaluation."
_EARLIER_METHOD = "These verdicts come from an earlier version of the method, with other rules."
_OF_A_TABLE = (
    "Exploratory. LIMEN did not produce this table, so it cannot check how it was made or grade a claim."
)
_STATUSES = {
    "exploratory": "Such a result is only a lead. To confirm it, register the plan and run it on new items.",
    "confirmatory": "A run is confirmatory if it follows a plan that was fixed beforehand, in a lock file.",
}


def fact(label: str, text: str, note: str = "") -> Fact:
    return Fact(label, [Text(text), *([Text(note, "note")] if note else [])])


def evidence(group: Group) -> list[Fact]:
    return [fact("Data", _data(group)), _signal(group), fact("Baseline", _baseline(group)), _gain(group)]


def conclusion(group: Group) -> list[Fact]:
    if len(group) == 1:
        found, details, cautions = (
            [verdicts.ruling(group[0])],
            verdicts.grounds(group[0]),
            [table.P_MEANS + "."],
        )
    else:
        found, details, cautions = verdicts.rulings_by_model(group), verdicts.shared_grounds(group), []
    cautions += [_CONFIDENCE_CAUTION] if any(each.verdict == "useful" for each in group) else []
    cautions += [_EARLIER_METHOD] if group[0].earlier_method else []
    cautions += dict.fromkeys(note for each in group for note in each.leak_warnings)
    lines = [*(Text(each, "strong") for each in found), *map(Text, verdicts.explanations(group))]
    lines += fact("", details, " ".join(cautions)).lines
    return [Fact("Verdict", lines), *([claims(group)] if group[0].is_of_study else [])]


def claims(comparisons: Group, label: str = "You may write") -> Fact:
    """The grader's own sentences."""
    shown = sorted(comparisons, key=lambda each: not each.supports_claim)[:MOST_SENTENCES]
    lines = [Text(each.claim["wording"], "quote") for each in shown if each.claim]
    held_back = filter(verdicts.is_unsupported, comparisons)
    if gaps := dict.fromkeys(gap for each in held_back if each.claim for gap in each.claim["missing"]):
        lines.append(Text(f"What a claim lacks: {' '.join(gaps)}"))
    grades = listing(list(dict.fromkeys(f"“{each.claim['grade']}”" for each in shown if each.claim)))
    note = f"Claim grade, which says how far the checks went: {grades}."
    if more := len(comparisons) - len(shown):
        note += f" The report's table of claims has {more:,} more."
    return Fact(label, [*lines, Text(note, "note")])


def _score(value: float) -> str:
    return f"{value:z.2f}"


def _data(group: Group) -> str:
    first = group[0]
    rows = extent((each.n_rows for each in group), "{:,}".format)
    items = extent((each.n_clusters for each in group), "{:,}".format)
    size = f"{rows} {first.level}s"
    size += f" from {items} independent items" if rows != items else ", each taken as an independent item"
    if first.questions:
        settled = extent((each.questions["one_outcome"] for each in group if each.questions), "{:,}".format)
        size += f", beside {settled} questions with only one outcome" * (settled != "0")
    size += ", reserved for confirmation" if first.split == "confirmation" else ""
    if first.is_of_study:
        size = f"{listing(model_names(group), most=5)} on {listing(first.families, most=5)}: {size}"
    rates = [each.outcome_mean for each in group]
    if not first.is_binary or not all(rates):
        return f"{size}."
    rate = extent(rates, lambda each: f"{each:.0%}" if 0.05 < each < 0.95 else f"{each:.1%}")
    return f"{size}. " + (
        f"Accuracy is {rate}."
        if is_accuracy(first)
        else f"{rate} have “{first.outcome}” = {first.positive_label:g}."
    )


def _signal(group: Group) -> Fact:
    names, score = group[0].signal_names, score_name(group[0])
    definition = "the share of the outcome's variance that is predicted; 0 is guessing"
    if group[0].is_binary:
        pair = (
            "a right answer is ranked above a wrong one"
            if is_accuracy(group[0])
            else "a 1 is ranked above a 0"
        )
        pair += " from the same question" if group[0].within else ""
        definition = f"how often {pair}; 0.5 is guessing"
    text = f"{listing(names, most=7)}{', tested together' if names[1:] else ''}."
    if title := signal_title(group[0]):
        text = title[0].upper() + title[1:] + (f": {text}" if names[1:] else ".")
    note = f"{score} is {definition}, 1 is perfect."
    if any(each.score_alone is not None for each in group):
        text += f" Alone, its {score} is {extent((each.score_alone for each in group), _score)}."
    elif not group[0].is_of_study:
        note += f" {_HOW_TO_EXAMINE}"
    return fact("Signal", text, note)


def _baseline(group: Group) -> str:
    score = score_name(group[0])
    without, added = (extent((each.score[side] for each in group), _score) for side in SIDES)
    parts, controls, of_controls = [], [], ""
    for joined, row in shared_steps(group).items():
        name = next(step.name for step in row if step)
        if name == CONTROLS:
            scores = extent((step.score_without for step in row if step), _score)
            controls, of_controls = (
                [joined],
                f" ({scores} from just {'those controls' if ' ' in joined else joined})",
            )
        elif name != ALONE:
            is_explained = name in _EXPLANATIONS and joined == baseline_title(name)  # not a user's columns
            parts.append(f"{joined} ({_EXPLANATIONS[name]})" if is_explained else joined)
    source = listing(parts + controls) if parts and group[0].steps else verdicts.known(group[0])
    return f"A prediction from {source}. Its {score} is {without}{of_controls}, and {added} with the signal."


def _gain(group: Group) -> Fact:
    paths = [steps(each) for each in group]
    text = f"{extent((path[-1].gain for path in paths), percent)} beyond the baseline."
    if all(path[1:] for path in paths):
        start = "for the signal alone" if paths[0][0].name == ALONE else f"after {paths[0][0].joined}"
        text = f"{extent((path[0].gain for path in paths), percent)} {start}, and {text}"
    causes = {_main_cause(each) for each in group}
    if len(causes) == 1 and (cause := causes.pop()):
        text += f" Most of the apparent gain is explained by {cause}."
    lines = [Text(text)]
    note = "Gain is the share of a prediction's error that the signal removes."
    if group[0].has_population_gain:
        held_out = extent((each.relative_gain for each in group), percent)
        lines.append(Text(f"As a check, on items held out from fitting it is {held_out}.", "note"))
    if not group[0].earlier_method and len(group[0].probes) < len(group[0].candidates):
        note += " Lines follow a steady rise or fall with the signal, and squares a U shape."
    return Fact("Gain", [*lines, Text(note, "note")])


def _main_cause(comparison: ComparisonRecord) -> str | None:
    """The step that takes over half of an apparent gain. Half of noise would mean nothing."""
    path = steps(comparison)
    if not path[0].interval or (path[0].interval[0] or 0) <= 0 or path[-1].gain >= path[0].gain / 2:
        return None
    drop, cause = max((max(old.gain, 0) - max(new.gain, 0), new.joined) for old, new in pairwise(path))
    return cause if drop > path[0].gain / 2 else None


def answer(group: Group, prefix: str = "", more: Sequence[Fact] = ()) -> list[Block]:
    """Of one hypothesis."""
    figure = Figures([plots.stepping(group)], prefix)
    facts = [*conclusion(group), *decisions.what_it_buys(group), *more]
    return [*decisions.pooled_and_within(group), Beside(Facts(evidence(group)), figure), Facts(facts)]


def leading(groups: Sequence[Group]) -> Group:
    """The first hypothesis. Of its reading points, the earliest with a useful gain, or else the last."""
    name = groups[0][0].hypothesis, groups[0][0].variant
    points = [group for group in groups if (group[0].hypothesis, group[0].variant) == name]
    return next((group for group in points if any(each.verdict == "useful" for each in group)), points[-1])


def bears_on(found: ComparisonSet, group: Group) -> bool:
    """Whether it is that hypothesis's curve, or a ranking at its reading point."""
    if found["along"]:
        return found.get("hypothesis") == group[0].hypothesis
    return found.get("read_at") == group[0].read_at


def first_screen(
    comparisons: Group,
    not_evaluated: Sequence[NotEvaluated] = (),
    more: Sequence[Fact] = (),
    sets: Sequence[ComparisonSet] = (),
) -> list[Block]:
    """The headline, the first hypothesis in full, and a table of all. `more` follows the verdict."""
    blocks: list[Block] = [Text(verdicts.headline(comparisons, not_evaluated), "lead")]
    if not comparisons:
        return [*blocks, Facts(more)]
    groups = by_question(comparisons)
    first = leading(groups)
    shown = [each for each in sets if bears_on(each, first)]
    blocks += blocks_of_sets([each for each in shown if each["along"]], "curve")
    others = [group for group in groups if group is not first]
    if len(by_question([*comparisons, *not_evaluated])) > 1:
        blocks.append(Heading(3, f"Hypothesis: {first[0].label}"))
    earned = [
        claims(supported, f"Of {group[0].label}")
        for group in others
        if group[0].is_primary and (supported := [each for each in group if each.supports_claim])
    ]
    blocks += answer(first, more=[*earned, *more])
    if (n_tests := len(comparisons) + len(not_evaluated)) > 1:
        header, rows = table.readable_table([each for group in groups for each in group], not_evaluated)
        blocks.append(TableBlock(header, rows, range(table.n_label_columns(header))))
        blocks.append(Text(table.legend(comparisons, n_tests), "note"))
    return [*blocks, *blocks_of_sets([each for each in shown if not each["along"]])]


def summary_blocks(results: Results, *, with_problems: bool = True) -> list[Block]:
    if results["kind"] == "table":
        return first_screen(comparisons_of(results), more=[fact("Evidence", _OF_A_TABLE)])
    blocks: list[Block] = []
    if missing := not_evaluated_of(results):
        planned = count(len(results["analyses"]), "comparison")
        blocks.append(Text(f"This run is incomplete: it lacks {len(missing)} of {planned}.", "alert"))
        blocks += [Bullets(problems(results))] if with_problems else []
    note = _STATUSES[results["registration"]["status"]]
    if warnings := results["notes"]:
        note += f" The report lists {count(len(warnings), 'warning')} about the data."
    evidence = fact("Evidence", describe_status(results), note)
    return [*blocks, *first_screen(comparisons_of(results), missing, [evidence], sets_of(results))]


def terminal_summary(results: Results) -> str:
    """The headline comes last, where it stays in view."""
    blocks = summary_blocks(printable_throughout(results), with_problems=False)
    return to_text(
        sorted(blocks, key=lambda block: isinstance(block, Text) and block.style in ("alert", "lead"))
    )

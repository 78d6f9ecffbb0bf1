"""What comparisons found, in plain sentences."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from limen.report.steps import steps
from limen.report.wording import (
    CORRECTIONS,
    Group,
    baselines_name,
    by_question,
    controls_name,
    count,
    extent,
    is_accuracy,
    listing,
    model_names,
    p_statement,
    percent,
    pooling_clause,
    predictor_family,
    short_percent,
    signal_title,
)
from limen.results.comparison import (
    CONFIDENCE,
    CONTROLS,
    IDENTITY,
    LAYER,
    READ_AT,
    ComparisonRecord,
    ComparisonSet,
    Member,
    NotEvaluated,
    Planned,
    point_name,
)

_UNSUPPORTED = "unsupported"  # useful, in a run that lacks what the first claim grade needs
_UNSEEN = "unseen"  # detectable, with an estimate that would matter if held-out items bore it out
_MEANINGS = {
    "useful": "{predictor} has a real gain, large enough to matter",
    _UNSUPPORTED: "{predictor} beats this baseline, but the run falls short of what a claim needs",
    _UNSEEN: "the test finds a gain for {predictor}, but held-out items show none",
    "detectable": "{predictor} has a real gain, though not clearly large enough to matter",
    "negligible": "{predictor} gains too little to matter",
    "inconclusive": "{predictor} has no clear gain, but the data cannot rule one out",
}
_SAFEGUARDS = {
    "nuisance fit": "{columns} follows a surface in the baselines and controls that their terms miss, "
    "and the outcome follows it too",
    "labels": "the effect lies between the values of {columns}, as if they were ids, and not within them",
    "direction": "{columns} runs against the outcome, as a useless cross-validated score does. If a higher "
    "score is meant to go with a lower outcome, negate it",
    "transfer": "the effect is not seen to point the same way in all levels of {columns}",
    "nothing left": "{columns} alone gets nearly every row right",
}
_RIGHT = {"token": "which tokens are guessed right", "step": "which steps are right"}
_BETWEEN_QUESTIONS = {
    "negligible": "it tells hard questions from easy ones, and not a good attempt from a bad one.",
    "detectable": "within questions the gain is real, but not clearly large enough to matter.",
    "inconclusive": "it may only tell hard questions from easy ones, as no gain is shown within questions.",
}
# From the strongest finding down: a sentence for it, and a clause for when another comes first.
_FINDINGS = {
    "useful": ("{signal} helps predict {outcome}, beyond {known}", "it helps"),
    _UNSUPPORTED: (
        "{signal} seems to help predict {outcome}, but the run falls short of what that claim needs",
        "it seems to help, but no claim follows",
    ),
    _UNSEEN: (
        "{signal} says something about {outcome}, beyond {known}, but did not improve held-out predictions",
        "it says something, but did not improve held-out predictions",
    ),
    "detectable": (
        "{signal} adds something in predicting {outcome}, beyond {known}, but not clearly enough to matter",
        "it adds something, but not clearly enough to matter",
    ),
    "negligible": (
        "{signal} adds too little to matter in predicting {outcome}, beyond {known}",
        "it adds too little to matter",
    ),
    "inconclusive": (
        "the data cannot settle whether {signal} helps predict {outcome}, beyond {known}",
        "the data cannot settle it",
    ),
}


def is_unsupported(comparison: ComparisonRecord) -> bool:
    """The verdict says more than the claim grade allows."""
    return comparison.verdict == "useful" and comparison.is_of_study and not comparison.supports_claim


def finding(comparison: ComparisonRecord) -> str:
    """The verdict, or the special case of it that needs other words."""
    if is_unsupported(comparison):
        return _UNSUPPORTED
    is_large = comparison.has_population_gain and comparison.population_gain >= comparison.min_gain
    if comparison.verdict == "detectable" and is_large:
        return _UNSEEN
    return comparison.verdict


def headline(comparisons: Group, not_evaluated: Sequence[NotEvaluated] = ()) -> str:
    """The answer of the primary hypotheses. A secondary one never stands in for them."""
    if not comparisons:
        return "No comparison could be evaluated, so there is no verdict."
    planned: list[Planned] = [*comparisons, *not_evaluated]
    planned = [each for each in planned if each.is_primary] or planned
    judged = [each for each in planned if isinstance(each, ComparisonRecord)]
    if not judged:
        return "The primary hypothesis could not be evaluated, so the question has no answer."
    groups = {
        name: group for name in _FINDINGS if (group := [each for each in judged if finding(each) == name])
    }
    (strongest, first), *others = groups.items()
    points = list(dict.fromkeys(point_name(each.read_at) for each in first))
    sentence = _FINDINGS[strongest][0].format(
        signal=_common(first, _signal, "the signal")
        + (f", read {listing(points, most=4)}," if all(points) else ""),
        outcome=_common(first, outcome_name, "the outcome"),
        known=_common(first, known, "what was already known"),
    )
    if not first[0].earlier_method and any(len(each.probes) < len(each.candidates) for each in first):
        sentence += f", for a predictor that adds {_common(first, predictor_family, 'the stated terms')}"
    holds = {which_holds(each) for each in first if each.companion}
    ending = f" {holds.pop()}" if len(holds) == 1 and all(each.companion for each in first) else ""
    if len(planned) == 1:
        return f"{sentence[0].upper()}{sentence[1:]}.{ending}"
    noun = "model" if len(by_question(planned)) == 1 and first[0].is_of_study else "primary comparison"
    word = "On" if noun == "model" else "In"
    share = f"{len(first)} of {len(planned)}"
    if len(first) == len(planned):
        share = "both" if len(first) == 2 else f"all {len(first)}"
    rest = [(len(group), _FINDINGS[name][1]) for name, group in others]
    rest += [(missing, "there is no result")] if (missing := len(planned) - len(judged)) else []
    sentences = [f"{word} {share} {noun}s, {sentence}.{ending}"]
    for size, clause in rest:
        which = size if rest[1:] else "the other" if size == 1 else f"the other {size}"
        sentences.append(f"{word} {which}, {clause}.")
    return " ".join(sentences)


def _common(group: Group, phrase: Callable[[ComparisonRecord], str], otherwise: str) -> str:
    phrases = set(map(phrase, group))
    return phrases.pop() if len(phrases) == 1 else otherwise


def _signal(comparison: ComparisonRecord) -> str:
    first, *others = comparison.signal_names
    plain = f"the set of {len(others) + 1} metrics" if others else f"the signal “{first}”"
    return signal_title(comparison) or plain


def outcome_name(comparison: ComparisonRecord) -> str:
    right = _RIGHT.get(comparison.level, "which answers are right")
    outcome = right if is_accuracy(comparison) else f"“{comparison.outcome}”"
    return f"{outcome} among one question's responses" if comparison.within else outcome


def which_holds(comparison: ComparisonRecord) -> str:
    """Of the pooled answer and the one within questions."""
    assert comparison.companion
    pooled, within = sorted((comparison, comparison.companion), key=lambda each: bool(each.within))
    if within.verdict == "useful" and comparison.leak_warnings:
        return "Within questions the gain is useful, but the data may leak: see the warning."
    if within.verdict == "useful":
        if pooled.verdict == "useful":
            return "The gain holds within questions: it tells a good attempt from a bad one."
        if within is comparison:
            return f"It tells a good attempt from a bad one, though the pooled gain is {pooled.verdict}."
        return "Within questions the gain is useful, which only a hypothesis with `within` can claim."
    if pooled.verdict == within.verdict:
        return f"Both pooled and within questions, the gain is {within.verdict}."
    if pooled.verdict != "useful":
        return f"Within questions the gain is {within.verdict}, and pooled it is {pooled.verdict}."
    return "Only the pooled gain holds: " + _BETWEEN_QUESTIONS[within.verdict]


def known(comparison: ComparisonRecord) -> str:
    """What the baseline predictor had."""
    parts = [baselines_name(comparison.baselines)] if comparison.baselines else []
    if comparison.is_of_study and comparison.steps:
        joined = {step.name: step.joined for step in steps(comparison)[1:]}
        stronger = [text for name, text in joined.items() if name not in (CONTROLS, CONFIDENCE, IDENTITY)]
        parts = ["the model's confidence"] if CONFIDENCE in joined else []
        parts += [f"{len(stronger)} stronger baselines"] if stronger[1:] else stronger
    parts += [controls_name(comparison.controls)] if comparison.controls else []
    return listing(parts) + pooling_clause(comparison) if parts else "a constant guess"


def verdict(comparison: ComparisonRecord) -> str:
    return f"{ruling(comparison)} {grounds(comparison)}"


def ruling(comparison: ComparisonRecord, where: str = "") -> str:
    meanings, terms = _MEANINGS, predictor_family(comparison, "the signal's")
    if comparison.earlier_method:
        meanings, terms = {**_MEANINGS, **comparison.earlier_method.meanings}, "the signal"
    meaning = meanings[finding(comparison)].format(predictor=f"a predictor that adds {terms}")
    return f"{comparison.verdict.capitalize()}{where}: {meaning}{_assumption(comparison)}."


def _assumption(comparison: ComparisonRecord) -> str:
    """Only the user knows how a table's columns were made."""
    if comparison.earlier_method or comparison.is_of_study:
        return ""
    fitted = comparison.fitted
    clauses = [f"{_quoted(fitted)} as cross-validated on these rows"] if fitted else []
    if len(fitted) + len(comparison.probes) < len(comparison.candidates):
        rest = "the other columns" if fitted else "the signal"
        clauses.append(
            f"{rest} as not fitted to {'them' if fitted else 'these rows'} (else name it as `fitted`)"
        )
    return f", taking {' and '.join(clauses)}" if clauses else ""


def _quoted(columns: Sequence[object]) -> str:
    return listing([f"“{name}”" for name in columns], most=3)


def explanations(group: Group) -> list[str]:
    """Where a safeguard decided a verdict, or the held-out check disagrees with it."""
    return [
        f"On {name}, {sentence}" if group[1:] else sentence[0].upper() + sentence[1:]
        for name, each in zip(model_names(group), group, strict=True)
        if not each.earlier_method
        for sentence in list(_safeguards(each)) or _disagreement(each)
    ]


def _safeguards(comparison: ComparisonRecord) -> Iterator[str]:
    adjusted, alpha = comparison.adjusted_p_value, comparison.alpha
    for each in comparison.safeguards:
        would_pass = each.p_value_without * adjusted / comparison.p_value <= alpha < adjusted
        if would_pass or each.name == "nothing left":
            cause = _SAFEGUARDS[each.name].format(columns=_quoted(each.columns))
            yield f"a safeguard decided this: {cause}. Without it, {p_statement(each.p_value_without)}."


def _disagreement(comparison: ComparisonRecord) -> Iterator[str]:
    (low, high), (held_low, held_high) = comparison.population_interval, comparison.relative_interval
    if None in (held_low, held_high):
        return
    columns = _quoted(comparison.strongest or comparison.candidates)
    start = f"the held-out check disagrees: it gives {percent(comparison.relative_gain)}"
    if finding(comparison) == _UNSEEN or held_high < low:
        yield f"{start}. The test rests most on {columns}, whose effect so few rows teach a predictor poorly."
    elif held_low > high or (
        held_low >= comparison.min_gain and comparison.adjusted_p_value > comparison.alpha
    ):
        yield f"{start}, which the test does not bear out. The test rests most on {columns}."


def rulings_by_model(group: Group) -> list[str]:
    """One sentence for each ruling that occurs, the strongest first."""
    models: dict[str, tuple[ComparisonRecord, list[str]]] = {}
    pairs = zip(model_names(group), group, strict=True)
    for name, each in sorted(pairs, key=lambda pair: list(_FINDINGS).index(finding(pair[1]))):
        models.setdefault(ruling(each), (each, []))[1].append(name)
    return [ruling(first, f" on {listing(names, most=4)}") for first, names in models.values()]


def grounds(comparison: ComparisonRecord) -> str:
    """The numbers that a verdict rests on."""
    low, high = comparison.population_interval
    bound = "" if comparison.has_population_gain else f"; upper bound {percent(comparison.upper_bound)}"
    return (
        f"The gain is {percent(comparison.population_gain)} "
        f"(95% interval {percent(low)} to {percent(high)}{bound}; "
        f"{p_statement(comparison.adjusted_p_value)}). {shared_grounds([comparison])}"
    )


def shared_grounds(group: Group) -> str:
    levels = " or ".join(dict.fromkeys(short_percent(each.min_gain) for each in group))
    sentences = [f"The smallest gain that matters was set at {levels}."]
    if unsettled := [each for each in group if each.clusters_needed]:
        needed = extent((each.clusters_needed for each in unsettled), "{:,}".format)
        has = extent((each.n_clusters for each in unsettled), "{:,}".format)
        items = "questions with more than one outcome" if unsettled[0].within else "independent items"
        sentences.append(f"About {needed} {items} would settle it; this has {has}.")
    return " ".join(sentences)


def set_answers(sets: Sequence[ComparisonSet], correction: str | None = None) -> list[str]:
    """The corrected answer of each."""
    method = f" by {CORRECTIONS[correction]}" if correction else ""
    sentences = []
    for each in sets:
        sentence = _curve_answer(each, method) if each["along"] else _ranking_answer(each, method)
        sentences.append(f"{each.get('model')}: {sentence}" if sets[1:] else sentence)
    return sentences


def _other_verdicts(found: ComparisonSet, word: str, noun: str) -> str:
    verdicts = Counter(each["verdict"] for each in found["members"] if each["verdict"] != "useful")
    others = [f"{verdict} {word} {count(times, noun)}" for verdict, times in verdicts.most_common()]
    return f" The gain is {', '.join(others)}." if others else ""


def _ranking_answer(found: ComparisonSet, method: str) -> str:
    members = found["members"]
    share = f"{sum(each['verdict'] == 'useful' for each in members)} of {len(members)}"
    if not found["paired"]:
        return (
            f"After correction over all groups{method}, the candidates add a real gain, large enough to "
            f"matter, in {share}.{_other_verdicts(found, 'in', 'group')}"
        )
    best = members[0]["name"]
    rivals = [each for each in found["differences"] if each["first"] == best]
    beaten = [f"“{each['second']}”" for each in rivals if (each["interval"][0] or 0) > 0]
    lead = f"“{best}” gains clearly more than {listing(beaten, most=4)}"
    if not rivals:
        lead = "No other could be evaluated" if members[1:] else "There is no other to rank it against"
    elif not beaten:
        lead = f"The data cannot tell the highest gain, that of “{best}”, from any other"
    elif tied := len(rivals) - len(beaten):
        lead += f"; the data cannot tell it from the other {tied}" if tied > 1 else ", but not than the other"
    return (
        f"After correction{method}, {share} signals add a real gain, large enough to matter."
        f"{_other_verdicts(found, 'for', 'signal')} {lead}."
    )


def _curve_answer(found: ComparisonSet, method: str) -> str:
    along = found["along"]
    unit = {READ_AT: "token", LAYER: "layer"}.get(along or "", along)

    def place(name: str) -> str:
        return f"the {name}" if along == READ_AT and not name.isdecimal() else f"{unit} {name}"

    def stretch(first: Member, last: Member) -> str:
        if first is last:
            return f"at {place(first['name'])}"
        return f"from {place(first['name'])} " + (
            "on" if last is found["members"][-1] else f"to {place(last['name'])}"
        )

    runs = [
        list(run)
        for useful, run in groupby(found["members"], lambda each: each["verdict"] == "useful")
        if useful
    ]
    stretches = [stretch(run[0], run[-1]) for run in runs]
    noun = "layer" if along == LAYER else "point"
    points = count(len(found["members"]), noun)
    where = listing(stretches) if stretches else "at none of them"
    others = _other_verdicts(found, "at", noun)
    return f"After correction over {points}{method}, the signal is useful {where}.{others}"

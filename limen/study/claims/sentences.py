"""The sentence for a paper: the data, the signal, the size of its gain, and what it went beyond."""

from collections.abc import Sequence

from limen.report.verdicts import outcome_name
from limen.report.wording import (
    baseline_title,
    count,
    listing,
    percent,
    pooling_clause,
    predictor_family,
    probe_name,
    short_percent,
)
from limen.results.comparison import OWN_COLUMNS, ComparisonRecord
from limen.signals import title_of
from limen.study.config.schema import tokens_at
from limen.study.design.analysis import Analysis

_CONTROLS = {
    **dict.fromkeys(("response_length", "prompt_length", "span_length", "step_length"), "length"),
    **dict.fromkeys(("position", "step_position"), "position"),
    **dict.fromkeys(("input_token", "input_token_frequency"), "the input token"),
    **dict.fromkeys(("family", "subtask"), "the kind of question"),
    "template": "the prompt's wording",
    "emitted_answer": "the answer given",
}


def baselines_of(result: ComparisonRecord, analysis: Analysis) -> list[str]:
    """Those that were used. Only all of its columns are called confidence."""
    design, used = analysis.design, set(result.baselines)
    beyond = {name: [each for each in columns if each in used] for name, columns in design.stronger.items()}
    rest = [name for name in result.baselines if not any(name in each for each in beyond.values())]
    is_whole = rest and set(design.expected_baselines) <= set(design.baselines)
    own = beyond.pop(OWN_COLUMNS, [])
    stronger = [baseline_title(name) for name, columns in beyond.items() if columns]
    return [*(["confidence"] if is_whole else rest), *stronger, *own]


def _signal(result: ComparisonRecord, analysis: Analysis) -> str:
    design, model = analysis.design, analysis.model.rpartition("/")[2]
    parts = [
        f"{probe_name(result, name)} on " + (f"layer {layer}" if name in design.probe_layers else f"“{name}”")
        for name, layer in result.chosen_layers.items()
    ]
    names = [name for name, columns in design.metrics.items() if not set(columns) & set(result.probes)]
    title = "" if design.foreign_candidates else title_of(names)
    if names:
        parts.append(title or (f"the metrics {listing(names, most=8)}" if names[1:] else f"“{names[0]}”"))
    place = f" in {model}" if names else f" of {model}"
    if "segments" in design.shuffles and not title:
        is_alone = all(each.startswith("time_") for each in design.metrics)
        place += ", along the path through time" if is_alone else ", some along the path through time"
    if (tokens := tokens_at(analysis.read_at)) is not None:
        place += f", read {f'after {tokens:,} tokens' if tokens else 'at the prompt'}"
    return listing(parts) + place + "," * ("," in place)


def sentence(
    result: ComparisonRecord, analysis: Analysis, *, is_earned: bool, shuffles: Sequence[str]
) -> str:
    """Unless the claim `is_earned`, it states only an estimate. `shuffles` are those that it may name."""
    data = f"On {count(result.n_rows, result.level)} from {listing(result.families, most=4)}"
    controls = dict.fromkeys(_CONTROLS.get(name, name) for name in result.controls)
    beyond = f"beyond {listing([*baselines_of(result, analysis), *controls])}{pooling_clause(result)}"
    loss, outcome = f"the {'log loss' if result.is_binary else 'squared error'}", outcome_name(result)
    signal, (low, high) = _signal(result, analysis), result.population_interval
    size, interval = percent(result.population_gain), f"95% interval {percent(low)} to {percent(high)}"
    lowered, bound = (
        f"{data}, {signal} lowered {loss} in predicting {outcome}",
        short_percent(result.min_gain),
    )
    if is_earned:
        beaten = f" That is more than with {' or '.join(shuffles)} shuffled." if shuffles else ""
        held_out = f"{percent(result.relative_gain)} on held-out items"
        return f"{lowered} by {size} ({interval}; {held_out}), {beyond}.{beaten}"
    if result.verdict == "negligible":
        family = predictor_family(result, "the signal's")
        return (
            f"{lowered} by less than {bound}, {beyond}. The estimate is {size} ({interval}), for a predictor "
            f"that adds {family}."
        )
    gain = f"gain from {signal} in predicting {outcome}, {beyond}"
    estimate = f"The estimate is {size} of {loss} ({interval})"
    if result.verdict == "inconclusive":
        return f"{data}, we found no clear {gain}. {estimate}, so a gain of {bound} is not ruled out."
    return f"{data}, we measured the {gain}. {estimate}, and the run supports no claim of a useful gain."

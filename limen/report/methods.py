"""A methods paragraph from the settings that a run really had."""

from collections.abc import Callable, Iterable, Sequence
from typing import cast

from limen.prompts.kinds import KINDS
from limen.report.wording import (
    CORRECTIONS,
    Group,
    count,
    describe_status,
    listing,
    predictor_family,
    short_percent,
    signal_title,
)
from limen.results.comparison import ComparisonRecord, comparisons_of, point_name
from limen.results.types import AnalysisRecord, Results, Settings, StudyResults

_LOCATIONS = {
    "residual": "the residual stream before the final norm",
    "normed": "the residual stream, with the last state taken after the final norm",
}
_SPLITS = {
    "leave_out": "leaving one family out at a time",
    "confirmation": "fitting on the exploration items and scoring the confirmation items",
}
_STATES = {"before": "those that predict it", "after": "those after reading it"}
_PROBES = {
    False: "a ridge regression from residualised states to the baseline's residuals",
    True: "the difference of the classes' mean residualised states",
}
_WITHIN = (
    "question had a fixed effect, so responses were compared only with others to the same question, "
    "and questions with one outcome were left out."
)
_TEXT = (
    "The baseline text_alone was a cross-fitted regression on the TF-IDF of question and response, whose "
    "leading components were also removed from the candidates."
)


def methods_paragraph(results: Results) -> str:
    opening, comparisons = f"We used LIMEN {results['provenance']['limen']}.", comparisons_of(results)
    if results["kind"] == "table":
        return " ".join(
            [opening, *_predictors(comparisons), *_probes(comparisons), _inference("", comparisons)]
        )
    sentences, analyses = [opening, *_extraction(results)], results["analyses"]

    def setting(name: str) -> str:
        return _either(each["options"][name] for each in analyses)

    def split(each: ComparisonRecord) -> str:
        if each.split != "grouped_folds":
            return _SPLITS[each.split]
        repeats = each.repeats or setting("repeats")
        dealt = "once" if repeats in (1, "1") else f"{repeats} times"
        return f"{each.folds or setting('folds')} folds of whole clusters, dealt {dealt}"

    if comparisons:
        sentences += [
            *_predictors(comparisons),
            *_probes(comparisons, analyses),
            *[_TEXT] * any(each["design"].get("fitted", {}).get("text_alone") == "text" for each in analyses),
            f"Predictions were held out by {_of_each(comparisons, split)}.",
            _inference(f", with {setting('permutations')} draws", comparisons),
            f"P-values were adjusted over {count(len(analyses), 'comparison')} by "
            f"{_either(CORRECTIONS[each['correction']] for each in analyses)}; intervals were not.",
        ]
    if left_out := [
        each["hypothesis"] for each in analyses if each["confirmation"] and each["leave_family_out"]
    ]:
        sentences.append(
            f"For {listing(sorted(set(left_out)))}, each family was scored by predictors fitted "
            "on the others."
        )
    if missing := results["not_evaluated"]:
        sentences.append(
            f"{count(len(missing), 'planned comparison')} could not be evaluated, and counted as p = 1."
        )
    return " ".join([*sentences, f"Registration status: {describe_status(results)}"])


def _alike(
    comparisons: Group, describe: Callable[[ComparisonRecord], str]
) -> dict[str, list[ComparisonRecord]]:
    groups: dict[str, list[ComparisonRecord]] = {}
    for each in comparisons:
        groups.setdefault(describe(each), []).append(each)
    return groups


def _names(some: Group, comparisons: Group) -> str:
    """Each by its hypothesis, with its reading point and its model only where those set it apart."""
    others = set(comparisons).difference(some)
    taken = {name for each in others for name in (each.hypothesis, each.question)}

    def name(each: ComparisonRecord) -> str:
        free = (one for one in (each.hypothesis, each.question) if one and one not in taken)
        return next(free, f"{each.question} on {each.model}")

    return listing(list(dict.fromkeys(map(name, some))))


def _of_each(comparisons: Group, describe: Callable[[ComparisonRecord], str]) -> str:
    """A setting, and where it differs, the comparisons that have each value."""
    groups = _alike(comparisons, describe)
    if len(groups) == 1:
        return next(iter(groups))
    return "; ".join(f"{value} (for {_names(some, comparisons)})" for value, some in groups.items())


def describe_decoding(variant: Settings) -> str:
    decoding = variant["decoding"]
    kinds = [KINDS[data["kind"]] for data in variant["data"].values()]
    if all(kind.is_logged for kind in kinds):
        return "the responses in a harness's log were read again, and its scores were the outcome"
    if not any(kind.generates for kind in kinds):
        return "given text was scored, and nothing was generated"
    if not decoding["temperature"]:
        return "answers were decoded greedily"
    filters = "".join(f", {name} {decoding[name]}" for name in ("top_k", "top_p") if decoding[name])
    return (
        f"answers were sampled at temperature {decoding['temperature']:g}{filters} with seeds "
        f"{listing(variant['seeds'])}"
    )


def saved_models(variants: Iterable[Settings]) -> dict[str, str]:
    """By name, the digest of each model that is saved states."""
    models = (entry for variant in variants for entry in variant["models"].items())
    return {name: model["states"] for name, model in models if "states" in model}


def _either(values: Iterable[object]) -> str:
    return " or ".join(dict.fromkeys(map(str, values)))


def _extraction(results: StudyResults) -> list[str]:
    variants = results["config"]["variants"].values()
    saved = saved_models(variants)
    models = [
        f"{m['name']} (revision {m['revision'][:12]})" for m in results["models"] if m["name"] not in saved
    ]
    families = {
        f"{name} ({count(data['items'], 'item')})": None
        for each in variants
        for name, data in each["data"].items()
    }
    done = (cell for cell in results["cells"] if cell["status"] == "complete" and "saved" not in cell)
    precisions = [precision for cell in done for precision in cell["precisions"]]
    states = _either(_STATES[each["features"].get("state", "before")] for each in variants)
    has_paths = any(each.reads_layer_order for each in comparisons_of(results))
    first = any(each["features"]["include_first_token"] for each in variants)
    sentences = [
        f"We ran {listing(models)} in {_either(precisions or (each['dtype'] for each in variants))} on "
        f"{listing(list(families))}; "
        f"{_either(map(describe_decoding, variants))}.",
        f"A token's hidden states were {states}, "
        f"in {_either(_LOCATIONS[each['features']['location']] for each in variants)}. Layer 0 is the first "
        "block's input.",
        *["Its trajectory is their path through all layers."] * has_paths,
        f"Each sequence's first token was {'included' if first else 'left out'}.",
    ]
    sentences = sentences if models else []
    if served := {
        name: None for each in variants for name, model in each["models"].items() if model.get("server")
    }:
        sentences.append(f"A serving engine generated the responses of {listing(list(served))}.")
    sentences += [
        f"The hidden states of {name} on {listing(list(families))} were read from files that had been saved "
        f"beforehand (digest {digest[:12]}), so the token-input shuffle could not be run."
        for name, digest in saved.items()
    ]
    for key, fate in (("left_out", "left out"), ("counted_as_wrong", "counted as wrong")):
        if lost := sum(cast(int, cell.get(key, 0)) for cell in results["cells"]):
            sentences.append(f"Responses that were empty or cut off ({lost:,} in all) were {fate}.")
    if saved and any(each["features"].get("state") == "after" for each in variants):
        sentences.append("Those were stated to be the states after reading each token.")
    if spans := [each["features"]["span"] for each in variants if "span" in each["features"]]:
        sentences.append(f"Signals were summarised over the tokens of the {_either(spans)}.")
    sentences += dict.fromkeys(each for variant in variants for each in describe_parts(variant))
    if results["config"]["split"]["confirmation_clusters"] and not results["registration"]["lock_digest"]:
        sentences.append("Only the exploration share of these items was run.")
    return sentences


def describe_parts(variant: Settings) -> list[str]:
    """How responses are cut: at reading points, into segments and into steps."""
    features, sentences = variant["features"], []
    if points := [point_name(each) for each in features.get("read_at", ())]:
        sentences.append(f"Responses were read {listing(points)}, without those that had already ended.")
        sentences += [
            f"The hypothesis {name} was tested only {listing(list(map(point_name, own['read_at'])))}."
            for name, own in variant["hypotheses"].items()
            if "read_at" in own
        ]
    if segments := features.get("segments"):
        cut = f"of {segments['every']} tokens" if "every" in segments else f"ending in {segments['split']!r}"
        sentences.append(
            f"Paths through time were made of the {segments.get('pool', 'mean')} state of each segment "
            f"{cut}, at {features.get('reading_depth', 0.5):.0%} of the depth."
        )
    if any(each["kind"] == "steps" for each in variant["data"].values()):
        sentences.append("Steps after a trace's first error were left out.")
    return sentences


def _probes(comparisons: Group, analyses: Sequence[AnalysisRecord] = ()) -> list[str]:
    kinds = [_PROBES[name in each.mass_mean] for each in comparisons for name in each.probes]
    if not kinds or comparisons[0].earlier_method:
        return []
    sentences = [
        f"A probe was {_either(kinds)}. Each row was scored without its own cluster, by a layer that was "
        "chosen without its fold."
    ]
    if offered := [own for each in analyses for own in each["design"].get("probe_layers", {}).values()]:
        sentences.append(
            f"It read a row's last token, at one of the layers {_either(map(listing, offered))}."
        )
    probing = [each for each in comparisons if each.chosen_layers]
    chosen = _of_each(probing, lambda each: listing([f"layer {one}" for one in each.chosen_layers.values()]))
    return sentences + [f"On all rows, the choice was {chosen}."] * bool(probing)


def _predictors(comparisons: Group) -> list[str]:
    def baseline(each: ComparisonRecord) -> str:
        controls = f", controlling for {listing(each.controls)}" if each.controls else ""
        rows = f", with one row per {each.level}," if each.is_of_study else ""
        return (
            f"predicted “{each.outcome}”{rows} by penalised {'logistic' if each.is_binary else 'linear'} "
            f"regression with splines and interactions on {listing(each.baselines)}{controls}."
        )

    def opening(some: Group, otherwise: str) -> str:
        return (
            otherwise
            if len(some) == len(comparisons)
            else f"For {_names(some, comparisons)}, {otherwise.lower()}"
        )

    def signal(each: ComparisonRecord) -> str:
        title, columns = signal_title(each), listing(each.candidates)
        return f"{title}, as {columns}" if title and not each.probes else title or columns

    sentences = [f"{opening(some, 'We')} {text}" for text, some in _alike(comparisons, baseline).items()]
    sentences.append(f"We measured the gain from adding {_of_each(comparisons, signal)}.")
    if within := [each for each in comparisons if each.within]:
        sentences.append(f"{opening(within, 'Each')} {_WITHIN}")
    return sentences


def _inference(draws: str, comparisons: Group) -> str:
    alpha = _of_each(comparisons, lambda each: str(each.alpha))
    smallest = _of_each(comparisons, lambda each: short_percent(each.min_gain))
    if earlier := comparisons[0].earlier_method:
        return earlier.inference.format(draws=draws, alpha=alpha, smallest=smallest)
    family = _of_each(comparisons, lambda each: predictor_family(each, "the candidates'"))
    return (
        "Each candidate was residualised on the baselines and controls, and its terms were tested by a score "
        f"test with sign flips of whole clusters{draws} (Hemerik, Goeman and Finos 2020), at α = {alpha} "
        f"(method version {comparisons[0].method_version}). The gain is the share of the baseline's loss "
        f"removed by a predictor which adds {family}. It was estimated from the fall in deviance less its "
        "cluster-robust noise, with a 95% noncentral χ² interval, and checked on held-out rows. The smallest "
        f"gain of interest was {smallest}."
    )

"""The claim grader: the eight checks on what a run did, and the grade that they earn."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, cast

import pandas as pd

from limen.prompts.kinds import KINDS
from limen.records import BASE_REVISION, UNSTATED, Kind
from limen.report.verdicts import which_holds
from limen.report.wording import listing, pooling_clause
from limen.results.comparison import ComparisonRecord
from limen.results.types import Claim, CompleteCell, ControlRecord, SavedRecord
from limen.signals.confidence import BASELINE_NAMES
from limen.study.claims.sentences import baselines_of, sentence
from limen.study.config.schema import tokens_at
from limen.study.design.analysis import Analysis
from limen.study.features.parts import STEP_CONTROLS

_REMEDIES = {
    "entropy": "The baselines need the entropy, which only the whole distribution gives. Save `logits` or "
    "`entropy`, or let the model read the responses.",
    "margin": "The baselines need the margin. Save `logits`, or three `top_logprobs` or more.",
    "top1_probability": "The baselines need the top probability. Save `logits`, or `top_logprobs`.",
    "log_probability": "The baselines need each token's own probability. Save `token_ids` beside `logits`, "
    "or `log_probability`.",
    "input_token": "The input token must be controlled. Save `prompt_ids`, or give the family its `prompt`.",
    "emitted_answer": "The answer must be controlled. Save `token_ids`, or give the family its `response`.",
}

GRADES = (
    "descriptive",
    "incremental on this model",
    "specific to layer and token order",
    "replicated across architectures",
)
_REPLICATED = len(GRADES) - 1
_BEYOND_SHUFFLES = "stronger than its shuffles"  # the third grade, where either order goes untried
_SHUFFLES = {
    "layers": "layer",
    "token_rows": "token-row",
    "token_input": "token-input",
    "labels": "label",
    "segments": "segment",
}
_SHUFFLED = {
    "layers": "layers",
    "token_rows": "tokens",
    "token_input": "tokens",
    "labels": "labels",
    "segments": "segments",
}
_EXACT_REVISION = re.compile(r"[0-9a-f]{40}|sha256:[0-9a-f]{64}")


@dataclass(frozen=True)
class Evidence:
    result: ComparisonRecord
    analysis: Analysis
    rows: pd.DataFrame
    cells: Sequence[CompleteCell]

    @property
    def architecture(self) -> str:
        return self.cells[0]["model_type"]

    @property
    def saved(self) -> list[SavedRecord]:
        """Empty unless the model is saved states."""
        return [cell["saved"] for cell in self.cells if "saved" in cell]

    def uncontrolled(self, columns: Sequence[str]) -> list[str]:
        """Those that vary in the analysed rows, and that the baseline predictor was not given."""
        design = self.analysis.design
        given = {*design.baselines, *design.controls, *design.identity}
        return [name for name in columns if name not in given and self.rows[name].nunique() > 1]


@dataclass(frozen=True)
class Check:
    name: str
    met: bool
    evidence: str
    for_first_grade: bool = True  # the shuffles and a second architecture matter only to later grades
    basis: Literal["stated", "not run"] | None = None  # where LIMEN could not check it

    def to_dict(self) -> ControlRecord:
        record: ControlRecord = {"name": self.name, "met": self.met, "evidence": self.evidence}
        return {**record, "basis": self.basis} if self.basis else record


def gaps_in_files(run: Evidence) -> list[str]:
    tokens = tokens_at(run.analysis.read_at)
    unknown = {"emitted_answer": tokens is not None, "log_probability": tokens == 0}
    needed = (name for name in _REMEDIES if not unknown.get(name))
    return [_REMEDIES[name] for name in needed if _any_lists(run, "lacking", name)]


def as_far_as_files_show(run: Evidence, checks: Sequence[Check]) -> list[Check]:
    revisions, location, lengths, family, seeds, shuffles, held_out, architectures = checks
    return [
        _revisions_of_files(run, revisions),
        _stated(location, "That all are from one place in the model, and in its order, is the user's word."),
        _lengths_of_files(run, lengths),
        family,
        seeds if all(_is_logged(cell["kind"]) for cell in run.cells) else _seeds_of_files(seeds),
        _shuffles_of_files(run, shuffles),
        held_out,
        _architectures_of_files(run, architectures),
    ]


def caveat(run: Evidence, checks: Sequence[Check]) -> str:
    """To follow the claim's wording."""
    return " ".join(["The states were saved elsewhere.", *_sentences(run, checks)])


def _sentences(run: Evidence, checks: Sequence[Check]) -> Iterator[str]:
    for basis, opening in (("stated", "On the user's word"), ("not run", "Not run, or not in full")):
        names = [check.name.lower() for check in checks if check.basis == basis]
        if basis == "stated" and not all(each["has_logits"] for each in run.saved):
            names.append("the probability baselines")
        if names:
            yield f"{opening}: {'; '.join(names)}."
    if lacking := [name for name in BASELINE_NAMES if _any_lists(run, "lacking", name)]:
        yield f"The baselines lack {listing(lacking)}."


def _any_lists(run: Evidence, key: Literal["lacking", "from_text"], column: str) -> bool:
    return any(column in each[key] for each in run.saved)


def _is_logged(kind: str) -> bool:
    return KINDS[cast(Kind, kind)].is_logged


def _stated(check: Check, addition: str) -> Check:
    return replace(check, evidence=f"{check.evidence} {addition}", basis="stated")


def _revisions_of_files(run: Evidence, check: Check) -> Check:
    pinned = f"The files have the digest {run.saved[0]['digest'][:12]}."
    if check.met:
        return _stated(check, f"Both are the user's word. {pinned}")
    fix = "Give the commit of the model that wrote them as its `revision`."
    return replace(check, evidence=f"{pinned} {fix}", basis="not run")


def _lengths_of_files(run: Evidence, check: Check) -> Check:
    if _any_lists(run, "lacking", "prompt_length"):
        evidence = "The prompt's length is unknown. Save `prompt_ids`, or give the family its `prompt`."
        return replace(check, met=False, evidence=evidence, basis="not run")
    if _any_lists(run, "from_text", "prompt_length"):
        return _stated(check, "Without `prompt_ids`, the prompt's characters and last word stand in.")
    return check


def _shuffles_of_files(run: Evidence, check: Check) -> Check:
    if "token_input" not in run.analysis.design.shuffles:
        return check
    return replace(check, evidence=f"{check.evidence} Scrambling the input needs the model.", basis="not run")


def _seeds_of_files(check: Check) -> Check:
    evidence = "The files do not say how responses were decoded. If they were sampled, save two of each."
    return replace(check, evidence=evidence, basis="stated")


def _architectures_of_files(run: Evidence, check: Check) -> Check:
    if run.architecture == UNSTATED:
        evidence = "The model has no stated `architecture`, so it counts towards no replication."
        return replace(check, met=False, evidence=evidence, basis="not run")
    return _stated(check, f"That this model is {run.architecture} is the user's word.")


def grade_claims(group: Sequence[Evidence], replication_p: float | None) -> list[Claim]:
    """Claims for one hypothesis on each of its models."""
    architectures = sorted({each.architecture for each in group} - {UNSTATED})
    checklists = [_checks(each, architectures) for each in group]
    gaps = [
        [_incremental_gaps(each, checks), _specificity_gaps(each)]
        for each, checks in zip(group, checklists, strict=True)
    ]
    specific = [each for each, own in zip(group, gaps, strict=True) if not any(own)]
    claims: list[Claim] = []
    for each, checks, own in zip(group, checklists, gaps, strict=True):
        others = [one for one in specific if one.architecture not in (each.architecture, UNSTATED)]
        steps = [*own, _replication_gaps(each, others, replication_p), []]
        level = next(index for index, missing in enumerate(steps) if missing or index == _REPLICATED)
        grades = list(GRADES)
        if not _tries_both_orders(each):
            grades[2] = _BEYOND_SHUFFLES
        wording = _wording(level, each, others)
        claims.append(
            {
                "grade": grades[level],
                "wording": f"{wording} {caveat(each, checks)}" if each.saved else wording,
                "next_grade": grades[level + 1] if level < _REPLICATED else None,
                "missing": steps[level],
                "controls": [one.to_dict() for one in checks],
            }
        )
    return claims


def _tries_both_orders(run: Evidence) -> bool:
    return {"layers", "token_input"} <= set(run.analysis.design.shuffles)


def _wording(level: int, run: Evidence, others: Sequence[Evidence]) -> str:
    shuffles = list(dict.fromkeys(_shuffles_beaten(run))) if level > 1 else []
    own = sentence(run.result, run.analysis, is_earned=level > 0, shuffles=shuffles)
    own += f" {which_holds(run.result)}" if run.result.companion else ""
    if level < _REPLICATED:
        return own

    def shared_with(other: Evidence) -> list[str]:
        return _shared(baselines_of(each.result, each.analysis) for each in (run, other))

    # Of the other model, it says only what holds on both.
    partner = max(others, key=lambda other: (len(shared_with(other)), not other.saved))
    shuffles = _shared(map(_shuffles_beaten, (run, partner)))
    beyond = listing([*shared_with(partner), "the controls"]) + pooling_clause(partner.result)
    beyond += f", and beyond shuffled {listing(shuffles)}," if shuffles else ""
    name, word = partner.analysis.model.rpartition("/")[2], " on the user's word" if partner.saved else ""
    return f"{own} A gain beyond {beyond} was also found in {name}, which has another architecture{word}."


def _shared(lists: Iterable[list[str]]) -> list[str]:
    first, *rest = lists
    return [name for name in dict.fromkeys(first) if all(name in each for each in rest)]


def _shuffles_beaten(run: Evidence) -> list[str]:
    statuses = _shuffle_statuses(run)
    return [_SHUFFLED[name] for name in run.analysis.design.shuffles if statuses[_SHUFFLES[name]] == "beaten"]


def _incremental_gaps(run: Evidence, checks: Sequence[Check]) -> list[str]:
    design, gaps = run.analysis.design, []
    if (verdict := run.result.verdict) != "useful":
        gaps.append(f"The verdict must be useful; it is {verdict}.")
    if foreign := ", ".join(design.foreign_candidates):
        gaps.append(f"Every candidate must be read from inside the model, unlike {foreign}.")
    if missing := run.uncontrolled(design.expected_baselines):
        gaps.append(f"The baselines must include {', '.join(missing)}.")
    if missing := run.uncontrolled(design.expected_identity):
        gaps.append(f"The identity of tokens, answers and wordings must be controlled: {', '.join(missing)}.")
    gaps += gaps_in_files(run)
    needed = [check for check in checks if check.for_first_grade]
    return gaps + [f"{check.name}: {check.evidence}" for check in needed if not check.met]


def _specificity_gaps(run: Evidence) -> list[str]:
    statuses = _shuffle_statuses(run)
    # No row shuffle can move a response's mean, so that one alone may be waived.
    needed = {
        name: status for name, status in statuses.items() if (name, status) != ("token-row", "not applicable")
    }
    if not needed:
        return ["No shuffle applies to these candidates, so none can be beaten."]
    return [
        f"The candidates must beat the {name} shuffle, which is {status}."
        for name, status in needed.items()
        if status != "beaten"
    ]


def _replication_gaps(run: Evidence, others: Sequence[Evidence], p_value: float | None) -> list[str]:
    """`others` are the models of other architectures that have the grade before."""
    if run.architecture == UNSTATED:
        return ["The model needs an `architecture`, to tell it from the others."]
    if not others:
        return ["The same hypothesis must earn this grade on a second architecture."]
    if p_value is None or p_value > run.result.alpha:
        return ["Replication must hold after correcting for every model and hypothesis tried."]
    return []


def _shuffle_statuses(run: Evidence) -> dict[str, str]:
    """Of the shuffles that apply to the candidates."""
    results = run.result.shuffles
    return {
        _SHUFFLES[name]: results[name]["status"] if name in results else "not run"
        for name in run.analysis.design.shuffles
    }


def _shuffles(run: Evidence) -> Check:
    statuses = _shuffle_statuses(run)
    evidence = "; ".join(f"{name} shuffle {status}" for name, status in statuses.items()) or "none applies"
    return Check(
        "Shuffled layers and token order" if _tries_both_orders(run) else "Shuffled baselines",
        bool(statuses) and "not run" not in statuses.values() and statuses.get("layer") != "not applicable",
        f"{evidence.capitalize()}.",
        for_first_grade=False,
    )


def _checks(run: Evidence, architectures: Sequence[str]) -> list[Check]:
    lengths = {"token": ["response_length", "position"], "step": list(STEP_CONTROLS)}.get(
        run.analysis.design.level, ["response_length", "prompt_length"]
    )
    if tokens_at(run.analysis.read_at) is not None:  # there every response is as long as the next
        lengths = ["prompt_length"]
    checks = [
        _revisions(run),
        _location(run),
        _controlled(run, "Response length and token position", lengths),
        _controlled(run, "Prompt family", ["family"]),
        _seeds(run),
        _shuffles(run),
        _held_out(run),
        Check(
            "More than one architecture",
            len(architectures) > 1,
            f"Evaluated on {', '.join(architectures)}.",
            for_first_grade=False,
        ),
    ]
    return as_far_as_files_show(run, checks) if run.saved else checks


def _revisions(run: Evidence) -> Check:
    pairs = sorted({(cell["revision"], cell["tokenizer_revision"]) for cell in run.cells})
    parts = [part for pair in pairs for revision in pair for part in revision.split(BASE_REVISION)]
    exact = len(pairs) == 1 and all(map(_EXACT_REVISION.fullmatch, parts))
    evidence = " ".join(f"Model {model[:19]}, tokenizer {tokenizer[:19]}." for model, tokenizer in pairs)
    return Check("Exact model and tokenizer revisions", exact, evidence)


def _location(run: Evidence) -> Check:
    places = sorted({(cell["location"], cell["layers"]) for cell in run.cells})
    evidence = " ".join(
        f"{location.capitalize()} states, layers 0 to {layers}." for location, layers in places
    )
    return Check("One extraction location and layer indexing", len(places) == 1, evidence)


def _controlled(run: Evidence, name: str, columns: Sequence[str]) -> Check:
    missing = run.uncontrolled(columns)

    def describe(column: str) -> str:
        if (values := run.rows[column].nunique()) == 1:
            return f"{column} is constant"
        state = "not controlled" if column in missing else "controlled"
        return f"{column} takes {values} values and is {state}"

    return Check(name, not missing, "; ".join(map(describe, columns)) + ".")


def _seeds(run: Evidence) -> Check:
    seeds = run.rows["seed"].nunique()
    few = {0: "Nothing was sampled, so one run is all.", 1: "Sampled with 1 seed."}
    evidence = few.get(seeds, f"Sampled with {seeds} seeds.")
    return Check("Repeated seeds when sampling", seeds != 1, evidence)


def _held_out(run: Evidence) -> Check:
    result = run.result
    how = {
        "grouped_folds": "in folds of whole clusters",
        "leave_out": "with one family left out at a time",
        "confirmation": "of the confirmation split",
    }.get(result.split)
    if result.split == "confirmation" and run.analysis.leave_family_out:
        how = f"{how}, with one family left out at a time"
    scored = f"Scored on {result.n_rows:,} rows in {result.n_clusters:,} clusters"
    return Check("Held-out evaluation", how is not None, f"{scored} {how or 'with no known split'}.")

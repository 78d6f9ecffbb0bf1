"""With saved states, some controls rest on the user's word, and some cannot be run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, cast

from limen.prompts.kinds import KINDS
from limen.records import UNSTATED, Kind
from limen.study.claims.evidence import Control, Evidence

_REMEDIES = {
    "log_probability": "The baselines need each token's own probability. Save `token_ids`.",
    "input_token": "The input token must be controlled. Save `prompt_ids`, or give the family its `prompt`.",
    "emitted_answer": "The answer must be controlled. Save `token_ids`, or give the family its `response`.",
}


def gaps_in_files(run: Evidence) -> list[str]:
    return [remedy for name, remedy in _REMEDIES.items() if _any_lists(run, "lacking", name)]


def as_far_as_files_show(run: Evidence, controls: Sequence[Control]) -> list[Control]:
    revisions, location, lengths, family, seeds, shuffles, held_out, architectures = controls
    return [
        _revisions(run, revisions),
        _stated(location, "That all are from one place in the model, and in its order, is the user's word."),
        _lengths(run, lengths),
        family,
        seeds if all(_is_logged(cell["kind"]) for cell in run.cells) else _seeds(seeds),
        _shuffles(run, shuffles),
        held_out,
        _architectures(run, architectures),
    ]


def caveat(run: Evidence, controls: Sequence[Control]) -> str:
    """To follow the claim's wording."""
    return " ".join(["The states were saved elsewhere.", *_sentences(run, controls)])


def _sentences(run: Evidence, controls: Sequence[Control]) -> Iterator[str]:
    for basis, opening in (("stated", "On the user's word"), ("not run", "Not run, or not in full")):
        names = [control.name.lower() for control in controls if control.basis == basis]
        if basis == "stated" and not all(each["has_logits"] for each in run.saved):
            names.append("the probability baselines")
        if names:
            yield f"{opening}: {'; '.join(names)}."


def _any_lists(run: Evidence, key: Literal["lacking", "from_text"], column: str) -> bool:
    return any(column in each[key] for each in run.saved)


def _is_logged(kind: str) -> bool:
    return KINDS[cast(Kind, kind)].is_logged


def _stated(control: Control, addition: str) -> Control:
    return replace(control, evidence=f"{control.evidence} {addition}", basis="stated")


def _revisions(run: Evidence, control: Control) -> Control:
    pinned = f"The files have the digest {run.saved[0]['digest'][:12]}."
    if control.met:
        return _stated(control, f"Both are the user's word. {pinned}")
    fix = "Give the commit of the model that wrote them as its `revision`."
    return replace(control, evidence=f"{pinned} {fix}", basis="not run")


def _lengths(run: Evidence, control: Control) -> Control:
    if _any_lists(run, "lacking", "prompt_length"):
        evidence = "The prompt's length is unknown. Save `prompt_ids`, or give the family its `prompt`."
        return replace(control, met=False, evidence=evidence, basis="not run")
    if _any_lists(run, "from_text", "prompt_length"):
        return _stated(control, "Without `prompt_ids`, the prompt's characters and last word stand in.")
    return control


def _shuffles(run: Evidence, control: Control) -> Control:
    if "token_input" not in run.analysis.design.shuffles:
        return control
    return replace(
        control, evidence=f"{control.evidence} Scrambling the input needs the model.", basis="not run"
    )


def _seeds(control: Control) -> Control:
    evidence = "The files do not say how responses were decoded. If they were sampled, save two of each."
    return replace(control, evidence=evidence, basis="stated")


def _architectures(run: Evidence, control: Control) -> Control:
    if run.architecture == UNSTATED:
        evidence = "The model has no stated `architecture`, so it counts towards no replication."
        return replace(control, met=False, evidence=evidence, basis="not run")
    return _stated(control, f"That this model is {run.architecture} is the user's word.")

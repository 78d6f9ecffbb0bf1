"""The kinds of family. Each says here what it is, so that no other code tests a kind's name."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from limen.records import Kind


@dataclass(frozen=True)
class FamilyKind:
    # Families pool only within one task: across tasks, outcomes and confidence mean different things.
    task: str
    # The family's keys: those that imply the kind, those that it needs, and those that it may have.
    implied_by: tuple[str, ...]
    required_keys: tuple[str, ...]
    optional_keys: tuple[str, ...]
    level: Literal["response", "step", "token"] = "response"  # what one row of its feature table is
    outcome: Literal["correct", "label"] = "correct"  # the column to predict; a label comes from the file
    generates: bool = False  # the model writes the response, under the study's decoding
    chooses: bool = False  # the model's answer is the likeliest of an item's choices
    is_prose: bool = False  # its items are passages, and the outcome is whether each token was predicted
    has_options: bool = False  # each item comes with the likelihoods of several answers
    is_logged: bool = False  # a harness ran the model, and graded it
    takes_saved_states: bool = False  # each row is one response, with its labels
    sides: tuple[str, ...] = ("",)  # a row gives one item for each, and this ends the item's id
    shown_as: str = "scored"  # what a plan calls the texts that follow an item's prompt

    @property
    def has_model_answer(self) -> bool:
        """The model, not the file, decides the response, which is then graded."""
        return self.generates or self.chooses


# A family that does not state its kind has the first of these that one of its keys implies.
KINDS: Mapping[Kind, FamilyKind] = {
    "logged": FamilyKind(
        task="logged_answers",
        implied_by=("log",),
        required_keys=("log",),
        optional_keys=("filter", "scorer", "metric", "requests", "join", "join_on"),
        is_logged=True,
        takes_saved_states=True,
        shown_as="response",
    ),
    # A study file says "logged" for this too: only the log shows which of the two it is.
    "logged_choice": FamilyKind(
        task="logged_choices",
        implied_by=(),
        required_keys=("log",),
        optional_keys=("filter", "scorer", "metric"),
        has_options=True,
        is_logged=True,
        takes_saved_states=True,
        shown_as="picked",
    ),
    "choice": FamilyKind(
        task="choice_correctness",
        implied_by=("choices",),
        required_keys=("choices", "answer"),
        optional_keys=("answer_format", "list_separator", "lettered", "length_normalised", "closed", "shots"),
        chooses=True,
        has_options=True,
        shown_as="options",
    ),
    "pairs": FamilyKind(
        task="given_labels",
        implied_by=("good", "bad"),
        required_keys=("good", "bad"),
        optional_keys=("shots",),
        outcome="label",
        sides=("-good", "-bad"),
    ),
    "spans": FamilyKind(
        task="span_labels",
        implied_by=("spans",),
        required_keys=("response", "spans"),
        optional_keys=("tokens",),
        level="token",
        outcome="label",
        takes_saved_states=True,
    ),
    "steps": FamilyKind(
        task="step_correctness",
        implied_by=("steps", "first_error"),
        required_keys=("steps", "first_error"),
        optional_keys=("list_separator",),
        level="step",
    ),
    "given": FamilyKind(
        task="given_labels",
        implied_by=("response", "label"),
        required_keys=("label",),
        optional_keys=("response", "label_values"),  # saved states and a reading at the prompt need none
        takes_saved_states=True,
        outcome="label",
    ),
    "generate": FamilyKind(
        task="answer_correctness",
        implied_by=("answer", "grader"),
        required_keys=("answer",),
        optional_keys=(
            "answer_pattern",
            "list_separator",
            "grader",
            "stop",
            "max_new_tokens",
            "closed",
            "shots",
        ),
        generates=True,
        shown_as="accepted",
    ),
    "text": FamilyKind(
        task="next_token_correctness",
        implied_by=("text", "passages"),
        required_keys=(),
        optional_keys=("text", "passages"),
        level="token",
        is_prose=True,
    ),
}

"""Write prompts and conversations: a family's templates, filled with its examples."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from limen._util.storage import digest
from limen.errors import ConfigError
from limen.io.tables.table import column_key
from limen.prompts.kinds import KINDS
from limen.prompts.reading.cells import required
from limen.prompts.reading.examples import OPTIONS_FIELD, Example
from limen.prompts.reading.sampling import rank
from limen.prompts.reading.sources import read_file
from limen.prompts.spec import FamilySpec
from limen.prompts.writing.templates import Template
from limen.records import Item, Message, transcript

_REPLY_MARKS = ("<｜Assistant｜>", "<|assistant|>", "<|message|>", "<|im_sep|>")  # a reply follows at once


def read_templates(
    spec: FamilySpec, folder: Path, data_dir: Path | None, counts: Counter[str]
) -> list[Template]:
    """The family's distinct templates, each cut where its answer begins."""
    if spec.templates is None:
        written = [Template.parse(source) for source in spec.prompt or [""]]
    else:
        table = read_file(spec.templates, folder, data_dir, [spec.templates.column])
        column, slots = table.column(spec.templates.column), spec.templates.slots
        sources = sorted({required(table, row, column) for row in table.rows})
        written = [Template.from_slots(text, slots) if slots else Template.parse(text) for text in sources]
    usable = [prompt for template in written if (prompt := _without_answer(template, spec)) is not None]
    in_turns = turn_fields(spec)
    turns_show_answer = spec.answer and column_key(spec.answer) in map(column_key, in_turns)
    if not usable or turns_show_answer or (spec.templates is None and len(usable) < len(written)):
        raise ConfigError(
            f"Family {spec.name!r}: a template shows the answer, column {spec.answer!r}, before its end. "
            "End the prompt where the answer should begin."
        )
    templates = list(dict.fromkeys(usable))
    counts["templates_left_out"] = len(written) - len(templates)
    for template in templates:
        if spec.lettered and OPTIONS_FIELD not in (*template.fields, *in_turns):
            raise ConfigError(
                f"Family {spec.name!r} is `lettered`, so put {{{OPTIONS_FIELD}}} in each prompt."
            )
        if KINDS[spec.kind].generates and not (template.fields or in_turns or spec.has_message_column):
            raise ConfigError(
                f"Family {spec.name!r}: the template {template.literals[0]!r} names no column, so every "
                "prompt would be the same. Write a column in braces, as in {question}."
            )
    return templates


def turn_fields(spec: FamilySpec) -> list[str]:
    return [field for turn in spec.turns for field in Template.parse(turn.content).fields]


def _without_answer(template: Template, spec: FamilySpec) -> Template | None:
    """A model can only generate an answer that comes last."""
    for field in template.fields:
        if spec.answer is not None and column_key(field) == column_key(spec.answer):
            return template.up_to(field)
    return template


def pick_templates(example: Example, templates: Sequence[Template], count: int) -> list[int]:
    """The indices of the `count` paraphrases that this row gets."""

    def place(index: int) -> bytes:
        return rank(example.content, "\0".join(templates[index].literals))

    return sorted(sorted(range(len(templates)), key=place)[:count])


class ItemWriter:
    """Writes the items of one template."""

    def __init__(
        self, spec: FamilySpec, index: int, template: Template, shots: Sequence[Example], is_rendered: bool
    ) -> None:
        self._spec, self._index, self._template, self._is_rendered = spec, index, template, is_rendered
        self._is_conversation = bool(spec.system or spec.messages or spec.shots_as_turns)
        self._turn_shots = shots if spec.shots_as_turns or spec.messages else ()
        self._prefix = _fixed_prefix(spec, template, () if self._turn_shots else shots)

    def write(self, example: Example) -> Iterator[Item]:
        spec, template = self._spec, self._template
        question = template.render(example.values)
        # Tokenizers attach a space to the word after it, so a trailing one belongs to the response.
        prompt = self._prefix + (question if spec.verbatim or self._is_rendered else question.rstrip(" "))
        gap = "" if spec.chat or (self._is_rendered and prompt.endswith(">")) else _gap(prompt)
        item = Item(
            id=digest([example.key, template.literals, template.fields])[:16],
            cluster=example.cluster,
            prompt=prompt,
            fixed_prefix=len(self._prefix),
            answers=example.answers,
            choices=tuple(gap + choice for choice in example.choices),
            gold=example.gold,
            columns=example.columns,
            template=self._index,
            origin=example.origin,
            file_keys=example.file_keys,
            first_error=example.first_error,
            sample=example.sample,
        )
        if self._is_conversation:
            item = _as_conversation(item, spec, example, template, self._turn_shots, self._prefix)
        if not example.responses:
            yield item
            return
        for side, (response, label) in zip(KINDS[spec.kind].sides, example.responses, strict=True):
            own = "" if spec.verbatim or not response or response[0].isspace() else gap
            spans = example.spans and tuple(
                (start + len(own), end + len(own)) for start, end in example.spans
            )
            steps = tuple(end + len(own) for end in example.steps)
            yield replace(
                item,
                id=item.id + side,
                response=own + response,
                label=label,
                spans=spans,
                steps=steps,
                gap=len(own),
            )


def _fixed_prefix(spec: FamilySpec, template: Template, shots: Sequence[Example]) -> str:
    asked = [template.render(shot.values) for shot in shots]
    solved = [prompt + _gap(prompt) + shot.shown for prompt, shot in zip(asked, shots, strict=True)]
    separator = spec.shot_separator or ("\n\n" if any("\n" in text for text in solved) else "\n")
    instruction = spec.instruction.rstrip("\n") + "\n\n" if spec.instruction else ""
    return instruction + "".join(text + separator for text in solved)


def _gap(prompt: str) -> str:
    """What stands between a prompt and the text that is scored after it."""
    return " " if prompt and not prompt[-1].isspace() and not prompt.endswith(_REPLY_MARKS) else ""


def _as_conversation(
    item: Item, spec: FamilySpec, example: Example, template: Template, shots: Sequence[Example], prefix: str
) -> Item:
    """`prefix` opens the first message from the user. `shots` come before the row's turns, as turns."""
    system, own = _turns(spec, example, template)
    shown = [
        message
        for shot in shots
        for message in (*_turns(spec, shot, template)[1], {"role": "assistant", "content": shot.shown})
    ]
    messages = [*system, *shown, *own]
    first = next(place for place, message in enumerate(messages) if message["role"] == "user")
    messages[first] = {**messages[first], "content": prefix + messages[first]["content"]}
    start = len(system) + len(shown)
    fixed = [*messages[:start], {"role": own[0]["role"], "content": prefix if first == start else ""}]
    is_shared = not system or bool(spec.system and not Template.parse(spec.system).fields)
    return replace(
        item,
        prompt=transcript(messages),
        fixed_prefix=len(transcript(fixed)) if is_shared else 0,
        messages=tuple(messages),
        fixed_content=sum(len(message["content"]) for message in fixed),
    )


def _turns(spec: FamilySpec, example: Example, template: Template) -> tuple[list[Message], list[Message]]:
    """A row's system message, if it has one, and its other messages."""
    written: list[Message] = [
        {"role": turn.role, "content": Template.parse(turn.content).render(example.values)}
        for turn in spec.turns
    ]
    messages = [*(turn for turn in written if turn["content"] or turn["role"] != "system"), *example.messages]
    if spec.prompt or spec.templates:
        messages.append({"role": "user", "content": template.render(example.values)})
    count = int(messages[0]["role"] == "system")
    return messages[:count], messages[count:]

"""Write an item's conversation: the system prompt, the examples and the row's own turns."""

from collections.abc import Sequence
from dataclasses import replace

from limen.prompts.examples import Example
from limen.prompts.spec import FamilySpec
from limen.prompts.templates import Template
from limen.records import Item, Message, transcript


def as_conversation(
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

"""Responses that differ only in their last token, which the states that predict them never see."""

from collections import defaultdict
from collections.abc import Hashable, Iterable

from limen.errors import ConfigError
from limen.extraction import tokenise
from limen.prompts.kinds import KINDS
from limen.records import Item
from limen.study.design.cells import Cell


def check_sides_differ(cell: Cell) -> str | None:
    """Refuses a family in which most responses have the very states of one with another label, or warns."""
    family, kind = cell.family, KINDS[cell.family.kind]
    is_labelled = (kind.outcome, kind.level) == ("label", "response")
    if not is_labelled or cell.model.saved or cell.job.options["state"] == "after":
        return None

    def text(item: Item) -> str:
        """A chat template sets the response apart from the prompt."""
        return ("" if family.chat or item.messages else item.prompt) + (item.response or "")

    # No token spans two words, so most families need no tokenizer.
    doubtful = _opposed((item, _but_last(text(item).split())) for item in family.items)
    if not doubtful:
        return None
    tokens = tokenise(cell.model.source, list(map(text, doubtful)), **cell.model.options)
    same = _opposed(zip(doubtful, map(_but_last, tokens), strict=True)) if tokens else []
    if not same:
        return None
    problem = (
        f"{cell.model.name} / {family.name}: {len(same):,} of {len(family.items):,} responses, such as "
        f"{same[0].response!r:.60}, differ from one with another label in their last token only. The states "
        "that predict a token have not read it, so both sides have identical states. Set features.state to "
        "after, or end every response with a full stop."
    )
    if 2 * len(same) > len(family.items):
        raise ConfigError(problem)
    return problem


def _but_last(parts: Iterable[Hashable]) -> Hashable:
    return tuple(parts)[:-1]


def _opposed(keyed: Iterable[tuple[Item, Hashable]]) -> list[Item]:
    """The items that share their prompt and key with another response of another label."""
    groups: dict[Hashable, list[Item]] = defaultdict(list)
    for item, key in keyed:
        groups[item.prompt, key].append(item)
    return [
        item
        for group in groups.values()
        if len({each.label for each in group}) > 1 and len({each.response for each in group}) > 1
        for item in group
    ]

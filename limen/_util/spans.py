"""Stretches of a response's characters, and the tokens that lie in them."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from limen.errors import DataError
from limen.records import Array, CharacterSpan, TokenValues

_COUNTING = "Offsets count characters from 0, and the end is not included, as in Python's response[start:end]"


def checked_spans(given: Any, response: str, where: str) -> tuple[CharacterSpan, ...]:
    """From a list of [start, end], or of objects with `start`, `end` and perhaps the `text` between them."""
    entries = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(entries, list | tuple):
        raise DataError(
            f"{where}: {given!r:.60} is no list of spans. Write [[start, end], …], or [] for none."
        )
    is_lone = bool(entries) and isinstance(entries[0], Real)
    return tuple(sorted({_checked(entry, response, where) for entry in ([entries] if is_lone else entries)}))


def _checked(entry: Any, response: str, where: str) -> CharacterSpan:
    entry, quoted = entry.tolist() if hasattr(entry, "tolist") else entry, None
    if isinstance(entry, dict):
        ends, quoted = [entry.get("start"), entry.get("end")], entry.get("text")
    else:
        is_named = isinstance(entry, list | tuple) and len(entry) == 3 and isinstance(entry[2], str)
        ends = entry[:2] if is_named else entry
    if not isinstance(ends, list | tuple) or len(ends) != 2 or not all(map(_is_whole, ends)):
        raise DataError(
            f"{where}: {entry!r:.60} is no span. Write [start, end], or an object with `start` and `end`."
        )
    start, end = map(int, ends)
    if not 0 <= start < end <= len(response):
        raise DataError(
            f"{where}: the span from {start} to {end} is empty, or not within the response's {len(response)} "
            f"characters. {_COUNTING}."
        )
    if quoted and str(quoted).split() != response[start:end].split():
        raise DataError(
            f"{where}: the span from {start} to {end} holds {response[start:end]!r:.60}, and its `text` says "
            f"{quoted!r:.60}. {_COUNTING}."
        )
    return start, end


def checked_tokens(given: Any, response: str, where: str) -> list[CharacterSpan]:
    """From a list of [start, end] in the order of the text. A token may have no character of its own."""
    is_listed = isinstance(given, list | tuple) and all(
        isinstance(each, list | tuple) and len(each) == 2 and all(map(_is_whole, each)) for each in given
    )
    if not is_listed:
        raise DataError(
            f"{where}: `tokens` has {given!r:.60}, which neither spells the response exactly nor lists a "
            "[start, end] for each token. Give a tokenizer's `offset_mapping` of the response alone."
        )
    places = [(int(start), int(end)) for start, end in given]
    starts = [start for start, end in places if start < end]
    if starts != sorted(starts) or not all(0 <= start <= end <= len(response) for start, end in places):
        raise DataError(
            f"{where}: its `tokens` are out of order, or not within the response's {len(response)} "
            f"characters. {_COUNTING}."
        )
    return places


def _is_whole(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and float(value).is_integer()


def splits_a_word(span: CharacterSpan, response: str) -> bool:
    """Offsets that count something else mostly do. Only scripts with case, and so spaces, can show it."""
    around = (response[edge - 1 : edge + 1] for edge in span if 0 < edge < len(response))
    return any(all(letter.isupper() or letter.islower() for letter in pair) for pair in around)


def in_spans(offsets: Array, response: str, spans: Sequence[CharacterSpan]) -> Array:
    """For tokens at `offsets` [tokens, 2], whether a span holds any of their characters.

    The space that a token carries with its word does not count.
    """
    marked = np.zeros(len(response), bool)
    for start, end in spans:
        marked[start:end] = True
    is_visible = np.array([not character.isspace() for character in response], bool)

    def has(chosen: Array) -> Array:
        counts = np.concatenate([[0], chosen.cumsum()])
        return counts[offsets[:, 1]] > counts[offsets[:, 0]]

    return np.where(has(is_visible), has(marked & is_visible), has(marked))


def token_owners(offsets: Array, response: str, given: TokenValues) -> Array:
    """For tokens at `offsets` [tokens, 2], the one of `given` that holds all their characters, or else -1.

    As in `in_spans`, the space that a token carries with its word does not count.
    """
    places = [[start, end] for start, end, _ in given]
    if places == offsets.tolist():  # even tokens that share a character are then told apart
        return np.arange(len(places))
    holders: list[list[int]] = [[] for _ in response]
    for number, (start, end) in enumerate(places):
        for held in holders[start:end]:
            held.append(number)
    owners = []
    for start, end in offsets.tolist():
        own = [place for place in range(start, end) if not response[place].isspace()] or range(start, end)
        found = {number for place in own for number in holders[place] or [-1]}
        owners.append(found.pop() if len(found) == 1 else -1)
    return np.array(owners)

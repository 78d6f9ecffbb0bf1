"""A right option that is always in one place, so that being right only means naming that place."""

import re
from collections import Counter
from collections.abc import Sequence

from limen.errors import DataError
from limen.prompts.examples import Example, lettered
from limen.prompts.sampling import rank
from limen.prompts.spec import FamilySpec
from limen.tables import Table
from limen.tables.table import column_key

_FEWEST_ROWS = 10
_LARGEST_SHARE = 0.9
_NAMES_OPTIONS = re.compile(
    r"(?<!\w)\(?[A-J]\)?(?:,| and| or| nor| &) \(?[A-J]\b|\b(?:option|answer|choice)s? \(?[A-J]\)?(?! ?\w)"
    r"|\b(?:of the|the options?|the answers?) (?:above|below|preceding)\b",
    re.IGNORECASE,
)


def needs_shuffling(
    examples: Sequence[Example], table: Table, spec: FamilySpec, fields: Sequence[str]
) -> bool:
    """Refuses where the options are part of the prompt's own text, and so cannot be moved."""
    lists_options = not set(map(column_key, spec.choices)).isdisjoint(map(column_key, fields))
    if spec.lettered or lists_options:
        keys: list[object] = [example.gold for example in examples]
    else:  # a choice that is scored on its own has no place, unless it is itself a letter
        keys = [
            each.shown
            for each in examples
            if re.fullmatch(r"\(?[A-Ja-j][.)]?", each.shown) and not each.responses
        ]
    count = max(Counter(keys).values(), default=0)
    if len(examples) < _FEWEST_ROWS or count < _LARGEST_SHARE * len(examples):
        return False
    problem = (
        f"In {count:,} of the {len(examples):,} rows of {table.name} the right option is in the same place, "
        "so being right would only mean naming that place."
    )
    if lists_options or not spec.lettered:
        raise DataError(
            f"{problem} Shuffle the options in the file. Or name their columns as `choices`, set `lettered`, "
            "and put {options} in the prompt."
        )
    for example in examples:
        if any(map(_NAMES_OPTIONS.search, example.options)):
            raise DataError(
                f"{problem} They cannot be shuffled, since an option on {table.unit} {example.row} names "
                "others by letter or place. Shuffle them in the file, or `exclude` such rows."
            )
    return True


def shuffled(example: Example, place: int | None = None) -> Example:
    """In an order that follows from its content. `place` is where the right option must go."""
    assert example.gold is not None
    order = sorted(range(len(example.options)), key=lambda old: rank(f"option {old}", example.content))
    if place is not None:
        order.remove(example.gold)
        order.insert(place % len(example.options), example.gold)
    return lettered(example, tuple(example.options[old] for old in order), order.index(example.gold))


def shuffled_shots(shots: Sequence[Example]) -> list[Example]:
    """Examples that all show one letter would teach it, so they take the places in turn, in a drawn order."""
    places = sorted(range(len(shots)), key=lambda number: rank("place", shots[number].content))
    return list(map(shuffled, shots, places))

"""The rows of the built-in families: read from files beside this one, or made by rule."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from limen.io.tables import Table, read_table
from limen.io.tables.records import table_from_records
from limen.prompts.reading.sampling import rank

Record = dict[str, Any]

_NAMES = "Anna Ben Carl Dora Emma Frank Grace Henry Ivan Julia Kate Leo Mary Nick Oscar Paul Rose Sam Tom Zoe"
_THINGS = "apple ball book box cake coat coin cup drum flag hat key lamp map pen ring rope shoe spoon watch"
_PEOPLE = (
    "author baker dancer doctor driver farmer friend guard lawyer manager "
    "neighbor nurse officer painter pilot sailor singer student teacher worker"
)
_LINKS = (
    "near the {} and the {} with the {}",
    "who met the {} who helped the {}",
    "next to the {} that the {} liked",
    "that the {} near the {} liked",
    "who said that the {} had seen the {}",
    "who thought the {} and the {} knew the {}",
)


def builtin_table(name: str) -> Table:
    if name in _BY_RULE:
        return table_from_records(enumerate(_BY_RULE[name](), 1), name, "record")
    if (text := Path(__file__).with_name(f"{name}.txt")).exists():
        return read_table(text, format="text")
    return _csv(name)


def _csv(name: str) -> Table:
    return read_table(Path(__file__).with_name(f"{name}.csv"), delimiter=",")


def _shuffled(words: Sequence[str], key: str) -> list[str]:
    # Hashing, unlike `random`, gives the same order in every version of Python.
    return sorted(words, key=lambda word: rank(key, word))


def _arithmetic() -> Iterator[Record]:
    for a, b in product(range(2, 60), range(1, 30)):
        if b <= a and rank("sum", f"{a} {b}")[0] % 9 == 0:
            yield {"task": "sum", "problem": f"{a} + {b} =", "answer": a + b}
    for step, starts in ((1, 50), (-1, 30), (2, 30), (3, 20), (4, 15), (5, 20), (7, 15), (10, 20)):
        for index in range(1, starts + 1):
            first = index * abs(step) + (4 if step < 0 else 0)
            problem = " ".join(f"{first + step * term}," for term in range(4))
            yield {"task": "sequence", "problem": problem, "answer": first + 4 * step}


def _lookup() -> Iterator[Record]:
    for index in range(400):
        owners = _shuffled(_NAMES.split(), f"owners {index}")[:3]
        things = _shuffled(_THINGS.split(), f"things {index}")[:3]
        asked = index % 3
        yield {
            **{f"owner{place}": owner for place, owner in enumerate(owners, 1)},
            **{f"thing{place}": thing for place, thing in enumerate(things, 1)},
            "owner": owners[asked],
            "answer": things[asked],
            "place": ("first", "second", "third")[asked],
        }


def _agreement() -> Iterator[Record]:
    """The nouns between the subject and its verb have the other number, and draw the verb to it."""
    for head, other in product(_PEOPLE.split(), repeat=2):
        if head != other:
            phrase = f"{head} and {other}"
            plural = rank("number", phrase)[0] % 2 == 0
            more = [word for word in _shuffled(_PEOPLE.split(), phrase) if word not in (head, other)]
            nouns = [noun + "s" * (not plural) for noun in (other, *more[:2])]
            yield {
                "subject": head + "s" * plural,
                "modifier": _shuffled(_LINKS, phrase)[0].format(*nouns),
                "answer": "are|were|have|do" if plural else "is|was|has|does",
                "phrase": phrase,
            }


def _cities() -> Iterator[Record]:
    """A false statement borrows another city's country, so a country's name alone tells little."""
    rows = zip(*map(_csv("cities").texts, ("country", "cities")), strict=True)
    homes = {city: country for country, cities in rows for city in cities.split("|")}
    order = _shuffled(list(homes), "cities")
    for place, city in enumerate(order):
        elsewhere = next(homes[other] for other in order[place:] + order if homes[other] != homes[city])
        for country in (homes[city], elsewhere):
            statement = f"The city of {city} is in {country}."
            yield {"statement": statement, "is_true": country == homes[city], "city": city}


_BY_RULE: dict[str, Callable[[], Iterator[Record]]] = {
    "arithmetic": _arithmetic,
    "lookup": _lookup,
    "agreement": _agreement,
    "cities": _cities,
}

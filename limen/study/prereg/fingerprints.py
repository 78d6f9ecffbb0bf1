"""Row fingerprints, which recognise a row under another prompt, other clusters, or in an edited file.

A row is known again if:

- it holds the values that an earlier prompt, response and answer were made from, or the earlier row held
  those that it uses. Case, spacing, order and column names do not count;
- it gives the same prompt and responses; or
- it has the same cluster and the same answer in words, and no other cluster has that answer. This counts only
  if it holds for five rows or more, since a few may agree by chance.

An id, a number or a letter alone identifies nothing, so unrelated files may reuse them.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, Self

from limen._util.booleans import truth_value
from limen._util.storage import digest
from limen.io.tables.table import column_key
from limen.io.tables.values import as_name, parse_number
from limen.records import Family, Item, Origin

_DISTINCTIVE_CHARACTERS = 6
_MOST_OTHER_CELLS = 12  # keeps the record of a wide table small
_CHANCE_AGREEMENTS = 4  # unrelated files may give one id the same answer now and then
_SAME_TABLE = 0.9  # of the rows with one id must be identical, where they have no text


class _Fingerprint(NamedTuple):
    """Hashes of one row, by any of which it may be known again. Each field holds none, one or several."""

    whole: tuple[str, ...]  # every cell, by column
    key: tuple[str, ...]  # the cells that the study uses, in the file's order
    texts: tuple[str, ...]  # each prompt that it was written into
    answers: tuple[str, ...]  # its cluster and answer, where no other cluster has that answer
    used: tuple[str, ...]  # each used cell, if together they say enough to tell a row by
    others: tuple[str, ...]  # each further cell

    def __str__(self) -> str:
        return ";".join(map(" ".join, self))

    @classmethod
    def parse(cls, saved: str) -> Self:
        return cls(*(tuple(field.split()) for field in saved.split(";")))

    def lies_within(self, other: "_Fingerprint") -> bool:
        return bool(self.used) and Counter(self.used) <= Counter(other.used + other.others)


class RowIndex:
    """The fingerprints of a study's rows, to hold those of earlier runs against."""

    def __init__(self, families: Collection[Family]) -> None:
        self._rows = [(family.name, *row) for family in families for row in _fingerprints(family)]
        self._textless = {each.name for each in families if not any(any(_texts(i)) for i in each.items)}

    def rows(self, clusters: Collection[str] | None = None, among: Collection[str] | None = None) -> set[str]:
        """As they go on record: those of some clusters, or among some families."""
        return {
            str(fingerprint)
            for family, cluster, fingerprint in self._rows
            if (clusters is None or cluster in clusters) and (among is None or family in among)
        }

    def clusters_of_rows(self, saved: Iterable[str], *, any_project: bool = False) -> set[str]:
        """Only the closest matches count, so that a row is not taken for its look-alike in the same file."""
        found: set[int] = set()
        same_answer: set[int] = set()
        identical: set[int] = set()
        for fingerprint in map(_Fingerprint.parse, saved):
            identical.update(whole := self._holding(fingerprint.whole))
            places = whole or self._holding(fingerprint.key) or self._similar(fingerprint)
            found.update(places)
            if not places:
                same_answer.update(self._holding(fingerprint.answers))
        if len(same_answer) > _CHANCE_AGREEMENTS:
            found |= same_answer
        # Saved states may come with ids and labels alone, and another project's agree with those by chance.
        bare = {place for place in found if self._rows[place][0] in self._textless}
        if any_project and len(bare & identical) < _SAME_TABLE * len(bare):
            found -= bare
        return {self._rows[place][1] for place in found}

    def _holding(self, hashes: Sequence[str]) -> list[int]:
        return [place for each in hashes for place in self._places.get(each, ())]

    def _rarest(self, cells: Sequence[str]) -> list[str]:
        return sorted(cells, key=lambda cell: len(self._places.get(cell, ())))[:1]

    def _similar(self, saved: _Fingerprint) -> list[int]:
        """Rows with the same prompt, and those where one has every cell that the other used."""
        near = {place for cell in saved.used + saved.others for place in self._by_rarest_cell.get(cell, ())}
        near.update(self._holding(self._rarest(saved.used)))
        rows = ((place, self._rows[place][2]) for place in near)
        nested = [place for place, row in rows if row.lies_within(saved) or saved.lies_within(row)]
        return nested + self._holding(saved.texts)

    @cached_property
    def _places(self) -> dict[str, list[int]]:
        places = defaultdict(list)
        for place, (_, _, fingerprint) in enumerate(self._rows):
            for each in set().union(*fingerprint):
                places[each].append(place)
        return places

    @cached_property
    def _by_rarest_cell(self) -> dict[str, list[int]]:
        places = defaultdict(list)
        for place, (_, _, fingerprint) in enumerate(self._rows):
            for cell in self._rarest(fingerprint.used):
                places[cell].append(place)
        return places


def _fingerprints(family: Family) -> Iterator[tuple[str, _Fingerprint]]:
    rows: dict[tuple[int, str], list[Item]] = defaultdict(list)
    clusters_by_answer = defaultdict(set)
    for item in family.items:
        rows[id(item.origin or item), item.cluster].append(item)
        clusters_by_answer[_answer(item)].add(item.cluster)
    for (_, cluster), items in rows.items():
        answers = {_answer(item) for item in items}
        distinctive = [
            each for each in answers if len(clusters_by_answer[each]) == 1 and _are_distinctive(each)
        ]
        yield cluster, _fingerprint(items, sorted(_hash(["answer", cluster, each]) for each in distinctive))


def _fingerprint(items: Sequence[Item], answers: Sequence[str]) -> _Fingerprint:
    first = items[0]
    origin = first.origin or Origin("", {"": (first.prompt[first.fixed_prefix :], *_answer(first))}, ("",))
    cells = {
        column: [as_name(text) for text in ((cell,) if isinstance(cell, str) else cell) if text]
        for column, cell in origin.cells.items()
    }
    used = [_plain(text) for column in origin.used for text in cells.get(column, ())]
    others = [_plain(text) for column in cells if column not in origin.used for text in cells[column]]
    others = sorted(others, key=lambda text: (-len(text), text))[:_MOST_OTHER_CELLS]
    is_distinctive = _are_distinctive(used)
    return _Fingerprint(
        whole=(_hash(["row", sorted((column_key(name), texts) for name, texts in cells.items() if texts)]),),
        key=(_hash(["key", used]),),
        texts=tuple(sorted(set(map(_text_hash, items)))),
        answers=tuple(answers),
        used=tuple(map(_cell_hash, used)) if is_distinctive else (),
        others=tuple(map(_cell_hash, others if is_distinctive else used + others)),
    )


def _plain(text: str) -> str:
    """The same however a program spells it on saving."""
    number = parse_number(text)
    return text.casefold() if number is None or len(text) > 15 else repr(number)


def _are_distinctive(texts: Iterable[str]) -> bool:
    """Numbers, letters and yes or no recur in unrelated files."""
    words = [text for text in texts if len(text) > 1 and parse_number(text) is truth_value(text) is None]
    return sum(map(len, words)) >= _DISTINCTIVE_CHARACTERS


def _scored(item: Item) -> list[str]:
    return [text.strip() for text in (item.response or "", *item.choices)]


def _answer(item: Item) -> tuple[str, ...]:
    return *_scored(item), *item.answers


def _texts(item: Item) -> list[str]:
    return [item.prompt[item.fixed_prefix :], *_scored(item)]


def _text_hash(item: Item) -> str:
    texts = _texts(item)
    return _hash(texts if any(texts) else item.file_keys)


def _hash(value: object) -> str:
    return digest(value)[:12]


def _cell_hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:12]

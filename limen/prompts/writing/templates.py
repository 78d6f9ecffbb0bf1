"""Prompt templates. A field is a column's name and nothing else, and data is never read as a template."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from limen.errors import ConfigError

_TOKEN = re.compile(r"\{\{|\}\}|\{([^{}\n]+)\}|[{}]")


@dataclass(frozen=True)
class Template:
    literals: tuple[str, ...]  # before, between and after the fields
    fields: tuple[str, ...]

    @classmethod
    def parse(cls, source: str) -> "Template":
        literals, fields, position = [""], [], 0
        for match in _TOKEN.finditer(source):
            literals[-1] += source[position : match.start()]
            position = match.end()
            if match[1] is not None:
                fields.append(match[1].strip())
                literals.append("")
            elif len(match[0]) == 2:
                literals[-1] += match[0][0]
            else:
                raise ConfigError(
                    f"The template {source!r} has a lone {match[0]!r}. "
                    "Write a column as {name}, and a brace itself as {{ or }}"
                )
        literals[-1] += source[position:]
        return cls(tuple(literals), tuple(fields))

    @classmethod
    def from_slots(cls, source: str, slots: Mapping[str, str]) -> "Template":
        """A template that marks its fields in its own way, such as [X]. Its braces are plain text."""
        marks = "|".join(map(re.escape, sorted(slots, key=len, reverse=True)))
        parts = re.split(f"({marks})", source)
        return cls(tuple(parts[::2]), tuple(slots[mark] for mark in parts[1::2]))

    def render(self, values: Mapping[str, str]) -> str:
        pieces = (values[field] + after for field, after in zip(self.fields, self.literals[1:], strict=True))
        return self.literals[0] + "".join(pieces)

    def up_to(self, field: str) -> "Template | None":
        """The part before `field`, or None unless only punctuation follows its one use."""
        if self.fields[-1:] != (field,) or field in self.fields[:-1] or re.search(r"\w", self.literals[-1]):
            return None
        return Template((*self.literals[:-2], self.literals[-2].rstrip(" ")), self.fields[:-1])

"""Cut running text into passages that fit a small context."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from limen.prompts.patterns import find, search
from limen.prompts.sections import PassageSpec
from limen.tables import Row, Table
from limen.tables.values import as_shown

_SENTENCE_END = re.compile(r"[.!?][\"'’”)]*(?=\s)|[。！？]")


@dataclass(frozen=True)
class Paragraph:
    row: Row  # where it begins
    text: str
    title: str | None  # of its document, where the text has titles
    lines: tuple[Row, ...] = ()  # all its rows


def paragraphs(table: Table, column: str, spec: PassageSpec, counts: Counter[str]) -> list[Paragraph]:
    """In plain text, lines run on until a blank one. In a table, each row is a paragraph."""
    blocks: list[tuple[Paragraph, list[tuple[Row, str]]]] = []
    title, next_line = None, None
    for row in table.rows:
        text = as_shown(table.text(row, column))
        if spec.title_pattern and "\n" not in text and (found := find(spec.title_pattern, text)):
            title = found
            counts["titles"] += 1
        elif not text or (spec.skip_pattern and search(spec.skip_pattern, text)):
            counts["lines_skipped"] += 1
        else:
            if not (table.is_plain_text and spec.split == "paragraph" and row.number == next_line):
                blocks.append((Paragraph(row, "", title), []))
            blocks[-1][1].append((row, text))
            next_line = row.number + 1
    return [
        replace(paragraph, text=" ".join(text for _, text in lines), lines=tuple(row for row, _ in lines))
        for paragraph, lines in blocks
    ]


def cut(text: str, size: int) -> Iterator[str]:
    """Pieces of at most `size` characters: cut after a sentence if one ends late enough, else at a space."""
    start = 0
    while len(text) - start > size:
        window = text[start : start + size + 1]
        ends = [match.end() for match in _SENTENCE_END.finditer(window) if size // 3 <= match.end() <= size]
        length = ends[-1] if ends else max(window.rfind(" "), 0) or size
        yield window[:length].strip()
        start += length
    yield text[start:].strip()

"""A page as a list of blocks of plain text, so that escaping happens once, in each format's template."""

import base64
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from textwrap import fill, indent
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from limen._util.terminal import format_table, printable
from limen.report import figures

TEXT_WIDTH = 100
_LABEL_WIDTH = 15


@dataclass(frozen=True)
class Heading:
    level: int
    text: str


@dataclass(frozen=True)
class Contents:
    """Links to the page's headings of level 2."""


@dataclass(frozen=True)
class Text:
    text: str
    style: str = "plain"  # or lead, note, alert; in a fact, also strong or quote


@dataclass(frozen=True)
class Fact:
    label: str
    lines: Sequence[Text]


@dataclass(frozen=True)
class Facts:
    facts: Sequence[Fact]


@dataclass(frozen=True)
class Bullets:
    lines: Sequence[str]


@dataclass(frozen=True)
class TableBlock:
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    prose: Sequence[int] = ()  # columns whose text may wrap


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Figure:
    name: str
    caption: str
    draw: figures.Draw
    height: float  # inches
    text: str = ""  # what stands for it in a terminal

    @cached_property
    def svg(self) -> str:
        return figures.to_svg(self.draw, self.height)

    @property
    def data_uri(self) -> str:
        return "data:image/svg+xml;base64," + base64.b64encode(self.svg.encode()).decode()


@dataclass(frozen=True)
class Figures:
    figures: Sequence[Figure]
    prefix: str = ""  # keeps the files of one section from those of another

    def file(self, figure: Figure) -> str:
        return f"figures/{self.prefix}{figure.name}.svg"


@dataclass(frozen=True)
class Beside:
    """Side by side where there is room."""

    left: Facts
    right: Figures

    @property
    def blocks(self) -> Sequence["Block"]:
        return self.left, self.right


@dataclass(frozen=True)
class Fold:
    """Closed on a screen until it is asked for, and open in print."""

    title: str
    blocks: Sequence["Block"]


Block = Heading | Contents | Text | Facts | Bullets | TableBlock | Code | Figures | Beside | Fold


def flattened(blocks: Sequence[Block]) -> Iterator[Block]:
    for block in blocks:
        yield from flattened(block.blocks) if isinstance(block, Beside | Fold) else [block]


def printable_throughout(record: Any) -> Any:
    """Done once on the way in, so that no page, table or figure has to think of it."""
    if isinstance(record, Mapping):
        return {printable(key): printable_throughout(value) for key, value in record.items()}
    if isinstance(record, list | tuple):
        return list(map(printable_throughout, record))
    return printable(record) if isinstance(record, str) else record


def to_html(title: str, blocks: Sequence[Block]) -> str:
    page = _environment(autoescape=True).get_template("page.html")
    return page.render(title=title, blocks=blocks, sections=_sections(blocks))


def _sections(blocks: Sequence[Block]) -> list[Heading]:
    return [block for block in blocks if isinstance(block, Heading) and block.level == 2]


def to_fragment(blocks: Sequence[Block]) -> str:
    """HTML for a notebook, whose styles reach nothing outside it."""
    return _environment(autoescape=True).get_template("blocks.html").render(blocks=blocks, sections=[])


def to_markdown(blocks: Sequence[Block]) -> str:
    page = _environment(autoescape=False).get_template("page.md")
    return re.sub(r"\n{3,}", "\n\n", page.render(blocks=blocks, sections=_sections(blocks))).strip() + "\n"


def to_text(blocks: Sequence[Block]) -> str:
    return "\n\n".join(filter(None, map(_as_text, flattened(blocks))))


def _as_text(block: Block) -> str:
    match block:
        case Heading() | Text():
            return _filled(block.text)
        case Facts():
            return "\n".join(map(_fact_as_text, block.facts))
        case Bullets():
            return "\n".join(_filled(line, "- ", 2) for line in block.lines)
        case TableBlock():
            return format_table(block.header, block.rows)
        case Figures():
            return indent("\n".join(figure.text for figure in block.figures), " " * _LABEL_WIDTH)
    return ""


def _fact_as_text(fact: Fact) -> str:
    labels = [f"{fact.label}  ", *[""] * len(fact.lines[1:])]
    return "\n".join(
        _filled(line.text, label, _LABEL_WIDTH) for line, label in zip(fact.lines, labels, strict=True)
    )


def _filled(text: str, label: str = "", margin: int = 0) -> str:
    options: Any = {"break_long_words": False, "break_on_hyphens": False}
    return fill(
        text, TEXT_WIDTH, initial_indent=label.ljust(margin), subsequent_indent=" " * margin, **options
    )


def _environment(*, autoescape: bool) -> Environment:
    environment = Environment(
        loader=PackageLoader("limen.report"),
        autoescape=autoescape,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "kind": lambda block: type(block).__name__,
        "md": _markdown_text,
        "line": _markdown_line,
        "anchor": lambda text: re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-"),  # as on GitHub
    }
    return environment


def _markdown_text(value: object) -> str:
    """Text that renders as itself: no markup, link, formula, table break or raw HTML."""
    text = re.sub(r"[\\`*\[\]|$~#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", r"\\\g<0>", str(value))
    text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"\r\n?|\n", "<br>", text)


def _markdown_line(value: object) -> str:
    """At the start of a line, a dash or a number would open a list as well."""
    return re.sub(r"^(\d*)([-+=]|[.)](?=\s|$))", r"\1\\\2", _markdown_text(value).lstrip())

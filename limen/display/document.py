"""A page as a list of blocks of plain text, so that escaping happens once, in each format's template."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined


@dataclass(frozen=True)
class Heading:
    level: int
    text: str


@dataclass(frozen=True)
class Text:
    text: str
    style: str = "plain"  # or lead, note, alert


@dataclass(frozen=True)
class Badges:
    pairs: Sequence[tuple[str, str]]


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
    svg: str
    wide: bool = False

    @property
    def file(self) -> str:
        return f"figures/{self.name}.svg"

    @property
    def data_uri(self) -> str:
        return "data:image/svg+xml;base64," + base64.b64encode(self.svg.encode()).decode()


Block = Heading | Text | Badges | Bullets | TableBlock | Code | list[Figure]


def to_html(title: str, blocks: Sequence[Block]) -> str:
    return _environment(autoescape=True).get_template("page.html").render(title=title, blocks=blocks)


def to_markdown(blocks: Sequence[Block]) -> str:
    return _environment(autoescape=False).get_template("page.md").render(blocks=blocks).rstrip() + "\n"


def _environment(*, autoescape: bool) -> Environment:
    environment = Environment(
        loader=PackageLoader("limen.display"),
        autoescape=autoescape,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "kind": lambda block: type(block).__name__,
        "md": _markdown_text,
        "line": _markdown_line,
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

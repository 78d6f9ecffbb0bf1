"""A program written against a release, or against the manual, still imports and can still make its calls."""

import inspect
import json
import re
from pathlib import Path
from pkgutil import resolve_name

import pytest

ROOT = Path(__file__).parents[1]
# The public names of release 0.1.0, with their parameters. An entry changes only with a step in CHANGELOG.md.
RELEASED = json.loads((ROOT / "tests/released_api.json").read_bytes())


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_name_takes_the_arguments_that_it_took(name):
    found = resolve_name(name)
    if RELEASED[name] is not None:
        positional, keyword, required = (names.split() for names in RELEASED[name].values())
        signature = inspect.signature(found)
        assert list(signature.parameters)[: len(positional)] == positional
        signature.bind(*positional, **dict.fromkeys(keyword))
        signature.bind(**dict.fromkeys(required))


def test_every_name_in_the_manual_imports():
    text = "\n".join(page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    names = set(re.findall(r"(?<![\w./])limen(?:\.\w+)+", text))
    for module, imported in re.findall(r"^from (limen[\w.]*) import (.+)$", text, re.MULTILINE):
        names |= {f"{module}.{name.strip()}" for name in imported.split(",")}
    names = {name for name in names if not name.endswith((".jsonl", ".yaml"))}
    assert {"limen.compare", "limen.prompts.load_family"} <= names
    for name in names:
        resolve_name(name)

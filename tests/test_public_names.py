"""A program written against a release, or against the manual, still imports and can still make its calls.

Every public name is documented.
"""

import inspect
import json
import re
from pathlib import Path
from pkgutil import resolve_name

import pytest

import limen

ROOT = Path(__file__).parents[1]
# The public names of release 0.1.0, with their parameters. An entry changes only with a step in CHANGELOG.md.
RELEASED = json.loads((ROOT / "tests/released_api.json").read_bytes())
PACKAGES = ["calibration", "evaluation", "extraction", "prompts", "signals"]
RESULTS = [
    "limen.workflow.Run",
    "limen.evaluation.groups.GroupedComparison",
    "limen.evaluation.sets.SignalComparison",
    "limen.evaluation.detector.Detector",
    "limen.records.Request",
    "limen.records.Decoding",
]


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
    text = "\n".join(page.read_text("utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")])
    names = set(re.findall(r"(?<![\w./])limen(?:\.\w+)+", text))
    for module, imported in re.findall(r"^from (limen[\w.]*) import (.+)$", text, re.MULTILINE):
        names |= {f"{module}.{name.strip()}" for name in imported.split(",")}
    names = {name for name in names if not name.endswith((".jsonl", ".yaml"))}
    assert {"limen.compare", "limen.prompts.load_family"} <= names
    for name in names:
        resolve_name(name)


def public_objects():
    packages = [limen, *(getattr(limen, name) for name in PACKAGES)]
    found = [getattr(package, name) for package in packages for name in package.__all__]
    found += [*map(resolve_name, RELEASED), *map(resolve_name, RESULTS)]
    return {each.__qualname__: each for each in found if inspect.isfunction(each) or inspect.isclass(each)}


def described(documented):
    """The names under the Parameters and Attributes of a docstring in NumPy's style."""
    sections = re.findall(
        r"^(?:Parameters|Attributes)\n-+\n(.*?)(?=^\w[\w ]*\n-+$|\Z)", inspect.getdoc(documented), re.S | re.M
    )
    headings = re.findall(r"^\S[^:\n]*", "".join(sections), re.M)
    return set(re.findall(r"\w+", " ".join(headings)))


@pytest.mark.parametrize("name", public_objects())
def test_a_public_name_describes_each_parameter_and_field(name):
    found = public_objects()[name]
    if inspect.isclass(found) and issubclass(found, Exception):
        assert found.__doc__
        return
    fields = getattr(found, "__dataclass_fields__", ())  # a default may be a function
    members = {
        name: each for name, each in inspect.getmembers(found) if name[0] != "_" and name not in fields
    }
    own = {
        name: each for name, each in members.items() if "limen" in getattr(unwrapped(each), "__module__", "")
    }
    assert all(inspect.getdoc(each) for each in own.values())
    for each in [found, *filter(inspect.isfunction, own.values())]:
        parameters = {name for name in inspect.signature(each).parameters if name[0] != "_"} - {"self"}
        assert parameters <= described(each), each
    assert ">>> " in inspect.getdoc(found) or "." in name


def unwrapped(member):
    return getattr(member, "fget", member)

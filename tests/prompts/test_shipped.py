"""The built-in families, and the example mappings of public data sets."""

import os
import re
from pathlib import Path

import pandas as pd
import pytest
import yaml

from limen.prompts import FamilySpec, load_family
from limen.prompts.builtin.recipes import RECIPES

ROOT = Path(__file__).parents[2]
DATA = Path(os.environ.get("LIMEN_TEST_DATA", ROOT.parent / "shared" / "data"))
EXAMPLES = sorted((ROOT / "examples" / "families").glob("*.yaml"))
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="set LIMEN_TEST_DATA to the public data's folder")
pytestmark = pytest.mark.filterwarnings("ignore:Family .* leaves out")


def family_of(**keys):
    return load_family(FamilySpec(**keys), folder=ROOT, data_dir=DATA)


def example(name):
    return yaml.safe_load((ROOT / "examples" / "families" / f"{name}.yaml").read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", RECIPES)
def test_each_built_in_has_a_config_that_its_data_can_fill(name):
    text = (ROOT / "conf" / "family" / f"{name}.yaml").read_text(encoding="utf-8")
    keys = yaml.safe_load(text)
    assert text.startswith("# ") and keys["builtin"] == name
    assert keys["limit"] - 3 < len(family_of(**keys).items) <= keys["limit"]


@pytest.mark.parametrize("name", [name for name, recipe in RECIPES.items() if "answer" in recipe])
def test_answer_families_are_large_varied_and_gradable(name):
    family = family_of(builtin=name)
    assert family.source["clusters"] >= 200 and family.source["duplicates"] == 0
    assert len({item.prompt[: item.fixed_prefix] for item in family.items}) == 3
    assert len({item.prompt for item in family.items}) == len(family.items)
    assert all(family.grade(f" {answer}", item) for item in family.items for answer in item.answers)
    assert not any(family.grade(" perhaps", item) for item in family.items)


def test_arithmetic_answers_are_right():
    for item in family_of(builtin="arithmetic").items:
        terms = [int(term) for term in re.findall(r"\d+", item.prompt[item.fixed_prefix :])]
        expected = sum(terms) if item.columns["task"] == "sum" else 2 * terms[-1] - terms[-2]
        assert item.answers == (str(expected),)


def test_lookup_answers_are_right():
    for item in family_of(builtin="lookup").items:
        words = re.findall(r"\w+", re.sub(r"\b(has|took|the)\b", "", item.prompt[item.fixed_prefix :]))
        assert item.answers == (words[words.index(words[-1]) + 1],)


def test_each_city_has_a_true_and_a_false_statement_and_a_countrys_name_tells_neither():
    listed = pd.read_csv(ROOT / "limen/prompts/builtin/cities.csv")
    homes = listed.assign(city=listed.cities.str.split("|")).explode("city").set_index("city").country
    items = family_of(builtin="cities").items
    rows = pd.Series(item.response for item in items).str.extract(r"of (?P<city>.+) is in (?P<country>.+)\.")
    rows["label"] = [item.label for item in items]
    assert list(rows.label) == list(rows.country == rows.city.map(homes))
    assert set(rows.groupby("city").label.mean()) == {0.5}
    assert rows.groupby("country").label.transform("mean").sub(0.5).abs().mean() < 0.01


def test_the_demos_passages_are_not_those_of_its_pilot():
    pilot, demo = (
        {item.response for item in family_of(builtin=name).items} for name in ("running_text", "passages")
    )
    assert len(demo) == 500 and not pilot & demo


def test_agreement_follows_the_subject():
    for item in family_of(builtin="agreement").items:
        subject = re.search(r"[Tt]he (\w+)", item.prompt[item.fixed_prefix :])[1]
        assert item.answers[0] == ("are" if subject.endswith("s") else "is")


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_examples_load(path):
    spec = FamilySpec(**example(path.stem))
    if not DATA.is_dir():
        pytest.skip("set LIMEN_TEST_DATA to the public data's folder")
    family = load_family(spec, folder=path.parent, data_dir=DATA)
    assert len({item.id for item in family.items}) == len(family.items) >= 150
    assert family.source["clusters"] >= 40


@needs_data
@pytest.mark.parametrize("number", [17, 30, 37, 176, 178, 364, 407, 449, 495, 1376])
def test_the_pararel_example_fits_every_relation(number):
    keys = example("pararel") | {"path": f"pararel/facts/P{number}.jsonl", "limit": 200}
    keys["templates"]["path"] = f"pararel/patterns/P{number}.jsonl"
    family = family_of(**keys)
    patterns = (DATA / keys["templates"]["path"]).read_text(encoding="utf-8").splitlines()
    assert family.source["templates"] + family.source["templates_left_out"] == len(patterns)
    assert all(item.cluster in " ".join(item.prompt[item.fixed_prefix :].split()) for item in family.items)


@needs_data
@pytest.mark.parametrize("name", ["cities", "sp_en_trans"])
def test_negated_sets_share_clusters(name):
    plain, negated = ({item.cluster for item in family_of(**example(n)).items} for n in (name, f"neg_{name}"))
    assert plain == negated

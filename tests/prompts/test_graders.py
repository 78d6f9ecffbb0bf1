import sys

import pytest

from limen.errors import LimenError

QA = {"prompt": "{q}", "answer": "a"}


@pytest.mark.parametrize(
    ("grader", "answer", "right", "wrong"),
    [
        ("exact", ["The Hague", "Den Haag"], [" hague.", "DEN  HAAG"], ["Hague is", "", "the"]),
        ("exact", "Bogotá", ["bogota"], ["Bogot"]),
        ("exact", "U.S.", ["US", "the u.s"], ["UK"]),
        ("exact", "-3.5", ["-3.5."], ["3.5", "-35", "-3 5"]),
        ("exact", "1,000", ["1000"], ["1.000"]),
        ("exact", "C++", ["c++"], ["C", "C#"]),
        ("exact", "A", [" a."], ["", "the"]),
        ("exact", "?", ["?"], ["", "!"]),
        ("exact", "काम", ["काम"], ["कीम"]),
        ("prefix", "Paris", [" Paris, of course", "the Paris area"], ["Parisian", "not Paris", ""]),
        ("prefix", "A", ["A. Paris"], ["B. a city"]),
        ("contains", "New York", ["in new york."], ["New Yorker", "York is new"]),
        ("contains", "7", ["it is 7."], ["17", "7.5"]),
        ("numeric", "1200", ["3 x 400 = $1,200.00", "5-1200"], ["1200 or 5", "-1200", "none"]),
        ("numeric", "-0.5", ["−0.5", "it is -.5"], ["0.5"]),
        ({"method": "numeric", "number": "first", "tolerance": 0.1}, "3", ["3.05 or 9"], ["3.2"]),
        ("regex", r"^colou?r\b", [" colour me"], ["a color"]),
        ({"pattern": r"Answer: (\w+)"}, "yes", ["No wait. Answer: Yes"], ["yes", "Answer: no"]),
    ],
)
def test_built_in_graders(load, grader, answer, right, wrong):
    family = load([{"q": "x", "a": answer}], **QA, grader=grader)
    grades = {response: family.grade(response, family.items[0]) for response in right + wrong}
    assert grades == dict.fromkeys(right, 1) | dict.fromkeys(wrong, 0)


@pytest.mark.parametrize(("grader", "message"), [("numeric", "not a number"), ("regex", "not a regular")])
def test_an_answer_that_cannot_be_graded_is_refused_at_loading(load, grader, message):
    with pytest.raises(LimenError, match=f"line 3.*{message}"):
        load("q,a\nx,1\ny,(two\n", **QA, grader=grader)


@pytest.fixture
def own(load, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "own_graders.py").write_text(
        "def length(response, item, scale=1): return scale * len(response) / item.columns['n']\n"
        "def echo(response, item): return response\n"
    )

    def grade(response, **grader):
        family = load("q,n\nx,4\n", prompt="{q}", columns="n", grader=grader)
        return family.grade(response, family.items[0])

    yield grade
    sys.modules.pop("own_graders", None)


def test_a_users_function_takes_arguments_and_may_give_any_number(own):
    assert own("abc", _target_="own_graders.length", scale=2) == 1.5


def test_a_users_function_that_fails_is_named(own):
    with pytest.raises(LimenError, match=r"own_graders\.echo returned '1'"):
        own("1", _target_="own_graders.echo")
    with pytest.raises(LimenError, match=r"own_graders\.length raised TypeError"):
        own("abc", _target_="own_graders.length", scale=None)

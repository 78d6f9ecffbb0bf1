"""Flaws in the data are counted and warned of, and a user's pattern cannot hang a run."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from limen.errors import LimenError, LimenWarning
from limen.prompts.patterns import search

QA = {"prompt": "{q}", "answer": "a"}
pytestmark = pytest.mark.filterwarnings("error::limen.errors.LimenWarning")


@pytest.mark.parametrize("keys", [{}, {"prompt": "{q}\n{options}", "lettered": True}])
def test_repeated_choices(load, keys):
    rows = [{"q": "x", "c": ["hat", "Hat"], "a": "A"}, {"q": "y", "c": ["hat", "cup", "hat"], "a": "C"}]
    with pytest.warns(LimenWarning, match="1 of 2 .*repeated.*record 2, choices 1 and 3"):
        family = load(rows, **QA | keys, choices="c")
    assert family.source["rows_with_repeated_choices"] == len(family.notes) == 1


def test_a_question_among_its_own_examples(load):
    rows = [
        {"q": q, "a": q, "course": f"{course}{q}"}
        for course, asked in enumerate(["xyz", "XYZ"])
        for q in asked
    ]
    with pytest.warns(LimenWarning, match="1 of 5 .*few-shot"):
        family = load(rows, **QA, shots=1, cluster="course")
    assert [item.prompt[0].lower() == item.prompt[-1].lower() for item in family.items] == [False] * 4


def test_one_stem_with_other_choices_is_another_question(load):
    rows = [{"q": "Which is true?", "c": [f"p{n}", f"r{n}"], "a": "A", "n": n} for n in range(4)]
    assert load(rows, **QA, choices="c", shots=1, cluster="n").notes == ()


@pytest.mark.parametrize(
    ("text", "keys", "count"),
    [
        ("q,r,ok\nx,a,1\nx,a,0\ny,a,1\nx,b,0\n", {"prompt": "{q}", "response": "r", "label": "ok"}, 2),
        ("g,b\na,a\nc,d\n", {"good": "g", "bad": "b"}, 1),
        ("g,b\na,b\nb,c\nd,c\n", {"good": "g", "bad": "b"}, 2),
    ],
)
def test_one_response_with_two_labels(load, text, keys, count):
    with pytest.warns(LimenWarning, match="different labels.*line 2"):
        assert load(text, **keys).source["rows_with_conflicting_labels"] == count


SLOW, TEXT = r"^((\w|\w\w| )+)$", "word " * 40 + "!"


@pytest.mark.parametrize(
    "keys",
    [
        QA | {"answer_pattern": SLOW},
        QA | {"cluster": "q", "cluster_pattern": SLOW},
        QA | {"grader": {"pattern": SLOW}},
        QA | {"answer": "pattern", "grader": "regex"},
        {"text": "q", "passages": {"title_pattern": SLOW}},
        {"text": "q", "passages": {"skip_pattern": SLOW}},
    ],
)
def test_a_pattern_that_would_hang_is_refused(load, monkeypatch, keys):
    monkeypatch.setattr("limen.prompts.patterns.MAX_SEARCH_SECONDS", 0.05)
    with pytest.raises(LimenError, match=r"0\.05 seconds"):
        family = load([{"q": TEXT, "a": TEXT, "pattern": SLOW}], **keys)
        family.grade(TEXT, family.items[0])


def test_the_time_limit_holds_outside_the_main_thread(monkeypatch):
    monkeypatch.setattr("limen.prompts.patterns.MAX_SEARCH_SECONDS", 0.05)
    with ThreadPoolExecutor() as pool, pytest.raises(LimenError, match="seconds"):
        pool.submit(search, SLOW, TEXT).result()


@pytest.mark.parametrize(
    ("rows", "keys"),
    [
        ([("x", "u"), ("x", "v"), ("y", ["u", "v"]), ("y", "V")], {}),
        ([("x", "A", "uv"), ("x", "A", "vu"), ("y", "A", "uv"), ("y", "B", "vu")], {"choices": "c"}),
    ],
)
def test_one_question_with_two_answers(load, rows, keys):
    records = [{"q": q, "a": a, "c": list("".join(c))} for q, a, *c in rows]
    with pytest.warns(LimenWarning, match="2 of 4 .*record 1"):
        load(records, **QA, **keys)


@pytest.mark.parametrize(
    "row",
    [{"q": "x", "a": "{'text': ['u'], 'start': [0]}"}, {"q": '[{"role": "user", "content": "x"}]', "a": "u"}],
)
def test_a_printed_object(load, row):
    with pytest.warns(LimenWarning, match="printed.* 1 row"):
        load([row], **QA)


@pytest.mark.parametrize(
    "pattern", [r"\\text{e}(.)", r"\\text\{e\}(\d{1,2})", r"t{s}|{d}", r"[{e]{2}", r"\\{1}t"]
)
def test_braces_in_a_pattern_mean_what_they_do_in_re(pattern):
    text = r"so \text{e}57 {d}"
    assert search(pattern, text).span() == re.search(pattern, text).span()

import pytest

from limen.prompts.grading.equivalence import make_answer_namer, make_closed_namer
from limen.prompts.spec import CustomGrader, GraderSpec
from limen.records import Item

ITEMS = [Item(answer, answer, "p", answers=(answer,)) for answer in ("he", "she")]
RESPONSES = [" he went home", " He, she said.", " she", " they say she did", ""]


@pytest.mark.parametrize(
    ("grader", "expected"),
    [
        (GraderSpec(method="prefix"), ["he", "he", "she", "(none)", "(none)"]),
        (GraderSpec(method="contains"), ["he", "he + she", "she", "she", "(none)"]),
        (None, ["(none)", "(none)", "she", "(none)", "(none)"]),
        (CustomGrader(_target_="mine.grade"), ["he", "he", "she", "they", "(none)"]),
    ],
)
def test_what_follows_an_answer_does_not_hide_it(grader, expected):
    assert list(map(make_closed_namer(grader, ITEMS), RESPONSES)) == expected


@pytest.mark.parametrize(
    ("grader", "responses", "expected"),
    [
        (None, [" The Hague.", "hague", "Oslo, I think", ""], ["hague", "hague", "oslo i think", "(none)"]),
        (
            GraderSpec(method="prefix"),
            ["New York City", "New Delhi", "Rome, not Oslo"],
            ["new york", "new", "rome"],
        ),
        (
            GraderSpec(method="contains"),
            ["It is Oslo.", "Oslo it is", "No idea"],
            ["oslo", "oslo", "no idea"],
        ),
        (
            GraderSpec(method="numeric"),
            ["2 + 2 = 4", "So 4.0", "1234567", "many"],
            ["4", "4", "1234567", "(none)"],
        ),
        (GraderSpec(method="numeric"), ["It is 72 400.", "72,400", "400"], ["72400", "72400", "400"]),
        (GraderSpec(pattern=r"Answer: (\w+)"), ["Hm. Answer: Rome", "Rome"], ["rome", "(none)"]),
        (CustomGrader(_target_="mine.grade"), ["<think>Rome?</think> Oslo", "oslo"], ["oslo", "oslo"]),
    ],
)
def test_an_open_answer_is_named_by_what_the_grader_reads(grader, responses, expected):
    items = [Item(answer, answer, "p", answers=(answer,)) for answer in ("New York", "Oslo")]
    assert list(map(make_answer_namer(grader, items, closed=False), responses)) == expected

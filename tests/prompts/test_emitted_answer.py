import pytest

from limen.prompts.graders import make_answer_reader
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
    assert list(map(make_answer_reader(grader, ITEMS), RESPONSES)) == expected

"""One notion of an answer, the grader's: when it is decided, when two are the same, and where its key is."""

from collections import Counter
from contextlib import nullcontext

import pytest

from limen.errors import DataError
from limen.prompts import FamilySpec
from limen.prompts.family import build_family
from limen.prompts.grading.graders import make_decider
from limen.prompts.spec import GraderSpec
from limen.records import Item

pytestmark = pytest.mark.filterwarnings("ignore::limen.LimenWarning")
FIRST = {"method": "numeric", "number": "first"}


@pytest.mark.parametrize(
    ("grader", "answer", "decided", "undecided"),
    [
        (
            "exact",
            "Cape Town",
            [" Cape Town", " Durban, or"],
            [" Cape To", " The", " the cape", " **"],
        ),
        ("exact", "東京", ["大\ufffd"], ["東\ufffd", "\ufffd"]),
        ("prefix", "Cape Town", [" Cape Town, and", " It is"], [" Cape"]),
        ("contains", "Oslo", ["It is Oslo, a"], ["It is not Rome but"]),
        ("regex", "Os+lo", ["Oslo is"], ["It is"]),
        ("numeric", "12", [], ["We have 12", "3 and then"]),
        (FIRST, "1250", [" 1250", " 7", " 12 and", " 12. So"], [" It is", " 12", " 1,2"]),
        ("math", "4", [r"\boxed{\frac{1}{2}} since", r"\boxed{4}."], ["2 + 2 = 4", r"\boxed{\frac{1}{2}"]),
        ({"pattern": "Answer: (.+)"}, "Oslo", ["Answer: Os\nAs", "Answer: Rome"], ["Oslo. So", "Answer: Os"]),
        ({"_target_": "tests.prompts.test_same_answer.holds"}, "Oslo", ["Oslo, a"], ["It is"]),
    ],
)
def test_a_cut_response_is_decided_only_if_more_text_cannot_matter(load, grader, answer, decided, undecided):
    family = load([{"q": "x", "a": answer}], prompt="{q}", answer="a", grader=grader)
    assert [text for text in decided + undecided if family.is_decided(text, family.items[0])] == decided


def holds(response, item):
    return item.answers[0] in response


@pytest.mark.parametrize("closed", [False, True])
@pytest.mark.parametrize(
    ("grader", "answers", "groups"),
    [
        (
            "math",
            ["4", "7"],
            [
                [r"So $\boxed{4}$", r"Thus \boxed{2^2}.", "x = 4"],
                ["0.5", r"It is $\frac{1}{2}$", r"\boxed{1/2}"],
                ["$(x+1)^2$", "$x^2 + 2x + 1$"],
                ["$x^2 + 1$"],
                [r"$\{1, 2\}$", r"$\{2, 1\}$"],
                [r"$\sqrt{8}$", r"$2\sqrt{2}$"],
            ],
        ),
        (
            "exact",
            [["New York", "NYC"], ["Oslo"]],
            [["New York", "nyc.", "<answer>NYC</answer>"], ["Rome"], ["Bern"]],
        ),
        ("contains", [["New York", "NYC"], ["Oslo"]], [["In New York", "NYC, or New York"], ["Oslo it is"]]),
        (
            {"method": "numeric", "tolerance": 0.01},
            ["3.14", "7"],
            [["3.141", "So 3.135"], ["3.2", "3.201"], ["7"]],
        ),
        ("regex", ["colou?r", "gr[ae]y"], [["The color", "a colour"], ["grey", "gray"], ["blue"]]),
    ],
)
def test_responses_that_the_grader_cannot_tell_apart_have_one_name(load, grader, answers, groups, closed):
    rows = [{"q": str(number), "a": answer} for number, answer in enumerate(answers)]
    family = load(rows, prompt="{q}", answer="a", grader=grader, closed=closed)
    names = [set(map(family.name_answer, group)) for group in groups]
    assert list(map(len, names)) == [1] * len(groups) and len(set.union(*names)) == len(groups)
    assert len(set(map(family.read_answer, groups[0]))) == 1


def quiz(count=60, **more):
    return [
        {"q": f"q{n}", "right": f"r{n}", "a": f"a{n}", "b": f"b{n}", "key": "A"} | more for n in range(count)
    ]


LETTERED = {"prompt": "{q}\n{options}\nAnswer:", "answer": "right", "lettered": True}


@pytest.mark.parametrize("choices", [["right", "a", "b"], ["a", "b", "right"]])
def test_a_key_that_is_always_in_one_place_is_shuffled_by_item(load, choices):
    family = load(quiz(300), **LETTERED, choices=choices, shots=3)
    assert min(Counter(item.gold for item in family.items)[place] for place in range(3)) > 75
    for item in family.items:
        assert f"{item.choices[item.gold].strip()}. r" in item.prompt[item.fixed_prefix :]
        assert sorted(part[0] for part in item.prompt.split("Answer: ")[1:]) == ["A", "B", "C"]
    backwards = load(quiz(300)[::-1], **LETTERED, choices=choices, shots=3)
    assert backwards.items == family.items


@pytest.mark.parametrize(
    ("rows", "keys"),
    [
        (quiz(), {"prompt": "{q} A. {right} B. {a}", "answer": "key"}),
        (quiz(), {"prompt": "{q} {right} or {a}?", "choices": ["right", "a"], "answer": "key"}),
        (quiz(b="Both A and B"), LETTERED | {"choices": ["right", "a", "b"]}),
    ],
)
def test_a_fixed_key_that_cannot_be_shuffled_is_refused(load, rows, keys):
    with pytest.raises(DataError, match="in the same place"):
        load(rows, **keys)


def test_choices_that_are_scored_apart_have_no_place(load):
    family = load(quiz(), prompt="{q}", choices=["right", "a"], answer="right")
    assert {item.gold for item in family.items} == {0} and not family.notes


def test_a_list_of_one_is_its_entry(load):
    rows = [{"q": ["x"], "r": [" yes"], "ok": [1]}, {"q": ["y"], "r": ["no"], "ok": [0]}]
    keys = {"prompt": "{q}", "response": "r", "label": "ok"}
    items = load(rows, **keys, verbatim=True).items
    assert {(each.prompt, each.response, each.label) for each in items} == {("x", " yes", 1), ("y", "no", 0)}
    with pytest.raises(DataError, match="holds a list"):
        load([rows[0] | {"r": ["a", "b"]}], **keys)


@pytest.mark.parametrize(
    ("option", "names_others"),
    [
        *((each, True) for each in ("Both B and C are correct", "b or c", "Option A", "None of the above")),
        *((each, False) for each in ("Vitamin C", "A cat and a dog", "above the sea", "Answer a letter")),
    ],
)
def test_options_that_name_others_are_not_shuffled(tmp_path, option, names_others):
    rows = "".join(f"Question {number}?,nine,two,{option},C\n" for number in range(12))
    (tmp_path / "q.csv").write_text(f"q,o1,o2,o3,key\n{rows}")
    spec = FamilySpec(
        path="q.csv", prompt="{q}\n{options}", choices=["o1", "o2", "o3"], answer="key", lettered=True
    )
    with pytest.raises(DataError, match="cannot be shuffled") if names_others else nullcontext():
        assert len({item.gold for item in build_family(spec, folder=tmp_path).items}) > 1


def test_a_pattern_that_takes_the_last_match_decides_no_cut_response():
    def decides(pattern):
        spec = GraderSpec(method="numeric", pattern=pattern)
        return make_decider(spec, None)(
            "3 + 4 = 7, and then", Item(id="", cluster="", prompt="", answers=("10",))
        )

    assert decides(r"= (\d+)") and not decides(r"(?s).*= (\d+)")

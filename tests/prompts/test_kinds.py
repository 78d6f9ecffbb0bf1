"""What each kind of family makes of a row."""

import pytest

from limen.errors import LimenError, LimenWarning

CHOICE = {"prompt": "{q}\nAnswer: ", "choices": ["x", "y", "z"], "answer": "a"}


@pytest.mark.parametrize(
    ("cell", "keys"),
    [
        ('"[""NA"", ""it\'s""]"', {}),
        ('"[\'NA\', ""it\'s""]"', {}),
        ('"[\'NA\' ""it\'s""]"', {}),
        ("NA | it's", {"list_separator": "|"}),
    ],
)
def test_aliases_in_a_flat_file(load, cell, keys):
    [item] = load(f"q,a\nx,{cell}\n", prompt="{q}", answer="a", delimiter=",", **keys).items
    assert item.answers == ("NA", "it's")


def test_shots_show_the_worked_answer_and_the_grader_gets_the_number(load):
    rows = [{"q": q, "a": "Work.\n#### 1,200,000"} for q in "xy"]
    family = load(rows, prompt="{q}:", answer="a", answer_pattern="#### (.+)", grader="numeric", shots=1)
    [item] = family.items
    assert "Work.\n#### 1,200,000\n\n" in item.prompt
    assert (item.answers, family.stop) == (("1200000",), ("\n\n",))


def test_numeric_answers_follow_the_files_decimal_mark(load):
    [item] = load("q;a\nhalf of 7;3,5\n", prompt="{q}", answer="a", grader="numeric").items
    assert item.answers == ("3.5",)


@pytest.mark.parametrize("answers", [("0", "2"), ("1", "3"), ("A", "(c)"), ("red", "Blue")])
def test_the_way_of_naming_the_right_choice_is_told_from_the_column(load, answers):
    text = "q,x,y,z,a\nq1,red,green,,{}\nq2,red,green,blue,{}\n".format(*answers)
    items = sorted(load(text, **CHOICE).items, key=lambda item: item.prompt)
    assert [(item.prompt, item.choices, item.gold) for item in items] == [
        ("q1\nAnswer:", (" red", " green"), 0),
        ("q2\nAnswer:", (" red", " green", " blue"), 2),
    ]


def test_an_ambiguous_index_is_not_guessed(load):
    text = "q,x,y,z,a\nq1,red,green,blue,1\n"
    with pytest.raises(LimenError, match="index0 or as index1"):
        load(text, **CHOICE)
    assert load(text, **CHOICE, answer_format="index1").items[0].gold == 0


def test_an_answer_that_names_no_choice(load):
    with pytest.raises(LimenError, match="line 3: the answer 'E'"):
        load("q,x,y,z,a\nq1,r,g,b,A\nq2,r,g,b,E\nq3,r,g,b,C\n", **CHOICE)


def test_lettered_choices_are_listed_and_scored_as_letters(load):
    rows = [{"q": "Sky?", "c": ["red", "blue"], "a": "blue"}]
    [item] = load(rows, prompt="{q}\n{options}\nAnswer:", choices="c", answer="a", lettered=True).items
    assert (item.prompt, item.choices, item.gold) == ("Sky?\nA. red\nB. blue\nAnswer:", (" A", " B"), 1)


def test_given_responses_to_one_question_share_a_cluster(load):
    text = "q,r,ok\nWhy?,null,yes\nWhy?,007,FALSE\nHow?,so,0.25\n"
    items = {item.response: item for item in load(text, prompt="{q}", response="r", label="ok").items}
    assert {text: item.label for text, item in items.items()} == {" null": 1, " 007": 0, " so": 0.25}
    assert items[" null"].cluster == items[" 007"].cluster != items[" so"].cluster


def test_a_chat_response_has_no_leading_space(load):
    family = load("q,r,ok\nWhy?,So.,1\n", prompt="{q}", response="r", label="ok", chat=True)
    assert family.chat and family.items[0].response == "So."


def test_labels_in_the_users_own_words(load):
    text = "r,ok\na,Supported\nb,refuted\n"
    with pytest.raises(LimenError, match=r"line 2: 'Supported'.*label_values"):
        load(text, response="r", label="ok")
    family = load(text, response="r", label="ok", label_values={"supported": 1, "refuted": 0})
    assert {item.response: item.label for item in family.items} == {"a": 1, "b": 0}


def test_a_missing_label_is_refused(load):
    with pytest.raises(LimenError, match="line 3: 'NA'"):
        load("r,ok\na,1\nb,NA\n", response="r", label="ok")


def test_a_pair_is_two_items_in_one_cluster(load):
    good, bad = load("g,b\nThey run.,They runs.\n", good="g", bad="b").items
    assert [(good.response, good.label), (bad.response, bad.label)] == [("They run.", 1), ("They runs.", 0)]
    assert good.cluster == bad.cluster and good.id != bad.id and good.prompt == ""


def test_running_text_is_clustered_by_article(load):
    text = " = Owls = \n\n A well @-@ known bird that\n hunts at night .\n\n = = Diet = = \n\n Mice .\n"
    text += " = Bats = \n Bats are the only mammals that fly .\n"
    with pytest.warns(LimenWarning, match="1 passage"):
        family = load(text, "wiki.txt", replace={" @-@ ": "-"})
    assert {item.cluster: item.response for item in family.items} == {
        "Owls": "A well-known bird that hunts at night .",
        "Bats": "Bats are the only mammals that fly .",
    }


@pytest.mark.parametrize(
    "pieces",
    [[f"This is sentence {n} of many." for n in range(30)], [chr(0x4E00 + n) * 7 for n in range(30)]],
    ids=["sentences", "no spaces"],
)
def test_a_long_paragraph_is_cut_and_nothing_is_lost(load, pieces):
    text = (" " if " " in pieces[0] else "").join(pieces)
    items = load([{"body": text}], text="body", passages={"max_characters": 70, "min_characters": 0}).items
    passages = sorted((item.response for item in items), key=text.index)
    assert "".join(passages).replace(" ", "") == text.replace(" ", "")
    assert max(map(len, passages)) <= 70 and all(passage.endswith(tuple(pieces)) for passage in passages)
    assert len({item.cluster for item in items}) == 1

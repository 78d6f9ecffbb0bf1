import json

import pandas as pd
import pytest
from pydantic import ValidationError

from limen.errors import LimenError, LimenWarning
from limen.prompts import FamilySpec, load_family

pytestmark = pytest.mark.filterwarnings("error::limen.errors.LimenWarning")
QA = {"prompt": "{q}?", "answer": "a"}
ROWS = "q,a,style\nx,1,terse\ny,2,\n"


def chat(*turns):
    return [dict(zip(("role", "content"), turn.split(": ", 1), strict=True)) for turn in turns]


def by_answer(family):
    return {item.answers[0]: list(item.messages) for item in family.items}


@pytest.fixture
def saved(tmp_path):
    def load(records, suffix, **keys):
        frame, path = pd.DataFrame(records), tmp_path / f"t.{suffix}"
        frame.to_parquet(tmp_path / "t.parquet")
        if suffix == "jsonl":
            path.write_text("\n".join(map(json.dumps, records)))
        elif suffix.endswith("csv"):
            frame = pd.read_parquet(tmp_path / "t.parquet") if suffix == "numpy.csv" else frame
            frame.to_csv(path, index=False)
        return load_family(FamilySpec(path=path.name, **keys), folder=tmp_path)

    return load


def test_a_system_prompt_may_come_from_a_column(load):
    family = load(ROWS, **QA, system="{style}", chat_template_kwargs={"enable_thinking": False})
    assert by_answer(family) == {"1": chat("system: terse", "user: x?"), "2": chat("user: y?")}
    assert family.chat and family.stop == () and family.chat_template_kwargs == {"enable_thinking": False}


@pytest.mark.parametrize("as_turns", [False, True])
def test_examples_are_text_or_turns(load, as_turns):
    [item] = load(ROWS, **QA, system="S", instruction="Do.", shots=1, shots_as_turns=as_turns).items
    asked, (shown, answer) = ("x?", ("y?", 2)) if item.answers == ("1",) else ("y?", ("x?", 1))
    turns = [f"user: Do.\n\n{shown}", f"assistant: {answer}", f"user: {asked}"]
    turns = turns if as_turns else [f"user: Do.\n\n{shown} {answer}\n{asked}"]
    assert list(item.messages) == chat("system: S", *turns)
    assert item.prompt[item.fixed_prefix :] == asked
    assert "".join(message["content"] for message in item.messages)[item.fixed_content :] == asked


def test_several_turns_stay_apart_though_they_end_alike(load):
    family = load(ROWS, messages=chat("user: {q}", "assistant: No idea."), prompt="Sure?", answer="a")
    assert by_answer(family)["1"] == chat("user: x", "assistant: No idea.", "user: Sure?")
    assert len({item.prompt[item.fixed_prefix :] for item in family.items}) == 2


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv", "numpy.csv"])
def test_a_column_of_messages_reads_alike_in_every_format(saved, suffix):
    talks = {"1": chat("system: S", "user: it's", 'assistant: "b"\nc', "user: é"), "2": chat("user: d")}
    rows = [{"m": talk, "a": answer} for answer, talk in talks.items()]
    family = saved(rows, suffix, messages="m", answer="a")
    assert by_answer(family) == talks and len({item.cluster for item in family.items}) == 2


def test_a_last_reply_is_scored_or_left_to_the_model(load):
    rows = [{"m": [{"from": "human", "value": "x"}, {"from": "gpt", "value": "y"}], "ok": 1, "a": "y"}]
    [item] = load(rows, messages="m", label="ok").items
    assert (list(item.messages), item.response) == (chat("user: x"), "y")
    with pytest.warns(LimenWarning, match=r"1 last message\(s\) from the assistant"):
        assert by_answer(load(rows, messages="m", answer="a")) == {"y": chat("user: x")}
    followed = load(rows, messages="m", prompt="Sure?", answer="a")
    assert by_answer(followed) == {"y": chat("user: x", "assistant: y", "user: Sure?")}


def test_parts_and_tool_calls_survive(load):
    call = {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "add"}}]}
    parts = {"role": "user", "content": [{"type": "text", "text": "a "}, {"type": "text", "text": "b"}]}
    family = load([{"m": [parts, call, *chat("tool: 3")], "a": 3}], messages="m", answer="a")
    assert by_answer(family)["3"] == [*chat("user: a b"), call, *chat("tool: 3")]
    assert "add" in family.items[0].prompt


@pytest.mark.parametrize(
    ("cell", "keys", "message"),
    [
        ("hello", {}, "record 2: column 'm' is no list of messages"),
        ([], {}, "record 2: column 'm.role' is empty"),
        ([{"role": "user"}], {}, "record 2: message 1 needs a role and some content"),
        ([{"role": "user", "content": [{"type": "image"}]}], {}, "not text"),
        (chat("system: S"), {}, "no message from the user"),
        (chat("system: S", "user: x"), {"system": "T"}, "`system` is another"),
        (chat("user: x"), {"messages": "mm"}, "no column 'mm'"),
        (chat("user: x"), {"system": "Say {a}."}, "shows the answer"),
        (chat("user: x"), {"answer": None, "label": "a"}, "nothing to score"),
    ],
)
def test_a_faulty_conversation_is_refused(load, cell, keys, message):
    with pytest.raises(LimenError, match=message):
        load([{"m": chat("user: y"), "a": 0}, {"m": cell, "a": 1}], **{"messages": "m", "answer": "a"} | keys)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"system": "S", "chat": False, "prompt": "{q}"}, "needs the chat template"),
        ({"system": "S", "messages": chat("system: T", "user: {q}")}, "one system message"),
        ({"messages": chat("assistant: {q}")}, "no message from the user"),
    ],
)
def test_keys_that_make_no_conversation_are_refused(keys, message):
    with pytest.raises(ValidationError, match=message):
        FamilySpec(path="t.csv", answer="a", **keys)


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv"])
@pytest.mark.parametrize(
    "prompt", ["<|im_start|>user\n1\u00a0m<|im_end|>\n<|im_start|>assistant\n", "x<｜Assistant｜>"]
)
def test_a_rendered_prompt_passes_as_it_is(saved, suffix, prompt):
    [item] = saved([{"p": prompt, "r": "Yes", "ok": 1}], suffix, prompt="{p}", response="r", label="ok").items
    assert (item.prompt, item.response) == (prompt, "Yes")


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv"])
def test_other_text_passes_as_it_is_only_on_request(saved, suffix):
    rows, keys = (
        [{"p": " Q:\nA:\n", "r": "  b ", "ok": " 1"}],
        {"prompt": "{p}", "response": "r", "label": "ok"},
    )
    for verbatim, expected in ((None, ("Q:\nA:", " b")), (True, (" Q:\nA:\n", "  b "))):
        [item] = saved(rows, suffix, **keys, verbatim=verbatim).items
        assert (item.prompt, item.response, item.label) == (*expected, 1)


def test_the_model_ends_its_own_turn_after_a_rendered_prompt(load):
    assert load([{"q": "<|user|>Hi<|assistant|>\n", "a": "x"}], prompt="{q}", answer="a").stop == ()


def test_no_space_follows_a_reply_mark_that_the_study_file_writes(load):
    family = load("q,r,ok\nx,Yes,1\n", prompt="<|user|>{q}<|assistant|>", response="r", label="ok")
    assert family.items[0].response == "Yes"


def test_a_system_message_may_be_empty(load):
    messages = ({"role": "system", "content": ""}, {"role": "user", "content": "Hi"})
    assert load([{"m": messages, "a": "x"}], messages="m", answer="a").items[0].messages == messages


@pytest.mark.parametrize(
    ("keys", "fix"),
    [({"prompt": "{m}"}, "as `messages`"), ({"prompt": "{q}", "system": 'Say {"n": 1}'}, "{{ and }}")],
)
def test_a_misused_field_names_its_fix(load, keys, fix):
    with pytest.raises(LimenError, match=fix):
        load([{"q": "x", "m": [{"role": "user", "content": "Hi"}], "a": "x"}], answer="a", **keys)

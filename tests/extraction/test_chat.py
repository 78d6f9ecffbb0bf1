"""Messages, template arguments and reasoning, against what the tokenizer's own template writes."""

import numpy as np
import pandas as pd
import pytest

import limen
from limen.errors import ConfigError, DataError, LimenWarning, ModelError
from limen.extraction import Extractor
from limen.records import Request
from tests.extraction import reference, templates
from tests.tiny_models import tiny_model

SYSTEM = {"role": "system", "content": "Be brief."}
QUESTION = {"role": "user", "content": "Capital?"}
TURNS = [SYSTEM, {"role": "user", "content": "2+2?"}, {"role": "assistant", "content": "4"}, QUESTION]


def chat_model(template, **settings):
    model, tokenizer = tiny_model("llama", **settings)
    tokenizer.chat_template = template
    return model, tokenizer


def extract(pair, *prompts, **options):
    return limen.extract(pair[0], prompts, tokenizer=pair[1], **options)


def encode(pair, text):
    return pair[1].encode(text, add_special_tokens=False)


@pytest.mark.parametrize("name", ["PLAIN", "SWITCHED", "OPENED", "DROPPED", "CHANNELS"])
@pytest.mark.parametrize("messages", [[QUESTION], TURNS])
def test_a_scored_answer_sits_where_a_finished_turn_has_it(name, messages):
    model, tokenizer = pair = chat_model(getattr(templates, name))
    whole = tokenizer.apply_chat_template(
        [*messages, {"role": "assistant", "content": "Rome"}], tokenize=False
    )
    result = extract(pair, messages, responses=["Rome"]).trajectories
    reference.assert_matches(result, 0, model, encode(pair, whole.split("Rome")[0]), encode(pair, "Rome"))
    assert result.answers == ("Rome",) and not result.is_reasoning.any()


@pytest.mark.parametrize("arguments", [{}, {"enable_thinking": False}])
def test_generation_follows_the_template_and_its_arguments(arguments):
    model, tokenizer = pair = chat_model(templates.SWITCHED)
    prompt = tokenizer.apply_chat_template(TURNS, add_generation_prompt=True, **arguments)["input_ids"]
    result = extract(pair, TURNS, chat_template_kwargs=arguments, max_new_tokens=3).trajectories
    reference.assert_matches(result, 0, model, prompt, reference.greedy(model, prompt, 3, 0))


def test_every_way_to_write_a_conversation_gives_the_same_rows():
    pair = chat_model(templates.PLAIN)
    parts = [SYSTEM, {"role": "user", "content": [{"type": "text", "text": "Capital?"}], "name": None}]
    rendered = pair[1].apply_chat_template([SYSTEM, QUESTION], add_generation_prompt=True, tokenize=False)
    pair[1].chat_template = "{{ bos_token }}" + templates.PLAIN
    expected = extract(pair, [SYSTEM, QUESTION], max_new_tokens=2).trajectories
    for prompt, options in [
        ("Capital?", {"system": "Be brief."}),
        ([QUESTION], {"system": "Be brief."}),
        (np.array(parts), {}),
        (pair[1].bos_token + rendered, {}),
    ]:
        reference.assert_equivalent(extract(pair, prompt, max_new_tokens=2, **options).trajectories, expected)


def test_a_column_of_messages_read_from_parquet(tmp_path):
    pair = chat_model(templates.PLAIN)
    pd.DataFrame({"messages": [TURNS, [QUESTION]]}).to_parquet(tmp_path / "chats.parquet")
    column = pd.read_parquet(tmp_path / "chats.parquet")["messages"]
    read = limen.extract(pair[0], column, tokenizer=pair[1], max_new_tokens=2)
    reference.assert_equivalent(
        read.trajectories, extract(pair, TURNS, [QUESTION], max_new_tokens=2).trajectories
    )


def test_a_last_turn_of_the_assistant_is_continued(passes):
    pair = chat_model(templates.PLAIN)
    extract(pair, [QUESTION, {"role": "assistant", "content": "It is"}], max_new_tokens=1)
    assert pair[1].decode(passes[0][0]) == "<user>Capital?</><assistant>It is"


def test_the_cache_tells_conversations_and_arguments_apart(tmp_path):
    model, tokenizer = chat_model(templates.SWITCHED)
    extractor = Extractor(model, tokenizer=tokenizer, cache_dir=tmp_path)
    extractor.run([Request([QUESTION], "a"), Request(TURNS, "a")])
    assert extractor.count_cached([Request("Capital?", "a"), Request(TURNS, "a")], chat=True) == 2
    others = [
        Request("Capital?", "a"),
        Request([SYSTEM, QUESTION], "a"),
        Request([{**QUESTION, "role": "system"}], "a"),
        Request(TURNS, "a", chat_template_kwargs={"enable_thinking": False}),
    ]
    assert extractor.count_cached(others) == 0


@pytest.mark.parametrize(
    ("name", "reasoning", "answer"),
    [
        ("SWITCHED", "<think>\nLyon?\n</think>\n\n", "Paris"),
        ("OPENED", "Lyon?\n</think>\n\n", "Paris"),
        ("OPENED", "Lyon, or", ""),
        ("CHANNELS", "<|channel|>analysis<|message|>Lyon?<|channel|>final<|message|>", "Paris"),
        ("PLAIN", "", "Paris"),
    ],
)
def test_reasoning_and_answer_are_separated(name, reasoning, answer, say, tmp_path):
    pair = chat_model(getattr(templates, name))
    options = say(encode(pair, reasoning + answer))
    for _ in ("computed", "cached"):
        result = extract(pair, [QUESTION], cache_dir=tmp_path, **options)
        assert (result.texts, result.answers) == ((reasoning + answer,), (answer,))
        rows = result.to_frame(flags=True)
        assert pair[1].decode(rows.token_id[rows.is_reasoning].tolist()) == reasoning


@pytest.mark.parametrize("name", ["SWITCHED", "OPENED", "DROPPED"])
def test_a_scored_response_with_reasoning_has_one_block(name, passes):
    pair = chat_model(getattr(templates, name))
    result = extract(pair, [QUESTION], responses=["<think>\nHm\n</think>\n\nRome"])
    assert pair[1].decode(passes[0][0]) == "<user>Capital?</><assistant><think>\nHm\n</think>\n\nRom"
    assert result.answers == ("Rome",)


@pytest.mark.parametrize(("stop", "text"), [("\n", "a\nb\n</think>\n\nRome"), ("</think>", "a\nb\n")])
def test_a_stop_string_waits_for_the_answer_unless_it_is_a_mark(stop, text, say):
    pair = chat_model(templates.OPENED)
    result = extract(pair, [QUESTION], stop=stop, **say(encode(pair, "a\nb\n</think>\n\nRome\nmore")))
    assert result.texts == (text,) and not result.hit_token_limit[0]


def test_the_system_prompt_is_neither_cut_nor_scrambled(passes):
    model, tokenizer = chat_model(templates.PLAIN, max_position_embeddings=44)
    request = Request([SYSTEM, {"role": "user", "content": "0123456789"}], "!")
    extractor = Extractor(model, tokenizer=tokenizer, truncate=True)
    extractor.run([request])
    extractor.run([request], scramble=0)
    real, scrambled = (tokenizer.decode(tokens[0]) for tokens in passes)
    assert real == "<system>Be brief.</><user>56789</><assistant>"
    assert scrambled != real and scrambled.startswith("<system>Be brief.</><user>")


@pytest.mark.parametrize(
    ("prompt", "options", "error", "message"),
    [
        (QUESTION, {}, DataError, "is one message"),
        ([], {}, DataError, "list of messages"),
        ([{"from": "human", "value": "Hi"}], {}, DataError, "Message 0 of prompt 0"),
        ([{"role": "user", "content": [{"type": "image"}]}], {}, DataError, "no images"),
        (TURNS, {"system": "Twice."}, ConfigError, "has a system message"),
        ("Hi", {"chat_template_kwargs": "enable_thinking"}, ConfigError, "Give a dict"),
        ("Hi", {"chat_template_kwargs": {"tokenize": True}}, ConfigError, "no argument of a chat template"),
    ],
)
def test_bad_chat_input_is_explained(prompt, options, error, message):
    with pytest.raises(error, match=message):
        extract(chat_model(templates.PLAIN), prompt, **options)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{% for m in messages if m.role != 'system' %}{{ m.content }}{% endfor %}", "leaves out .*system"),
        ("{{ raise_exception('No system role') }}", "failed on the roles system, user: No system role"),
        (None, "no chat template"),
    ],
)
def test_a_template_that_cannot_take_the_messages_is_refused(template, message):
    with pytest.raises(ModelError, match=message):
        extract(chat_model(template), [SYSTEM, QUESTION])


def test_what_a_template_would_get_wrong_silently_is_warned_of_or_refused():
    pair = chat_model(templates.PLAIN)
    with pytest.warns(LimenWarning, match="does not read 'enable_thinking'"):
        extract(pair, "Hi", chat_template_kwargs={"enable_thinking": False}, max_new_tokens=1)
    with pytest.raises(ConfigError, match="wrapped twice"):
        extract(pair, "<user>Hi</><assistant>", chat=True, max_new_tokens=1)

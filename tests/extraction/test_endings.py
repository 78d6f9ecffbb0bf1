"""Where a generated response ends, and how reasoning that a log kept apart is read again."""

import random

import numpy as np
import pytest
from transformers import AutoConfig

import limen
from limen.errors import ConfigError
from limen.extraction import Extractor
from limen.extraction.cache import store
from limen.extraction.inputs.chat import ChatTemplate
from limen.extraction.inputs.endings import Endings
from limen.extraction.inputs.sequences import TokenSequence
from limen.extraction.inputs.tokens import TextCodec
from limen.records import Decoding, Request
from tests.extraction import reference, templates
from tests.tiny_models import END, byte_fallback_tokenizer, chain_model, tiny_model, tiny_tokenizer

pytestmark = pytest.mark.filterwarnings("ignore::limen.LimenWarning")
LONG = "abcdfgjklmnoqrtuvwxyz0123456789"  # each of these is a token
TURNS = "{% for m in messages %}OPEN{{ m.content }}CLOSE{% endfor %}{{ 'OPEN:' if add_generation_prompt }}"


def run(pair, prompts, decoding, cache_dir=None, chat=False, scramble=None, progress=None, **options):
    extractor = Extractor(pair[0], tokenizer=pair[1], cache_dir=cache_dir, **options)
    requests = list(map(Request, prompts))
    return extractor.run(requests, decoding, chat=chat, scramble=scramble, progress=progress)


@pytest.mark.parametrize("options", [{}, {"state": "after"}, {"scramble": 0}])
def test_with_no_limit_a_response_runs_until_it_ends(options, tmp_path, passes):
    pair, counts = chain_model(["?", *LONG, END]), []
    found = run(pair, ["Go 7", "Go ?"], Decoding(None), tmp_path, progress=counts.append, **options)
    assert found.texts == ("89", LONG) and not found.hit_token_limit.any() and sum(counts) == 2
    np.testing.assert_allclose(
        found.paths, run(pair, ["Go 7", "Go ?"], Decoding(50), **options).paths, atol=1e-3
    )
    passes.clear()
    assert run(pair, ["Go ?"], Decoding(None), tmp_path, **options).texts == (LONG,) and not passes


def test_a_sample_that_gets_more_room_is_the_same_sample():
    pair = tiny_model("llama", max_position_embeddings=110)
    found = run(pair, ["a", "b" * 20], Decoding(None, temperature=1.0))
    # The context, less the prompt and the room for a question.
    assert found.lengths.tolist() == [44, 25] and found.hit_token_limit.all()
    fixed = run(pair, ["a"], Decoding(44, temperature=1.0))
    assert fixed.token_id.tolist() == found.token_id[reference.rows_of(found, 0)].tolist()


def test_extract_waits_for_an_end_only_where_there_is_one():
    model, tokenizer = chain_model(["]", *LONG, END])
    assert limen.extract(model, ["Go"], tokenizer=tokenizer, chat=True).texts == (LONG,)
    with pytest.warns(limen.LimenWarning, match="had not ended within 16 tokens"):
        assert limen.extract(model, ["Go]"], tokenizer=tokenizer).texts == (LONG[:16],)
    with pytest.raises(ConfigError, match="the limit is 131,072"):
        limen.extract(model, ["Go"], tokenizer=tokenizer, max_new_tokens=10**9)


@pytest.mark.parametrize("limit", [8, None])
def test_a_stop_can_wait_for_some_text(limit, tmp_path):
    pair = chain_model(["?", "\n", "o", "k", "\n"])
    for waits, text in ((False, ""), (True, "\nok")):
        assert run(pair, ["Go?"], Decoding(limit, stop=("\n",), stop_after_text=waits), tmp_path).texts == (
            text,
        )


@pytest.mark.parametrize(
    ("opening", "closing", "written"),
    [("", "<|eot|>\n", ["<|eot|>"]), ("<|eot|>", "", ["<|eot|>"]), ("", "</>", ["<", "/", ">"])],
    ids=["closing token", "next turn's token", "plain text"],
)
def test_a_response_ends_with_the_templates_turn(opening, closing, written, tmp_path, monkeypatch):
    pair = chain_model([":", "o", "k", *written, "x", "x"], added=["<|eot|>"])
    pair[1].chat_template = TURNS.replace("OPEN", opening).replace("CLOSE", closing)
    with monkeypatch.context() as patch:  # as cache format 2 was written
        patch.setattr(store, "FORMAT_VERSION", 2)
        patch.setattr(ChatTemplate, "end_of_turn", "")
        assert run(pair, ["Hi"], Decoding(9), tmp_path, chat=True).texts[0].endswith("xx")
        run(pair, ["Hi"], Decoding(2), tmp_path, chat=True)
    extractor = Extractor(pair[0], tokenizer=pair[1], cache_dir=tmp_path)
    assert [extractor.count_cached([Request("Hi")], Decoding(n), chat=True) for n in (9, 2)] == [0, 1]
    found = run(pair, ["Hi"], Decoding(9), tmp_path, chat=True)
    assert (found.texts, found.lengths[0], found.hit_token_limit[0]) == (("ok",), 2 + len(written), False)


WRITES_REASONING = (
    "{% for m in messages %}<{{ m.role }}>{% if m.thinking %}[THINK]\n{{ m.thinking }}\n[/THINK]{% endif %}"
    "{{ m.content }}</>{% endfor %}{% if add_generation_prompt %}<assistant>{% endif %}"
)
HARMONY = "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>final<|message|>Rome"


@pytest.mark.parametrize(
    ("template", "written"),
    [
        (WRITES_REASONING, "[THINK]\nHm\n[/THINK]Rome"),
        (templates.CHANNELS, HARMONY),
        (templates.DROPPED, "Hm</think>Rome"),
        (templates.PLAIN, "<think>Hm</think>Rome"),
    ],
)
def test_reasoning_that_was_kept_apart_gets_the_models_own_marks(template, written, gpt2):
    model, tokenizer = gpt2
    tokenizer.chat_template = template
    request = Request("Capital?", "<think>Hm</think>Rome", reasoning_apart=True)
    found = Extractor(model, tokenizer=tokenizer).run([request], chat=True)
    assert (tokenizer.decode(found.token_id.tolist()), found.answers) == (written, ("Rome",))


@pytest.mark.parametrize(
    ("prompt", "written"),
    [("Capital?", "analysisHmassistantfinalRome"), ("Capital?<|start|>assistant", HARMONY)],
)
def test_channels_that_lost_their_marks(prompt, written, gpt2):
    model, tokenizer = gpt2
    found = limen.extract(model, [prompt], responses=["analysisHmassistantfinalRome"], tokenizer=tokenizer)
    rows = found.to_frame(flags=True)
    assert (tokenizer.decode(rows.token_id.tolist()), found.answers) == (written, ("Rome",))
    assert tokenizer.decode(rows.token_id[~rows.is_reasoning].tolist()) == "Rome"


def endings_of(tokenizer, decoding, opened=False):
    codec = TextCodec(tokenizer, AutoConfig.for_model("llama"), "tiny", False)
    sequence = TokenSequence(0, "", tuple(tokenizer.encode("a")), (), 1, 0, decoding, in_reasoning=opened)
    return codec, sequence, Endings(codec, [sequence], frozenset())


@pytest.mark.parametrize("make", [tiny_tokenizer, byte_fallback_tokenizer])
def test_a_response_ends_where_a_check_of_its_whole_text_would(make):
    tokenizer, stream, lengths = make(), random.Random(0), set()
    pieces = ["<think>", "</think>", "\n", " ", " is", "a", "東", "京", "。", "thin", "k" * 20, "\n\n"]
    stops = ["\n", "\n\n", "。", "東京", "a ", " i", "</think>", "k\n"]
    for _ in range(120):
        tokens = tokenizer.encode("".join(stream.choices(pieces, [3, *[1] * 11], k=30)))
        decoding = Decoding(
            len(tokens), stop=tuple(stream.sample(stops, 2)), stop_after_text=stream.random() < 0.5
        )
        codec, sequence, endings = endings_of(tokenizer, decoding, opened=stream.random() < 0.5)
        for count, token in enumerate(tokens, 1):
            found = endings.add(0, token)
            expected = codec.if_finished(sequence, tuple(tokens[:count]), frozenset())
            assert (found and found.text) == (expected and expected.text)
            if found:
                lengths.add(count)
                break
    assert len(lengths) > 30


@pytest.mark.parametrize("opening", ["", "<think>"])
def test_the_stop_check_decodes_no_more_for_each_token_of_a_long_response(opening, monkeypatch):
    tokenizer, decoded = tiny_tokenizer(), []
    decode = TextCodec.decode
    monkeypatch.setattr(TextCodec, "decode", lambda self, ids: decoded.append(len(ids)) or decode(self, ids))
    line = "A line that runs on.\n" + "\n" * bool(opening)  # reasoning may hold the stop string itself
    for lines in (10, 100):
        tokens = tokenizer.encode(opening + line * lines)
        endings = endings_of(tokenizer, Decoding(10_000, stop=("\n\n",)))[2]
        decoded.clear()
        assert not any(endings.add(0, token) for token in tokens)
        assert sum(decoded) < 4 * len(tokens)

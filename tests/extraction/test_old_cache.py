"""Entries of earlier cache formats stay hits where they are right, and are computed again where not."""

from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

import limen
from limen.extraction import Extractor
from limen.extraction.cache import store
from limen.extraction.inputs import tokens
from limen.extraction.inputs.chat import ChatTemplate
from limen.extraction.inputs.tokens import _DecoderOpening
from limen.extraction.runner import Runner
from limen.records import Decoding, Request
from tests.extraction import reference, templates
from tests.tiny_models import END, START, byte_fallback_tokenizer, tiny_model, tiny_tokenizer


@contextmanager
def as_format_1():
    """Extraction as it was when that format was written."""

    def first_stop(text, stops, *_):
        return min((text.index(stop) for stop in stops if stop in text), default=None)

    def opening(config, *_):
        return _DecoderOpening((config.decoder_start_token_id,), (config.decoder_start_token_id,))

    def without_reasoning(_codec, entry, _sequence):
        del entry.rows["is_reasoning"]
        return entry

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store, "FORMAT_VERSION", 1)
        patch.setattr(store, "_DETAILS", store._DETAILS[:5])
        patch.setattr(Runner, "conditions", lambda _: [{}])
        patch.setattr(ChatTemplate, "prompt_text", ChatTemplate.generation_text)
        patch.setattr(tokens, "first_stop", first_stop)
        patch.setattr(tokens, "_decoder_opening", opening)
        patch.setattr(tokens, "_LONGEST_CHARACTER", 1)
        patch.setattr(tokens.TextCodec, "with_reasoning", without_reasoning)
        yield


@pytest.fixture
def stays(tmp_path):
    """Whether each request's old entry is a hit."""

    def check(model, tokenizer, requests, decoding=Decoding(4), **options):  # noqa: B008
        extractor = Extractor(model, tokenizer=tokenizer, cache_dir=tmp_path)
        with as_format_1():
            extractor.extract_only(requests, decoding, **options)
        return [bool(extractor.count_cached([request], decoding, **options)) for request in requests]

    return check


@pytest.mark.parametrize("architecture", ["gpt2", "gemma2", "t5"])
def test_plain_entries_are_used_as_they_are(architecture, stays, tmp_path, passes):
    model, tokenizer = tiny_model(architecture)
    model.set_attn_implementation("eager")  # the others may have skipped Gemma 2's soft cap
    requests = [Request("one"), Request("two", " three")]
    assert stays(model, tokenizer, requests) == [True, True]
    passes.clear()
    old = Extractor(model, tokenizer=tokenizer, cache_dir=tmp_path).run(requests, Decoding(4))
    assert not passes and old.answers == old.texts and old.precisions == ("float32",)
    reference.assert_equivalent(old, Extractor(model, tokenizer=tokenizer).run(requests, Decoding(4)))


@pytest.mark.parametrize(("name", "scored"), [("PLAIN", True), ("SWITCHED", False), ("DROPPED", False)])
def test_an_answer_scored_in_the_reasoning_slot_is_outdated(name, scored, stays):
    model, tokenizer = tiny_model("llama")
    tokenizer.chat_template = getattr(templates, name)
    assert stays(model, tokenizer, [Request("Hi"), Request("Hi", "Yes")], chat=True) == [True, scored]


def test_an_entry_without_bart_s_start_token_is_outdated(stays):
    model, tokenizer = tiny_model("bart")
    assert stays(model, tokenizer, [Request("a", "b")]) == [True]
    assert stays(model, tiny_tokenizer(f"{START} $A {END}"), [Request("a", "b")]) == [False]


def test_generation_across_longrope_s_switch_is_outdated(stays):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [8.0] * 4}
    pair = tiny_model("phi3", original_max_position_embeddings=12, rope_parameters=rope)
    requests = [*(Request("x" * length) for length in (9, 10, 12, 13)), Request("x" * 11, "long")]
    assert stays(*pair, requests) == [True, False, False, True, True]


@pytest.mark.parametrize(
    ("prompt", "text", "is_hit"),
    [
        ("日本", "東京", False),
        ("a😀", "東京", True),
        ("a", "<think>\nhm</think>x", False),
        ("a", "<think>hm</think>x\n", True),
    ],
)
def test_garbled_text_and_a_stop_inside_reasoning_are_outdated(prompt, text, is_hit, stays, say):
    tokenizer = byte_fallback_tokenizer()
    model, _ = tiny_model("llama", vocab_size=len(tokenizer))
    decoding = Decoding(**say(tokenizer.encode(text)), stop=("\n",))
    assert stays(model, tokenizer, [Request(prompt)], decoding) == [is_hit]


def test_an_old_entry_gets_its_reasoning_marked(gpt2, stays, tmp_path, passes):
    model, tokenizer = gpt2
    assert stays(model, tokenizer, [Request("a", "<think></think>b")]) == [True]
    passes.clear()
    old = limen.extract(model, ["a"], responses=["<think></think>b"], tokenizer=tokenizer, cache_dir=tmp_path)
    assert not passes and old.answers == ("b",)
    assert old.trajectories.is_reasoning.tolist() == [True] * 15 + [False]


def test_old_entries_do_not_answer_for_coarser_arithmetic(gpt2, stays):
    torch.set_float32_matmul_precision("high")
    try:
        assert stays(*gpt2, [Request("a")]) == [False]
    finally:
        torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize(("version", "text"), [(2, "<think></think>b"), (3, "analysisassistantfinalb")])
def test_a_stored_shard_is_a_hit(version, text, gpt2, monkeypatch, passes):
    stored = Path(__file__).parents[1] / f"stored/cache-{version}"
    [path] = stored.rglob("*.safetensors")
    index = store.read_index(path)
    assert index["format_version"] == version
    # The revisions of a random model vary with torch's version, and they name the folder.
    monkeypatch.setattr(store, "digest", lambda key: path.parent.name * (key["format_version"] == version))
    extractor = Extractor(gpt2[0], tokenizer=gpt2[1], cache_dir=stored)
    assert extractor.count_cached([Request("a", text)]) == 1
    found = extractor.run([Request("a", text)])
    assert (found.texts, found.answers, found.precisions, passes) == ((text,), ("b",), ("float32",), [])
    assert found.is_reasoning[:-1].all() and not found.is_reasoning[-1]

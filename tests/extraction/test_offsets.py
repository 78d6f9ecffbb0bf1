"""Tokens' places in their response, against the tokenizer's own offsets."""

import numpy as np
import pytest

import limen
from limen.extraction.inputs.offsets import _decoded, _within
from tests.tiny_models import byte_fallback_tokenizer, tiny_model

TEXTS = [" the café in 東京 🙂\r\nis  the one", "aaaa", " \ufffd the"]


def offsets(frame):
    return list(map(tuple, frame[["char_start", "char_end"]].to_numpy().tolist()))


@pytest.mark.parametrize("architecture", ["gpt2", "t5"])
def test_offsets_of_given_responses_are_the_tokenizers(architecture):
    model, tokenizer = tiny_model(architecture)
    run = limen.extract(model, ["Say:"] * 2, responses=TEXTS[:2], tokenizer=tokenizer)
    for text, (_, rows) in zip(TEXTS, run.to_frame(text=True).groupby("prompt_index"), strict=False):
        assert (
            offsets(rows)
            == tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
        )
        assert rows.token_text.tolist() == [text[start:end] for start, end in offsets(rows)]
    assert not run.to_frame().select_dtypes(exclude=["number", "bool"]).size  # so that .mean() still works


def test_a_tokenizer_that_spells_in_bytes_and_drops_the_first_space():
    tokenizer, text = byte_fallback_tokenizer(), " think 東京é a"
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    decoded, places = _decoded(encoded["input_ids"], 1, tokenizer.decode)
    assert (decoded, places) == (text, encoded["offset_mapping"])


@pytest.mark.parametrize(
    ("text", "pieces", "expected"),
    [
        ("a", ["a", "a"], [(0, 0), (0, 1)]),  # the first is the prompt's
        ("The ﬁsh  swims", ["the", " fish", " swims"], [(0, 3), (3, 7), (8, 14)]),
        ("a 東京 b", ["a", " ", "<unk>", " b"], [(0, 1), (1, 2), (2, 4), (4, 6)]),
    ],
)
def test_text_that_a_tokenizer_changes_is_still_found(text, pieces, expected):
    ends = np.cumsum([0, *map(len, pieces)])
    found = _within(text, "".join(pieces), np.stack([ends[:-1], ends[1:]], axis=1), ends_alike=True)
    assert list(map(tuple, found.tolist())) == expected


def test_generated_tokens_tile_their_text_and_a_stop_lies_beyond_it(model_folders, tmp_path):
    def generate(**keys):
        return limen.extract(model_folders["llama"], ["Go"], temperature=1.0, max_new_tokens=30, **keys)

    whole = generate()
    stop = next(each for each in whole.to_frame(text=True).token_text[10:] if each.isalnum())
    for _ in range(2):  # then from the cache
        run = generate(stop=stop, cache_dir=tmp_path)
        rows, [text] = run.to_frame(text=True), run.texts
        assert rows.token_text[:-1].tolist() == [text[start:end] for start, end in offsets(rows)[:-1]]
        assert {place for start, end in offsets(rows) for place in range(start, end)} == set(range(len(text)))
        assert stop in rows.token_text.iloc[-1] and rows.char_end.iloc[-1] == len(text)


def test_spans_label_the_tokens_that_they_touch():
    model, tokenizer = tiny_model("gpt2")
    run = limen.extract(model, ["Say: ", "Say:"], responses=["it is é.", " no"], tokenizer=tokenizer)
    rows = run.to_frame(text=True, spans=[[(6, 7)], []])
    assert rows.token_text[rows.in_span].tolist() == ["é", "é"]
    with pytest.raises(limen.LimenError, match="1 entries for 2 responses"):
        run.to_frame(spans=[[]])
    with pytest.raises(limen.LimenError, match=r"Response 1: .* not within"):
        run.to_frame(spans=[[], [(0, 4)]])


@pytest.mark.validate
@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "google/flan-t5-small"])
def test_real_tokenizers(name):
    from transformers import AutoTokenizer

    tokenizer, text = AutoTokenizer.from_pretrained(name), " Zürich’s ﬁrst café, 東京の 🙂,\nopened in 1905."
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    decoded, places = _decoded(encoded["input_ids"], tokenizer.eos_token_id, tokenizer.decode)
    found = _within(text, decoded, np.array(places), ends_alike=True)
    pairs = zip(found, encoded["offset_mapping"], encoded["input_ids"], strict=True)
    for (start, end), (first, last), token in pairs:
        if tokenizer.decode([token]).strip():  # a lone space may be given to either neighbour
            assert text[start:end].strip() == text[first:last].strip()

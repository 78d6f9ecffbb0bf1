"""The state after reading a token, against the plain reference."""

import numpy as np
import pytest

from limen import LimenError, extract
from limen.extraction import Extractor
from limen.records import Decoding, Request
from limen.signals.confidence import probability_baselines
from tests.extraction.reference import assert_same_geometry, rows_of, score
from tests.tiny_models import tiny_model

PROMPTS = ["The capital is", "The capital is", "Up"]


@pytest.mark.parametrize(
    "responses", [[" Paris", " in the north.", " high"], None], ids=["given", "generated"]
)
@pytest.mark.parametrize("architecture", ["llama", "bloom", "t5"])
def test_a_row_has_read_its_token_and_keeps_the_baselines_that_predicted_it(architecture, responses):
    model, tokenizer = tiny_model(architecture)
    options = {"tokenizer": tokenizer, "responses": responses, "max_new_tokens": 3, "keep_states": True}
    before = extract(model, PROMPTS, **options).trajectories
    after = extract(model, PROMPTS, state="after", **options).trajectories
    assert after.texts == before.texts and after.state == "after"
    assert after.input_token_id.tolist() == after.token_id.tolist() == before.token_id.tolist()
    for name, values in before.baselines.items():
        np.testing.assert_allclose(after.baselines[name], values, atol=2e-4)
    for index, prompt in enumerate(PROMPTS):
        rows = rows_of(after, index)
        states, _, logits = score(model, tokenizer.encode(prompt), [*after.token_id[rows], None])
        np.testing.assert_allclose(after.states[rows], states[1:], rtol=1e-3, atol=1e-3)
        assert_same_geometry(after.paths[rows], states[1:])
        assert_same_geometry(after.mean_paths[index], states[1:].mean(axis=0))
        expected = probability_baselines(logits[1:], logits[1:].argmax(axis=1))
        for name in ("entropy", "margin", "top1_probability"):
            np.testing.assert_allclose(after.readings[f"next_{name}"][rows], expected[name], atol=2e-4)


def test_it_is_cached_apart_and_can_be_scrambled(folder, tmp_path):
    requests, decoding = [Request("A long enough prompt", " here"), Request("And another one")], Decoding(3)
    before, after = (Extractor(folder, state=state, cache_dir=tmp_path) for state in ("before", "after"))
    before.run(requests, decoding)
    assert after.count_cached(requests, decoding) == 0
    real, scrambled = after.run(requests, decoding), after.run(requests, decoding, scramble=0)
    assert after.count_cached(requests, decoding) == after.count_cached(requests, decoding, scramble=0) == 2
    np.testing.assert_array_equal(after.run(requests, decoding).paths, real.paths)
    assert scrambled.input_token_id.tolist() == real.token_id.tolist()
    assert not np.allclose(scrambled.paths, real.paths, atol=1e-2)


def test_the_last_token_needs_room_in_the_context():
    model, tokenizer = tiny_model("gpt2", n_positions=8)
    options = {"tokenizer": tokenizer, "responses": ["abc"]}
    assert not extract(model, ["123456"], **options).trajectories.truncated_tokens.any()
    with pytest.raises(LimenError, match="need 9 tokens"):
        extract(model, ["123456"], state="after", **options)
    cut = extract(model, ["123456"], state="after", truncate=True, **options).trajectories
    assert cut.truncated_tokens.tolist() == [1] and cut.lengths.tolist() == [3]

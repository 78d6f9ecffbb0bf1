"""The token-input shuffle: the real tokens in another order, each row following its own input token."""

import numpy as np
import pytest

from limen.extraction import Extractor
from limen.records import Decoding, Request
from tests.extraction import reference
from tests.tiny_models import START, tiny_model

# No character repeats, so a token's new place can be found from the model's input alone.
REQUEST = Request("ABCDEFGHIJKL", "0123456", fixed_prefix=4)


def extractor(pair, **options):
    return Extractor(pair[0], tokenizer=pair[1], keep_states=True, **options)


@pytest.mark.parametrize("architecture", ["gpt2", "mamba"])
def test_each_row_comes_from_where_its_input_token_went(architecture, passes):
    model, tokenizer = pair = tiny_model(architecture)
    real, shuffled = (extractor(pair).run([REQUEST], scramble=draw) for draw in (None, 0))
    original, tokens = tokenizer.encode("ABCDEFGHIJKL012345"), passes[-1][0].tolist()
    assert tokens[:4] == original[:4]
    assert tokens != original
    assert sorted(tokens) == sorted(original)
    for name in ("offsets", "token_id", "input_token_id", "is_sink", "prompt_tokens", "texts"):
        np.testing.assert_array_equal(getattr(shuffled, name), getattr(real, name))
    states = reference.forward(model, tokens)[0][[tokens.index(token) for token in real.input_token_id]]
    np.testing.assert_allclose(shuffled.states, states, atol=1e-4)
    reference.assert_same_geometry(shuffled.paths, states)
    reference.assert_same_geometry(shuffled.mean_paths[0], states.mean(axis=0))
    assert np.isnan(shuffled.baselines["entropy"]).all()


def test_a_shuffle_depends_on_its_draw_and_sequence_alone(gpt2):
    alone = extractor(gpt2).run([REQUEST], scramble=1)
    among_others = extractor(gpt2).run([Request("AAA", "bcd"), REQUEST], scramble=1)
    np.testing.assert_allclose(among_others.states[3:], alone.states, atol=1e-4)
    assert np.abs(extractor(gpt2).run([REQUEST], scramble=2).states - alone.states).max() > 0.1


def test_the_first_token_and_the_chat_opening_stay(gpt2, passes):
    for draw in range(5):
        text = extractor(gpt2).run([Request("", "abcdfg")], scramble=draw)
        assert text.is_sink.tolist() == [True] + [False] * 5
        extractor(gpt2).run([REQUEST], chat=True, scramble=draw)
    assert {tokens[0, 0].item() for tokens in passes} == {gpt2[1].bos_token_id}
    chats = [gpt2[1].decode(tokens[0]) for tokens in passes[1::2]]
    assert all(chat.startswith(f"{START}[user] ABCD") for chat in chats)
    assert len(set(chats)) == 5


def test_progress_moves_during_the_first_of_two_passes(gpt2, passes):
    requests, seen = [Request(prompt) for prompt in ("ABCD", "xyz", "pq", "r")], []
    extractor(gpt2, batch_size=1).run(
        requests, Decoding(3), scramble=0, progress=lambda count: seen.append((count, len(passes)))
    )
    assert [count for count, _ in seen] == [1] * 4
    assert seen[1][1] <= len(passes) - len(requests)


def test_generated_requests_scramble_their_real_tokens(gpt2, tmp_path, passes):
    requests, decoding = [Request("ABCDEFGH"), Request("xyz")], Decoding(6, temperature=1.0)
    cached = extractor(gpt2, cache_dir=tmp_path)
    assert cached.count_cached(requests, decoding, scramble=0) == 0
    counts = []
    shuffled = cached.run(requests, decoding, scramble=0, progress=counts.append)
    assert sum(counts) == 2
    passes.clear()
    real = cached.run(requests, decoding)
    again = cached.run(requests, decoding, scramble=0)
    assert not passes
    assert cached.count_cached(requests, decoding, scramble=0) == 2
    assert cached.count_cached(requests, decoding, scramble=1) == 0
    assert cached.count_cached([Request("ABCDEFGH", fixed_prefix=3)], decoding, scramble=0) == 0
    np.testing.assert_array_equal(again.paths, shuffled.paths)
    for name in ("offsets", "token_id", "input_token_id", "hit_token_limit", "texts"):
        np.testing.assert_array_equal(getattr(shuffled, name), getattr(real, name))
    assert np.abs(shuffled.states - real.states).max() > 0.1
    np.testing.assert_allclose(extractor(gpt2).run(requests, decoding, scramble=0).states, again.states)


def test_an_encoder_and_its_decoder_are_shuffled_apart(passes):
    model, tokenizer = pair = tiny_model("t5")
    read = []
    model.encoder.embed_tokens.register_forward_hook(lambda _, ids, __: read.append(ids[0][0].tolist()))
    shuffled = extractor(pair).run([REQUEST], scramble=0)
    prompt, encoder, decoder = tokenizer.encode(REQUEST.prompt), read[-1], passes[-1][0].tolist()
    assert (encoder[:4], encoder[-1], sorted(encoder)) == (prompt[:4], prompt[-1], sorted(prompt))
    assert encoder != prompt
    assert decoder[0] == model.config.decoder_start_token_id
    assert decoder != shuffled.input_token_id.tolist()
    states = reference.forward(model, decoder, encoder)[0]
    reference.assert_same_geometry(
        shuffled.paths, states[[decoder.index(t) for t in shuffled.input_token_id]]
    )

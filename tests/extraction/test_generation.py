"""Stopping, sampling, and whose settings apply."""

import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import chisquare

import limen
from limen.errors import ModelError
from limen.extraction.forward.sampling import sample_tokens
from limen.extraction.inputs.sequences import random_stream
from limen.records import Decoding
from tests.extraction import reference
from tests.tiny_models import byte_fallback_tokenizer, sweep, tiny_model

PROMPTS = ["Once upon", "A much longer prompt than that", "Once more", "Q:", "1 2 3 4 5", "zz"]


def generate(pair, prompts=PROMPTS, **options):
    return limen.extract(pair[0], prompts, tokenizer=pair[1], **options).trajectories


def responses(result):
    return [result.token_id[reference.rows_of(result, index)].tolist() for index in range(len(result))]


@pytest.mark.parametrize("architecture", ["gpt2", "bloom", "t5"])
def test_greedy_tokens_are_those_of_generate(architecture):
    # generate fails on a T5 whose decoder is deeper than its encoder.
    model, tokenizer = pair = tiny_model(architecture, **({"num_layers": 4} if architecture == "t5" else {}))
    for prompt, response in zip(PROMPTS, responses(generate(pair, max_new_tokens=6)), strict=True):
        inputs = tokenizer(prompt, return_tensors="pt")
        sequence = model.generate(**inputs, max_new_tokens=6, do_sample=False)[0].tolist()
        assert response == sequence[1 if architecture == "t5" else inputs.input_ids.shape[1] :]


@pytest.mark.parametrize("architecture", ["gpt2", "mamba"])
def test_rows_end_at_the_end_token_and_padding_is_never_output(architecture):
    model, tokenizer = pair = tiny_model(architecture)
    prompts, options = [f"Prompt {n:02}" for n in range(12)], {"max_new_tokens": 12, "temperature": 1.0}
    unstopped = responses(generate(pair, prompts, **options))
    ends = list(range(40))
    model.generation_config.eos_token_id = ends
    result = generate(pair, prompts, **options)
    assert len(set(result.lengths)) > 3
    for index, full in enumerate(unstopped):
        stop = next((place for place, token in enumerate(full) if token in ends), None)
        kept = full if stop is None else full[: stop + 1]
        reference.assert_matches(result, index, model, tokenizer.encode(prompts[index]), kept)
        assert result.hit_token_limit[index] == (stop is None)
        assert result.texts[index] == tokenizer.decode(full[:stop])


def test_an_end_token_inside_a_prompt_is_an_ordinary_token(gpt2):
    model, tokenizer = gpt2
    prompts = ["<|end|>a<|end|>", "b"]
    result = generate(gpt2, prompts, responses=["xy", "z"])
    reference.assert_matches(result, 0, model, [0, *tokenizer.encode("a"), 0], tokenizer.encode("xy"))


def test_a_stop_string_may_span_tokens(gpt2):
    options = {"max_new_tokens": 40, "temperature": 1.0}
    whole = generate(gpt2, PROMPTS[:1], **options)
    text, tokens = whole.texts[0], responses(whole)[0]
    stop = next(text[i : i + 2] for i in range(2, len(text)) if text[i : i + 2].isascii())
    result = generate(gpt2, PROMPTS[:1], stop=["never there", stop], **options)
    assert result.texts[0] == text[: text.index(stop)]
    count = next(n for n in range(len(tokens) + 1) if stop in gpt2[1].decode(tokens[:n]))
    assert responses(result)[0] == tokens[:count]
    assert not result.hit_token_limit[0]


@pytest.mark.parametrize("temperature", [0.0, 1.0])
def test_the_checkpoints_generation_settings_do_not_apply(gpt2, temperature):
    plain = generate(gpt2, temperature=temperature)
    settings = {"do_sample": True, "top_k": 2, "repetition_penalty": 5.0, "no_repeat_ngram_size": 1}
    gpt2[0].generation_config.update(**settings, suppress_tokens=plain.token_id.tolist())
    reference.assert_equivalent(generate(gpt2, temperature=temperature), plain)


def test_baselines_come_from_unfiltered_logits(gpt2):
    model, tokenizer = gpt2
    result = generate(gpt2, temperature=0.5, top_k=3, top_p=0.9, max_new_tokens=5)
    assert (result.token_id != result.top1_token_id).any()
    for index, response in enumerate(responses(result)):
        reference.assert_matches(result, index, model, tokenizer.encode(PROMPTS[index]), response)


@pytest.mark.parametrize("architecture", sweep(["llama", "t5"], rest=["mamba"]))
def test_a_sample_depends_on_its_seed_and_prompt_alone(architecture):
    pair, options = tiny_model(architecture), {"temperature": 1.0, "max_new_tokens": 6}
    together = responses(generate(pair, seed=3, **options))
    assert responses(generate(pair, seed=3, batch_size=1, **options)) == together
    assert responses(generate(pair, ["other", *PROMPTS[:1:-1]], seed=3, **options))[1:] == together[:1:-1]
    other_seed = responses(generate(pair, seed=4, **options))
    assert all(first != second for first, second in zip(together, other_seed, strict=True))


@pytest.mark.parametrize("batch_size", [1, None])
def test_a_sample_on_the_cpu_is_drawn_from_numpys_stream_for_its_seed_and_prompt(gpt2, batch_size):
    model, tokenizer = gpt2
    prompts = ["One", "Two", "Three", "Four"]
    options = {"tokenizer": tokenizer, "temperature": 0.8, "seed": 3, "max_new_tokens": 5}
    result = limen.extract(model, prompts, batch_size=batch_size, **options).trajectories
    for index, prompt in enumerate(prompts):
        response = result.token_id[reference.rows_of(result, index)].tolist()
        logits = reference.score(model, tokenizer.encode(prompt), response)[2]
        noise = random_stream("sample", 3, prompt).standard_exponential(logits.shape)
        assert (logits / 0.8 - np.log(noise)).argmax(axis=-1).tolist() == response


@pytest.mark.parametrize(
    ("decoding", "kept"),
    [
        (Decoding(temperature=1.0), 80),
        (Decoding(temperature=2.0), 80),
        (Decoding(temperature=0.7, top_k=5), 5),
        (Decoding(temperature=1.0, top_p=0.1), 4),  # the first three hold 0.095
    ],
)
def test_samples_follow_the_distribution(decoding, kept):
    logits, draws = -0.03 * np.arange(80, dtype=np.float32), 6000
    order = np.random.default_rng(0).permutation(80)
    streams = [random_stream(draw) for draw in range(draws)]
    tokens = sample_tokens(torch.from_numpy(logits[order]).expand(draws, -1), decoding, streams)
    counts = np.bincount(order[tokens.numpy()])
    assert len(counts) == kept
    assert (
        chisquare(counts, draws * softmax(logits[:kept].astype(float) / decoding.temperature)).pvalue > 1e-3
    )


def test_each_response_says_whether_the_token_limit_cut_it_off(gpt2):
    model, tokenizer = gpt2
    model.generation_config.eos_token_id = responses(generate(gpt2, ["Q:"], max_new_tokens=1))[0]
    result = limen.extract(model, ["Q:", "1 2 3 4 5"], tokenizer=tokenizer, max_new_tokens=2)
    assert result.hit_token_limit == (False, True)
    assert result.to_frame(flags=True).hit_token_limit.tolist() == [False, True, True]


@pytest.mark.parametrize("prompt", ["日本の首都は", "a😀", "😀é", "a 日\n", "é", "😀日é!"])
@pytest.mark.parametrize("text", ["東京🗼", " tan 東"])
def test_characters_spelled_in_bytes_are_decoded_whole(prompt, text, say):
    tokenizer = byte_fallback_tokenizer()
    pair = tiny_model("llama", vocab_size=len(tokenizer))[0], tokenizer
    result = generate(pair, [prompt], stop="。", **say(tokenizer.encode(text + "。次")))
    assert result.texts == (text,) and result.token_id.tolist() == tokenizer.encode(text + "。")


@pytest.mark.parametrize("length", [1, 5, 13])
def test_reasoning_spelled_in_bytes_ends_at_its_mark(length, say):
    tokenizer, reasoning = byte_fallback_tokenizer(), f"<think>{'考' * length}</think>\n"
    pair = tiny_model("llama", vocab_size=len(tokenizer))[0], tokenizer
    result = generate(pair, ["a"], **say(tokenizer.encode(reasoning + "東京")))
    assert tokenizer.decode(result.token_id[result.is_reasoning]) == reasoning


@pytest.mark.parametrize("architecture", ["phi3", "llama"])
def test_longrope_generation_crosses_the_original_context(architecture):
    short = {"original_max_position_embeddings": 12}
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [8.0] * 4, **short}
    settings = {"rope_parameters": rope, **(short if architecture == "phi3" else {})}
    model, tokenizer = pair = tiny_model(architecture, max_position_embeddings=64, **settings)
    prompts = ["x" * length for length in (2, 9, 9, 11, 12, 13)]
    result = generate(pair, prompts, max_new_tokens=6)
    for index, response in enumerate(responses(result)):
        prompt, rows = tokenizer.encode(prompts[index]), reference.rows_of(result, index)
        assert response == reference.greedy(model, prompt, 6, 0)
        # Step by step: read whole, the early rows too would get the long frequencies.
        steps = [reference.score(model, prompt, response[: end + 1])[0][-1] for end in range(len(response))]
        reference.assert_same_geometry(result.paths[rows], steps)


@pytest.mark.parametrize("top_p", [None, 0.63])
def test_top_k_draws_as_if_the_other_tokens_were_banned(top_p):
    logits = torch.randint(0, 9, (300, 40), generator=torch.Generator().manual_seed(0)).float()  # many ties
    banned = logits.masked_fill(logits < logits.topk(6).values[:, -1:], -torch.inf)
    drawn = [
        sample_tokens(given, Decoding(1, 2.0, top_k, top_p), [random_stream(row) for row in range(300)])
        for given, top_k in ((logits, 6), (banned, None))
    ]
    assert torch.equal(*drawn)


@pytest.mark.parametrize("top_k", [None, 3])
def test_sampling_from_logits_that_overflow_names_the_cause(top_k):
    model, tokenizer = tiny_model("llama")
    model.get_output_embeddings().weight = torch.nn.Parameter(
        model.get_output_embeddings().weight * torch.nan
    )
    with pytest.raises(ModelError, match="infinite or NaN"):
        generate((model, tokenizer), temperature=1.0, top_k=top_k)

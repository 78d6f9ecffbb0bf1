"""Shared prefixes, budgets and running out of memory change the work, never the result."""

import random
from types import SimpleNamespace

import psutil
import pytest
import torch

import limen
from limen.errors import ModelError
from limen.extraction import Extractor
from limen.extraction.forward import budget, tree_attention
from limen.extraction.forward.network import Network
from limen.records import Decoding, Request
from tests.extraction import reference
from tests.tiny_models import tiny_model

TEMPLATES = ("A: one. B: two. C: three. D: ", "Translate all of that: ", "")
PROMPTS = [f"{template}{n * 37}{'x' * (n % 5)}" for n in range(12) for template in TEMPLATES]


def run(pair, prompts=PROMPTS, **options):
    return limen.extract(pair[0], prompts, tokenizer=pair[1], max_new_tokens=4, **options).trajectories


def count_tokens(passes):
    return sum(tokens.numel() for tokens in passes)


@pytest.mark.parametrize("architecture", ["gpt2", "bloom"])
@pytest.mark.parametrize("responses", [None, [" an answer"] * 12], ids=["generated", "scored"])
def test_batched_equals_single(architecture, responses):
    pair, prompts = tiny_model(architecture), PROMPTS[:12]
    single = run(pair, prompts, responses=responses, batch_size=1)
    for limits in ({}, {"batch_size": 5}, {"token_budget": 40}):
        reference.assert_equivalent(run(pair, prompts, responses=responses, **limits), single)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_a_tree_that_takes_several_passes_matches_the_reference(attention, passes, monkeypatch):
    monkeypatch.setattr("limen.extraction.forward.packed._CPU_PASS_TOKENS", 400)
    model, tokenizer = pair = tiny_model("llama")
    model.set_attn_implementation(attention)
    stream = random.Random(0)
    stems = ["".join(stream.choices("abc", k=length)) for length in (600, 150, 20)]
    prompts = [
        stem[: stream.randint(len(stem) // 2, len(stem))] + "xyz" * n for stem in stems for n in range(4)
    ]
    texts = ["".join(stream.choices("012", k=stream.randint(1, 90))) for _ in prompts]
    scored, generated = run(pair, prompts, responses=texts), run(pair, prompts)
    assert sum(tokens.numel() > 300 for tokens in passes) >= 4
    for index, (prompt, text) in enumerate(zip(map(tokenizer.encode, prompts), texts, strict=True)):
        reference.assert_matches(scored, index, model, prompt, tokenizer.encode(text)[1:])
        reference.assert_matches(generated, index, model, prompt, reference.greedy(model, prompt, 4, 0))


def test_every_shared_prefix_is_run_once(gpt2, passes):
    result = run(gpt2)
    tokens = [tuple(gpt2[1].encode(prompt)) for prompt in PROMPTS]
    prefixes = {sequence[: end + 1] for sequence in tokens for end in range(len(sequence))}
    assert count_tokens(passes) == len(prefixes) + (result.lengths - 1).sum()
    assert len(prefixes) < sum(map(len, tokens)) / 3


@pytest.mark.parametrize("token_budget", [None, 100])
def test_options_share_their_questions_pass(gpt2, passes, token_budget):
    questions, options = [f"{letter}{'.' * 29}" for letter in "ABCDEFG"], ["123", "456", "789"]
    run(gpt2, [q for q in questions for _ in options], responses=options * 7, token_budget=token_budget)
    assert count_tokens(passes) == 7 * (30 + 3 * 2)
    assert (len(passes) > 1) == (token_budget is not None)


def test_an_encoder_reads_each_question_once():
    pair, seen = tiny_model("t5"), []
    pair[0].encoder.register_forward_hook(lambda _, __, output: seen.append(len(output[0])))
    run(pair, ["one?", "two??"] * 3, responses=["aa", "bb", "cc", "dd", "ee", "ff"])
    assert seen[1:] == [2]  # the first is the trial of the architecture


def test_duplicates_are_run_once_and_each_answered(gpt2, passes):
    counts = []
    result = run(gpt2, ["ab", "c", "ab"], responses=["xy", "z", "xy"], progress=counts.append)
    assert (result.texts, result.lengths.tolist()) == (("xy", "z", "xy"), [2, 1, 2])
    assert (count_tokens(passes), sum(counts)) == (4, 3)


@pytest.mark.parametrize("architecture", ["gpt2", "bloom"])
def test_a_batch_keeps_to_the_token_budget(architecture, passes):
    prompts = [f"{chr(65 + n)}{'.' * 18}" for n in range(26)]
    run(tiny_model(architecture), prompts, responses=["!?"] * 26, token_budget=60)
    assert 40 < max(tokens.numel() for tokens in passes) <= 60 + 20


def test_logits_are_made_in_chunks_and_only_for_rows(gpt2, monkeypatch):
    model, _ = gpt2
    whole, rows = run(gpt2, responses=["abc"] * len(PROMPTS)), []
    sampled = run(gpt2, temperature=1.0)
    monkeypatch.setattr("limen.extraction.forward.reductions._LOGITS_AT_A_TIME", 10 * model.config.vocab_size)
    model.lm_head.register_forward_hook(lambda _, __, logits: rows.append(logits.shape[1]))
    reference.assert_equivalent(run(gpt2, responses=["abc"] * len(PROMPTS)), whole)
    assert (max(rows), sum(rows)) == (10, 3 * len(PROMPTS))
    reference.assert_equivalent(run(gpt2, temperature=1.0), sampled)


def test_longrope_keeps_each_sequences_own_frequencies():
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [9.0] * 4}
    model, tokenizer = pair = tiny_model("phi3", original_max_position_embeddings=16, rope_parameters=rope)
    prompts = ["short", "a prompt beyond the original context"]
    result = run(pair, prompts, responses=[" ab"] * 2)
    for index, prompt in enumerate(prompts):
        reference.assert_matches(result, index, model, tokenizer.encode(prompt), tokenizer.encode(" ab"))


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError("CUDA"), RuntimeError("DefaultCPUAllocator: can't allocate memory")]
)
def test_a_batch_that_runs_out_of_memory_is_halved(gpt2, monkeypatch, caplog, error):
    expected, logits = run(gpt2, temperature=1.0), Network.logits
    calls = []

    def limited(self, final):
        calls.append(len(final))
        if len(final) > 10 and len(calls) % 2 == 0:  # midway, after samples were drawn
            raise error
        return logits(self, final)

    monkeypatch.setattr(Network, "logits", limited)
    reference.assert_equivalent(run(gpt2, temperature=1.0), expected)
    assert [record.args for record in caplog.records] == [(36, 18), (18, 9)]


def test_one_sequence_that_does_not_fit_is_an_error(gpt2):
    def fail(*_):
        raise torch.OutOfMemoryError

    gpt2[0].transformer.h[2].register_forward_hook(fail)
    with pytest.raises(ModelError, match=r"ran out of memory on prompt \d+ alone"):
        run(gpt2)


def test_other_failures_are_not_taken_for_memory(gpt2):
    def fail(*_):
        raise RuntimeError("a real bug")

    gpt2[0].transformer.h[2].register_forward_hook(fail)
    with pytest.raises(RuntimeError, match="a real bug"):
        Extractor(gpt2[0], tokenizer=gpt2[1]).run([Request("a")], Decoding())


@pytest.mark.parametrize("architecture", ["llama", "gemma2"])
def test_responses_that_end_at_many_different_steps_match_the_reference(architecture):
    model, tokenizer = pair = tiny_model(architecture, sliding_window=None if architecture == "llama" else 99)
    model.generation_config.eos_token_id = list(range(0, model.config.vocab_size, 7))
    prompts = PROMPTS[:15]
    options = {"tokenizer": tokenizer, "max_new_tokens": 24, "temperature": 2.0}
    result = limen.extract(pair[0], prompts, **options).trajectories
    assert len(set(result.lengths)) > 6
    for index, prompt in enumerate(prompts):
        response = result.token_id[reference.rows_of(result, index)].tolist()
        reference.assert_matches(result, index, model, tokenizer.encode(prompt), response)


def test_a_step_compares_a_sequence_with_little_but_what_it_sees(monkeypatch):
    pair, stream, compared = tiny_model("mistral", sliding_window=None), random.Random(0), []
    pair[0].generation_config.eos_token_id = None
    prompts = ["." * 100 + "".join(stream.choices("abcdfg", k=50 + n % 5)) for n in range(60)]
    scores = tree_attention._scores
    monkeypatch.setattr(
        tree_attention, "_scores", lambda q, k, cap: compared.append(k.shape) or scores(q, k, cap)
    )
    run(pair, prompts)
    slots, tree = compared[:2]
    assert slots[0] == 60 and slots[2] < 60 and tree[1] < 130  # the tree has over 3,000 nodes
    pair[0].config.sliding_window = 20
    compared.clear()
    run(pair, prompts)
    assert {shape[-2] for shape in compared} == {20}


def test_attention_that_a_caller_replaced_is_used():
    model, tokenizer = pair = tiny_model("llama")
    model.model.layers[1].self_attn.forward = lambda hidden_states, **_: (hidden_states.cumsum(dim=1), None)
    result = run(pair, PROMPTS[:3], responses=[" ab"] * 3)
    assert model.config._attn_implementation == "sdpa"
    for index, prompt in enumerate(PROMPTS[:3]):
        reference.assert_matches(result, index, model, tokenizer.encode(prompt), tokenizer.encode(" ab")[1:])


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_long_responses_share_a_batch_as_far_as_memory_allows(architecture, monkeypatch):
    model, tokenizer = tiny_model(architecture)
    model.generation_config.eos_token_id = list(range(model.config.vocab_size))  # room is set aside anyway
    prompts = [f"{n:02}" for n in range(40)]

    def first_batch(**options):
        counts = []
        options |= {"tokenizer": tokenizer, "max_new_tokens": 500, "progress": counts.append}
        limen.extract(model, prompts, **options)
        return counts[0]

    assert first_batch() == 40
    assert first_batch(token_budget=2048) in (4, 5)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=2 * 10**7))
    assert 4 < first_batch(keep_states=True) < first_batch() < 40


def test_the_size_of_keys_and_values_is_that_of_the_models_own_cache():
    for architecture in ("gpt2", "llama", "qwen3"):
        model, tokenizer = tiny_model(architecture)
        layers = model(torch.tensor([[5]]), use_cache=True).past_key_values.layers
        network = Network(model, Extractor(model, tokenizer=tokenizer).identity)
        assert budget._key_bytes(network) == sum(layer.keys.nbytes + layer.values.nbytes for layer in layers)


@pytest.mark.parametrize(
    ("architecture", "state"), [("llama", "before"), ("gpt2", "after"), ("bloom", "before")]
)
def test_requests_with_their_own_seeds_equal_a_call_for_each_seed(architecture, state):
    model, tokenizer = tiny_model(architecture)
    extractor = Extractor(model, tokenizer=tokenizer, state=state)
    settings = {"max_new_tokens": 6, "temperature": 1.0, "top_k": 2, "stop": tuple("aeiou")}
    requests = [Request(prompt, seed=seed) for seed in range(5) for prompt in PROMPTS[:3]]
    together = extractor.run(requests, Decoding(seed=3, **settings))
    assert len(set(together.texts)) > 3
    for seed in range(5):
        alone = extractor.run(list(map(Request, PROMPTS[:3])), Decoding(seed=seed, **settings))
        rows = together.prompt_index // 3 == seed
        assert together.token_id[rows].tolist() == alone.token_id.tolist()
        reference.assert_same_geometry(together.paths[rows], alone.paths, 2e-4)


def test_samples_of_a_prompt_are_run_once_until_they_differ(gpt2, passes):
    model, tokenizer = gpt2
    requests = [Request(prompt, seed=seed) for prompt in PROMPTS[:3] for seed in range(10)]
    result = Extractor(model, tokenizer=tokenizer).run(requests, Decoding(4, temperature=1.0, top_k=2))
    read = [
        (*tokenizer.encode(request.prompt), *result.token_id[reference.rows_of(result, index)][:-1])
        for index, request in enumerate(requests)
    ]
    assert count_tokens(passes) == len({tokens[: end + 1] for tokens in read for end in range(len(tokens))})


def test_a_seed_is_in_the_cache_key_only_where_it_samples(model_folders, tmp_path):
    extractor, sampled = Extractor(model_folders["gpt2"], cache_dir=tmp_path), Decoding(3, 1.0, seed=5)
    for decoding in (sampled, Decoding(3)):
        extractor.extract_only([Request("ab")], decoding)
    assert [extractor.count_cached([Request("ab", seed=seed)], sampled) for seed in (5, 6)] == [1, 0]
    assert extractor.count_cached([Request("ab", seed=6)], Decoding(3)) == 1

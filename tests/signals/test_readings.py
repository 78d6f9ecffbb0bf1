"""Signals that are reduced in the forward pass, against their plain definitions."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import entropy

from limen import LimenError, extract
from limen.extraction import Extractor
from limen.records import Decoding, Request
from limen.signals import Trace, built_in
from limen.study.design.follow_ups import Pass, follow_ups
from tests.extraction.reference import assert_equivalent, assert_same_geometry, rows_of, score
from tests.signals import plain
from tests.tiny_models import save_tiny_model, sweep, tiny_model

# A shared prefix, unequal lengths, and one sequence that is longer than a sliding window.
PROMPTS = ["Q: a cat", "Q: a dog that runs far beyond the window", "Q: a cat"]
RESPONSES = [" sat down", " barks", " ran"]
EITHER = pytest.mark.parametrize("responses", [RESPONSES, None], ids=["given", "generated"])


def read(model, tokenizer, responses, reading, **options):
    """The run, and for each response its prompt's tokens, its own and its rows."""
    options |= {"tokenizer": tokenizer, "responses": responses, "max_new_tokens": 4, "readings": [reading]}
    run = extract(model, PROMPTS, **options).trajectories
    rows = [rows_of(run, index) for index in range(len(run))]
    return run, [
        (tokenizer.encode(p), run.token_id[r].tolist(), r) for p, r in zip(PROMPTS, rows, strict=True)
    ]


def computed(name, run):
    return built_in(name).compute(Trace(run))


@EITHER
@pytest.mark.parametrize(
    "architecture", sweep(["gpt2", "gemma2", "opt", "t5"], rest=["llama", "bloom", "mamba", "bart"])
)
def test_the_lens(architecture, responses):
    model, tokenizer = tiny_model(architecture)
    run, sequences = read(model, tokenizer, responses, "lens")
    values, profile = computed("lens", run), computed("lens_profile", run)
    for prompt, response, rows in sequences:
        expected = plain.lens(model, prompt, response)
        assert values["prediction_depth"][rows].tolist() == list(map(plain.prediction_depth, expected))
        by_layer = np.array(list(map(plain.divergences, expected)))
        np.testing.assert_allclose(values["layer_divergence"][rows], by_layer.mean(axis=1), atol=1e-5)
        np.testing.assert_allclose(profile["divergence_2"][rows], by_layer[:, 2], atol=1e-5)
        np.testing.assert_allclose(run.readings["lens_entropy"][rows], entropy(expected, axis=-1), atol=1e-4)


def test_the_lens_holds_few_logits_at_a_time(monkeypatch):
    from limen.extraction.forward.network import Network

    model, tokenizer = tiny_model("gpt2")
    whole, _ = read(model, tokenizer, RESPONSES, "lens", state="after")
    sizes, logits = [], Network.logits
    monkeypatch.setattr(
        Network, "logits", lambda self, final: sizes.append(len(final)) or logits(self, final)
    )
    monkeypatch.setattr("limen.extraction.forward.reductions._LOGITS_AT_A_TIME", 12 * len(tokenizer))
    in_parts, sequences = read(model, tokenizer, RESPONSES, "lens", state="after")
    assert max(sizes) <= 12 < whole.readings["lens_divergence"].size
    np.testing.assert_allclose(
        in_parts.readings["lens_divergence"], whole.readings["lens_divergence"], atol=1e-6
    )
    prompt, response, rows = sequences[0]
    expected = plain.lens(model, prompt, [*response, None])[1:].argmax(axis=-1)
    np.testing.assert_array_equal(in_parts.readings["lens_top_token"][rows], expected)


@pytest.mark.parametrize(
    ("responses", "state"), [(RESPONSES, "before"), (None, "before"), (RESPONSES, "after")]
)
@pytest.mark.parametrize(
    "architecture", sweep(["llama", "gemma2", "bloom"], rest=["gpt2", "gpt_neox", "gptj", "falcon", "mpt"])
)
def test_attention(architecture, responses, state):
    model, tokenizer = tiny_model(architecture)
    implementation = model.config._attn_implementation
    eager, _ = tiny_model(architecture, attn_implementation="eager")
    run, sequences = read(model, tokenizer, responses, "attention", state=state)
    assert model.config._attn_implementation == implementation
    scores, ratios = computed("attention_score", run)["attention_score"], computed("lookback", run)
    for index, (prompt, response, rows) in enumerate(sequences):
        weights = plain.attention(eager, prompt + response)
        assert scores[index] == pytest.approx(plain.attention_score(weights[1]), abs=1e-3)
        queries = len(prompt) - (state == "before") + np.arange(len(response))
        expected = [
            [[plain.lookback(h, q, len(prompt) - 1) for h in block] for block in weights] for q in queries
        ]
        np.testing.assert_allclose(run.readings["lookback"][rows], expected, atol=1e-4)
        np.testing.assert_allclose(ratios["lookback_4"][rows], np.mean(expected, axis=2)[:, 3], atol=1e-4)


@pytest.mark.parametrize("architecture", ["mamba", "rwkv", "bamba", "lfm2", "t5"])
def test_a_model_without_such_attention_is_refused_before_it_runs(architecture):
    model, tokenizer = tiny_model(architecture)
    with pytest.raises(LimenError, match=r"attention of .* cannot be read"):
        Extractor(model, tokenizer=tokenizer, readings=["attention"])


@EITHER
@pytest.mark.parametrize(
    ("architecture", "state"), [("llama", "after"), ("bloom", "before"), ("t5", "after")]
)
def test_curvature_and_effective_rank_across_tokens(architecture, state, responses):
    model, tokenizer = tiny_model(architecture)
    run, sequences = read(model, tokenizer, responses, "across_tokens", state=state, reading_depth=0.75)
    assert run.states is None
    for index, (prompt, response, rows) in enumerate(sequences):
        states = score(model, prompt, [*response, None])[0][:, 3]
        states = states[1:] if state == "after" else states[:-1]
        angles = computed("token_curvature", run)["token_curvature"][rows]
        assert np.isnan(angles[:2]).all()
        assert angles[2:].mean() == pytest.approx(plain.curvature(states), abs=2e-3)
        rank = computed("effective_rank", run)["effective_rank"][index]
        assert rank == pytest.approx(plain.effective_rank(states), rel=2e-3)


def test_the_first_tokens_state_is_no_part_of_a_path_across_tokens():
    model, tokenizer = tiny_model("gpt2")
    options = {"tokenizer": tokenizer, "responses": ["abcde", "ab"], "readings": ["across_tokens"]}
    run = extract(model, ["", ""], **options).trajectories
    states = score(model, [tokenizer.bos_token_id], tokenizer.encode("abcde"))[0][1:, 2]
    assert np.nanmean(run.readings["token_curvature"]) == pytest.approx(plain.curvature(states), abs=1e-3)
    assert run.readings["effective_rank"][0] == pytest.approx(plain.effective_rank(states), rel=1e-3)
    assert np.isnan(run.readings["effective_rank"][1])


@pytest.mark.parametrize("architecture", sweep(["llama"], rest=["bloom", "t5"]))
def test_eigenscore(architecture, tmp_path):
    folder, (model, tokenizer) = str(save_tiny_model(architecture, tmp_path / "m")), tiny_model(architecture)
    requests, options = [Request(prompt) for prompt in PROMPTS[:2]], {"cache_dir": tmp_path}
    stop = next(text[-1] for text in extract(folder, PROMPTS, max_new_tokens=2).texts if text)
    [samples] = follow_ups(
        Pass(folder, options, requests, Decoding(4, stop=(stop,)), False), {"sample_states": None}
    )
    decodings = [Decoding(4, 0.5, 10, 0.99, 2**40 + draw, (stop,)) for draw in range(10)]
    runs = [Extractor(folder).run(requests, decoding) for decoding in decodings]
    found = built_in("eigenscore").compute(Trace(replace(runs[0], readings=samples.read())))["eigenscore"]
    for index, request in enumerate(requests):
        states = []
        for run in runs:
            tokens = run.token_id[rows_of(run, index)].tolist()
            ordinary = tokens if run.hit_token_limit[index] else tokens[:-1] or tokens
            states.append(score(model, tokenizer.encode(request.prompt), ordinary)[0][-1, 2])
        assert found[index] == pytest.approx(plain.eigenscore(np.array(states, float)), abs=1e-3)
    assert len({run.texts for run in runs}) > 1 and not all(run.hit_token_limit.all() for run in runs)


def test_readings_come_back_from_the_cache_and_leave_the_usual_entries_alone(model_folders, tmp_path):
    requests = [Request(PROMPTS[0], RESPONSES[0]), Request(PROMPTS[1])]

    def extractor(*readings, **options):
        return Extractor(model_folders["gpt2"], readings=readings, cache_dir=tmp_path, **options)

    every = ("lens", "attention", "across_tokens", "last_state", "certainty")
    usual = extractor().run(requests, Decoding(3))
    assert not usual.readings and extractor(*every).count_cached(requests, Decoding(3)) == 0
    for scramble in (None, 0):
        first = extractor(*every).run(requests, Decoding(3), scramble=scramble)
        assert extractor(*every[::-1]).count_cached(requests, Decoding(3), scramble=scramble) == 2
        again = extractor(*every).run(requests, Decoding(3), scramble=scramble)
        assert (
            again.readings.keys() == first.readings.keys() and np.isfinite(first.readings["lookback"]).all()
        )
        for name, values in first.readings.items():
            np.testing.assert_array_equal(again.readings[name], values)
    real = extractor(*every).run(requests, Decoding(3))
    assert_equivalent(real, usual)
    assert_same_geometry(real.mean_paths, usual.mean_paths)
    assert extractor(*every, reading_depth=1).count_cached(requests, Decoding(3)) == 0
    assert extractor(reading_depth=1).count_cached(requests, Decoding(3)) == 2

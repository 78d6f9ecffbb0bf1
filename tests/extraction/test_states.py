"""Which states and logits a row holds, and in what precision."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM

import limen
from limen.errors import ModelError
from limen.signals.confidence import BASELINE_NAMES, probability_baselines
from limen.signals.geometry import METRIC_NAMES
from tests.extraction import reference
from tests.tiny_models import tiny_model, tiny_tokenizer

PROMPT, RESPONSE = "One two", " three"


def run(model, tokenizer, prompt=PROMPT, response=RESPONSE, **options):
    return limen.extract(model, [prompt], responses=[response], tokenizer=tokenizer, **options).trajectories


def expected(model, tokenizer):
    response = tokenizer.encode(RESPONSE, add_special_tokens=False)
    return reference.score(model, tokenizer.encode(PROMPT), response)


def test_the_frame_has_a_row_per_response_token(folder, gpt2):
    model, tokenizer = gpt2
    frame = limen.extract(folder, ["x", PROMPT], responses=["yz", RESPONSE]).to_frame()
    assert list(frame)[:15] == [
        *("prompt_index", "position", "token_id", "input_token_id"),
        *METRIC_NAMES,
        *BASELINE_NAMES,
    ]
    assert frame.prompt_index.tolist() == [0] * 2 + [1] * 6
    assert frame.position.tolist() == [0, 1, *range(6)]
    for name, values in limen.trajectory_metrics(expected(model, tokenizer)[0]).items():
        np.testing.assert_allclose(frame[name][2:], values, rtol=1e-4)


def test_no_prompts_give_an_empty_frame(folder):
    assert limen.extract(folder, []).to_frame().shape == (0, 17)


@pytest.mark.parametrize("architecture", ["llama", "bloom", "falcon", "gpt_neo", "mpt", "mamba", "t5"])
def test_the_last_state_is_before_the_final_norm_unless_asked(architecture):
    model, tokenizer = tiny_model(architecture)
    residual, normed, _ = expected(model, tokenizer)
    assert np.abs(residual[:, -1] - normed).max() > 0.5
    swapped = np.concatenate([residual[:, :-1], normed[:, None]], axis=1)
    for location, states in (("residual", residual), ("normed", swapped)):
        result = run(model, tokenizer, location=location, keep_states=True)
        np.testing.assert_allclose(result.states, states, atol=1e-4 * np.abs(states).max())
        reference.assert_same_geometry(result.paths, states)
        reference.assert_same_geometry(result.mean_paths[0], states.mean(axis=0))


@pytest.mark.parametrize("architecture", ["gemma2", "cohere", "granite", "t5"])
def test_logits_are_the_models_own_not_the_heads(architecture):
    model, tokenizer = tiny_model(architecture)
    _, normed, logits = expected(model, tokenizer)
    bare_head = model.get_output_embeddings()(torch.from_numpy(normed))
    entropy = run(model, tokenizer).baselines["entropy"]
    np.testing.assert_allclose(entropy, probability_baselines(logits)["entropy"], atol=1e-4)
    assert np.abs(entropy - probability_baselines(bare_head)["entropy"]).min() > 0.01


def test_the_first_token_is_flagged_and_left_out_of_the_mean_path(gpt2):
    model, tokenizer = gpt2
    result = limen.extract(
        model, ["", "", "ab"], responses=["abc", "z", "c"], tokenizer=tokenizer
    ).trajectories
    assert result.is_sink.tolist() == [True, False, False, True, False]
    states = reference.score(model, [tokenizer.bos_token_id], tokenizer.encode("abc"))[0]
    reference.assert_same_geometry(result.paths[:3], states)
    reference.assert_same_geometry(result.mean_paths[0], states[1:].mean(axis=0))
    assert np.isnan(result.mean_paths[1]).all()


def test_without_a_start_token_the_first_token_is_context_only(gpt2):
    model, tokenizer = gpt2[0], tiny_tokenizer(bos_token=None)
    result, tokens = run(model, tokenizer, "", "abc"), tokenizer.encode("abc")
    reference.assert_matches(result, 0, model, tokens[:1], tokens[1:])
    assert result.is_sink.tolist() == [True, False]
    with pytest.raises(limen.LimenError, match="leaves no token"):
        run(model, tokenizer, "", "a")
    with pytest.raises(limen.LimenError, match="no start token"):
        limen.extract(model, [""], tokenizer=tokenizer)


def test_a_half_precision_checkpoint_runs_in_float32(tmp_path):
    model, tokenizer = tiny_model("llama")
    model.to(torch.bfloat16).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    exact = AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32)
    result = run(tmp_path, None)
    tokens = tokenizer.encode(PROMPT), tokenizer.encode(RESPONSE, add_special_tokens=False)
    reference.assert_matches(result, 0, exact, *tokens)
    rough = run(tmp_path, None, dtype="bfloat16")
    assert 1e-4 < np.abs(rough.baselines["entropy"] - result.baselines["entropy"]).max() < 0.2
    reference.assert_same_geometry(rough.paths, result.paths, tolerance=0.1)


def test_half_precision_states_are_reduced_in_float32():
    model, tokenizer = tiny_model("llama")
    model.get_input_embeddings().weight.data *= 5000
    result = run(model, tokenizer, dtype="float16", keep_states=True)
    assert np.abs(result.states).max() ** 2 > np.finfo(np.float16).max
    reference.assert_same_geometry(result.paths, result.states, tolerance=1e-3)


@pytest.mark.parametrize(("weight", "named"), [("h.1.mlp.c_fc.bias", "hidden states"), ("", "logits")])
def test_non_finite_output_is_refused(weight, named):
    model, tokenizer = tiny_model("gpt2", tie_word_embeddings=False)
    (model.transformer.get_parameter(weight) if weight else model.lm_head.weight).data[3] = torch.nan
    with pytest.raises(ModelError, match=f"{named} that are infinite or NaN"):
        run(model, tokenizer)


def test_a_state_is_huge_only_if_it_is_so_for_its_whole_path(folder):
    run = limen.extract(folder, ["a"], responses=["bcdfg"]).trajectories
    paths = np.tile(np.array([1.0, 1, 1, 1, 50])[:, None], (5, 1, 1))
    paths[1:4, 2, 0] = 20, 1, 200
    assert replace(run, paths=paths).is_huge.tolist() == [False, False, False, True, False]


def test_a_huge_state_in_mid_text_is_marked_and_warned_of(gpt2):
    model, tokenizer = gpt2
    options = {"responses": ["one; two; ok"], "tokenizer": tokenizer}
    assert not limen.extract(model, ["Go "], **options).to_frame(flags=True).is_huge.any()
    [mark] = tokenizer.encode(";")
    model.transformer.wte.weight.data[mark] *= 1000
    with pytest.warns(limen.LimenWarning, match="2 of 13 tokens have a state over 10 times"):
        result = limen.extract(model, ["Go "], **options, readings=["across_tokens"])
    rows, run = result.to_frame(flags=True), result.trajectories
    assert rows.is_huge.tolist() == rows.is_sink.tolist() == (rows.input_token_id == mark).tolist()
    assert np.isnan(run.mean_paths).all() and np.isnan(run.readings["effective_rank"]).all()
    assert np.isfinite(run.readings["token_curvature"]).sum() == 13 - 2 - 2 * 3

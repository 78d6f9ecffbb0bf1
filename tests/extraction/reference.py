"""The plain, slow way: one sequence at a time, no padding, no key-value cache, no compaction."""

import numpy as np
import torch

from limen.signals.confidence import probability_baselines
from limen.signals.geometry import trajectory_metrics

_FINAL_NORMS = ("ln_f", "norm", "final_layer_norm", "final_layernorm", "norm_f", "ln_out", "embedding_norm")


@torch.no_grad()
def forward(model, tokens, encoder_tokens=None):
    """Residual states [tokens, layers + 1, width], post-norm states and logits.

    Independent of LIMEN's block hooks: `hidden_states`, with its last replaced by the final norm's input.
    """
    trunk = model.get_decoder() if hasattr(model.base_model, "decoder") else model.base_model
    trunk = getattr(trunk, "language_model", getattr(trunk, "model", trunk))
    norms = [getattr(trunk, name) for name in _FINAL_NORMS if hasattr(trunk, name)]
    unnormed = []
    hooks = [norm.register_forward_pre_hook(lambda _, args: unnormed.append(args[0])) for norm in norms]
    tokens = torch.tensor([list(tokens)])
    if encoder_tokens is None:
        output = model(
            tokens, attention_mask=torch.ones_like(tokens), output_hidden_states=True, use_cache=False
        )
        hidden = list(output.hidden_states)
    else:
        output = model(
            torch.tensor([list(encoder_tokens)]), decoder_input_ids=tokens, output_hidden_states=True
        )
        hidden = list(output.decoder_hidden_states)
    for hook in hooks:
        hook.remove()
    normed = hidden[-1]
    if model.config.model_type in ("mamba", "rwkv"):  # these list the blocks' outputs only
        hidden = [model.get_input_embeddings()(tokens), *hidden[:-1]]
    elif unnormed:
        hidden[-1] = unnormed[-1].reshape(normed.shape)
    return (
        torch.stack(hidden, dim=2)[0].float().numpy(),
        normed[0].float().numpy(),
        output.logits[0].float().numpy(),
    )


def score(model, prompt, response):
    """States, post-norm states and logits of the rows that predict the tokens `response`."""
    if model.config.is_encoder_decoder:
        parts = forward(model, [model.config.decoder_start_token_id, *response[:-1]], prompt)
    else:
        parts = forward(model, [*prompt, *response[:-1]])
    return tuple(part[-len(response) :] for part in parts)


def greedy(model, prompt, max_new_tokens, end_token):
    response = []
    while len(response) < max_new_tokens and end_token not in response:
        response.append(int(score(model, prompt, [*response, None])[2][-1].argmax()))
    return response


def rows_of(trajectories, index):
    return slice(*trajectories.offsets[index : index + 2])


def assert_same_geometry(paths, states, tolerance=2e-4):
    """Every inner product, and so every norm, distance and angle; and the seven metrics."""
    paths, states = np.asarray(paths, np.float64), np.asarray(states, np.float64)
    expected = states @ states.swapaxes(-1, -2)
    lengths = np.linalg.norm(states, axis=-1)
    error = np.abs(paths @ paths.swapaxes(-1, -2) - expected)
    assert np.all(error <= tolerance * lengths[..., None] * lengths[..., None, :])
    for name, values in trajectory_metrics(states).items():
        np.testing.assert_allclose(trajectory_metrics(paths)[name], values, rtol=tolerance, err_msg=name)


def assert_matches(trajectories, index, model, prompt, response, tolerance=2e-4):
    """Response `index` is the reference's for these prompt and response tokens."""
    rows = rows_of(trajectories, index)
    assert trajectories.token_id[rows].tolist() == list(response)
    first = model.config.decoder_start_token_id if model.config.is_encoder_decoder else prompt[-1]
    assert trajectories.input_token_id[rows].tolist() == [first, *response[:-1]]
    assert trajectories.prompt_tokens[index] == len(prompt)
    states, _, logits = score(model, prompt, response)
    assert_same_geometry(trajectories.paths[rows], states, tolerance)
    if (ordinary := ~trajectories.is_sink[rows]).any():
        assert_same_geometry(trajectories.mean_paths[index], states[ordinary].mean(axis=0), tolerance)
    likeliest = np.take_along_axis(logits, trajectories.top1_token_id[rows, None], axis=-1)[:, 0]
    np.testing.assert_allclose(likeliest, logits.max(axis=-1), rtol=0, atol=1e-5)  # rounding settles a tie
    for name, values in probability_baselines(logits, np.array(response)).items():
        np.testing.assert_allclose(trajectories.baselines[name][rows], values, atol=tolerance, err_msg=name)


def assert_equivalent(first, second, tolerance=2e-4):
    assert first.texts == second.texts
    for name in ("offsets", "token_id", "input_token_id", "top1_token_id", "is_sink", "hit_token_limit"):
        np.testing.assert_array_equal(getattr(first, name), getattr(second, name), err_msg=name)
    assert_same_geometry(first.paths, second.paths, tolerance)
    for name, values in first.baselines.items():
        np.testing.assert_allclose(second.baselines[name], values, atol=tolerance, err_msg=name)

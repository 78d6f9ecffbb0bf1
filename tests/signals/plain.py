"""Each published signal from its definition, on one sequence at a time and with nothing of LIMEN's."""

import numpy as np
import torch
from scipy.spatial.distance import jensenshannon
from scipy.special import softmax
from scipy.stats import entropy

from tests.extraction.reference import score


def lens(model, prompt, response):
    """[tokens, layers + 1, vocabulary]: the model's output when its last block gives each layer's state."""
    states = torch.tensor(score(model, prompt, response)[0])
    trunk = model.get_decoder() if hasattr(model.base_model, "decoder") else model.base_model
    blocks = next(each for each in trunk.children() if isinstance(each, torch.nn.ModuleList))

    def with_last_state(layer):
        def overwrite(_block, _inputs, output):
            (output if torch.is_tensor(output) else output[0])[..., -len(response) :, :] = states[:, layer]

        with blocks[-1].register_forward_hook(overwrite):
            return softmax(score(model, prompt, response)[2].astype(float), axis=-1)

    return np.stack([with_last_state(layer) for layer in range(states.shape[1])], axis=1)


def prediction_depth(distributions):
    tops = distributions.argmax(axis=-1).tolist()
    return next(layer for layer in range(len(tops)) if set(tops[layer:]) == {tops[-1]})


def divergences(distributions):
    return [jensenshannon(each, distributions[-1]) ** 2 for each in distributions[:-1]]


@torch.no_grad()
def attention(eager_model, tokens):
    """[blocks, heads, query, key]"""
    return torch.cat(eager_model(torch.tensor([tokens]), output_attentions=True).attentions).double().numpy()


def attention_score(block):
    return sum(np.log(np.diag(head)).mean() for head in block)


def lookback(head, query, context):
    on_context, on_later = head[query, :context].mean(), head[query, context : query + 1].mean()
    return on_context / (on_context + on_later)


def curvature(states):
    steps = np.diff(states.astype(float), axis=0)
    steps /= np.linalg.norm(steps, axis=1, keepdims=True)
    return np.mean([np.arccos(steps[t] @ steps[t + 1]) for t in range(len(steps) - 1)])


def effective_rank(states):
    centred = states.astype(float) - states.mean(axis=0)
    units = centred / np.linalg.norm(centred, axis=1, keepdims=True)
    return np.exp(entropy(np.linalg.svd(sum(np.outer(each, each) for each in units), compute_uv=False)))


def eigenscore(states):
    return np.log10(np.linalg.svd(np.cov(states) + 0.001 * np.eye(len(states)), compute_uv=False)).mean()

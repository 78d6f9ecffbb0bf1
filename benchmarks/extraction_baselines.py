"""What extraction is measured against: transformers used in the plain way."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import limen

TOLERANCE = 2e-3
_NEAR_TIE = 1e-4


def load(name: str) -> tuple[Any, Any]:
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval(), tokenizer


@torch.no_grad()
def generate(
    model: Any, tokenizer: Any, prompts: list[str], new_tokens: int, batch_size: int
) -> pd.DataFrame:
    frames = []
    for start in range(0, len(prompts), batch_size):
        output = model.generate(
            **tokenizer(prompts[start : start + batch_size], padding=True, return_tensors="pt"),
            max_new_tokens=new_tokens,
            do_sample=False,
            pad_token_id=tokenizer.eos_token_id,
            return_dict_in_generate=True,
            output_hidden_states=True,
            output_logits=True,
        )
        steps = [torch.stack([layer[:, -1] for layer in step], dim=1) for step in output.hidden_states]
        states, logits = torch.stack(steps, dim=1), torch.stack(output.logits, dim=1)
        tokens = output.sequences[:, -len(steps) :]
        ends = tokens == tokenizer.eos_token_id
        real = ends.cumsum(dim=1) - ends.long() == 0
        frames.append(_frame(tokens[real], states[real], logits[real]))
    return pd.concat(frames)


@torch.no_grad()
def score(model: Any, tokenizer: Any, prompts: Sequence[str], responses: Sequence[str]) -> pd.DataFrame:
    frames = []
    for prompt, response in zip(prompts, responses, strict=True):
        context = tokenizer.encode(prompt) or [tokenizer.bos_token_id]
        tokens = torch.tensor(context + tokenizer.encode(response), device=model.device)
        output = model(tokens[None, :-1], output_hidden_states=True)
        states, first = torch.stack(output.hidden_states, dim=2)[0], len(context) - 1
        frames.append(_frame(tokens[first + 1 :], states[first:], output.logits[0, first:]))
    return pd.concat(frames)


def _frame(tokens: torch.Tensor, states: torch.Tensor, logits: torch.Tensor) -> pd.DataFrame:
    entropy = torch.special.entr(logits.softmax(dim=-1)).sum(dim=-1)
    return pd.DataFrame(
        {"token_id": tokens.cpu(), "entropy": entropy.cpu(), **limen.trajectory_metrics(states)}
    )


def check_equal(ours: pd.DataFrame, theirs: pd.DataFrame) -> None:
    np.testing.assert_array_equal(ours.token_id, theirs.token_id)
    for name in theirs.columns:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=TOLERANCE, atol=TOLERANCE, err_msg=name)


def check_equal_until_ties(ours: pd.DataFrame, theirs: pd.DataFrame) -> None:
    """Rounding may settle a near tie either way, and from there two responses rightly differ."""
    for (_, first), (_, second) in zip(
        ours.groupby("prompt_index"), theirs.groupby("prompt_index"), strict=True
    ):
        shortest = min(len(first), len(second))
        first, second = (frame[:shortest].reset_index(drop=True) for frame in (first, second))
        near = (first.margin < _NEAR_TIE * first.top1_probability) & (
            first.top1_token_id != second.top1_token_id
        )
        check_equal(first[near.cumsum() == 0], second[near.cumsum() == 0])


def forward_operations(model: Any, lengths: Iterable[int]) -> float:
    """The model's own floating-point operations: its weight matrices, the head and causal attention."""
    embeddings = {id(module.weight) for module in model.modules() if isinstance(module, torch.nn.Embedding)}
    matrices = [w for w in model.base_model.parameters() if w.ndim == 2 and id(w) not in embeddings]
    weights = sum(weight.numel() for weight in [*matrices, model.get_output_embeddings().weight])
    attention = 2 * model.config.hidden_size * model.config.num_hidden_layers
    return float(sum(2 * weights * length + attention * length * (length + 1) for length in lengths))

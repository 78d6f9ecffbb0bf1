"""What extraction is measured against: transformers used in the plain way, and bare arithmetic."""

from collections.abc import Iterable, Sequence
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

import limen
from benchmarks.extraction_workloads import MODELS, passages, seconds
from limen.extraction import Extractor
from limen.records import Request

TOLERANCE = 2e-3
_BILLION = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "num_key_value_heads": 8}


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


def forward_operations(model: Any, lengths: Iterable[int]) -> float:
    """The model's own floating-point operations: its weight matrices, the head and causal attention."""
    embeddings = {id(module.weight) for module in model.modules() if isinstance(module, torch.nn.Embedding)}
    matrices = [w for w in model.base_model.parameters() if w.ndim == 2 and id(w) not in embeddings]
    weights = sum(weight.numel() for weight in [*matrices, model.get_output_embeddings().weight])
    attention = 2 * model.config.hidden_size * model.config.num_hidden_layers
    return float(sum(2 * weights * length + attention * length * (length + 1) for length in lengths))


def matrix_multiply_rate(size: int = 2048) -> float:
    """Operations a second, with the result's memory allocated beforehand."""
    matrix, result = torch.randn(size, size), torch.zeros(size, size)
    return 2 * size**3 / median(seconds(lambda: torch.mm(matrix, matrix, out=result))[0] for _ in range(5))


@torch.no_grad()
def overhead_on(device: str, rounds: int, count: int = 128) -> float:
    """Extraction's extra time over bare forward passes, on a random Llama of a billion parameters."""
    tokenizer = AutoTokenizer.from_pretrained(MODELS[0])
    model = AutoModelForCausalLM.from_config(LlamaConfig(vocab_size=len(tokenizer), **_BILLION)).eval()
    tokens = torch.tensor([tokenizer.encode(text)[:128] for text in passages(count, 130)])
    texts = tokenizer.batch_decode(tokens)
    on_cpu = score(model, tokenizer, [""], texts[:1])
    model, tokens = model.to(device), tokens.to(device)
    frame = limen.extract(model, [""], responses=texts[:1], tokenizer=tokenizer, location="normed").to_frame()
    check_equal(frame, on_cpu)
    extractor, requests = Extractor(model, tokenizer=tokenizer), [Request("", text) for text in texts]

    def bare() -> float:  # reading one logit waits for the device
        return sum(model(batch, use_cache=False).logits[0, 0, 0].item() for batch in tokens.split(32))

    times = [(seconds(lambda: extractor.run(requests))[0], seconds(bare)[0]) for _ in range(rounds + 1)]
    own, reference = np.median(times[1:], axis=0)
    return own / reference - 1

"""Check a GPU against the CPU, and time scoring and generation on it. Nothing is downloaded."""

import argparse
import sys
import tempfile
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

import limen
from benchmarks import extraction_baselines as plain
from benchmarks.extraction_workloads import seconds
from limen.extraction import Extractor
from limen.extraction.models.loading import release_model
from limen.records import Decoding, Request

TARGET = 0.1
ROUNDS = 3
PASSAGE_TOKENS = 128
STOP = "w5 w5 w5"  # which a random model all but never writes
BARE_BATCHES = (16, 64)
SEVEN_BILLION = {
    "vocab_size": 32_768,
    "hidden_size": 4096,
    "intermediate_size": 14_336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 4096,
}
SMALL = SEVEN_BILLION | {"hidden_size": 512, "intermediate_size": 1024, "num_hidden_layers": 4}
WINDOWS_AND_SINKS = {"sliding_window": 8, "num_local_experts": 4, "num_experts_per_tok": 2, "head_dim": 16}
TINY = SMALL | {"hidden_size": 128, "intermediate_size": 128, "vocab_size": 500}


def random_model(sizes: dict[str, int], device: str, dtype: str, kind: str = "llama") -> tuple[Any, Any]:
    """A model with no end token, and a tokenizer that reads the word w7 as token 7."""
    torch.manual_seed(0)
    with torch.device(device):
        config = transformers.AutoConfig.for_model(kind, **sizes, bos_token_id=1, eos_token_id=None)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=getattr(torch, dtype))
    words = Tokenizer(models.WordLevel({f"w{n}": n for n in range(sizes["vocab_size"])}, unk_token="w0"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return model.eval(), transformers.PreTrainedTokenizerFast(tokenizer_object=words)


def random_texts(count: int, length: int, vocabulary: int) -> tuple[Any, list[str]]:
    tokens = np.random.default_rng(0).integers(3, vocabulary, (count, length))
    return tokens, ["".join(f" w{token}" for token in row) for row in tokens]


def check_agreement(sizes: dict[str, int], device: str, kind: str) -> None:
    """A saved model scores and generates on the device as on the CPU, and no batch changes its samples."""
    _, texts = random_texts(12, 60, sizes["vocab_size"])
    prompts = ["w5 w6 w7" + " ".join(["", *text.split()[: 3 + n]]) for n, text in enumerate(texts)]
    tasks: list[dict[str, Any]] = [
        {"responses": texts},
        {"responses": texts, "readings": ["attention", "lens"]},  # in padded batches
        {"max_new_tokens": 12},
    ]
    samples = [Request(prompt, seed=seed) for prompt in prompts[:3] for seed in range(8)]
    decoding = Decoding(4, 1.0, top_k=3, top_p=0.9)
    with tempfile.TemporaryDirectory() as folder:
        for part in random_model(sizes, "cpu", "float32", kind):
            part.save_pretrained(folder)
        there, here = (
            [limen.extract(folder, prompts, device=place, **task) for task in tasks]
            for place in (device, "cpu")
        )
        together, alone = (
            Extractor(folder, device=device, batch_size=size).run(samples, decoding).texts
            for size in (None, 1)
        )
        release_model()
    if sum(first != second for first, second in zip(together, alone, strict=True)) > 1:  # one may be a tie
        raise RuntimeError(f"Samples on {device} change with their batch.")
    if len(set(together[:8])) == 1:
        raise RuntimeError(f"Every seed gives the same sample on {device}.")
    for ours, reference in zip(there, here, strict=True):
        if ours.trajectories.devices != (torch.device(device).type,):
            raise RuntimeError(f"Extraction ran on {ours.trajectories.devices}, not on {device}.")
        plain.check_equal_until_ties(ours.to_frame(), reference.to_frame())


@torch.no_grad()
def time_scoring(model: Any, extractor: Extractor, count: int, tolerance: float) -> tuple[float, float]:
    """Tokens a second, and the extra time over bare forward passes.

    Each round has passages of a new length, so that kernels meet fresh shapes, as they do in a study.
    """

    def bare(inputs: torch.Tensor, size: int) -> float:  # reading the sum waits for the device
        return float(sum(model(batch, use_cache=False).logits[0, 0, 0] for batch in inputs.split(size)))

    figures = []
    for length in range(PASSAGE_TOKENS, PASSAGE_TOKENS + ROUNDS + 1):
        tokens, texts = random_texts(count, length, model.config.vocab_size)
        inputs = torch.as_tensor(np.insert(tokens[:, :-1], 0, 1, axis=1), device=model.device)
        took, scored = seconds(partial(extractor.run, [Request("w1", text) for text in texts]))
        np.testing.assert_allclose(
            scored.baselines["entropy"][:length], entropies(model, inputs[0]), atol=tolerance
        )
        # The bare passes are timed on shapes that they have met, which is their best case.
        fastest = min(seconds(partial(bare, inputs, size))[0] for size in BARE_BATCHES * 2)
        figures.append((tokens.size / took, took / fastest - 1))
    return tuple(np.median(figures[1:], axis=0))


def time_generation(
    model: Any, extractor: Extractor, count: int, decoding: Decoding, tolerance: float
) -> float:
    """Tokens a second, for prompts of 50 to 400 tokens. It is timed once, so every shape is fresh."""
    tokens, texts = random_texts(count, 400, model.config.vocab_size)
    lengths = np.random.default_rng(int(decoding.temperature)).integers(50, 401, count)
    prompts = [Request(" ".join(text.split()[:length])) for text, length in zip(texts, lengths, strict=True)]
    took, rows = seconds(partial(extractor.run, prompts, decoding))
    response = rows.token_id[: rows.lengths[0]]
    inputs = torch.as_tensor([*tokens[0, : lengths[0]], *response[:-1]], device=model.device)
    expected = entropies(model, inputs)[-len(response) :]
    np.testing.assert_allclose(rows.baselines["entropy"][: len(response)], expected, atol=tolerance)
    return len(rows.token_id) / took


@torch.no_grad()
def entropies(model: Any, tokens: torch.Tensor) -> torch.Tensor:
    return torch.special.entr(model(tokens[None]).logits[0].float().softmax(dim=-1)).sum(dim=-1).cpu()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--dtype", default="bfloat16", help="the weights take 14.5 GB, or 29 GB in float32")
    parser.add_argument("--trial", action="store_true", help="a tiny model, to see that it all runs")
    options = parser.parse_args()
    if options.device.startswith("cuda") and not torch.cuda.is_available():
        sys.exit("torch finds no CUDA device. To try the command without one, add --device cpu --trial.")
    transformers.logging.disable_progress_bar()
    small = TINY if options.trial else SMALL
    check_agreement(small, options.device, "llama")
    check_agreement(small | WINDOWS_AND_SINKS, options.device, "gpt_oss")
    print(
        f"Scoring and generation on {options.device} agree with the CPU in float32, and samples repeat.",
        flush=True,
    )
    sizes, count, answer = (TINY, 10, 20) if options.trial else (SEVEN_BILLION, 128, 2000)
    model, tokenizer = random_model(sizes, options.device, options.dtype)
    extractor = Extractor(model, tokenizer=tokenizer, dtype=options.dtype)
    tolerance = plain.TOLERANCE if options.dtype == "float32" else 0.05
    rate, extra = time_scoring(model, extractor, count, tolerance)
    print(f"Scoring in {options.dtype}: {rate:,.0f} tokens a second")
    verdict = "met" if extra <= TARGET else "MISSED"
    print(f"Scoring over a bare forward pass: {extra:+.0%} (≤ {TARGET:.0%}: {verdict})", flush=True)
    for name, decoding in (
        ("Greedy", Decoding(answer)),
        ("Sampled, with a stop,", Decoding(answer, 1.0, stop=(STOP,))),
    ):
        rate = time_generation(model, extractor, count, decoding, tolerance)
        print(f"{name} answers of {answer:,} tokens: {rate:,.0f} tokens a second", flush=True)


if __name__ == "__main__":
    main()

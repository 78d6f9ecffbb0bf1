"""Check a GPU against the CPU, and time extraction against a bare forward pass. Nothing is downloaded."""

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
BARE_BATCHES = (16, 64)
SEVEN_BILLION = {
    "vocab_size": 32_768,
    "hidden_size": 4096,
    "intermediate_size": 14_336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
SMALL = SEVEN_BILLION | {"hidden_size": 512, "intermediate_size": 1024, "num_hidden_layers": 4}
TINY = SMALL | {"hidden_size": 128, "intermediate_size": 128, "vocab_size": 500}


def random_model(sizes: dict[str, int], device: str, dtype: str) -> tuple[Any, Any]:
    """A Llama, and a tokenizer that reads the word w7 as token 7."""
    torch.manual_seed(0)
    with torch.device(device):
        config = transformers.LlamaConfig(**sizes, bos_token_id=1, eos_token_id=2)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=getattr(torch, dtype))
    words = Tokenizer(models.WordLevel({f"w{n}": n for n in range(sizes["vocab_size"])}, unk_token="w0"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return model.eval(), transformers.PreTrainedTokenizerFast(tokenizer_object=words)


def random_texts(count: int, length: int, vocabulary: int) -> tuple[Any, list[str]]:
    tokens = np.random.default_rng(0).integers(3, vocabulary, (count, length))
    return tokens, ["".join(f" w{token}" for token in row) for row in tokens]


def check_agreement(sizes: dict[str, int], device: str) -> None:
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
        for part in random_model(sizes, "cpu", "float32"):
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
def overheads(sizes: dict[str, int], device: str, dtype: str, count: int) -> tuple[float, float]:
    """The extra time of scoring over bare forward passes, and of sampling over greedy decoding."""
    model, tokenizer = random_model(sizes, device, dtype)
    tokens, texts = random_texts(count, PASSAGE_TOKENS, sizes["vocab_size"])
    inputs = torch.as_tensor(np.insert(tokens[:, :-1], 0, 1, axis=1), device=device)
    extractor = Extractor(model, tokenizer=tokenizer, dtype=dtype)

    def bare(size: int) -> float:  # reading the sum waits for the device
        return float(sum(model(batch, use_cache=False).logits[0, 0, 0] for batch in inputs.split(size)))

    scoring = partial(extractor.run, [Request("w1", text) for text in texts])
    logits = model(inputs[:1]).logits[0].float()
    entropy = torch.special.entr(logits.softmax(dim=-1)).sum(dim=-1).cpu()
    ours = scoring().baselines["entropy"][:PASSAGE_TOKENS]
    np.testing.assert_allclose(ours, entropy, atol=plain.TOLERANCE if dtype == "float32" else 0.05)

    prompts = [Request(" ".join(text.split()[:16])) for text in texts[:64]]
    works = [scoring, *(partial(extractor.run, prompts, Decoding(32, heat)) for heat in (0.0, 1.0))]
    works += [partial(bare, size) for size in BARE_BATCHES]
    times = [[seconds(work)[0] for work in works] for _ in range(ROUNDS + 1)]
    scored, greedy, sampled, *passes = np.median(times[1:], axis=0)
    return scored / min(passes) - 1, sampled / greedy - 1


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--dtype", default="bfloat16", help="the weights take 14.5 GB, or 29 GB in float32")
    parser.add_argument("--trial", action="store_true", help="a tiny model, to see that it all runs")
    options = parser.parse_args()
    if options.device.startswith("cuda") and not torch.cuda.is_available():
        sys.exit("torch finds no CUDA device. To try the command without one, add --device cpu --trial.")
    transformers.logging.disable_progress_bar()
    check_agreement(TINY if options.trial else SMALL, options.device)
    print(
        f"Scoring and generation on {options.device} agree with the CPU in float32, and samples repeat.",
        flush=True,
    )
    sizes, count = (TINY, 4) if options.trial else (SEVEN_BILLION, 256)
    scoring, sampling = overheads(sizes, options.device, options.dtype, count)
    verdict = "met" if scoring <= TARGET else "MISSED"
    print(f"Scoring over a bare forward pass in {options.dtype}: {scoring:+.0%} (≤ {TARGET:.0%}: {verdict})")
    print(f"Sampling over greedy decoding: {sampling:+.0%}")


if __name__ == "__main__":
    main()

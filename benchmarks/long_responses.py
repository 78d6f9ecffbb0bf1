"""What long responses and reading points cost: `python -m benchmarks.long_responses [memory] [points]`."""

import json
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.extraction_workloads import MODELS, passages, peak_bytes

MODEL, TOKENS, PROMPT = MODELS[1], 8000, "Explain:"
FEATURES = {"sets": ["trajectory", "coe", "probe"], "segments": {"every": 10}, "token_input_shuffles": 0}
POINTS = ["prompt", 32, 64, 128, "end"]


def extract(texts: list[str], points: list[Any]) -> tuple[float, float]:
    """CPU seconds to fill an empty cache, and then to make the feature table."""
    from limen.study.config.compose import load_sweep
    from limen.study.prereg.status import prepare
    from limen.study.run.pooling import pool

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows = [{"text": text, "label": number % 2} for number, text in enumerate(texts)]
        family = {"path": "rows.json", "prompt": PROMPT, "response": "text", "label": "label"}
        study = {"models": [MODEL], "families": [family], "features": FEATURES | {"read_at": points}}
        (folder / "rows.json").write_text(json.dumps(rows))
        (folder / "study.yaml").write_text(json.dumps(study | {"cache_dir": name, "device": "cpu"}))
        workload = prepare(load_sweep(folder / "study.yaml")).workload
        start = time.process_time()
        workload.cells[0].job.fill_cache(lambda _: None)
        filled = time.process_time()
        assert all(cell["status"] == "complete" for cell in pool(workload, {}, 0).cells)
        return filled - start, time.process_time() - filled


def peak_of(way: str, tokens: int) -> int:
    """Needs a process of its own. The bare pass makes logits for its last token only, which is the least."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    ids = tokenizer.encode(" ".join(passages(tokens // 100, 100)), verbose=False)[:tokens]
    if way == "limen":
        extract([tokenizer.decode(ids), "A study needs a second item."], POINTS)
    else:
        model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
        with torch.no_grad():
            model(torch.tensor([tokenizer.encode(PROMPT) + ids]), logits_to_keep=1)
    return peak_bytes()


def memory() -> None:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as fresh:
        bare, own = fresh.map(peak_of, ("bare", "limen"), (TOKENS, TOKENS))
    print(f"{TOKENS:,} tokens: {own / 1e9:.2f} GB, {own / bare:.2f}× a bare pass's memory (target ≤ 1.5×)")


def points() -> None:
    texts = passages(4, 150)
    extract(texts[:2], ["end"])  # loads the weights
    rounds = [(extract(texts, ["end"]), extract(texts, POINTS)) for _ in range(3)]
    alone = median(five[0] / one[0] for one, five in rounds)
    whole = median(sum(five) / sum(one) for one, five in rounds)
    print(
        f"Five reading points: {alone:.2f}× the extraction of one (target ≤ 1.2×); {whole:.2f}× with features"
    )


if __name__ == "__main__":
    for chosen in sys.argv[1:] or ("memory", "points"):
        {"memory": memory, "points": points}[chosen]()

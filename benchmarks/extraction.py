"""Extraction beside the alternatives: `python -m benchmarks extraction`.

LIMEN's times include its metrics and writes to an empty cache; nobody's include loading weights.
Set LIMEN_POLYGRAPH_PYTHON to the Python of an environment that has lm-polygraph 0.7.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
import transformers

import limen
from benchmarks import extraction_baselines as plain
from benchmarks.extraction_workloads import (
    MODELS,
    NEW_TOKENS,
    extract_to_empty_cache,
    four_shot_prompts,
    passages,
    seconds,
)
from limen.extraction import cache_summary

ROUNDS = 3
PROMPTS = 64
PROMPTS_ALONE = 8  # one at a time costs the same for each, so a sample is timed and scaled
BATCH_SIZES = (16, 32, 64)
PASSAGES, PASSAGE_WORDS = 14, 130  # about one default token budget
Result = dict[str, Any]


def run() -> Iterator[Result]:
    """One result per target. `met` is None where it could not be measured."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for name in MODELS:
        model, tokenizer = plain.load(name)
        for measure in (_generation, _polygraph, _scoring, _multiple_choice, _cache_size, _scaling):
            for result in measure(name, model, tokenizer):
                yield {**result, "name": f"{name.split('/')[-1]}: {result['name']}"}
    yield _gpu_overhead()


def _result(name: str, measured: float | None, bound: str, target: float, detail: str) -> Result:
    met = None if measured is None else bool(measured >= target if bound == "≥" else measured <= target)
    measured = None if measured is None else round(float(measured), 3)
    return {"name": name, "measured": measured, "target": f"{bound} {target}", "met": met, "detail": detail}


def _generation(name: str, model: Any, tokenizer: Any) -> Iterator[Result]:
    prompts = four_shot_prompts(PROMPTS)
    ours = partial(extract_to_empty_cache, name, prompts, max_new_tokens=NEW_TOKENS)
    batched = partial(plain.generate, model, tokenizer, prompts, NEW_TOKENS)
    alone = partial(plain.generate, model, tokenizer, prompts[:PROMPTS_ALONE], NEW_TOKENS, 1)
    normed = ours(location="normed")  # what generate's hidden states are
    plain.check_equal(normed[normed.prompt_index < PROMPTS_ALONE], alone())
    trials = {}
    for size in BATCH_SIZES:
        trials[size], frame = seconds(partial(batched, size))
        plain.check_equal(normed, frame)
    best = min(trials, key=trials.__getitem__)
    rounds = np.array([[seconds(f)[0] for f in (ours, alone, partial(batched, best))] for _ in range(ROUNDS)])
    rounds[:, 1] *= PROMPTS / PROMPTS_ALONE
    own, single, batch = np.median(rounds, axis=0)
    work = f"{PROMPTS} four-shot prompts, {NEW_TOKENS} new tokens: LIMEN {own:.2f} s"
    detail = f"{work}, generate {single:.1f} s (scaled from {PROMPTS_ALONE} prompts)"
    yield _result("speed-up over generate, one at a time", single / own, "≥", 6, detail)
    detail = f"{work}, generate {batch:.2f} s at batch size {best}, the best of {BATCH_SIZES}"
    yield _result("speed-up over generate, batched", batch / own, "≥", 2.5, detail)


def _polygraph(name: str, _model: Any, _tokenizer: Any) -> Iterator[Result]:
    title, python = "speed-up over lm-polygraph", os.environ.get("LIMEN_POLYGRAPH_PYTHON")
    if not python:
        yield _result(title, None, "≥", 3, "not run: LIMEN_POLYGRAPH_PYTHON is not set")
        return
    prompts = four_shot_prompts(PROMPTS)
    request = {"prompts": prompts, "new_tokens": NEW_TOKENS, "batch_sizes": BATCH_SIZES, "rounds": ROUNDS}
    theirs = _ask(python, "extraction_polygraph", {"model": name, **request})
    ours = partial(extract_to_empty_cache, name, prompts, max_new_tokens=NEW_TOKENS)
    frame = ours()
    np.testing.assert_array_equal(frame.token_id, np.concatenate(theirs["tokens"]))
    raw = frame.position >= 2  # it bans the end token at the first two steps, which changes their entropy
    np.testing.assert_allclose(frame.entropy[raw], np.array(theirs["entropy"])[raw], atol=plain.TOLERANCE)
    own = median(seconds(ours)[0] for _ in range(ROUNDS))
    detail = (
        f"LIMEN {own:.2f} s, lm-polygraph {theirs['version']} {theirs['seconds']:.2f} s for mean "
        f"token entropy and hidden states at batch size {theirs['batch_size']}, the best of {BATCH_SIZES}"
    )
    yield _result(title, theirs["seconds"] / own, "≥", 3, detail)


def _scoring(name: str, model: Any, tokenizer: Any) -> Iterator[Result]:
    texts = passages(PASSAGES, PASSAGE_WORDS)
    ours = partial(extract_to_empty_cache, name, [""] * len(texts), responses=texts)
    normed = ours(location="normed")
    plain.check_equal(normed[normed.prompt_index < 2], plain.score(model, tokenizer, [""] * 2, texts[:2]))
    operations = plain.forward_operations(model, normed.groupby("prompt_index").size())
    rounds = [(operations / seconds(ours)[0], plain.matrix_multiply_rate()) for _ in range(ROUNDS)]
    own, peak = np.median(rounds, axis=0) / 1e9
    detail = (
        f"{len(normed)} tokens of running text at {len(normed) * own * 1e9 / operations:.0f} a second: "
        f"{own:.0f} GFLOP/s, and {peak:.0f} GFLOP/s for square float32 matrices"
    )
    yield _result("share of the matrix-multiply rate in scoring", own / peak, "≥", 0.7, detail)


def _multiple_choice(_name: str, model: Any, tokenizer: Any) -> Iterator[Result]:
    options = [" The river Nile", " Buenos Aires", " About nine million", " South America"]
    questions = [f"{text}\nAnswer:" for text in passages(8, 40)]
    prompts, responses = [q for q in questions for _ in options], options * len(questions)
    read: list[int] = []
    with model.get_input_embeddings().register_forward_hook(lambda _, ids, __: read.append(ids[0].numel())):
        extraction = limen.extract(
            model, prompts, responses=responses, tokenizer=tokenizer, location="normed"
        )
    frame, rows = extraction.to_frame(), extraction.trajectories
    plain.check_equal(
        frame[frame.prompt_index < 4], plain.score(model, tokenizer, prompts[:4], responses[:4])
    )
    own = sum(read) - (rows.lengths - 1).sum()
    once = rows.prompt_tokens[:: len(options)].sum()
    detail = (
        f"{own} question tokens read, of {once} in {len(questions)} questions with {len(options)} options"
    )
    yield _result("forward passes per multiple-choice question", own / once, "≤", 1, detail)


def _cache_size(name: str, _model: Any, _tokenizer: Any) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        rows = limen.extract(name, four_shot_prompts(8), max_new_tokens=20, cache_dir=folder).trajectories
        stored = sum(summary["bytes"] for summary in cache_summary(folder))
    full = len(rows.paths) * (rows.model.layers + 1) * rows.model.width * 4
    detail = (
        f"{stored / len(rows.paths):.0f} bytes a token, for responses of {rows.lengths.mean():.0f} tokens"
    )
    yield _result("float32 states over cache size", full / stored, "≥", 25, detail)


def _scaling(name: str, _model: Any, _tokenizer: Any) -> Iterator[Result]:
    request = {"model": name, "passages": PASSAGES, "words": PASSAGE_WORDS, "rounds": ROUNDS}
    loaded, small, large = _ask(sys.executable, "extraction_scaling", request)
    detail = " and ".join(f"{size['seconds']:.1f} s for {size['tokens']} tokens" for size in (small, large))
    yield _result("time for ten times the prompts", large["seconds"] / small["seconds"], "≤", 11, detail)
    peaks = [round(size["peak"] / 1e6) for size in (small, large, loaded)]
    detail = "peak resident memory {} MB and {} MB; {} MB after loading and one passage".format(*peaks)
    yield _result("peak memory for ten times the prompts", large["peak"] / small["peak"], "≤", 1.3, detail)


def _gpu_overhead() -> Result:
    title = "GPU overhead over a bare forward pass"
    if not torch.cuda.is_available():
        return _result(title, None, "≤", 0.1, "not run: there is no CUDA device")
    return _result(title, plain.overhead_on("cuda", ROUNDS), "≤", 0.1, torch.cuda.get_device_name())


def _ask(python: str, module: str, request: dict[str, Any]) -> Any:
    """Run a benchmark module in a process of its own. The last line that it prints is its answer."""
    command = [python, "-m", f"benchmarks.{module}", json.dumps(request)]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{module} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])

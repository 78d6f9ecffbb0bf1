"""How extraction's work, storage and memory grow: `python -m benchmarks extraction`."""

import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import transformers

import limen
from benchmarks import extraction_baselines as plain
from benchmarks.extraction_workloads import MODELS, ask, four_shot_prompts, passages
from limen.extraction import cache_summary

ROUNDS = 3
PASSAGES, PASSAGE_WORDS = 14, 130  # about one default token budget
Result = dict[str, Any]


def run() -> Iterator[Result]:
    """One result per target."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for name in MODELS:
        model, tokenizer = plain.load(name)
        for measure in (_multiple_choice, _cache_size, _scaling):
            for result in measure(name, model, tokenizer):
                yield {**result, "name": f"{name.split('/')[-1]}: {result['name']}"}


def _result(name: str, measured: float, bound: str, target: float, detail: str) -> Result:
    met = bool(measured >= target if bound == "≥" else measured <= target)
    measured = round(float(measured), 3)
    return {"name": name, "measured": measured, "target": f"{bound} {target}", "met": met, "detail": detail}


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
    loaded, small, large = ask(sys.executable, "extraction_scaling", request)
    detail = " and ".join(f"{size['seconds']:.1f} s for {size['tokens']} tokens" for size in (small, large))
    yield _result("time for ten times the prompts", large["seconds"] / small["seconds"], "≤", 11, detail)
    peaks = [round(size["peak"] / 1e6) for size in (small, large, loaded)]
    detail = "peak resident memory {} MB and {} MB; {} MB after loading and one passage".format(*peaks)
    yield _result("peak memory for ten times the prompts", large["peak"] / small["peak"], "≤", 1.3, detail)

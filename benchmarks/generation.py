"""What a stop string adds to the time of long responses, on a tiny model."""

import time
from collections import Counter
from statistics import median
from typing import Any

import limen
from tests.tiny_models import tiny_model

LONG_RESPONSE, ROUNDS = 2000, 3


def timed(model: Any, prompts: list[str], **options: Any) -> tuple[float, list[list[int]]]:
    """CPU seconds, and the responses' tokens."""
    start = time.process_time()
    rows = limen.extract(model, prompts, **options).trajectories
    took = time.process_time() - start
    return took, [rows.token_id[rows.prompt_index == index].tolist() for index in range(len(prompts))]


def stop_string() -> None:
    """It ends in the responses' commonest letter, so that it is often looked for, and it is never found."""
    model, tokenizer = tiny_model("llama", max_position_embeddings=2 * LONG_RESPONSE, eos_token_id=None)
    tokenizer.eos_token = None
    prompts, options = list("abcd"), {"tokenizer": tokenizer, "max_new_tokens": LONG_RESPONSE}
    written = "".join(tokenizer.batch_decode(timed(model, prompts, **options)[1]))
    ending = "Question:" + Counter(filter(str.isalpha, written)).most_common(1)[0][0]
    ratios = []
    for _ in range(ROUNDS):
        (plain, expected), (stopped, found) = (
            timed(model, prompts, stop=stop, **options) for stop in ((), ending)
        )
        if found != expected or min(map(len, found)) < LONG_RESPONSE:
            raise RuntimeError("The responses ended early.")
        ratios.append(stopped / plain - 1)
    print(f"A stop string at {LONG_RESPONSE:,} tokens: {median(ratios):+.1%}")


if __name__ == "__main__":
    stop_string()

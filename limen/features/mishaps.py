"""Responses whose outcome or signals say more of the study's settings than of the model."""

from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np

from limen.features.counts import Mishaps
from limen.features.outcomes import Graded
from limen.records import HUGE_STATE_RATIO, Array, Family, Item, Trajectories

_HALF_PRECISION: dict[str, Any] = {"rtol": 0.05, "atol": 0.25}  # harnesses mostly run in bfloat16
_WARNINGS = {
    "empty_responses": "{count:,} of {responses:,} responses are empty, and are graded as they are. A model "
    "that opens with a line break meets the default `stop` at once: add `shots`, or set another `stop`.",
    "unfinished_reasoning": "{count:,} of {responses:,} responses end inside their reasoning, so they give "
    "no answer. Raise max_new_tokens, set another `stop`, or turn reasoning off in `chat_template_kwargs`.",
    "cut_off_answers": "{count:,} of {responses:,} responses were cut off by max_new_tokens and graded "
    "wrong, though they might have gone on to a right answer. Raise max_new_tokens.",
    "huge_states": f"{{count:,}} of {{tokens:,}} tokens have a state over {HUGE_STATE_RATIO} times the usual "
    "size at its layer, which can dominate a mean. Check that no result rests on them.",
    "unlike_the_log": "{count:,} of {responses:,} responses have another likelihood than in their log, so "
    "these may not be the states that gave them. Check the model, its dtype, its chat template and "
    "`truncate`. Text that was sampled can also be split into other tokens when it is read again.",
}


def count_mishaps(family: Family, run: Trajectories, graded: Graded, tokens: Array) -> Mishaps:
    """`tokens` are the rows that are analysed."""
    counts = dict.fromkeys(_WARNINGS, 0) | {"huge_states": int(run.is_huge[tokens].sum())}
    for index, item in enumerate(family.items if family.grade else ()):
        text, answer = run.texts[index].strip(), run.answers[index].strip()
        if not answer:
            counts["unfinished_reasoning" if text else "empty_responses"] += 1
        elif run.hit_token_limit[index] and not graded.columns["correct"][index]:
            counts["cut_off_answers"] += family.reads_to_end or _begins_an_answer(answer, item)
    counts["unlike_the_log"] = _count_unlike_the_log(family, run)
    return cast(Mishaps, counts)


def _count_unlike_the_log(family: Family, run: Trajectories) -> int:
    logged = np.array([item.logged and item.logged.log_probability for item in family.items], dtype=float)
    if np.isnan(logged).all():
        return 0
    found = np.add.reduceat(run.baselines["log_probability"], run.offsets[:-1])
    return int((~np.isnan(logged) & ~np.isclose(found, logged, **_HALF_PRECISION)).sum())


def _begins_an_answer(response: str, item: Item) -> bool:
    begun = response.rstrip("\ufffd").casefold()  # the limit can fall inside a character
    return bool(begun) and any(answer.casefold().startswith(begun) for answer in item.answers)


def mishap_warnings(cell: Mapping[str, Any]) -> Iterator[str]:
    """From a cell's record in the results."""
    for key, warning in _WARNINGS.items():
        if cell.get(key):
            text = warning.format(count=cell[key], responses=cell["responses"], tokens=cell["tokens"])
            yield f"{cell['name']}: {text}"

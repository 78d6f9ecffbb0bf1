"""Accepted answers that a model has no room to write."""

from limen.extraction import count_tokens
from limen.records import TOKEN_LIMITS
from limen.study.design.cells import Cell

_WRITTEN_OUT = ("exact", "prefix", "contains", "numeric", "math")  # graders whose answers are no patterns


def too_long_answers(cell: Cell) -> str | None:
    """A warning, if for some items even the shortest accepted answer exceeds `max_new_tokens`."""
    family, limit = cell.family, cell.job.decoding.max_new_tokens or TOKEN_LIMITS[-1]
    if family.grading not in _WRITTEN_OUT:
        return None
    # No token is shorter than a byte, so most families need no tokenizer.
    doubtful = [item for item in family.items if min(len(each.encode()) for each in item.answers) >= limit]
    if not doubtful:
        return None
    texts = sorted({gap + answer for item in doubtful for answer in item.answers for gap in ("", " ")})
    counts = count_tokens(cell.model.source, texts, **cell.model.options)
    length = dict(zip(texts, counts or [len(text.split()) for text in texts], strict=True))
    needed = [min(length[gap + each] for each in item.answers for gap in ("", " ")) for item in doubtful]
    if max(needed) <= limit:
        return None
    return (
        f"{cell.model.name} / {family.name}: for {sum(count > limit for count in needed):,} of "
        f"{len(family.items):,} items every accepted answer is longer than max_new_tokens, {limit}, so no "
        f"response can give it whole. Raise max_new_tokens to {max(needed)} or more."
    )

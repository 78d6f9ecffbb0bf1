"""What one cell's table left out, cut short or could not compute."""

from typing import NotRequired

from typing_extensions import TypedDict


class CellCounts(TypedDict):
    responses: int
    tokens: int
    first_tokens_left_out: int
    truncated_prompts: int
    hit_token_limit: int
    uncontrolled_answer_share: NotRequired[float]
    non_finite: dict[str, int]  # by metric

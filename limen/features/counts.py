"""What one cell's table left out, cut short or could not compute."""

from typing_extensions import TypedDict


class Mishaps(TypedDict, total=False):
    """The first release counted none of these."""

    empty_responses: int
    unfinished_reasoning: int
    cut_off_answers: int
    huge_states: int
    unlike_the_log: int


class CellCounts(Mishaps):
    responses: int
    tokens: int
    first_tokens_left_out: int
    truncated_prompts: int
    hit_token_limit: int
    non_finite: dict[str, int]  # by metric

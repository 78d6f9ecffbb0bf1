"""What one cell's table left out, cut short or could not compute."""

from typing_extensions import TypedDict


class Diagnostics(TypedDict, total=False):
    """The first release counted none of these."""

    empty_responses: int
    unfinished_reasoning: int
    cut_off_answers: int
    left_out: int  # of the cell's responses, for those three reasons
    counted_as_wrong: int
    huge_states: int
    unlike_the_log: int


class CellCounts(Diagnostics):
    responses: int
    tokens: int
    first_tokens_left_out: int
    truncated_prompts: int
    hit_token_limit: int
    non_finite: dict[str, int]  # by metric

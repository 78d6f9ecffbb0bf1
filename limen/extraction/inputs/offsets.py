"""Where each token stands in its response's text.

Generated tokens need not be those that their text would be split into, so this decodes the tokens that ran
rather than encoding the text again. It also serves cache entries of any age.
"""

from collections.abc import Callable, Sequence
from difflib import SequenceMatcher
from typing import Any

import numpy as np

from limen.extraction.inputs.sequences import REPLACEMENT_CHARACTER, shared_length
from limen.extraction.keep import Decode
from limen.records import Array, Trajectories

TokenLocator = Callable[[Trajectories], tuple[list[str], Array]]
_LONGEST_WAIT = 32  # tokens, after which unreadable text is taken to be just that


def locate_tokens(
    load_tokenizer: Callable[[], Any], given: Sequence[str | None], run: Trajectories
) -> tuple[list[str], Array]:
    """Each row's text, and [rows, 2] offsets into its response, which is `given` unless it was generated."""
    tokenizer = load_tokenizer()

    def decode(tokens: Sequence[int]) -> str:
        return tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False)

    pieces: list[str] = []
    offsets = [np.zeros((0, 2), np.int64)]
    for index, (start, end) in enumerate(zip(run.offsets, run.offsets[1:], strict=False)):
        decoded, places = _decoded(run.token_id[start:end].tolist(), int(run.input_token_id[start]), decode)
        pieces += [decoded[first:last] for first, last in places]
        # A given text may have taken in the end of its prompt, and a generated one runs on past its stop.
        ends_alike = given[index] is not None and given[index] == run.texts[index]
        offsets.append(_within(given[index] or run.texts[index], decoded, np.array(places), ends_alike))
    return pieces, np.concatenate(offsets)


def step_ends(
    text: str, ends: Sequence[int], tokens: Sequence[int], before: int, decode: Decode
) -> list[int]:
    """From characters of a response to counts of its tokens. A token is in the step where its text begins."""
    decoded, places = _decoded(list(tokens), before, decode)
    visible = [
        (end - len(decoded[start:end].lstrip()) if decoded[start:end].strip() else start, end)
        for start, end in places
    ]
    starts = np.maximum.accumulate(_within(text, decoded, np.array(visible), True)[:, 0])
    return [*np.searchsorted(starts, ends[:-1]).tolist(), len(tokens)]


def _decoded(tokens: list[int], before: int, decode: Decode) -> tuple[str, list[tuple[int, int]]]:
    """The tokens' text, and each one's place in it. Tokens that share a character each get all of it."""
    text, places, done = "", [], 0
    # Decoded without the token before them, tokens lose a leading space in some tokenizers.
    context = [] if REPLACEMENT_CHARACTER in decode([before]) else [before]
    while done < len(tokens):
        skipped, stages = len(decode(context)), []
        for end in range(done + 1, min(done + _LONGEST_WAIT, len(tokens)) + 1):
            stages.append(decode([*context, *tokens[done:end]])[skipped:])
            if not stages[-1].endswith(REPLACEMENT_CHARACTER):
                break
        piece, start = stages[-1], 0
        for stage in stages:
            whole = max(shared_length(stage, piece), start)
            places.append((len(text) + start, len(text) + min(whole + (stage != piece[:whole]), len(piece))))
            start = whole
        text, context, done = text + piece, tokens[done:end], end
    return text, places


def _within(text: str, decoded: str, places: Array, ends_alike: bool) -> Array:
    """Places in `decoded` as places in `text`, from which a tokenizer may have changed or dropped some."""
    if ends_alike:
        tail = shared_length(text[::-1], decoded[::-1])
        head = shared_length(text[: len(text) - tail], decoded[: len(decoded) - tail])
    else:
        head = shared_length(text, decoded)
        tail = shared_length(text[head:][::-1], decoded[head:][::-1])
    middles = decoded[head : len(decoded) - tail], text[head : len(text) - tail]
    # By character of `decoded`, and one more for its end.
    starts = np.arange(len(decoded) + 1)
    starts[len(decoded) - tail :] += len(text) - len(decoded)
    ends = starts + 1
    for change, first, last, start, end in SequenceMatcher(None, *middles, autojunk=False).get_opcodes():
        own, step = slice(head + first, head + last), np.arange(last - first)
        is_parallel = change == "equal" or last - first == end - start
        starts[own] = head + start + step * is_parallel
        ends[own] = starts[own] + 1 if is_parallel else head + end
    opening = starts[places[:, 0]]
    return np.stack([opening, np.where(places[:, 1] > places[:, 0], ends[places[:, 1] - 1], opening)], axis=1)

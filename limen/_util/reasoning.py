"""Tell a response's reasoning from its answer, by the marks that models write around reasoning."""

import re
from collections.abc import Iterable

_CLOSING_MARKS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<reasoning>": "</reasoning>",
    "<scratchpad>": "</scratchpad>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|channel>thought": "<channel|>",
    # gpt-oss writes in channels, and all that comes before the final one is reasoning.
    "<|channel|>analysis": "<|channel|>final<|message|>",
    "<|channel|>commentary": "<|channel|>final<|message|>",
}
# Decoded without its special tokens, gpt-oss leaves only the names of its channels.
_BARE_OPENING = r"(?-i:\A\s*analysis(?=[A-Z][a-z]*[ ,:'’]+[A-Za-z\"“]))"
_BARE_CLOSING = "(?-i:assistantfinal)"
_OPENING = re.compile("|".join([*map(re.escape, _CLOSING_MARKS), _BARE_OPENING]), re.IGNORECASE)
_CLOSING = re.compile(
    "(?:" + "|".join([*map(re.escape, _CLOSING_MARKS.values()), _BARE_CLOSING]) + r")\s*", re.IGNORECASE
)
_ANALYSIS, _FINAL = "<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"


def reasoning_spans(text: str, opened: bool = False) -> list[tuple[int, int]]:
    """Where `text` reasons, with the marks and the white space after them. An unclosed block runs to the end.

    `opened` says that the prompt wrote an opening mark. A closing mark that has none shows the same.
    """
    spans: list[tuple[int, int]] = []
    position = 0
    while True:
        opening, closing = _OPENING.search(text, position), _CLOSING.search(text, position)
        closes_first = closing is not None and (opening is None or closing.start() < opening.start())
        if closes_first or (opened and not spans):
            start = position
        elif opening is None:
            return spans
        else:
            start = opening.start() if text[position : opening.start()].strip() else position
        position = closing.end() if closing else len(text)
        spans.append((start, position))


def answer_of(text: str, opened: bool = False) -> str:
    """`text` without its reasoning. Text that has none is returned as it is."""
    for start, end in reversed(reasoning_spans(text, opened)):
        text = text[:start] + text[end:]
    return text


def first_stop(text: str, stops: Iterable[str], opened: bool = False, after_text: bool = False) -> int | None:
    """Where the first stop string begins in the answer. One that holds a mark counts in reasoning too.

    With `after_text`, one that only white space precedes is passed over.
    """
    spans = reasoning_spans(text, opened)
    places = (
        found.start()
        for stop in stops
        for found in re.finditer(f"(?={re.escape(stop)})", text)
        if reasoning_spans(stop) or not any(start <= found.start() < end for start, end in spans)
        if not after_text or answer_of(text[: found.start()], opened).strip()
    )
    return min(places, default=None)


def opens_reasoning(prompt: str) -> bool:
    """Whether `prompt` ends with an opening mark, so that what follows is reasoning."""
    return prompt.rstrip().removesuffix("<|message|>").endswith(tuple(_CLOSING_MARKS))


def ends_in_reasoning(text: str) -> bool:
    """Whether the last block that `text` opens is still open."""
    openings = list(_OPENING.finditer(text))
    return bool(openings) and _CLOSING.search(text, openings[-1].end()) is None


def starts_with_reasoning(text: str) -> bool:
    return _OPENING.match(text.lstrip()) is not None


def with_channel_marks(prompt: str, response: str) -> str:
    """The response with the special tokens that it has lost, where `prompt` is one of gpt-oss."""
    bare = re.fullmatch(r"\s*analysis(.*)assistantfinal(.*)", response, re.DOTALL)
    if bare and prompt.endswith("<|start|>assistant"):
        return _ANALYSIS + bare[1] + _FINAL + bare[2]
    return response


def reasoning_marks(known: str) -> tuple[str, str]:
    """What opens and closes reasoning for a model whose template and special tokens are in `known`."""
    if "<|channel|>" in known:
        return _ANALYSIS, _FINAL
    return next((pair for pair in _CLOSING_MARKS.items() if pair[1] in known), ("<think>", "</think>"))


def without_empty_reasoning(prompt: str) -> str:
    """`prompt` without the marks that a chat template ends it with, to open or to skip the reasoning."""
    marks = (*_CLOSING_MARKS.values(), *_CLOSING_MARKS)
    while mark := next((mark for mark in marks if prompt.rstrip().endswith(mark)), None):
        prompt = prompt.rstrip().removesuffix(mark)
    return prompt

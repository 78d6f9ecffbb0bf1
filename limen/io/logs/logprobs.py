"""The log-probabilities that an API lists for a response's tokens, and the confidence that they determine."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from limen.errors import DataError
from limen.records import Array
from limen.signals.top_k import PLACEHOLDER, top_k_baselines, without_placeholders

Record = Mapping[str, Any]  # an object of a log, as JSON gives it
_ROUNDING = 0.02  # in half precision


@dataclass(frozen=True, eq=False)
class Logprobs:
    """Of one response. NaN stands for a placeholder."""

    own: Array  # [tokens]
    top: Array  # [tokens, 2] the two largest that are listed
    ranks: int  # how many of the likeliest tokens its lists can be taken to hold

    @classmethod
    def of_chat(cls, tokens: Sequence[Record]) -> Self | None:
        lists = [[_number(top["logprob"]) for top in each.get("top_logprobs") or ()] for each in tokens]
        # vLLM spends a list's first place on the sampled token, however unlikely that was.
        has_lost_place = any(len(each) == 2 and each[0] < each[1] for each in lists)
        ranks = 1 if has_lost_place else max(map(len, lists), default=0)
        return cls._of([each["logprob"] for each in tokens], lists, ranks)

    @classmethod
    def of_completion(cls, logprobs: Record, asked: int | None) -> Self | None:
        """A list has the `asked` likeliest tokens, and the sampled one if that is not among them."""
        own = logprobs.get("token_logprobs") or ()
        lists = [
            list(map(_number, (each or {}).values()))
            for each in logprobs.get("top_logprobs") or [None] * len(own)
        ]
        return cls._of(own, lists, min(map(len, lists), default=0) if asked is None else asked)

    @classmethod
    def _of(cls, own: Sequence[Any], lists: Sequence[Sequence[float]], ranks: int) -> Self | None:
        if not own:
            return None
        # A placeholder is less likely than every token that has a value.
        ordered = (sorted(one, reverse=True) for one in lists)
        top = [[*one, PLACEHOLDER, PLACEHOLDER][:2] for one, _ in zip(ordered, own, strict=True)]
        own_values, top_values = (without_placeholders(np.array(each, float)) for each in (own, top))
        if (own_values > _ROUNDING).any() or (top_values > _ROUNDING).any():
            raise DataError(
                "The log's `logprobs` are above 0, so they are logits, which determine no probability. Run "
                "it again with log-probabilities: in vLLM, with `--logprobs-mode raw_logprobs`."
            )
        return cls(own_values, top_values, min(ranks, 2))

    @property
    def may_be_own_alone(self) -> bool:
        """Whether each list holds nothing but the sampled token."""
        return bool(np.array_equal(self.top[:, 0], self.own) and np.isnan(self.top[:, 1]).all())


def _number(value: Any) -> float:
    return PLACEHOLDER if value is None or math.isnan(float(value)) else float(value)


def shared_ranks(responses: Sequence[Logprobs]) -> int:
    """A column is given for all responses or none, or which rows lack it would depend on their tokens."""
    ranks = min((each.ranks for each in responses), default=0)
    if ranks == 1 and all(each.may_be_own_alone for each in responses):
        return int(all((each.own >= math.log(0.5)).all() for each in responses))  # then none can be likelier
    return ranks


def confidence_columns(own: Array, top: Array) -> dict[str, float]:
    """Named as a study names them. NaN where any token has a placeholder."""
    baselines = top_k_baselines(top)
    columns = {
        "log_probability_mean": math.fsum(own) / len(own),
        "log_probability_sum": math.fsum(own),
        "log_probability_min": float(own.min()),
    }
    for name in ("top1_probability", "margin"):
        if name in baselines:
            columns[f"{name}_mean"] = math.fsum(baselines[name]) / len(own)
    return columns | {"response_length": len(own)}

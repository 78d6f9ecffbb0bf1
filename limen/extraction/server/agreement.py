"""Whether a server runs the model that LIMEN reads with, from how that model rates what the server wrote."""

import math

import numpy as np

from limen.records import Array, CacheEntry, Decoding
from limen.signals.confidence import BASELINE_NAMES

# A greedy token's shortfall is how far its log-probability lies below the likeliest token's. Rounding gives
# one now and then, at a near tie. All are in nats.
_SHORTFALL_ALLOWED = 0.05  # for each token. GPT-2 in bfloat16 has 0.012, and 0.37 if read by distilgpt2
_LARGEST_SHORTFALL = 3.0  # so that a rare accident, as when rounding picks another expert, is not enough
_SHORTFALL_LIMIT = 8.0
# A sampled token's surprise, less the entropy, is zero on average at temperature 1.
_SURPRISE_ALLOWED = 0.05  # for each token
_SURPRISE_LIMIT = 20.0
_STANDARD_ERRORS = 6


class Agreement:
    """Each method takes in a response, and says what is wrong once the responses so far show it."""

    def __init__(self) -> None:
        self._excess = 0.0
        self._greedy = np.zeros(2, int)  # tokens, and misses, since the excess was last zero
        self._sampled = np.zeros(3)  # tokens, and the sums of their excess surprise and of its square

    def add_greedy(self, entry: CacheEntry, rows: int | None = None) -> str | None:
        """A cumulative sum that restarts at zero, so a long good run does not hide a change of model."""
        shortfalls = (np.log(_column(entry, "top1_probability")) - _column(entry, "log_probability"))[:rows]
        misses = (entry.rows["token_id"] != entry.rows["top1_token_id"])[:rows]
        excess = shortfalls.clip(max=_LARGEST_SHORTFALL).sum() - _SHORTFALL_ALLOWED * len(shortfalls)
        self._excess = max(self._excess + excess, 0.0)
        self._greedy = (self._greedy + np.array([len(misses), misses.sum()])) * (self._excess > 0)
        if self._excess <= _SHORTFALL_LIMIT:
            return None
        return (
            f"runs another model: {self._greedy[1]} of {self._greedy[0]} tokens that it chose greedily are "
            "not this model's choice, by more than rounding explains. Start it with the same revision and "
            "adapter, and without quantisation."
        )

    def add_sample(self, entry: CacheEntry, decoding: Decoding) -> str | None:
        """This tests the sampling. It may pass another model, whose text a calibrated one finds ordinary."""
        excess = -_column(entry, "log_probability") - _column(entry, "entropy")
        self._sampled += len(excess), excess.sum(), excess @ excess
        count, total, squares = self._sampled
        limit = _SURPRISE_LIMIT + _SURPRISE_ALLOWED * count + _STANDARD_ERRORS * math.sqrt(squares)
        may_be_likelier = decoding.temperature < 1 or decoding.top_k or decoding.top_p
        if (total > limit and decoding.temperature <= 1) or (total < -limit and not may_be_likelier):
            return (
                "ignores the sampling settings or runs another model: its samples are "
                f"{abs(total) / count:.2f} nats a token {'less' if total > 0 else 'more'} likely than this "
                "model's own. Check how it was started."
            )
        return None


def _column(entry: CacheEntry, name: str) -> Array:
    return entry.rows["baselines"][:, BASELINE_NAMES.index(name)].astype(np.float64)

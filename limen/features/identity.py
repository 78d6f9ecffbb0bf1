"""Controls for which token, or which answer, a row is about."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

_OTHER = "(other)"
# A rarer level cannot be learned in training folds; it would only cost power.
_FEWEST_ROWS = 10


def with_identity_controls(table: pd.DataFrame, levels: int) -> pd.DataFrame:
    """Add the input token's log frequency, and pool all but the commonest tokens and answers."""
    tokens = table["input_token"]
    columns = {"input_token_frequency": np.log(tokens.map(tokens.value_counts()).astype(float))}
    for name in ("input_token", "emitted_answer"):
        if name in table:
            counts = table[name].value_counts().sort_index().sort_values(ascending=False, kind="stable")
            common = counts[counts >= _FEWEST_ROWS].index[:levels]
            columns[name] = table[name].where(table[name].isin(common), _OTHER)
    return table.assign(**columns)


def recurring_share(responses: Sequence[str]) -> float:
    """The share of responses that are common enough for a metric to gain by recognising them."""
    counts = Counter(response.strip().casefold() for response in responses)
    return sum(count for count in counts.values() if count >= _FEWEST_ROWS) / len(responses)


def without_answer_text(table: pd.DataFrame) -> pd.DataFrame:
    """Number the emitted answers, since the evaluation's notes quote a control's levels."""
    if "emitted_answer" not in table:
        return table
    codes = pd.factorize(table["emitted_answer"], sort=True)[0]
    return table.assign(emitted_answer=[f"answer {code + 1:03}" for code in codes])

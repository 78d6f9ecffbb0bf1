"""Controls for which token, or which answer, a row is about."""

import numpy as np
import pandas as pd

from limen.storage import digest

_LONGEST_NAME = 40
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


def answer_name(text: str) -> str:
    """The same for texts that differ only in case and spacing. A long one is cut, and ends in its hash."""
    name = " ".join(text.casefold().split()) or "(none)"
    return name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}… {digest(name)[:12]}"


def without_answer_text(table: pd.DataFrame) -> pd.DataFrame:
    """Number the emitted answers, since the evaluation's notes quote a control's levels."""
    if "emitted_answer" not in table:
        return table
    codes = pd.factorize(table["emitted_answer"], sort=True)[0]
    return table.assign(emitted_answer=[f"answer {code + 1:03}" for code in codes])

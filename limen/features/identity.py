"""Controls for which token, or which answer, a row is about."""

import numpy as np
import pandas as pd

from limen.prompts.graders import NO_ANSWER
from limen.storage import digest

_LONGEST_NAME = 40
UNSHARED = "(unshared)"
_POOLED_COLUMNS = {"input_token": "an input token", "emitted_answer": "an answer"}


def with_identity_controls(table: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, list[str]]]:
    """Add the input token's log frequency, and pool levels as `_unshared` says. Each control gets notes."""
    tokens = table["input_token"]
    columns = {"input_token_frequency": np.log(tokens.map(tokens.value_counts()).astype(float))}
    notes, sizes = {}, table["family"].value_counts()
    for name, what in _POOLED_COLUMNS.items():
        if name in table:
            pooled = _unshared(table, name)
            columns[name] = table[name].mask(pooled, UNSHARED)
            notes[name] = [
                f"In {family}, {count:,} of {sizes[family]:,} rows have {what} that no other cluster has. "
                f"The control {name} counts those as one level."
                for family, count in table["family"][pooled].value_counts().items()
            ]
    return table.assign(**columns), notes


def _unshared(table: pd.DataFrame, name: str) -> pd.Series:
    """Rows whose level occurs in one cluster only, in families where most rows are such.

    The test compares rows within a level, so on free text it would otherwise have nothing to compare.
    """
    alone = table.groupby(name)["cluster"].transform("nunique") == 1
    return alone & (alone.groupby(table["family"]).transform("mean") > 0.5)


def answer_name(text: str) -> str:
    """The same for texts that differ only in case and spacing. A long one is cut, and ends in its hash."""
    name = " ".join(text.casefold().split()) or NO_ANSWER
    return name if len(name) <= _LONGEST_NAME else f"{name[:_LONGEST_NAME]}… {digest(name)[:12]}"

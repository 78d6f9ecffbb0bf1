"""From a signal's values to table rows: a row per response, or per token for running text."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from limen.errors import DataError
from limen.features.columns import Level, summaries_of
from limen.features.settings import FeatureSettings
from limen.features.summaries import summarise
from limen.records import Array, Trajectories
from limen.signals import Signal
from limen.signals.trace import response_means

_ADVICE = {
    "reasoning": "Choose a model that reasons, turn its reasoning on, or leave span out.",
    "answer": "Raise max_new_tokens, so that the reasoning can end.",
}


class Layout:
    """Which tokens and responses of a run are analysed, and which table row each belongs to."""

    def __init__(self, run: Trajectories, responses: Array, level: Level, settings: FeatureSettings) -> None:
        self.settings = settings
        self.by_token = level == "token"
        self.responses = responses  # by item, the one that stands for it
        self._offsets = run.offsets
        is_within = run.is_within(settings.span)
        self.is_covered = np.isin(run.prompt_index, responses) & is_within  # by token, sinks included
        self._is_kept = self.is_covered & (~(run.is_sink | run.is_huge) | settings.include_first_token)
        self.span_lengths = np.add.reduceat(is_within, run.offsets[:-1])[responses]  # by item
        if not self.span_lengths.any():
            raise DataError(
                f"features.span is {settings.span!r}, and no response of {run.model.name} has any. "
                + _ADVICE[settings.span]
            )
        self.tokens = np.flatnonzero(self._is_kept)
        self.token_item = np.searchsorted(responses, run.prompt_index[self.tokens])
        self.row_item = self.token_item if self.by_token else np.arange(len(responses))

    def analysed(self, signal: Signal, values: Array) -> Array:
        """One metric's values for the analysed tokens or, above token level, for each item."""
        if signal.level == "item":
            return values
        return values[self.tokens if signal.level == "token" else self.responses]

    def columns(self, signal: Signal, values: Mapping[str, Array]) -> dict[str, Array]:
        columns: dict[str, Array] = {}
        for metric in signal.metrics:
            analysed = self.analysed(signal, values[metric.name])
            if signal.level == "token":
                columns |= self.of_tokens(metric.name, analysed, summaries_of(metric, self.settings))
            else:
                columns[metric.name] = analysed[self.row_item]
        return columns

    def of_tokens(self, name: str, analysed: Array, summaries: Sequence[str]) -> dict[str, Array]:
        if self.by_token:
            return {name: analysed.astype(np.float64)}
        by_summary = summarise(analysed, self.token_item, len(self.responses), summaries)
        return {f"{name}_{summary}": values for summary, values in by_summary.items()}

    def vectors(self, values: Array) -> list[Array]:
        """A vector for each table row, from one for each token of the run."""
        if self.by_token:
            return list(values[self.tokens].astype(np.float32))
        return list(response_means(values, self._offsets, self._is_kept)[self.responses].astype(np.float32))

    def inputs(self, signal: Signal, values: Array) -> list[Any]:
        """What a fitted signal reads, for each table row. Of a response's tokens, the last one counts."""
        if signal.level != "token":
            chosen = list(self.analysed(signal, values)[self.row_item])
        else:
            tokens = self.tokens
            if not self.by_token:
                tokens = np.full(len(self.responses), -1)
                np.maximum.at(tokens, self.token_item, self.tokens)
            chosen = [values[token] if token >= 0 else None for token in tokens]
        if signal.fitted == "text":
            return chosen
        return [None if each is None else list(np.atleast_2d(each).astype(np.float32)) for each in chosen]

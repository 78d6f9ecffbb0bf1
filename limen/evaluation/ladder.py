"""From the apparent gain to what is left, as controls and baselines join the predictor in turn."""

from collections.abc import Mapping, Sequence
from typing import Any

from limen.errors import ConfigError
from limen.evaluation.contest import Contest
from limen.evaluation.predictors import BASELINE, FULL
from limen.evaluation.scores import auroc, r2
from limen.evaluation.trial import Trial

ALONE, CONTROLS, CONFIDENCE, IDENTITY = "alone", "controls", "confidence", "identity"


class Ladder:
    def __init__(self, trial: Trial, identity: Sequence[str], stronger: Mapping[str, Sequence[str]]) -> None:
        if taken := {ALONE, CONTROLS, CONFIDENCE, IDENTITY}.intersection(stronger):
            raise ConfigError(f"{taken.pop()!r} names one of the ladder's own steps. Rename that baseline.")
        self._trial, data = trial, trial.data
        self._identity = [name for name in identity if name in data.controls]
        self._stronger = {
            group: used
            for group, names in stronger.items()
            if (used := [n for n in names if n in data.baselines])
        }
        self._beyond = [name for names in self._stronger.values() for name in names]
        self._contests = {frozenset[str](): trial.contest}

    def _without(self, *names: str) -> Contest:
        data, key = self._trial.data, frozenset(names)
        if key not in self._contests:
            self._contests[key] = Contest(data, data.given.without(names), self._trial.splits)
        return self._contests[key]

    def _quality(self, contest: Contest, predictor: str) -> dict[str, float]:
        trial, repeats = self._trial, contest.predictions[predictor]
        if trial.data.binary:
            return {"auroc": auroc(trial.scored.outcome, repeats, trial.splits.places)}
        return {"r2": r2(trial.scored.outcome, repeats.mean(axis=0))}

    def steps(self) -> list[dict[str, Any]]:
        """The held-out gain over nothing, and over all that has joined by each step."""
        data, bootstrap = self._trial.data, self._trial.bootstrap
        joining = {
            CONTROLS: [name for name in data.controls if name not in self._identity],
            CONFIDENCE: [name for name in data.baselines if name not in self._beyond],
            IDENTITY: self._identity,
            **self._stronger,
        }
        absent, steps = {*data.controls, *data.baselines}, []
        for name, columns in {ALONE: [], **{name: each for name, each in joining.items() if each}}.items():
            absent -= set(columns)
            contest = self._without(*absent)
            before, after = contest.losses[BASELINE], contest.losses[FULL]
            steps.append(
                {
                    "name": name,
                    "columns": list(columns),
                    **bootstrap.gain(before, after),
                    "relative_gain": contest.relative_gain,
                    "relative_interval": bootstrap.relative_interval(before, after),
                    **{side: self._quality(contest, side) for side in (BASELINE, FULL)},
                }
            )
        return steps

    def rungs(self) -> list[dict[str, Any]]:
        """Four predictors, from weakest to strongest."""
        top, bottom = self._trial.contest, self._without(*self._trial.data.baselines)
        predictors = {
            "controls": (bottom, BASELINE),
            "controls+candidates": (bottom, FULL),
            "controls+baselines": (top, BASELINE),
            "all": (top, FULL),
        }
        return [
            {"name": name, "loss": float(contest.losses[side].mean()), **self._quality(contest, side)}
            for name, (contest, side) in predictors.items()
        ]

    def explained(self) -> dict[str, float | None]:
        """The shares of the gain over controls that confidence, and then identity, take away."""
        bootstrap, identity = self._trial.bootstrap, self._identity
        bare = self._without(*self._trial.data.baselines, *identity)
        confident, final = self._without(*identity, *self._beyond).gain, self._without(*self._beyond).gain
        real = bootstrap.interval(bootstrap.means(bare.gains))[0] > 0  # a share of noise would mean nothing
        return {
            "apparent_gain": bare.gain,
            "after_baselines": confident,
            "after_identity": final if identity else None,
            "share_confidence": 1 - max(confident, 0) / bare.gain if real else None,
            "share_identity": (max(confident, 0) - max(final, 0)) / bare.gain if real and identity else None,
        }

"""Error rates on real features: `python -m benchmarks.plasmode TABLE_OR_RUN ...`.

A plasmode keeps a real table's baselines, controls, clusters and candidates, and draws its binary outcome
again from a known truth. The truth is a fit by trees, never LIMEN's own baseline, plus effects of the finest
category and of the cluster. An effect is planted in what the covariates leave of one candidate.

Give the folder of a run, or a Parquet table beside a JSON file of the same name with the keywords `outcome`,
`baselines`, `candidates`, `controls` and `cluster`.
"""

import argparse
import json
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import entr, expit, logit, ndtri, rel_entr
from sklearn.ensemble import (
    ExtraTreesRegressor,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.preprocessing import PolynomialFeatures, SplineTransformer, scale
from threadpoolctl import threadpool_limits

from benchmarks.worlds.runs import events_of, summary_of
from benchmarks.worlds.table import Sample
from limen._util.terminal import print_table
from limen.calibration import run_all
from limen.evaluation import Options
from limen.records import Array

ROLES = ("outcome", "baselines", "candidates", "controls", "cluster")
MIN_GAIN, LEVEL_SD, COMMON_LEVELS = 0.025, 0.7, 12
TREES = {"max_iter": 60, "learning_rate": 0.08, "max_leaf_nodes": 8, "max_bins": 63, "early_stopping": False}
NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(5)


@dataclass(frozen=True)
class Scenario:
    """Runs take the truths, and then the shapes, in turn."""

    gain: float
    truths: tuple[str, ...] = ("boosting", "forest")
    shapes: tuple[str, ...] = ("line",)


SCENARIOS = {
    "null": Scenario(0),
    "confounded": Scenario(0, ("nuisance", "level")),
    "effect": Scenario(MIN_GAIN),
    "outside": Scenario(2 * MIN_GAIN, shapes=("product", "wave", "by_level")),
}


@dataclass(frozen=True, eq=False)
class Parts:
    """Of one candidate's normal scores."""

    residual: Array  # what neither the covariates nor the level explain
    offset_sd: Array  # for each level, how uncertain its offset is
    nuisance: Array  # what trees find in the covariates beyond straight lines, at unit variance
    of_level: Array  # the mean of the row's level, at unit variance


def normal_scores(column: pd.Series) -> Array:
    return np.nan_to_num(ndtri(((column.rank() - 0.5) / column.count()).to_numpy(float)))


class Plasmode:
    def __init__(self, table: pd.DataFrame, roles: dict[str, Any]) -> None:
        self.table, self.roles = table.reset_index(drop=True), {role: roles[role] for role in ROLES}
        given = self.table[[*roles["baselines"], *roles["controls"]]]
        given = given.loc[:, given.nunique() > 1]
        numbers = given.select_dtypes("number")
        codes = [pd.factorize(given[name], use_na_sentinel=False)[0] for name in given if name not in numbers]
        self.level = max(codes, key=np.max, default=np.zeros(len(table), int))
        self.cluster = pd.factorize(self.table[np.ravel(roles["cluster"])[0]])[0]
        rows_each = len(table) / (self.cluster.max() + 1)
        self.cluster_sd = 0.0 if rows_each < 1.2 else 1.0 if rows_each < 10 else 0.4

        scores = np.column_stack([normal_scores(numbers[name]) for name in numbers])
        common = [each == code for each in codes for code in np.argsort(-np.bincount(each))[:COMMON_LEVELS]]
        self._inputs = np.column_stack([scores, *common])
        curves = [expand.fit_transform(scores) for expand in (SplineTransformer(4), PolynomialFeatures(2))]
        self._curves = np.column_stack([*curves, *common])
        outcome = self.table[roles["outcome"]].to_numpy(float)
        boosting = HistGradientBoostingClassifier(l2_regularization=1, **TREES)
        forest = ExtraTreesRegressor(60, min_samples_leaf=8, max_features=0.5, random_state=0)
        self.rate = outcome.mean()
        self.log_odds = {
            name: self._with_level_effects(logit(np.clip(chance, 0.002, 0.998)), outcome)
            for name, chance in (
                ("boosting", self._held_out(boosting, outcome, "predict_proba")[:, 1]),
                ("forest", self._held_out(forest, outcome)),
            )
        }
        self.parts = [self._parts_of(normal_scores(self.table[name])) for name in roles["candidates"]]

    def _held_out(self, model: Any, target: Array, method: str = "predict") -> Array:
        fold = np.random.default_rng(0).permutation(self.cluster.max() + 1)[self.cluster] % 5
        return cross_val_predict(model, self._inputs, target, cv=PredefinedSplit(fold), method=method)

    def _with_level_effects(self, log_odds: Array, outcome: Array) -> Array:
        """The real outcome's, under a standard normal prior, by damped Newton steps."""
        effects = np.zeros(self.level.max() + 1)
        for _ in range(10):
            chance = expit(log_odds + effects[self.level])
            slope = np.bincount(self.level, outcome - chance) - effects
            effects += 0.7 * slope / (np.bincount(self.level, chance * (1 - chance)) + 1)
        return log_odds + effects[self.level]

    def _parts_of(self, scores: Array) -> Parts:
        counts = np.bincount(self.level)
        offsets = np.zeros(len(counts))
        for _ in range(4):  # back-fitting of a smooth surface and a random effect for the level
            rest = scores - Ridge(10).fit(self._curves, scores - offsets[self.level]).predict(self._curves)
            means = np.bincount(self.level, rest) / counts
            within = ((rest - means[self.level]) ** 2).sum() / (len(rest) - len(counts))
            variance = 1 / (counts / within + 1 / max(np.mean(means**2 - within / counts), 1e-4))
            offsets = variance * counts * means / within
        rest -= offsets[self.level]
        rough = self._held_out(HistGradientBoostingRegressor(**TREES), rest)
        rest -= rough * max(rough @ rest / (rough @ rough), 0)
        bent = scores - LinearRegression().fit(self._inputs, scores).predict(self._inputs)
        nuisance = scale(self._held_out(HistGradientBoostingRegressor(**TREES), bent))
        return Parts(rest, np.sqrt(variance), nuisance, (means / (means.std() + 1e-9))[self.level])

    def draw(self, rng: np.random.Generator, truth: str, shape: str, gain: float, items: int) -> Sample:
        """So many clusters, with an outcome in which one candidate has this true gain."""
        parts, levels = self.parts[rng.integers(len(self.parts))], self.level.max() + 1
        base = (
            self.log_odds.get(truth, self.log_odds["boosting"]) + rng.normal(0, LEVEL_SD, levels)[self.level]
        )
        base += {"nuisance": 0.7 * parts.nuisance, "level": parts.of_level}.get(truth, 0)
        own = np.clip(scale(parts.residual + rng.normal(0, parts.offset_sd)[self.level]), -4, 4)
        slope = {"product": scale(base), "by_level": rng.choice([-1, 1], levels)[self.level]}.get(shape, 1)
        own = scale({"square": own**2, "wave": np.sin(2.5 * own)}.get(shape, own))
        rows = np.flatnonzero(rng.permutation(self.cluster.max() + 1)[self.cluster] < items)
        base, own, slope = base[rows], own[rows], (rng.choice([-1, 1]) * slope * np.ones(len(own)))[rows]
        base += brentq(lambda shift: self._chance(base + shift).mean() - self.rate, -10, 10, xtol=1e-3)
        size = gain and brentq(lambda size: self._gain(base, size * slope, own) - gain, 0, 20, rtol=1e-2)
        of_cluster = rng.normal(0, self.cluster_sd, self.cluster.max() + 1)[self.cluster[rows]]
        outcome = rng.random(len(rows)) < expit(base + size * slope * own + of_cluster)
        return Sample(self.table.iloc[rows].assign(**{self.roles["outcome"]: outcome}), self.roles)

    def _chance(self, log_odds: Array) -> Array:
        """With the cluster's effect integrated out."""
        if not self.cluster_sd:
            return expit(log_odds)
        return expit(log_odds[..., None] + self.cluster_sd * NODES) @ WEIGHTS / WEIGHTS.sum()

    def _gain(self, base: Array, slope: Array, own: Array) -> float:
        """The share of the log loss that knowing `own` removes, if it is independent of the covariates."""
        grid = np.array([part.mean() for part in np.array_split(np.sort(own), 24)])
        blind = self._chance(base[:, None] + slope[:, None] * grid * own.std() / grid.std()).mean(axis=1)
        knowing = self._chance(base + slope * own)
        removed = rel_entr(knowing, blind) + rel_entr(1 - knowing, 1 - blind)
        return float(removed.sum() / (entr(blind) + entr(1 - blind)).sum())


def tables_in(path: Path) -> Iterator[tuple[str, pd.DataFrame, dict[str, Any]]]:
    """Each table's name, rows and roles. A run has one for each comparison of numbers on a binary outcome."""
    if not path.is_dir():
        yield path.stem, pd.read_parquet(path), json.loads(path.with_suffix(".json").read_text())
        return
    from limen.results.run import read_features, read_study_results
    from limen.study.design.analysis import Analysis

    features = read_features(path)
    for analysis in map(Analysis.from_dict, read_study_results(path)["analyses"]):
        rows, roles = analysis.rows(features), analysis.predictors()
        is_numeric = all(map(pd.api.types.is_numeric_dtype, rows[roles["candidates"]].dtypes))
        if is_numeric and rows[roles["outcome"]].nunique() == 2:
            yield analysis.name, rows.dropna(subset=roles["outcome"]), roles


def one_run(plasmode: Plasmode, name: str, items: int, seed: int, run: int) -> tuple[dict[str, bool], float]:
    scenario, rng = SCENARIOS[name], np.random.default_rng([seed, zlib.crc32(name.encode()), run])
    truth, shape = (options[run % len(options)] for options in (scenario.truths, scenario.shapes))
    sample = plasmode.draw(rng, truth, shape, scenario.gain, items)
    return events_of(sample, scenario.gain, Options(min_gain=MIN_GAIN, seed=run))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("paths", nargs="+", type=Path, metavar="TABLE_OR_RUN")
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    for name, default in (("items", 2000), ("runs", 100), ("seed", 0), ("jobs", 1)):
        parser.add_argument(f"--{name}", type=int, default=default)
    arguments = parser.parse_args()
    rates = ["rejects", "useful", "negligible", "covers", "mean_estimate"]
    results: dict[str, dict[str, list[Any]]] = {name: {} for name in arguments.scenarios}
    for label, table, roles in (each for path in arguments.paths for each in tables_in(path)):
        with threadpool_limits(1):
            plasmode = Plasmode(table, roles)
        for name, by_table in results.items():
            tasks = [(plasmode, name, arguments.items, arguments.seed, run) for run in range(arguments.runs)]
            by_table[label] = run_all(one_run, tasks, arguments.jobs, f"{label}, {name}")
    rows = []
    for name, by_table in results.items():
        for label, runs in (by_table | {"all": [run for each in by_table.values() for run in each]}).items():
            summary = summary_of(runs)
            rows.append([name, label, len(runs), *(f"{summary[rate]:.1%}" for rate in rates)])
    print_table(["scenario", "table", "runs", *rates], rows)


if __name__ == "__main__":
    main()

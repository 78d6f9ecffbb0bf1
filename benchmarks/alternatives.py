"""LIMEN's test beside a row shuffle and hidimstat's LOCOCV and CFICV: `python -m benchmarks.alternatives`.

Needs the `benchmarks` extra. Every method sees the same tables, tests all candidates as one group, and runs
twice: on the columns as they are, and on a flexible expansion. hidimstat gets folds of whole clusters.
"""

import argparse
import contextlib
import io
import warnings
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit
from sklearn.preprocessing import QuantileTransformer, SplineTransformer, scale
from threadpoolctl import threadpool_limits

from benchmarks.worlds.catalogue import CORE
from benchmarks.worlds.runs import draw, judge
from benchmarks.worlds.table import Sample
from limen.calibration import run_all
from limen.evaluation import Options
from limen.evaluation.regression.penalised import losses

ALPHA, FOLDS, SHUFFLES, CFI_DRAWS = 0.05, 5, 99, 10
RIDGE = {False: 1.0, True: 3.0}  # by whether the design is flexible


def design(sample: Sample, flexible: bool) -> tuple[np.ndarray, np.ndarray]:
    """What is given, and the candidates. Flexible means normal scores, splines, products and squares."""
    given = sample.frame[[*sample.columns["baselines"], *sample.columns["controls"]]]
    numeric = given.select_dtypes("number")
    levels = pd.get_dummies(given, dtype=float).drop(columns=numeric.columns).to_numpy(float)
    candidates = sample.frame[sample.columns["candidates"]]
    if not flexible:
        return np.hstack([scale(numeric), levels]), scale(candidates)
    normal = QuantileTransformer(n_quantiles=200, output_distribution="normal")
    z, own = (scale(normal.fit_transform(part).clip(-3, 3)) for part in (numeric, candidates))
    products = [a * b for a, b in combinations(z.T, 2)] + [a * b for a in z.T for b in levels.T]
    splines = 2 * SplineTransformer(n_knots=6).fit_transform(z)
    return np.column_stack([z, z**2, levels, splines, *products]), np.hstack([own, (own**2 - 1) / np.sqrt(2)])


def row_shuffle(
    given: np.ndarray, candidates: np.ndarray, outcome: np.ndarray, ridge: float, rng: np.random.Generator
) -> float:
    """Refit a logistic regression with the candidates' rows permuted, and compare training losses."""
    model, found = LogisticRegression(C=1 / ridge, solver="newton-cholesky", warm_start=True), []
    for order in (np.arange(len(outcome)), *(rng.permutation(len(outcome)) for _ in range(SHUFFLES))):
        terms = np.column_stack([given, candidates[order]])
        found.append(losses(outcome, model.fit(terms, outcome).decision_function(terms), True).sum())
    return float(np.mean(np.array(found) <= found[0]))


def _log_loss(outcome: np.ndarray, probabilities: np.ndarray) -> float:
    return float(-np.log(probabilities[np.arange(len(outcome)), outcome].clip(1e-12)).mean())


def hidimstat_tests(
    given: np.ndarray, candidates: np.ndarray, outcome: np.ndarray, ridge: float, fold: np.ndarray, seed: int
) -> dict[str, float]:
    from hidimstat import CFICV, LOCOCV

    inputs = np.hstack([given, candidates])
    shared: dict[str, Any] = {
        "estimators": LogisticRegression(C=1 / ridge, solver="newton-cholesky"),
        "cv": PredefinedSplit(fold),
        "method": "predict_proba",
        "loss": _log_loss,
        "features_groups": {"candidates": list(range(given.shape[1], inputs.shape[1]))},
    }
    tests = {
        "LOCOCV": LOCOCV(**shared),
        "CFICV": CFICV(**shared, n_permutations=CFI_DRAWS, feature_types="continuous", random_state=seed),
    }
    with contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings():  # a progress bar for each fit
        warnings.simplefilter("ignore", FutureWarning)
        for test in tests.values():
            test.fit_importance(inputs, outcome.astype(int))
    return {name: float(test.pvalues_[0]) for name, test in tests.items()}


def p_values(world: str, run: int) -> dict[str, float]:
    sample, rng = draw(world, 0, run), np.random.default_rng(run)
    outcome = sample.frame["outcome"].to_numpy()
    cluster = sample.frame["item"].to_numpy() if sample.columns["cluster"] else np.arange(len(outcome))
    fold = (rng.permutation(cluster.max() + 1) % FOLDS)[cluster]
    with threadpool_limits(1):
        found = {"LIMEN": judge(sample, Options(seed=run)).finding.test.p_value}
        for flexible, suffix in ((False, ""), (True, ", flexible")):
            problem = (*design(sample, flexible), outcome, RIDGE[flexible])
            tests = {"Row shuffle": row_shuffle(*problem, rng), **hidimstat_tests(*problem, fold, run)}
            found |= {name + suffix: p for name, p in tests.items()}
    return found


def rejection_rates(world: str, runs: int = 100, jobs: int = 1) -> dict[str, float]:
    results = pd.DataFrame(run_all(p_values, [(world, run) for run in range(runs)], jobs, None))
    return (results <= ALPHA).mean().to_dict()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", nargs="+", choices=list(CORE), default=list(CORE))
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    for index, world in enumerate(arguments.worlds):
        rates = rejection_rates(world, arguments.runs, arguments.jobs)
        if index == 0:
            print("| World |", " | ".join(rates), "|\n|---|" + "--:|" * len(rates))
        print(f"| `{world}` |", " | ".join(f"{share:.0%}" for share in rates.values()), "|", flush=True)


if __name__ == "__main__":
    main()

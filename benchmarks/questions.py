"""Error rates within questions, of picking a response, of differences between signals, and of curves.

python -m benchmarks.questions [WORLD ...] [--runs 200] [--seed 0] [--jobs 2]
"""

import argparse
import warnings
import zlib
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.optimize import brentq, minimize
from scipy.special import entr, expit, logit

import limen
from limen._util.terminal import format_table
from limen.calibration import format_rate, rate, run_all

QUESTIONS, MANY = 300, 60_000
CONFIDENCE = 0.6  # its effect on the log-odds
WITHIN = {"outcome": "correct", "baselines": ["confidence"], "within": "question"}


def attempts(rng, samples, ease=0.0, effect=0.0, questions=QUESTIONS):
    """`attempt` moves a response's log-odds by `effect`. `difficulty` knows only the question."""
    question = np.repeat(np.arange(questions), samples)
    level = 2 * rng.standard_normal(questions)[question]
    sure, attempt, noise = rng.standard_normal((3, len(question)))
    odds = ease + level + CONFIDENCE * sure + effect * attempt
    return pd.DataFrame(
        {
            "question": question,
            "confidence": sure + 0.3 * level,
            "difficulty": level + rng.standard_normal(questions)[question] + 0.3 * noise,
            "attempt": attempt,
            "level": level,
            "correct": rng.random(len(question)) < expit(odds),
        }
    )


def _loss_given_counts(outcome, linear):
    """Of arrays [questions, samples], once each question's intercept matches its number of successes."""
    effects = logit(outcome.mean(axis=1, keepdims=True)) - linear.mean(axis=1, keepdims=True)
    for _ in range(12):
        mean = expit(linear + effects)
        step = (outcome - mean).sum(axis=1) / ((mean * (1 - mean)).sum(axis=1) + 1e-12)
        effects += np.clip(step, -1, 1)[:, None]
    return (np.logaddexp(0, linear + effects) - outcome * (linear + effects)).mean()


def _population(samples, effect):
    rows = attempts(np.random.default_rng(0), samples, effect=effect, questions=MANY)
    return (
        rows[name].to_numpy(float).reshape(MANY, samples) for name in ("correct", "confidence", "attempt")
    )


@cache
def true_gain(samples, effect):
    outcome, *columns = _population(samples, effect)
    is_mixed = np.ptp(outcome, axis=1) > 0
    outcome, columns = outcome[is_mixed], np.array(columns)[:, is_mixed]
    without, added = (
        minimize(
            lambda slopes: _loss_given_counts(outcome, np.tensordot(slopes, columns[: len(slopes)], 1)), start
        ).fun
        for start in ([CONFIDENCE], [CONFIDENCE, effect])
    )
    return 1 - added / without


@cache
def true_lead(samples, effect):
    """In accuracy, of picking by the true log-odds over picking by confidence."""
    outcome, sure, attempt = _population(samples, effect)
    picks = ((CONFIDENCE * sure + each * attempt).argmax(axis=1) for each in (effect, 0))
    return float(np.subtract(*(outcome[np.arange(MANY), each].mean() for each in picks)))


def _events(result, gain, lead):
    (low, high), (least, most) = result.population_interval, result.selection["interval"]
    return {
        "p ≤ α": result.p_value <= result.alpha,
        "useful": result.verdict == "useful",
        "gain covered": low <= gain <= high,
        "selection covered": least <= lead <= most,
    }


def difficulty_only(rng, samples, ease=0.0):
    return _events(limen.compare(attempts(rng, samples, ease), candidates=["difficulty"], **WITHIN), 0, 0)


def difficulty_and_length(rng):
    """2 to 16 responses. The signal also follows confidence and length, and is noisier when hard."""
    rows = attempts(rng, rng.integers(2, 17, QUESTIONS))
    sure, noise = rows.confidence - 0.3 * rows.level, rng.standard_normal((2, len(rows)))
    rows["length"] = np.exp(5 - 0.3 * rows.level + 0.5 * noise[0])
    rows["correct"] = rng.random(len(rows)) < expit(rows.level + np.tanh(sure) - 0.5 * noise[0])
    rows["signal"] = rows.level + np.tanh(sure) - 0.5 * noise[0] + np.exp(-rows.level / 4) * noise[1]
    return _events(limen.compare(rows, candidates=["signal"], controls=["length"], **WITHIN), 0, 0)


def difficulty_probe(rng):
    rows = attempts(rng, 8)
    states = rng.standard_normal((QUESTIONS, 48))[rows.question] + rng.standard_normal((len(rows), 48))
    states += np.column_stack([rows.level, rows.confidence]) @ rng.standard_normal((2, 48)) / 3
    return _events(limen.compare(rows.assign(state=list(states)), candidates=["state"], **WITHIN), 0, 0)


def real_gain(rng, samples, effect, gain, lead):
    rows = attempts(rng, samples, effect=effect)
    return _events(limen.compare(rows, candidates=["attempt"], **WITHIN), gain, lead)


@cache
def _pooled_gains(effect, shares):
    """Of signals that hold these shares of a cause's variance."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    weights = weights / weights.sum()

    def loss(share):
        known, unknown = np.sqrt(1 + effect**2 * share), effect * np.sqrt(1 - share)
        p = expit(known * nodes[:, None] + unknown * nodes) @ weights
        return (entr(p) + entr(1 - p)) @ weights

    return [1 - loss(share) / loss(0) for share in shares]


def rivals(rng, effect, shares, rows=1500):
    sure, cause, *noise = rng.standard_normal((2 + len(shares), rows))
    signals = {
        f"s{i}": np.sqrt(s) * cause + np.sqrt(1 - s) * noise[i] + sure / 2 for i, s in enumerate(shares)
    }
    frame = pd.DataFrame(
        {"confidence": sure, "correct": rng.random(rows) < expit(sure + effect * cause), **signals}
    )
    board = limen.compare_signals(frame, signals=list(signals), outcome="correct", baselines=["confidence"])
    truth = dict(zip(signals, _pooled_gains(effect, shares), strict=True))
    pairs, [ranking] = board.differences.itertuples(), board.to_dict()["comparison_sets"]
    return {
        "differences covered": all(p.low <= truth[p.first] - truth[p.second] <= p.high for p in pairs),
        "band covered": all(
            m["band"][0] <= truth[m["name"]] + 1e-12 <= m["band"][1] for m in ranking["members"]
        ),
    }


def late_signal(rng, traces=400, steps=10):
    """Confidence follows the outcome at every step, and the signal only in the last two."""
    correct, step = np.repeat(rng.random(traces) < 0.5, steps), np.tile(np.arange(steps), traces)
    sure, drift = (
        rng.standard_normal(len(step)) + 0.5 * correct,
        np.repeat(rng.standard_normal(traces), steps),
    )
    signal = sure / 2 + drift / 2 + rng.standard_normal(len(step)) + correct * (step >= steps - 2)
    rows = pd.DataFrame({"trace": np.arange(len(step)) // steps, "step": step, "correct": correct})
    curve = limen.compare_groups(
        rows.assign(confidence=sure, signal=signal),
        along="step",
        outcome="correct",
        baselines=["confidence"],
        candidates=["signal"],
        cluster="trace",
    )
    useful = (curve.to_frame().verdict == "useful").to_numpy()
    return {"useful early": useful[:-2].any(), "useful late": useful[-2:].all()}


def _at_gain(samples, gain):
    effect = brentq(lambda each: true_gain(samples, each) - gain, 0.2, 1.0, xtol=0.005)
    truth = {"gain": true_gain(samples, effect), "lead": true_lead(samples, effect)}
    return partial(real_gain, samples=samples, effect=effect, **truth)


# Each makes its world on first use, since a true gain takes seconds to work out.
WORLDS = {
    "difficulty_2": lambda: partial(difficulty_only, samples=2),
    "difficulty_4": lambda: partial(difficulty_only, samples=4),
    "difficulty_16": lambda: partial(difficulty_only, samples=16),
    "difficulty_rare": lambda: partial(difficulty_only, samples=8, ease=-5.0),
    "difficulty_and_length": lambda: difficulty_and_length,
    "difficulty_probe": lambda: difficulty_probe,
    "gain_3_of_8": lambda: _at_gain(8, 0.03),
    "gain_10_of_4": lambda: _at_gain(4, 0.10),
    "idle_signals": lambda: partial(rivals, effect=0.0, shares=(0.0, 0.0, 0.0)),
    "unequal_signals": lambda: partial(rivals, effect=0.7, shares=(0.9, 0.8, 0.3, 0.0)),
    "late_signal": lambda: late_signal,
}


def _run(world, seed):
    with warnings.catch_warnings(action="ignore", category=limen.LimenWarning):
        return world(np.random.default_rng(seed))


def rates(name, runs, seed=0, jobs=1):
    """By event, its share of the runs with a 95% interval."""
    world = WORLDS[name]()
    found = run_all(
        _run, [(world, [seed, zlib.crc32(name.encode()), run]) for run in range(runs)], jobs, None
    )
    return {event: rate([each[event] for each in found]) for event in found[0]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worlds", nargs="*", default=list(WORLDS), metavar="WORLD")
    for option, default in (("runs", 200), ("seed", 0), ("jobs", 1)):
        parser.add_argument(f"--{option}", type=int, default=default)
    given = parser.parse_args()
    for each in given.worlds:
        found = rates(each, given.runs, given.seed, given.jobs)
        print(format_table([each, *found], [["", *(format_rate(*r) for r in found.values())]]), flush=True)

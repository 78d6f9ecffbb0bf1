"""What held-out predictions buy: picking one of a question's responses, and declining to answer."""

import numpy as np
from scipy.special import gammaln, stdtrit

from limen.evaluation.crossfit.metrics import Bootstrap, binned_draws, class_counts, equal_bins
from limen.evaluation.data.questions import Questions
from limen.evaluation.data.rows import cells, renumbered
from limen.records import Array
from limen.results.comparison import Abstention, Selection

VOTING_ROWS, MAX_VOTES = 400_000, 100  # the subsets that vote, in rows and in draws
COVERAGES = np.linspace(0.02, 1, 50)
THRESHOLDS = 200


def best_of(samples: int, questions: Questions, outcome: Array, score: Array) -> Array:
    """By question, the mean outcome of the highest score among so many of its responses, over all subsets."""
    tie = cells(questions.codes, renumbered(score))
    order = np.argsort(tie, kind="stable")
    question = questions.codes[order]
    size, below = questions.sizes[question], np.arange(len(order)) - np.searchsorted(question, question)
    drawn = np.minimum(samples, size)
    # A response wins the C(below, drawn − 1) subsets that hold no higher one. gammaln(0) is infinite.
    wins = gammaln(below + 1) - gammaln(np.maximum(below - drawn + 2, 0))
    chance = np.exp(wins - gammaln(size) + gammaln(size - drawn + 1))  # over that of the highest
    of_ties = (np.bincount(tie, outcome) / np.bincount(tie))[tie[order]]
    return np.bincount(question, chance * of_ties) / np.bincount(question, chance)


def majority_of(samples: int, questions: Questions, outcome: Array, seed: int) -> Array:
    """By question, the mean outcome of the commonest answer. Ties go by lot, and blanks do not vote."""
    assert questions.answers is not None
    answer, codes = cells(questions.codes, questions.answers + 1), questions.codes
    is_whole = samples >= questions.sizes.max()
    draws = 1 if is_whole else np.clip(VOTING_ROWS // len(codes), 1, MAX_VOTES)
    rng = np.random.default_rng(seed)
    rank = np.arange(len(codes)) - np.repeat(questions.sizes.cumsum() - questions.sizes, questions.sizes)
    total = np.zeros(len(questions.sizes))
    for _ in range(draws):
        votes = np.zeros(len(codes))
        votes[np.argsort(codes + rng.random(len(codes)))] = rank < samples
        support = votes * np.where(questions.answers < 0, 0.5, np.bincount(answer, votes)[answer])
        wins = (support == questions.highest(support)[codes]).astype(float)
        total += np.bincount(codes, wins * outcome) / np.bincount(codes, wins)
    return total / draws


def _paired_interval(differences: Array, cluster: Array, unit: float) -> tuple[float, float]:
    """Student's, by cluster. Few picks may differ, so one more counts each way (Bonett and Price 2012)."""
    sums, mean = np.bincount(cluster, differences - differences.mean()), differences.mean()
    variance = sums @ sums * len(sums) / (len(sums) - 1) + 2 * unit**2
    half = stdtrit(len(sums) - 1, 0.975) * np.sqrt(variance) / len(differences)
    return float(mean - half), float(mean + half)


def selection(
    questions: Questions, outcome: Array, baseline: Array, full: Array, cluster: Array, seed: int
) -> Selection:
    """Every question counts once, those with one outcome too."""
    most = int(questions.sizes.max())
    counts = sorted({*(2**power for power in range(most.bit_length())), most})

    def picks(samples: int) -> dict[str, Array]:
        found = {"random": questions.means(outcome)}
        if questions.answers is not None:
            found["majority"] = (
                majority_of(samples, questions, outcome, seed) if samples > 1 else found["random"]
            )
        scores = {"baseline": baseline, "full": full, "oracle": outcome}
        return found | {name: best_of(samples, questions, outcome, each) for name, each in scores.items()}

    by_samples = [picks(samples) for samples in counts]
    whole, of_question = by_samples[-1], renumbered(questions.highest(cluster.astype(float)))
    unit = 1.0 if np.isin(outcome, (0, 1)).all() else float(outcome.std())
    leads = {
        name: (
            float((whole["full"] - each).mean()),
            _paired_interval(whole["full"] - each, of_question, unit),
        )
        for name, each in whole.items()
        if name != "full"
    }
    accuracy = {name: [float(each[name].mean()) for each in by_samples] for name in whole}
    return {
        "questions": len(questions.sizes),
        "random": accuracy["random"][-1],
        "majority": accuracy["majority"][-1] if "majority" in accuracy else None,
        "baseline": accuracy["baseline"][-1],
        "full": accuracy["full"][-1],
        "oracle": accuracy["oracle"][-1],
        "difference": leads["baseline"][0],
        "interval": leads["baseline"][1],
        "leads": {name: {"difference": lead, "interval": ends} for name, (lead, ends) in leads.items()},
        "samples": counts,
        "by_samples": accuracy,
    }


def risk_coverage(outcome: Array, prediction: Array) -> dict[str, Array]:
    """The share of 0s among the rows with the highest predictions, by the share of rows that are kept."""
    ones, zeros, _ = class_counts(outcome, prediction)
    kept = COVERAGES * len(outcome)
    errors = np.interp(kept, np.append(0, (ones + zeros).cumsum()), np.append(0, zeros.cumsum()))
    return {"x": COVERAGES.round(5), "y": (errors / kept).round(5)}


def _coverage(ones: Array, zeros: Array, accuracy: float) -> Array:
    """The largest share of rows that is so accurate, from counts by threshold along the last axis."""
    kept = (ones + zeros).cumsum(axis=-1)
    return (kept * (ones.cumsum(axis=-1) >= accuracy * kept - 1e-9)).max(axis=-1) / kept[..., -1]


def abstention(outcome: Array, baseline: Array, full: Array, bootstrap: Bootstrap) -> Abstention:
    """At an accuracy that no prediction has a say in: half the errors or, if that is less, twice the 1s."""
    rate = float(outcome.mean())
    accuracy = round(min((1 + rate) / 2, 2 * rate), 2 if 0.02 < rate < 0.96 else 4)
    shares, draws = [], []
    for prediction in (baseline, full):
        ones, zeros, place = class_counts(outcome, prediction)
        bins = equal_bins(ones + zeros, THRESHOLDS)[place]
        shares.append(float(_coverage(ones, zeros, accuracy)))
        ones, zeros = (binned_draws(each, bins, bootstrap.unit, bootstrap) for each in (outcome, 1 - outcome))
        draws.append(_coverage(ones, zeros, accuracy))
    (low, high), difference = bootstrap.interval(draws[1] - draws[0]), shares[1] - shares[0]
    return {
        "accuracy": accuracy,
        "baseline": shares[0],
        "full": shares[1],
        "difference": difference,
        "interval": (min(low, difference), max(high, difference)),
    }

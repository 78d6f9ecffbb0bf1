"""Null tables whose rows depend on each other: through prompts, answers, tokens or templates."""

import numpy as np
from numpy.random import Generator
from scipy.special import expit

from benchmarks.worlds.table import CANDIDATES, ROWS, Sample, following, sample_of, shared


def prompts(rng: Generator, count: int, tokens: int) -> Sample:
    prompt = np.repeat(np.arange(count), tokens)
    c = shared(rng, prompt, 0.3)[0]
    log_odds = c + rng.standard_normal(count)[prompt]
    return sample_of(rng, c, log_odds, 0.7 * c + shared(rng, prompt, 0.5, CANDIDATES), cluster=prompt)


def seeds(rng: Generator) -> Sample:
    item = np.repeat(np.arange(ROWS // 5), 5)
    c = shared(rng, item, 0.98)[0]
    log_odds = 1.5 * c + 2 * rng.standard_normal(ROWS // 5)[item]
    return sample_of(rng, c, log_odds, 0.7 * c + shared(rng, item, 0.98, CANDIDATES), cluster=item)


def token_identity(rng: Generator) -> Sample:
    rows, vocabulary = 3000, 60
    frequency = 1 / np.arange(1, vocabulary + 1)
    c, token = rng.standard_normal(rows), rng.choice(vocabulary, rows, p=frequency / frequency.sum())
    ease = rng.standard_normal(vocabulary)
    candidates = following(rng, 0.7 * c, 0.5) + following(rng, 0.7 * ease, 0.7)[:, token]
    return sample_of(
        rng, c, c + ease[token], candidates, cluster=np.arange(rows) // 20, token=token.astype(str)
    )


def numeric_ids(rng: Generator) -> Sample:
    """A control holds the numbers of 150 subjects, whose ease sets the outcome and a tenth of a candidate."""
    subject, c = rng.integers(0, 150, ROWS), rng.standard_normal(ROWS)
    ease, candidates = rng.standard_normal(150)[subject], following(rng, 0.7 * c)
    candidates[0] += ease / 3
    return sample_of(rng, c, c + ease, candidates, subject=subject)


def favoured_answer(rng: Generator) -> Sample:
    c, answer = rng.standard_normal(ROWS), rng.choice(4, ROWS, p=[0.55, 0.15, 0.15, 0.15])
    candidates = following(rng, 0.7 * c + 2 * (answer == 0))
    return sample_of(rng, c, c + 0.6 - 1.3 * (answer == 0), candidates, answer=answer.astype(str))


def repeated_label(rng: Generator) -> Sample:
    """Each token's baselines see the response's confidence through noise; its metrics see it better."""
    response = np.repeat(np.arange(300), 10)
    c = shared(rng, response, 0.5)[0]
    mean = np.bincount(response, c) / 10
    sample = sample_of(rng, c, c, following(rng, mean[response], 0.7), cluster=response)
    sample.frame["outcome"] = (rng.random(300) < expit(2 * mean)).astype(float)[response]
    return sample


def repeated_label_shared_prompts(rng: Generator) -> Sample:
    """Ten pairs of responses share a cluster, so some clusters hold both labels."""
    sample = repeated_label(rng)
    sample.frame["item"] = sample.frame["item"] % 290
    return sample


def repeated_label_with_tokens(rng: Generator) -> Sample:
    response, c = np.repeat(np.arange(600), 10), rng.standard_normal(6000)
    token = rng.integers(0, 10, 6000)
    ease = np.linspace(-1.5, 1.5, 10)[token]
    sample = sample_of(rng, c, c, following(rng, ease, 0.5), cluster=response, token=token.astype(str))
    sample.frame["outcome"] = (rng.random(600) < expit(0.3 * np.bincount(response, c + ease))).astype(float)[
        response
    ]
    return sample


def rare_answers(rng: Generator, rows: int, answers: int) -> Sample:
    """Each answer has its own ease, which the candidates encode. Most answers occur a few times only."""
    c, answer, ease = rng.standard_normal(rows), rng.integers(0, answers, rows), rng.standard_normal(answers)
    candidates = following(rng, 0.7 * c, 0.5) + following(rng, ease, 0.5)[:, answer]
    return sample_of(rng, c, c + 1.5 * ease[answer], candidates, answer=answer.astype(str))


def second_grouping(rng: Generator, items: int, rows_each: int, groups: int) -> Sample:
    """Outcome and candidates each vary by item and by a second grouping, but independently."""
    item = np.repeat(np.arange(items), rows_each)
    group = np.arange(len(item)) % groups if rows_each > 1 else rng.integers(0, groups, len(item))
    c = rng.standard_normal(len(item))
    log_odds = c + 0.7 * rng.standard_normal(items)[item] + rng.standard_normal(groups)[group]
    candidates = 0.7 * c + shared(rng, item, 0.5, CANDIDATES) + shared(rng, group, 1.0, CANDIDATES)
    return sample_of(rng, c, log_odds, candidates, cluster=item, crossed=group)


def informative_sizes(rng: Generator) -> Sample:
    """Long responses are more often wrong, the candidates follow length, and length is no column."""
    sizes = np.ceil(rng.lognormal(1, 0.8, 150)).astype(int)
    item = np.repeat(np.arange(150), sizes)
    c, size = rng.standard_normal(len(item)), np.log(sizes)[item]
    return sample_of(rng, c, c + 1.5 - 0.8 * size, following(rng, 0.7 * c + size), cluster=item)


def rare_answers_curved(rng: Generator) -> Sample:
    """The outcome is a probability, so confidence and the answer's ease do not simply add."""
    c, answer = rng.standard_normal(ROWS), rng.integers(0, 250, ROWS)
    level = c + rng.standard_normal(250)[answer]
    sample = sample_of(rng, c, c, following(rng, level, 0.3, 2), answer=answer.astype(str))
    sample.frame["outcome"] = expit(1 + 1.5 * level + rng.standard_normal(ROWS))
    return sample

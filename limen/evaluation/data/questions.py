"""Several responses to one question, and what changes when they are compared only with each other."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from limen.errors import DataError
from limen.evaluation.data.columns import Category, Numeric, standardised
from limen.evaluation.data.guards import FEW_CLUSTERS, Notes
from limen.evaluation.data.rows import cells, count_groups, renumbered, sums_by
from limen.records import Array

ROUNDING = 1e-5  # of a value: a prompt's own measures differ so much from batch to batch
LEAST_QUESTIONS = 10  # in which a level must occur, to have an effect of its own
SUSPECT, CLEAR = 2.5, 4.0  # values of z
RARELY = 0.05  # of the pairs that are no tie
LITTLE_LEFT = 1.3  # the variance of the questions' means, over what their rows' noise gives
MAX_STEPS = 100


@dataclass(frozen=True, eq=False)
class Questions:
    name: str
    codes: Array  # of each row, from 0 up
    answers: Array | None = None  # codes, and −1 where a response gave none
    values: Array | None = None  # the outcome before any transform, which is what a pick is worth

    def only(self, rows: Array) -> "Questions":
        answers, values = (None if each is None else each[rows] for each in (self.answers, self.values))
        return Questions(self.name, renumbered(self.codes[rows]), answers, values)

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.codes)

    @property
    def row_share(self) -> float:
        """The share of a row's noise that outlives taking out its question's mean."""
        return 1 - len(self.sizes) / len(self.codes)

    def means(self, values: Array) -> Array:
        """[questions, ...], of values [rows, ...]."""
        return (sums_by(self.codes, values).T / self.sizes).T

    def centred(self, values: Array) -> Array:
        return values - self.means(values)[self.codes]

    def highest(self, values: Array) -> Array:
        """Of each question, skipping what is missing."""
        highest = np.full(len(self.sizes), -np.inf)
        np.fmax.at(highest, self.codes, values)
        return highest

    def varies(self, values: Array, tolerance: float = 0) -> Array:
        """By question, whether its rows differ."""
        spread = self.highest(values) + self.highest(-values)
        return spread > tolerance * np.maximum(self.highest(np.abs(values)), 0)

    def scores(self, column: Numeric) -> Array:
        """Normal scores less their question's mean, at variance 1 however little the rows of one differ."""
        centred = self.centred(column.scores) * self.varies(column.values, ROUNDING)[self.codes]
        return centred / (centred.std() or 1)

    def vectors(self, layer: Array) -> Array:
        """Vectors [rows, width] less their question's mean, and 0 where only rounding sets them apart."""
        centred = self.centred(layer).astype(layer.dtype)
        spread, size = (self.highest(np.linalg.norm(each, axis=1)) for each in (centred, layer))
        return centred * (spread > ROUNDING * size)[self.codes, None]

    def with_effects(self, outcome: Array, linear: Array, binary: bool) -> Array:
        """Predictions, moved question by question until their sum is that of the outcome."""
        target, linear = self.means(outcome), self.centred(linear)
        if not binary:
            return linear + target[self.codes]
        effects = logit(target)
        for _ in range(MAX_STEPS):
            mean = expit(linear + effects[self.codes])
            miss = target - self.means(mean)
            if np.abs(miss).max() < 1e-9:
                break
            effects += np.clip(miss / (self.means(mean * (1 - mean)) + 1e-12), -1.5, 1.5)
        return linear + effects[self.codes]

    def pairs(self, outcome: Array, values: Array) -> Array:
        """[3, questions]: the pairs of a 1 and a 0 in which the 1 has a higher, equal and lower value."""
        tie = cells(self.codes, renumbered(values))  # in order of question, and then of value
        ones, zeros = np.bincount(tie, outcome), np.bincount(tie, 1 - outcome)
        question = np.empty(len(ones), dtype=int)
        question[tie] = self.codes
        total = np.bincount(question, zeros)
        below = zeros.cumsum() - zeros - (total.cumsum() - total)[question]
        others = below, zeros, total[question] - below - zeros
        return np.array([np.bincount(question, ones * each) for each in others])


def concordance(pairs: Array) -> Array:
    """AUROC, from counts of pairs [3, ...] as `Questions.pairs` gives them."""
    with np.errstate(invalid="ignore"):
        return (pairs[0] + pairs[1] / 2) / pairs.sum(axis=0)


def pairs_of(column: Numeric, outcome: Array, questions: Questions | None) -> Array:
    """Of the rows that have the column. Without questions, any two rows are a pair."""
    seen = ~np.isnan(column.values)
    questions = questions or Questions("", np.zeros(len(outcome), dtype=int))
    return questions.only(seen).pairs(outcome[seen], column.values[seen])


def _z(parts: Array) -> float:
    """Of the sum of independent parts."""
    return float(parts.sum() / (np.linalg.norm(parts) + 1e-300))


def _against_others(column: Numeric, outcome: Array, questions: Questions) -> tuple[float, bool]:
    """How a column goes with the mean outcome of a row's other responses, which falls as its own rises.

    Gives the z of that slope within questions, where it has the sign of a clear one between them. Also says
    whether the one slope is all that the column has of its question, as no measure of the model's could be.
    """
    rows = ~np.isnan(column.values)
    rows &= np.bincount(questions.codes, rows)[questions.codes] > 1
    if count_groups(questions.codes[rows]) < FEW_CLUSTERS:
        return 0.0, False
    own, values, outcome = questions.only(rows), standardised(column.values[rows]), outcome[rows]
    sizes = own.sizes[own.codes]
    others = (own.means(outcome)[own.codes] * sizes - outcome) / (sizes - 1)
    x, y = (own.means(each) - own.means(each).mean() for each in (others, values))
    between = _z(x * y)
    if abs(between) < CLEAR:
        return 0.0, False
    left, centred = values - (x @ y) / (x @ x) * others, own.centred(others)
    noise = own.centred(left).var() / own.row_share + 1e-12
    is_one_slope = abs(_z(sums_by(own.codes, centred * left))) < CLEAR or noise < 1e-9
    is_all = own.means(left).var() < LITTLE_LEFT * noise * (1 / own.sizes).mean()
    return np.sign(between) * _z(sums_by(own.codes, centred * values)), bool(is_one_slope and is_all)


def refuse_leak_within(
    column: Numeric, role: str, outcome: Array, binary: bool, questions: Questions, notes: Notes
) -> None:
    """The other responses' pass rate is lower for each right response than for each wrong one."""
    reversal, is_pass_rate = _against_others(column, outcome, questions)
    gives_away, never_errs = reversal > CLEAR and is_pass_rate, False
    if binary:
        pairs = pairs_of(column, outcome, questions)
        (higher, tied, lower), seen_in = pairs.sum(axis=1), np.count_nonzero(pairs[0] + pairs[2])
        never_errs = bool(seen_in > 1 and not (higher and lower) and not tied)
        # A flag that only wrong responses have, such as being cut off, also hardly ever points the other way.
        gives_away |= bool(reversal > CLEAR and min(higher, lower) < RARELY * (higher + lower))
        gives_away |= never_errs and int(seen_in) >= FEW_CLUSTERS
    if gives_away:
        raise DataError(
            f"Within each {questions.name!r}, the {role} {column.name!r} gives the outcome away, so it "
            "leaks it. A column that is computed from the other responses' outcomes does, such as their "
            "pass rate. Leave it out."
        )
    if never_errs or reversal > SUSPECT:
        how = "never errs within a question" if never_errs else "points the other way within a question"
        notes.add_leak(
            f"The {role} {column.name!r} {how}. If it was computed from the other responses' outcomes, that "
            "is a leak."
        )


def note_shared_ids(control: Category, questions: Questions, notes: Notes) -> None:
    """Each task may number its questions from 1, and a signal of difficulty tells two of one number apart."""
    cell = cells(questions.codes, control.codes)
    question, sizes = questions.codes[np.unique(cell, return_index=True)[1]], np.bincount(cell)
    is_even = ~Questions("", question).varies(sizes.astype(float))
    if (is_even & (np.bincount(question) > 1) & (np.bincount(question, sizes > 1) > 0)).mean() > 0.5:
        notes.add_leak(
            f"Most values of {questions.name!r} occur equally often in several levels of {control.name!r}. "
            "If each level numbers its own questions, name both columns as `within`."
        )


def with_common_levels(control: Category, questions: Questions, notes: Notes) -> Category:
    """A level of few questions, such as an answer, would take the difference between their responses."""
    once = np.unique(cells(control.codes, questions.codes), return_index=True)[1]
    least = min(LEAST_QUESTIONS, len(questions.sizes) / 2)
    is_rare = np.bincount(control.codes[once])[control.codes] < least
    if is_rare.any() and questions.varies(control.codes.astype(float)).any():
        notes.add(
            f"Of the control {control.name!r}, levels in under {LEAST_QUESTIONS} questions count as "
            f"one. They hold {is_rare.sum():,} rows.",
            warn=False,
        )
    codes = np.where(is_rare, len(control.counts), control.codes)
    return Category.ranked(control.name, codes, (*control.labels, None))

"""Permutation tests that flip the signs of whole clusters' scores (Hemerik, Goeman and Finos 2020)."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr

from limen.evaluation.inference.gain import LINES_SHARE
from limen.evaluation.inference.scores import Block
from limen.evaluation.options import Options
from limen.evaluation.regression.terms import LINES, SCORES, SQUARES
from limen.records import Array

SHARES = {LINES: LINES_SHARE, SCORES: LINES_SHARE, SQUARES: 0.14}  # of alpha, by block
FURTHER_SHARE = 0.04  # for each other block
OPPOSED = 1.645  # standard errors, from which a level's effect points against the other levels'


@dataclass(frozen=True, eq=False)
class Test:
    p_value: float
    statistic: float
    null: Array


def all_of(tests: Iterable[Test]) -> Test:
    """The weakest, which passes only if every one does."""
    return max(tests, key=lambda test: test.p_value)


def smallest_p_value(clusters: int, permutations: int) -> float:
    """The lowest p-value that either test can give with so many clusters and draws."""
    return max(1 / (1 + permutations), 2.0 ** (1 - max(clusters, 1)))


def flipped_sums(values: Array, permutations: int, seed: int) -> Iterator[Array]:
    """Σ ±values over units, for [columns, units]: batches of [columns, draws].

    Where the draws suffice, every sign pattern is used once instead, up to a change of all signs and
    leaving out the observed one.
    """
    units = values.shape[1]
    exact = smallest_p_value(units, permutations) == 2.0 ** (1 - units)
    draws = 2 ** (units - 1) - 1 if exact else permutations
    rng = np.random.default_rng([seed, 2])
    step = max(64, 2**21 // max(units, 256))
    # Single precision is twice as fast, but would miss the exact ties that few units make likely.
    precision: type[np.floating] = np.float32 if units > 100 else np.float64
    scale = np.abs(values).max() or 1.0
    scaled = np.ascontiguousarray(values / scale, precision)
    for at in range(0, draws, step):
        size = min(step, draws - at)
        flips: Array
        if exact:
            flips = (np.arange(at + 1, at + size + 1)[:, None] >> np.arange(units)) & 1
        else:
            flips = np.unpackbits(rng.integers(0, 256, (size, -(-units // 8)), np.uint8), axis=1, count=units)
        yield values.sum(axis=1, keepdims=True) - 2 * scale * (scaled @ flips.astype(precision).T)


def p_value(observed: float, null: Array) -> float:
    hits = int(np.count_nonzero(null >= observed - 1e-10 * abs(observed)))
    return (1 + hits) / (1 + len(null))


def strength(block: Block, grouping: int, scores: Array, allowance: float = 0) -> Array:
    """For each column of `scores`: −log₁₀ of about its tail probability, over the block's share of alpha.

    A sum of squares finds an effect that is spread over the terms, and the largest score one that is in few.
    The approximation only weighs them against each other: the p-value itself comes from the sign flips.
    `allowance` is taken off both, in standard errors.
    """
    k, sums = block.n_terms, block.sums[grouping]
    z = scores[:k] / np.sqrt((sums[:k] ** 2).sum(axis=1) + 1e-300)[:, None]
    largest = (z if block.is_one_sided else np.abs(z)).max(axis=0) - allowance
    log_tail = log_ndtr(-largest) + np.log(k if block.is_one_sided else 2 * k)
    if k > 1 and not block.is_one_sided:
        variance = sums[k:] @ sums[k:].T
        mean = max(float(np.trace(variance)), 1e-12)
        freedom = max(mean**2 / max(float((variance**2).sum()), 1e-24), 1)
        root = np.maximum(np.sqrt((scores[k:] ** 2).sum(axis=0) / mean) - allowance / np.sqrt(freedom), 0)
        width = 2 / (9 * freedom)  # Wilson and Hilferty's approximation of χ²
        log_tail = np.minimum(log_tail, log_ndtr(-(np.cbrt(root**2) - 1 + width) / np.sqrt(width)))
    return (np.log(SHARES.get(block.name, FURTHER_SHARE)) - log_tail) / np.log(10)


def strongest(blocks: Sequence[Block]) -> Block:
    return max(blocks, key=lambda block: strength(block, 0, block.observed[:, None])[0])


def sign_flip_test(blocks: Sequence[Block], options: Options, allowance: float = 0) -> Test:
    """The strongest block, ranked among draws that flip the clusters' signs. Every grouping must agree."""
    if not blocks:
        return Test(1.0, 0.0, np.zeros(1))
    edges = np.cumsum([len(block.observed) for block in blocks])[:-1]

    def under(grouping: int) -> Test:
        def statistic(scores: Array, allowance: float = 0) -> Array:
            parts = zip(blocks, np.split(scores, edges), strict=True)
            return np.max([strength(block, grouping, part, allowance) for block, part in parts], axis=0)

        observed = float(
            statistic(np.concatenate([block.observed for block in blocks])[:, None], allowance)[0]
        )
        sums = np.vstack([block.sums[grouping] for block in blocks])
        null = np.concatenate(
            [statistic(draws) for draws in flipped_sums(sums, options.permutations, options.seed)]
        )
        return Test(p_value(observed, null), observed, null)

    return all_of(map(under, range(len(blocks[0].sums))))


def transfer_test(scores: Array, level: Array, units: Array, options: Options) -> Test:
    """Whether each level's scores [terms, rows] point the way that the other levels' do.

    The statistic adds the products of scores from rows that share neither level nor unit. A draw keeps one
    side of each product and flips the other, so an effect that each level has for itself is part of the null.
    Where some level points against the others, effects differ in sign, and whole levels are flipped too.
    """
    n_levels, n_units = level.max() + 1, units.max() + 1
    totals = np.array([np.bincount(level, row, n_levels) for row in scores])
    sums, is_opposed = np.empty((n_levels, n_units)), False
    for code in range(n_levels):
        inside = level == code
        same_unit = np.array([np.bincount(units[inside], row[inside], n_units) for row in scores])
        products = np.einsum("tr,tr->r", scores, totals[:, [code]] - same_unit[:, units])
        sums[code] = np.bincount(units, products * ~inside, n_units)
        along_others = np.bincount(units[inside], (totals.sum(axis=1) - totals[:, code]) @ scores[:, inside])
        is_opposed |= along_others.sum() < -OPPOSED * np.linalg.norm(along_others)
    rng = np.random.default_rng([options.seed, 4])
    batches = flipped_sums(sums, options.permutations, options.seed)
    null = np.concatenate([2 * (draws * rng.choice((-1, 1), draws.shape)).sum(axis=0) for draws in batches])
    test = Test(p_value(float(sums.sum()), null), float(sums.sum()), null)
    return all_of([test, _level_flip_test(totals, options)]) if is_opposed else test


def _level_flip_test(totals: Array, options: Options) -> Test:
    """From each level's summed scores [terms, levels]."""
    products = totals.T @ totals
    np.fill_diagonal(products, 0)
    batches = flipped_sums(np.eye(len(products)), options.permutations, options.seed)
    null = np.concatenate([np.einsum("ld,ld->d", signs, products @ signs) for signs in batches])
    return Test(p_value(float(products.sum()), null), float(products.sum()), null)

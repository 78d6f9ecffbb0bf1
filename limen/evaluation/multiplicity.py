"""Corrections over many comparisons."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from limen.checks import require_one_of, require_whole
from limen.errors import ConfigError
from limen.evaluation.result import Comparison

METHODS = {"holm": "holm", "bh": "fdr_bh"}


def adjust(
    comparisons: Iterable[Comparison], *, method: str = "holm", total: int | None = None
) -> list[Comparison]:
    """Correct both p-values over `total` hypotheses, and decide the verdicts again.

    Hypotheses without a comparison, such as those of a failed run, count as p = 1.
    """
    comparisons = list(comparisons)
    require_one_of("correction", method, list(METHODS))
    total = len(comparisons) if total is None else total
    require_whole("total", total, len(comparisons))
    if not comparisons:
        return []

    def corrected(p_values: list[float]) -> list[float]:
        from statsmodels.stats.multitest import multipletests

        return multipletests(p_values + [1.0] * (total - len(p_values)), method=METHODS[method])[1].tolist()

    conditional = corrected([comparison.p_value for comparison in comparisons])
    held_out = corrected([comparison.held_out_p_value for comparison in comparisons])
    return [
        replace(comparison, adjusted_p_value=p, adjusted_held_out_p_value=held_out_p, n_hypotheses=total)
        for comparison, p, held_out_p in zip(comparisons, conditional, held_out, strict=False)
    ]


def replication(p_values_by_architecture: Mapping[str, Sequence[float]], *, needed: int = 2) -> float:
    """The p-value for "the effect holds on at least `needed` architectures", from unadjusted p-values.

    Bonferroni over each architecture's models, then Bonferroni's partial conjunction over architectures.
    Both hold under any dependence, which matters because all models see the same items.
    """
    require_whole("needed", needed, 1)
    for name, p_values in p_values_by_architecture.items():
        if not all(0 <= p <= 1 for p in p_values):
            raise ConfigError(f"The p-values of {name!r} must lie between 0 and 1, not {list(p_values)}.")
    ranked = sorted(min(p, default=1.0) * max(len(p), 1) for p in p_values_by_architecture.values())
    if len(ranked) < needed:
        return 1.0
    return float(min(1.0, (len(ranked) - needed + 1) * ranked[needed - 1]))

"""Calibration results as plain text."""

from collections.abc import Mapping, Sequence
from typing import Any

from limen.terminal import format_table


def _percent(value: float, low: float, high: float) -> str:
    return f"{value:.1%} ({100 * low:.1f}–{100 * high:.1f})"


def format_worlds(rows: Sequence[Mapping[str, Any]]) -> str:
    def cells(row: Mapping[str, Any]) -> list[str]:
        rates = [
            _percent(row[k], row[f"{k}_low"], row[f"{k}_high"]) for k in ("rejects", "useful", "negligible")
        ]
        sizes = [
            "–" if row.get(key) is None else format(row[key], spec)
            for key, spec in (("true_gain", ".2%"), ("mean_estimate", ".2%"), ("covers", ".1%"))
        ]
        return [row["world"], "null" if row["null"] else "effect", row["runs"], *rates, *sizes]

    header = [
        "world",
        "truth",
        "runs",
        "p ≤ α",
        "useful",
        "negligible",
        "true gain",
        "mean estimate",
        "covered",
    ]
    table = format_table(header, [cells(row) for row in rows], numeric=True)
    return f"{table}\n\nShares of runs at α = 0.05, with 95% Monte Carlo intervals."


def format_table_calibration(result: Mapping[str, Any]) -> str:
    false_positives = _percent(result["false_positive_rate"], *result["false_positive_interval"])
    curve = []
    for point in result["power_curve"]:
        power = _percent(point["power"], *point["interval"])
        curve.append([f"{point['relative_gain']:.2%}", str(point["runs"]), power])
    if result["smallest_detectable_gain"] is None:
        reach = ["No planted gain reached 80% power. Add clusters."]
    else:
        reach = [
            f"Smallest gain detected with 80% power: {result['smallest_detectable_gain']:.2%} of the loss."
        ]
        needed = result["clusters_for_80_percent_power"]
        reach.append(
            f"Clusters for 80% power at a gain of {result['min_gain']:.2%}: "
            + (
                f"about {needed:,}."
                if needed
                else "over ten times as many, which these rows cannot foretell."
            )
        )
    return "\n".join(
        [
            f"{result['outcome']}: {result['n_rows']:,} rows in {result['n_clusters']:,} clusters.",
            f"False positives at α = {result['alpha']:g}: {false_positives} of {result['runs']} redraws.",
            format_table(["planted gain", "runs", "power"], curve, numeric=True),
            *reach,
            "Power is that of p_value. The verdict `useful` asks for more, and needs a larger sample.",
        ]
    )

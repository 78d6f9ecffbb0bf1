"""Calibration results as plain text."""

from collections.abc import Mapping, Sequence
from typing import Any


def _percent(value: float, low: float, high: float) -> str:
    return f"{value:.1%} ({100 * low:.1f}–{100 * high:.1f})"


def _aligned(lines: Sequence[Sequence[str]]) -> list[str]:
    """The first column to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) for line in lines]


def format_worlds(rows: Sequence[Mapping[str, Any]]) -> str:
    lines = [["world", "truth", "runs", "p ≤ α", "useful", "negligible"]]
    for row in rows:
        rates = [
            _percent(row[k], row[f"{k}_low"], row[f"{k}_high"]) for k in ("rejects", "useful", "negligible")
        ]
        lines.append([row["world"], "null" if row["null"] else "effect", str(row["runs"]), *rates])
    return "\n".join([*_aligned(lines), "", "Shares of runs at α = 0.05, with 95% Monte Carlo intervals."])


def format_table_calibration(result: Mapping[str, Any]) -> str:
    false_positives = _percent(result["false_positive_rate"], *result["false_positive_interval"])
    curve = [["planted gain", "runs", "power"]]
    for point in result["power_curve"]:
        power = _percent(point["power"], *point["interval"])
        curve.append([f"{point['relative_gain']:.2%}", str(point["runs"]), power])
    if result["smallest_detectable_gain"] is None:
        reach = ["No planted gain reached 80% power. Add clusters."]
    else:
        reach = [
            f"Smallest gain detected with 80% power: {result['smallest_detectable_gain']:.2%} of the loss.",
            f"Clusters for 80% power at a gain of {result['min_gain']:.2%}: "
            f"about {result['clusters_for_80_percent_power']:,}.",
        ]
    return "\n".join(
        [
            f"{result['outcome']}: {result['n_rows']:,} rows in {result['n_clusters']:,} clusters.",
            f"False positives at α = {result['alpha']:g}: {false_positives} of {result['runs']} redraws.",
            *_aligned(curve),
            *reach,
            "Power is that of p_value. The verdict `useful` asks for more, and needs a larger sample.",
        ]
    )

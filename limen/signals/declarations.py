"""A user's signal as plain data, so that its run can be verified without the user's code."""

from typing import Any

from limen.signals.signal import Metric, Signal


def declaration_of(signal: Signal) -> dict[str, Any]:
    """All that decides its columns and their grade."""
    return {
        **{key: getattr(signal, key) for key in ("name", "target", "level", "role", "fitted", "in_default")},
        "needs": sorted(signal.needs),
        "shuffles": sorted(signal.shuffles),
        "metrics": [
            {"name": each.name, "summaries": list(each.summaries), "reveals_token": each.reveals_token}
            for each in signal.metrics
        ],
    }


def as_declared(declaration: dict[str, Any]) -> Signal:
    """It computes nothing."""
    metrics = tuple(Metric(describes="", no_evidence_of="", **each) for each in declaration["metrics"])
    return Signal(**{**declaration, "metrics": metrics}, compute=lambda _: {})

import pytest


@pytest.fixture(autouse=True)
def without_plots(monkeypatch):
    """Plots take most of a tiny run's time, and tests/report draws them for real."""
    monkeypatch.setattr("limen.report.figures.to_svg", lambda *_: "<svg/>")

import pytest


@pytest.fixture(autouse=True)
def without_plots(monkeypatch):
    """Plots take most of a tiny run's time, and tests/report draws them for real."""
    for name in ("forest", "ladder", "null_distribution", "curves", "profile"):
        monkeypatch.setattr(f"limen.display.figures.{name}", lambda *_, **__: "<svg/>")

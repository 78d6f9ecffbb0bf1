import pytest


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    """Drawing takes most of a small study's time, and no test here looks at a figure."""
    monkeypatch.setattr("limen.report.figures.to_svg", lambda *_: "<svg/>")

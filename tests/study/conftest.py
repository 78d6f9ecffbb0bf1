import pytest


@pytest.fixture(scope="module", autouse=True)
def no_study_draws(without_plots):
    pass

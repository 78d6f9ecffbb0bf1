import gc
import os
from dataclasses import dataclass

import pytest

from limen.cli import main
from tests.tiny_models import save_tiny_model


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """No test reads or fills the user's own cache."""
    os.environ["LIMEN_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


def _private_exposure_log(tmp_path_factory):
    """Tests share their rows, and one test's run must be no pilot of another's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


session_log = pytest.fixture(_private_exposure_log, scope="session", autouse=True, name="session_log")
module_log = pytest.fixture(_private_exposure_log, scope="module", autouse=True, name="module_log")
own_log = pytest.fixture(_private_exposure_log, autouse=True, name="own_log")


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    """statsmodels collects garbage at each correction, which would scan every object of torch each time."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="module")
def without_plots():
    """Plots take a third of a tiny run's time, and tests/report draws them for real."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("limen.report.figures.to_svg", lambda *_: "<svg/>")
        yield


@pytest.fixture(scope="session")
def model_folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    return {name: str(save_tiny_model(name, root / f"tiny-{name}")) for name in ("gpt2", "llama")}


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def limen_cli(capsys):
    def call(*arguments):
        capsys.readouterr()
        code = main([str(argument) for argument in arguments])
        return Outcome(code, *capsys.readouterr())

    return call

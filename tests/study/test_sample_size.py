"""What `plan` and `register` say that the items can settle."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import limen
from limen.study.config.compose import load_sweep
from limen.study.design.forecast import RESIDUAL_SHARES, forecast_sample_size
from limen.study.prereg.status import prepare
from tests.helpers import NO_SHUFFLES, write_study

FAMILY = {"path": "log.csv", "prompt": "Case {n} is", "response": "response", "label": "label"}


@pytest.fixture
def study(tmp_path, model_folders):
    def write(items, **keys):
        rng = np.random.default_rng(0)
        log = {
            "n": range(items),
            "response": rng.choice(["red", "blue"], items),
            "label": rng.random(items) < 0.5,
        }
        pd.DataFrame(log).to_csv(tmp_path / "log.csv", index=False)
        hypotheses = [{"name": "h", "candidates": ["tortuosity", "speed_cv"]}]
        return write_study(
            tmp_path,
            model_folders["gpt2"],
            families=[FAMILY],
            hypotheses=hypotheses,
            features=NO_SHUFFLES,
            **keys,
        )

    return write


def forecast(study, **basis):
    return forecast_sample_size(prepare(load_sweep(study)).workload, **basis)[0]


def test_a_stated_accuracy_gives_the_power_of_a_chi_square_test(study):
    found = forecast(study(1000), accuracy=0.2)
    losses = np.array(RESIDUAL_SHARES) * 2 * 1000 * stats.bernoulli.entropy(0.2)
    assert stats.ncx2.sf(stats.chi2.isf(0.035, 2), 2, losses * found.findable) == pytest.approx(0.8)
    assert found.clusters_needed is None
    assert "too few" in forecast(study(1000), accuracy=0.01).obstacle


def test_plan_and_register_size_the_reserved_items(study, limen_cli):
    path = study(1000, confirmation={"fraction": 0.3})
    reserved = len(prepare(load_sweep(path)).materials.reserved)
    assert (
        limen_cli("register", path, "--accuracy", "30").code and not path.with_suffix(".lock.json").exists()
    )
    for command in ("plan", "register"):
        lines = limen_cli(command, path, "--accuracy", "0.3").out.splitlines()
        row = lines[next(index for index, line in enumerate(lines) if "can rule out" in line) + 1]
        assert f" {reserved} " in row and row.count("%") == 5


def test_a_pilot_is_scaled_to_the_items_but_not_beyond_ten_times(study):
    pilot = limen.run_study(study(200))
    found = forecast(study(1000), pilot=pilot.directory)
    assert found.excludable == pytest.approx([pilot.comparisons[0]["excludable_gain"] / 5], rel=0.03)
    assert found.clusters_needed == pytest.approx(1e5 * max(*found.findable, *found.excludable), rel=0.05)
    assert not forecast(study(2100), pilot=pilot.directory).findable

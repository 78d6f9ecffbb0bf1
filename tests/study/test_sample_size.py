"""What `plan` and `register` say that the items can settle, and how long `plan` says that they take."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import limen
from limen.study.config.compose import load_sweep
from limen.study.design.forecast import RESIDUAL_SHARES, estimate_costs, forecast_sample_size
from limen.study.prereg.status import prepare
from tests.helpers import NO_SHUFFLES, ONE_METRIC, QUESTIONS, write_study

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


@pytest.mark.parametrize(("limit", "is_bound"), [(3, True), (None, False)])
def test_plan_says_once_what_is_too_small_and_when_its_time_is_a_bound(
    tmp_path, model_folders, limen_cli, limit, is_bound
):
    keys = {"families": [QUESTIONS | {"max_new_tokens": limit}]}
    keys["hypotheses"] = [ONE_METRIC | {"name": name} for name in "ab"]
    said = limen_cli("plan", write_study(tmp_path, model_folders["gpt2"], **keys)).out
    assert said.count("too small") == 1 and "Each of 2" in said and ("at most" in said) == is_bound


def test_the_time_allows_for_shared_turns_and_the_processors_instructions(
    tmp_path, model_folders, monkeypatch
):
    module, listing = "limen.study.design.forecast", tmp_path / "cpuinfo"
    monkeypatch.setattr(f"{module}._matrix_multiply_rate", lambda: 1e6)
    monkeypatch.setattr(f"{module}._CPU_INFO", listing)
    monkeypatch.setattr(f"{module}.threadpool_info", lambda: [{"architecture": "Haswell"}])

    def seconds(flags="", opening="Hello", **keys):
        listing.write_text(f"flags : avx2 {flags}")
        turns = [{"role": "user", "content": opening}, {"role": "assistant", "content": "Yes."}]
        keys |= {"families": [QUESTIONS | {"messages": turns}], "features": NO_SHUFFLES, "cache_dir": "cache"}
        work = prepare(load_sweep(write_study(tmp_path, model_folders["gpt2"], **keys))).workload
        return estimate_costs(work.cells)[0].seconds

    plain, wide = seconds(), "avx512f avx512_bf16"
    assert plain < seconds(opening="Hello" * 20) < 1.05 * plain  # unshared, it would triple the tokens
    found = [seconds(dtype="bfloat16"), seconds(wide), seconds(wide, dtype="bfloat16")]
    assert found == pytest.approx([plain, plain / 2, plain / 4])

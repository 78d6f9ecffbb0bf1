"""A study whose responses a server writes."""

import re

import pandas as pd
import pytest

from limen.errors import ConfigError
from limen.study.config.compose import command, load_sweep
from tests.helpers import LEAN, NO_SHUFFLES, QUESTIONS, edit_study, write_study
from tests.stand_in_server import stand_in

pytest.importorskip("openai")


def features(folder):
    return pd.read_parquet(next(folder.rglob("features.parquet")))


def assert_nowhere(folder, *secrets):
    for path in (each for each in folder.rglob("*") if each.is_file()):
        assert not any(secret.encode() in path.read_bytes() for secret in secrets), path


@pytest.mark.validate
def test_a_registered_study_has_the_same_features_through_any_address(
    model_folders, limen_cli, tmp_path, monkeypatch
):
    monkeypatch.setenv("LIMEN_SERVER_KEY", "own-secret")
    keys = LEAN | {"families": [QUESTIONS], "count": 80, "cache_dir": "cache"}
    plain, served = (
        write_study(tmp_path / name, model_folders["gpt2"], **keys) for name in ("plain", "served")
    )
    assert limen_cli("run", plain).code == 0
    with stand_in() as first, stand_in() as second:
        assert limen_cli("register", served, f"model.server={first.address}").code == 0
        assert limen_cli("run", served, f"model.server={second.address}").code == 0
        assert not first.bodies and len(second.bodies) > 80
    pd.testing.assert_frame_equal(features(served.parent), features(plain.parent), atol=1e-3, rtol=1e-3)
    assert_nowhere(served.parent, "127.0.0.1", "own-secret")
    assert limen_cli("verify", next(served.parent.rglob("results.json")).parent).code == 0
    without = limen_cli("run", served)
    assert without.code and "server" in without.err


@pytest.mark.validate
def test_further_samples_come_from_the_server(model_folders, limen_cli, tmp_path):
    keys = {"families": [QUESTIONS | {"max_new_tokens": 1}], "count": 60, "cache_dir": "cache"}
    keys |= {
        "features": NO_SHUFFLES | {"sets": ["trajectory", "consistency"]},
        "hypotheses": LEAN["hypotheses"],
    }
    with stand_in() as server:
        study = write_study(tmp_path, [{"id": model_folders["gpt2"], "server": server.address}], **keys)
        limen_cli("run", study)
    assert sum(body["temperature"] == 1 for body in server.bodies) >= 600


def test_a_failure_leaves_neither_key_nor_address(model_folders, limen_cli, tmp_path, monkeypatch):
    monkeypatch.setenv("LIMEN_SERVER_KEY", "own-secret")
    study = write_study(tmp_path, model_folders["gpt2"], **LEAN, families=[QUESTIONS], cache_dir="cache")
    with stand_in() as server:
        server.before = lambda body: 401
        outcome = limen_cli("run", study, f"models.0.server={server.address}")
    assert outcome.code and "LIMEN_SERVER_KEY" in outcome.out + outcome.err
    assert_nowhere(tmp_path, "127.0.0.1", "own-secret")


def test_the_plan_counts_one_reading_and_leaves_out_the_servers_time(
    model_folders, limen_cli, tmp_path, monkeypatch
):
    monkeypatch.setattr("limen.study.design.forecast._matrix_multiply_rate", lambda: 1e6)
    study = write_study(tmp_path, model_folders["gpt2"], **LEAN, families=[QUESTIONS], cache_dir="cache")
    own, served = (
        limen_cli("plan", study, "features.state=after", *more).out
        for more in ([], ["model.server=http://127.0.0.1:8000/v1"])
    )
    twice, once = (float(re.search(r"about ([\d.]+) min", text)[1]) for text in (own, served))
    assert twice == pytest.approx(2 * once, rel=0.05) and once > 0
    assert "server" in served and "server" not in own


def test_no_address_is_recorded_swept_or_quoted(tmp_path):
    study, address = write_study(tmp_path, "any"), "http://127.0.0.1:8000/v1"
    for overrides in (
        ["model.server='http://me:secret@127.0.0.1/v1'", f"model.server={address}"],
        [f"models=[{{id:any,server:'{address}'}}]"],
        [f"models=[{{server: {address}, id: any}}]"],
    ):
        sweep = load_sweep(study, overrides)
        assert sweep.settings.models[0].server == address
        assert "SERVER" in command(sweep) and "127" not in command(sweep) and "secret" not in command(sweep)
    with pytest.raises(ConfigError, match="cannot be swept"):
        load_sweep(study, [f"model.server={address},{address}2"])
    edit_study(study, models=[{"id": "any", "server": "http://me:secret@127.0.0.1/v1"}])
    with pytest.raises(ConfigError, match="LIMEN_SERVER_KEY") as raised:
        load_sweep(study)
    assert "secret" not in str(raised.value)

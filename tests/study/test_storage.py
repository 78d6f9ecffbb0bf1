"""The cache holds what a study reads, and a plan says how much that is."""

import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import limen
from limen.errors import StorageError
from limen.extraction import cache_summary
from limen.study.config.compose import load_sweep
from limen.study.design.forecast import estimate_costs
from limen.study.prereg.status import prepare
from limen.study.run.pooling import pool
from tests.helpers import NO_SHUFFLES, QUESTIONS, STATEMENTS, statements, write_study
from tests.tiny_models import save_tiny_model

pytestmark = pytest.mark.filterwarnings("ignore::limen.LimenWarning")
PROBE = {"sets": ["probe"]} | NO_SHUFFLES


def workload(folder, model, features, cache="cache", **keys):
    path = write_study(folder, model, count=12, features=features, cache_dir=str(folder / cache), **keys)
    statements(12).assign(thought=lambda rows: "<think>" + rows.text + "</think> so").to_csv(
        folder / "thoughts.csv"
    )
    with (sweep := load_sweep(path)).running():
        return prepare(sweep).workload


def probes(work):
    return np.concatenate(pool(work, {}, 0).features.probe.tolist())


def test_a_probes_cache_is_a_few_times_what_it_reads_and_the_plan_knows(tmp_path, monkeypatch):
    model = str(save_tiny_model("gpt2", tmp_path / "model", n_embd=256))
    for module in ("extraction.models.estimates", "study.design.materials"):
        monkeypatch.setattr(f"limen.{module}.CHARACTERS_PER_TOKEN", 1)  # as in the tiny tokenizer
    sizes = {}
    for name, features in {"probe": PROBE, "all": PROBE | {"keep_states": True}}.items():
        work = workload(tmp_path, model, features, name)
        (estimate,), read = estimate_costs(work.cells), probes(work).nbytes
        sizes[name] = cache_summary(tmp_path / name)[0]["bytes"]
        assert estimate.bytes == pytest.approx(sizes[name], rel=0.2)
        assert estimate_costs(work.cells)[0].bytes == 0
    assert sizes["probe"] < 3 * read and sizes["all"] > 20 * read


@pytest.mark.parametrize(
    ("family", "features"),
    [
        (STATEMENTS, {"location": "normed", "token_input_shuffles": 1, "sets": ["probe", "trajectory"]}),
        (QUESTIONS | {"max_new_tokens": 9, "stop": ["a", "e", "\ufffd"], "unanswered": "wrong"}, {}),
        (QUESTIONS | {"unanswered": "wrong"}, {"state": "after"}),
        ({"path": "statements.csv", "text": "text", "passages": {"min_characters": 1}}, {}),
        (STATEMENTS | {"path": "thoughts.csv", "response": "thought"}, {"span": "reasoning"}),
    ],
)
def test_a_probe_reads_the_same_as_from_full_states_whose_cache_serves_it(
    tmp_path, model_folders, family, features
):
    def work(cache, **more):
        return workload(tmp_path, model_folders["llama"], PROBE | features | more, cache, families=[family])

    expected = probes(work("full", keep_states=True))
    np.testing.assert_allclose(probes(work("narrow")), expected, atol=1e-5)
    (cell,) = (served := work("full")).cells
    assert cell.job.count_cached() == cell.job.size
    np.testing.assert_array_equal(probes(served), expected)


@pytest.mark.parametrize(
    ("family", "features", "candidate"),
    [
        (STATEMENTS, {"location": "normed", "sets": ["trajectory", "coe"]}, "probe"),
        (QUESTIONS | {"unanswered": "wrong"}, {"state": "after", "read_at": ["prompt", 1, "end"]}, "probe"),
        (STATEMENTS, {"segments": {"every": 3}}, "time_path"),
    ],
)
def test_paths_that_no_hypothesis_reads_are_not_stored_and_a_cache_with_them_serves(
    tmp_path, model_folders, family, features, candidate
):
    def work(cache, *more):
        hypotheses = [{"name": "h", "candidates": [candidate, *more]}]
        settings = features | NO_SHUFFLES
        return workload(
            tmp_path, model_folders["llama"], settings, cache, families=[family], hypotheses=hypotheses
        )

    full, lean = work("full", "tortuosity"), work("lean")
    expected, (whole,) = pool(full, {}, 0).features, full.cells[0].job.read()
    served = work("full")
    assert served.cells[0].job.count_cached() == served.cells[0].job.size
    for each in (lean, served):
        found, (run,) = pool(each, {}, 0).features, each.cells[0].job.read()
        np.testing.assert_allclose(run.paths[..., 0], np.linalg.norm(whole.paths, axis=-1), rtol=1e-4)
        assert not {"tortuosity_mean", "coe_r", "speed_by_layer"} & set(found)
        pd.testing.assert_frame_equal(found, expected[found.columns], atol=1e-5)
    for shard in (tmp_path / "lean").rglob("*.safetensors"):
        assert not {"path", "whole.opening.path"} & set(load_file(shard))


def test_a_deep_models_probe_of_long_responses_stores_at_most_ten_times_what_it_reads(tmp_path, monkeypatch):
    model = str(save_tiny_model("gpt2", tmp_path / "model", n_embd=128, n_layer=30))
    for module in ("extraction.models.estimates", "study.design.materials"):
        monkeypatch.setattr(f"limen.{module}.CHARACTERS_PER_TOKEN", 1)
    statements(12).assign(text=lambda rows: rows.text.str.pad(60, fillchar="-")).to_csv(tmp_path / "long.csv")
    hypotheses, family = [{"name": "h", "candidates": ["probe"]}], STATEMENTS | {"path": "long.csv"}
    work = workload(tmp_path, model, {}, families=[family], hypotheses=hypotheses)
    (estimate,), read = estimate_costs(work.cells), probes(work).nbytes
    size = cache_summary(tmp_path / "cache")[0]["bytes"]
    assert size < 10 * read and estimate.bytes == pytest.approx(size, rel=0.2)


def test_what_will_not_fit_is_refused(tmp_path, model_folders, monkeypatch, limen_cli):
    path = write_study(tmp_path, model_folders["gpt2"], cache_dir=str(tmp_path / "not" / "yet"))
    assert "Estimated disk: about 0.2 MB" in limen_cli("plan", path).out
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    refused = limen_cli("plan", path)
    assert refused.code == 2 and "cache_dir" in refused.err
    with pytest.raises(StorageError, match="would grow"):
        limen.run_study(path)

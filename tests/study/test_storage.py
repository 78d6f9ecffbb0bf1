"""The cache holds what a study reads, and a plan says how much that is."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest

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


def test_what_will_not_fit_is_refused(tmp_path, model_folders, monkeypatch, limen_cli):
    path = write_study(tmp_path, model_folders["gpt2"], cache_dir=str(tmp_path / "not" / "yet"))
    assert "Estimated disk: about 0.2 MB" in limen_cli("plan", path).out
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    refused = limen_cli("plan", path)
    assert refused.code == 2 and "cache_dir" in refused.err
    with pytest.raises(StorageError, match="would grow"):
        limen.run_study(path)

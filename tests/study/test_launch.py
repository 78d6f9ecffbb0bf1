"""What becomes of jobs under each launcher. Workers are stand-ins here, and real in test_processes.py."""

import os
import pickle
from collections import Counter
from types import SimpleNamespace

import joblib
import pandas as pd
import pytest
import submitit

import limen
from limen.errors import ConfigError, LimenWarning, ModelError
from limen.extraction.models import snapshots
from limen.extraction.runner import Runner
from limen.records import Decoding, Request
from limen.study.config.compose import load_sweep
from limen.study.design.cells import CellJob
from limen.study.prereg.status import prepare
from limen.study.run import queues
from limen.study.run.launch import Failure, run_jobs, split
from limen.study.run.pooling import pool
from tests.helpers import LEAN, QUESTIONS, STATEMENTS, statements, write_study

pytestmark = pytest.mark.filterwarnings("ignore::limen.LimenWarning")


@pytest.fixture
def launch(tmp_path, model_folders, monkeypatch):
    """Runs the jobs a, b and c. Gives a letter for each task that ran, and the failures' messages."""
    filled = []
    monkeypatch.setattr(CellJob, "fill_cache", lambda job, _: filled.append(job.requests[0].prompt))
    families = [STATEMENTS | {"name": name, "prompt": name + "{score}"} for name in "abc"]
    study = write_study(tmp_path, model_folders["gpt2"], count=30, families=families, cache_dir="cache")

    def call(launcher, *settings, overrides=()):
        settings = [f"hydra/launcher={launcher}", *(f"hydra.launcher.{x}" for x in settings), *overrides]
        sweep = load_sweep(study, settings)
        ends = run_jobs([cell.job for cell in prepare(sweep).workload.cells], sweep, tmp_path / "jobs")
        failures = {job.name[-1]: end.message for job, end in ends.items() if isinstance(end, Failure)}
        return "".join(prompt[0] for prompt in filled), failures

    return call


@pytest.fixture
def queue(monkeypatch):
    """Slurm, whose tasks run once they are waited for. `before` may raise in a task's place."""
    queue = SimpleNamespace(arrays=[], cancelled=[], before=lambda number: None, lost=None, listed=[None])

    class Task:
        def __init__(self, work, number):
            self.work, self.number, self.job_id, self.error = work, number, f"7_{number}", None

        def done(self):
            if self.number == queue.lost:
                return False
            work, self.work = self.work, None
            try:
                if work:
                    queue.before(self.number)
                    work(self.number)
            except MemoryError as error:
                self.error = error
            return True

        def exception(self):
            return self.error

        def cancel(self, check):
            queue.cancelled.append(self.job_id)

    def map_array(executor, work, numbers):
        queue.arrays.append((executor, pickle.loads(pickle.dumps(work))))
        return [Task(work, number) for number in numbers]

    monkeypatch.setattr(submitit.AutoExecutor, "map_array", map_array)
    monkeypatch.setattr(submitit.SlurmExecutor, "affinity", classmethod(lambda _: 2))  # as if it were here
    # squeue's answers in turn; the last one stays.
    monkeypatch.setattr(
        queues, "_is_queued", lambda _: queue.listed.pop(0) if queue.listed[1:] else queue.listed[0]
    )
    monkeypatch.setattr(queues, "_SECONDS_PER_QUERY", 0)
    return queue


def raising(error, at):
    def before(number):
        if number == at:
            raise error

    return before


@pytest.mark.parametrize(("dying", "filled", "failed"), [(0, "bc", "a"), (1, "ac", "b")])
def test_the_other_tasks_are_waited_for_and_none_is_submitted_again(launch, queue, dying, filled, failed):
    queue.before = raising(MemoryError("killed"), dying)
    assert launch("submitit_local") == (filled, {failed: "MemoryError: killed"})
    assert len(queue.arrays) == 1


def test_slurm_gets_the_studys_settings_and_can_queue_a_task_again(launch, queue, tmp_path):
    assert launch("submitit_slurm", "partition=gpu", "timeout_min=7", "mem_gb=3") == ("abc", {})
    [(executor, work)] = queue.arrays
    assert executor.parameters.items() >= {"partition": "gpu", "time": 7, "mem": "3GB"}.items()
    assert executor.folder.is_relative_to(tmp_path / "jobs") and not (tmp_path / "jobs").exists()
    again = work.checkpoint(2)
    assert (again.function, again.args) == (work, (2,))


@pytest.mark.parametrize(
    ("settings", "overrides", "tasks"),
    [
        (["array_parallelism=2"], [], "abc"),
        (["array_parallelism=6"], [], "aabbcc"),
        ([], ["jobs_per_cell=2"], "aabbcc"),
    ],
)
def test_cells_are_split_over_the_workers_that_a_study_states(launch, queue, settings, overrides, tasks):
    assert launch("submitit_slurm", *settings, overrides=overrides) == (tasks, {})


@pytest.mark.parametrize(
    ("requests", "groups"),
    [
        ([Request("", f"text {number % 30}") for number in range(60)], 30),
        ([Request(f"Q {number // 4}", "ABCD"[number % 4]) for number in range(60)], 15),
        ([Request(f"Q {number % 3}") for number in range(60)], 3),
    ],
    ids=["no prompt", "choices", "equal prompts"],
)
def test_parts_are_even_and_share_no_work(requests, groups):
    parts = [part.requests for part in split(CellJob("", "", {}, requests, Decoding(), False, 0), 3, seed=0)]
    assert list(map(len, parts)) == [20] * 3 and Counter(each for part in parts for each in part) == Counter(
        requests
    )
    assert sum(len({each.prompt or each.response for each in part}) for part in parts) == groups


def test_a_refused_array_is_reported_and_nothing_runs(launch, queue, monkeypatch, tmp_path):
    def refuse(*_):
        queue.arrays.append(None)
        raise submitit.core.utils.FailedJobError("sbatch: error: QOSMaxSubmitJobPerUserLimit")

    monkeypatch.setattr(submitit.AutoExecutor, "map_array", refuse)
    with pytest.raises(ConfigError, match="QOSMaxSubmitJobPerUserLimit"):
        launch("submitit_slurm")
    assert len(queue.arrays) == 1 and not (tmp_path / "jobs").exists()


def test_a_task_that_left_the_queue_unaccounted_fails_its_cell(launch, queue):
    queue.lost, queue.listed = 1, [True, False]
    assert launch("submitit_slurm") == ("ac", {"b": "The worker ended without a result."})


@pytest.mark.parametrize("is_listed", [True, None])
def test_ctrl_c_cancels_and_a_rerun_keeps_the_folder_of_live_tasks(
    launch, queue, tmp_path, monkeypatch, is_listed
):
    queue.before, queue.listed = raising(KeyboardInterrupt, 0), [is_listed]
    with pytest.raises(KeyboardInterrupt):
        launch("submitit_slurm")
    assert queue.cancelled == ["7_0", "7_1", "7_2"]
    [task], seen = list(tmp_path.glob("jobs/*/0.job.json")), []
    queue.before, queue.listed = lambda _: None, [True, True, True, False]
    monkeypatch.setattr(queues.time, "sleep", lambda _: seen.append((task.exists(), len(queue.arrays))))
    if is_listed:
        assert launch("submitit_slurm") == ("abc", {})
        assert seen[:2] == [(True, 1)] * 2 and not task.exists()
    else:
        with pytest.warns(LimenWarning, match="job 7 of an earlier run"):
            assert launch("submitit_slurm") == ("abc", {})
        assert task.exists()


def test_a_worker_that_takes_its_pool_down_fails_only_its_own_cell(launch, monkeypatch):
    def pool(**settings):
        def run(calls):
            calls = list(calls)
            if any(arguments == (1,) for _, arguments, _ in calls):
                raise RuntimeError("terminated")
            joblib.Parallel(**settings)(calls)

        return run

    monkeypatch.setattr("limen.study.run.launch.Parallel", pool)
    assert launch("joblib", "n_jobs=1", "batch_size=2") == ("ac", {"b": "RuntimeError: terminated"})


@pytest.mark.parametrize("coarser", ["submitter", "workers"])
def test_the_submitter_reads_what_workers_computed_in_other_arithmetic(
    tmp_path, model_folders, queue, monkeypatch, coarser
):
    study = write_study(tmp_path, model_folders["gpt2"], count=60, cache_dir="cache", **LEAN)
    state = SimpleNamespace(where="submitter", runs=[], hashed=[])
    run, hash_file = Runner.run, snapshots.file_digest

    def as_a_new_process(_):
        state.where = "workers"
        snapshots.known_digests.clear()

    def back_in_the_submitter(*arguments):
        state.where = "submitter"
        return pool(*arguments)

    queue.before = as_a_new_process
    snapshots.known_digests.clear()
    monkeypatch.setattr("limen.study.run.execute.pool", back_in_the_submitter)
    monkeypatch.setattr(Runner, "_shortcuts", lambda _: ["TF32"] * (state.where == coarser))
    monkeypatch.setattr(Runner, "run", lambda *given: state.runs.append(state.where) or run(*given))
    monkeypatch.setattr(snapshots, "file_digest", lambda path: state.hashed.append(path) or hash_file(path))
    for _ in range(2):
        [cell] = limen.run_study(study, ["hydra/launcher=submitit_slurm"]).results["cells"]
        assert cell["precisions"] == ["float32 with TF32" if coarser == "workers" else "float32"]
    assert state.runs == ["workers"] and len(set(state.hashed)) == len(state.hashed) > 0
    assert len(queue.arrays) == (2 if coarser == "workers" else 1)


def test_what_workers_did_not_leave_is_not_computed_in_their_place(tmp_path, model_folders):
    study = write_study(tmp_path, model_folders["gpt2"], count=30, cache_dir="cache")
    [cell] = prepare(load_sweep(study)).workload.cells
    with pytest.raises(ModelError, match="lacks 30 results"):
        cell.job.computed_under([{}]).read()


def test_a_large_file_is_hashed_once_until_it_changes(tmp_path, monkeypatch):
    hashed, hash_file, weights = [], snapshots.file_digest, tmp_path / "model.safetensors"
    monkeypatch.setattr(snapshots, "file_digest", lambda path: hashed.append(path) or hash_file(path))
    monkeypatch.setattr(snapshots, "_LARGE_BYTES", 0)
    monkeypatch.setattr(snapshots, "_SETTLED_SECONDS", -1)
    revisions = []
    for content in (b"a", None, b"b"):
        if content:
            weights.write_bytes(content)
            os.utime(weights, ns=(0, len(revisions)))
        snapshots.known_digests.clear()
        revisions.append(snapshots.read_folder(tmp_path).revision())
    assert len(hashed) == 2 and revisions[0] == revisions[1] != revisions[2]


def test_no_two_workers_draw_the_samples_that_seeds_share(tmp_path, model_folders, monkeypatch):
    keys = {"families": [QUESTIONS], "decoding": "sampled", "seeds": [0, 1], "cache_dir": "cache"}
    study = write_study(
        tmp_path, model_folders["gpt2"], features={"sets": ["trajectory", "consistency", "p_true"]}, **keys
    )
    sweep, drawn = load_sweep(study), []
    monkeypatch.setattr(
        CellJob, "fill_cache", lambda job, _: drawn.append([each.name for each in job.follow_ups])
    )
    run_jobs([cell.job for cell in prepare(sweep).workload.cells], sweep, tmp_path / "jobs")
    assert drawn == [["samples", "true or false"], ["true or false"]]


def test_the_features_are_the_same_however_a_cell_is_split(tmp_path, model_folders, monkeypatch):
    """With samples, follow-ups that read the responses, scrambled input, and prompts that occur twice."""
    choices = {
        "name": "choices",
        "path": "choices.csv",
        "prompt": "{text}",
        "choices": ["a", "b"],
        "answer": "a",
    }
    features = {"sets": ["trajectory", "p_true", "consistency", "eigenscore"], "layer_shuffles": 1}
    keys = {
        "families": [QUESTIONS | {"columns": "score"}, choices],
        "decoding": "sampled",
        "features": features,
    }
    study = write_study(tmp_path, model_folders["gpt2"], **keys)
    rows = pd.concat([statements(8), statements(4).assign(score=0)])
    rows.to_csv(tmp_path / "statements.csv", index=False)
    statements(8).assign(a="red", b="old fox").to_csv(tmp_path / "choices.csv", index=False)
    tables = []
    for parts in (1, 3):
        sweep = load_sweep(study, [f"jobs_per_cell={parts}", f"cache_dir={tmp_path / str(parts)}"])
        workload = prepare(sweep).workload
        job = workload.cells[-1].job
        first = next(split(job, parts, seed=5))
        if parts > 1:  # as an interrupted run leaves it
            first.fill_cache(int)
            assert job.count_cached() < job.size
        assert run_jobs([cell.job for cell in workload.cells], sweep, tmp_path / "jobs") == {}
        assert all(cell.job.count_cached() == cell.job.size for cell in workload.cells)
        tables.append(pool(workload, {}, 0).features)
    assert len(tables[0]) == 20 and tables[0].p_true.notna().all()
    pd.testing.assert_frame_equal(*tables, rtol=1e-3, atol=1e-4)

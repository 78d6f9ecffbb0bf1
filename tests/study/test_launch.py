"""What becomes of jobs under each launcher. Workers are stand-ins here, and real in test_processes.py."""

import pickle
from types import SimpleNamespace

import joblib
import pytest
import submitit

from limen.study.config.compose import load_sweep
from limen.study.design.cells import CellJob
from limen.study.prereg.status import prepare
from limen.study.run.launch import run_jobs
from tests.helpers import STATEMENTS, write_study


@pytest.fixture
def launch(tmp_path, model_folders, monkeypatch):
    """Runs the jobs a, b and c. Gives those that ran, and the messages of those that failed."""
    filled = []
    monkeypatch.setattr(CellJob, "fill_cache", lambda job, _: filled.append(job.name[-1]))
    families = [STATEMENTS | {"name": name, "prompt": name} for name in "abc"]
    study = write_study(tmp_path, model_folders["gpt2"], count=30, families=families, cache_dir="cache")

    def call(launcher, *settings):
        sweep = load_sweep(study, [f"hydra/launcher={launcher}", *(f"hydra.launcher.{x}" for x in settings)])
        jobs = [cell.job for cell in prepare(sweep).workload.cells]
        failures = run_jobs(jobs, sweep, tmp_path / "jobs")
        return "".join(filled), {job.name[-1]: failure.message for job, failure in failures.items()}

    return call


@pytest.fixture
def queue(monkeypatch):
    """Its tasks run only once they are waited for. The one whose number is `dying` is killed."""
    queue = SimpleNamespace(dying=None, arrays=[])

    def map_array(executor, work, numbers):
        def task(number):
            is_killed = number == queue.dying
            return SimpleNamespace(exception=lambda: MemoryError("killed") if is_killed else work(number))

        queue.arrays.append((executor, pickle.loads(pickle.dumps(work))))
        return list(map(task, numbers))

    monkeypatch.setattr(submitit.AutoExecutor, "map_array", map_array)
    return queue


@pytest.mark.parametrize(("dying", "filled", "failed"), [(0, "bc", "a"), (1, "ac", "b")])
def test_the_other_tasks_are_waited_for_and_none_is_submitted_again(launch, queue, dying, filled, failed):
    queue.dying = dying
    assert launch("submitit_local") == (filled, {failed: "MemoryError: killed"})
    assert len(queue.arrays) == 1


def test_slurm_gets_the_studys_settings_and_can_queue_a_task_again(launch, queue, tmp_path, monkeypatch):
    monkeypatch.setattr(submitit.SlurmExecutor, "affinity", classmethod(lambda _: 2))  # as if it were here
    assert launch("submitit_slurm", "partition=gpu", "timeout_min=7", "mem_gb=3") == ("abc", {})
    [(executor, work)] = queue.arrays
    assert executor.parameters.items() >= {"partition": "gpu", "time": 7, "mem": "3GB"}.items()
    assert executor.folder.is_relative_to(tmp_path / "jobs")
    again = work.checkpoint(2)
    assert (again.function, again.args) == (work, (2,))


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

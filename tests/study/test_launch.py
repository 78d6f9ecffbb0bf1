"""A queue of tasks in which one dies. submitit's executor is a stand-in; Hydra's launcher is the real one."""

from functools import cached_property

import pytest
import submitit

from limen.study.config.compose import load_sweep
from limen.study.design.cells import CellJob
from limen.study.prereg.status import prepare
from limen.study.run.launch import run_jobs
from tests.helpers import STATEMENTS, write_study


class QueuedTask:
    """Runs only once it is waited for."""

    def __init__(self, function, arguments, dies):
        self.function, self.arguments, self.dies = function, arguments, dies

    @cached_property
    def returned(self):
        return self.function(*self.arguments)

    def exception(self):
        return RuntimeError("OUT_OF_MEMORY") if self.dies else self.returned and None

    def results(self):
        if error := self.exception():
            raise error
        return [self.returned]


@pytest.mark.parametrize("dying", [0, 1])
def test_the_other_tasks_are_waited_for_and_none_is_submitted_again(
    tmp_path, model_folders, monkeypatch, dying
):
    arrays, filled = [], []

    def map_array(_, function, *columns):
        arrays.append([QueuedTask(function, each, each[2] == dying) for each in zip(*columns, strict=True)])
        return arrays[-1]

    monkeypatch.setattr(submitit.AutoExecutor, "map_array", map_array)
    monkeypatch.setattr(submitit, "JobEnvironment", lambda: type("Environment", (), {"job_id": "1"}))
    monkeypatch.setattr(CellJob, "fill_cache", lambda job, _: filled.append(job.name))
    families = [STATEMENTS | {"name": name, "prompt": name} for name in "abc"]
    study = write_study(tmp_path, model_folders["gpt2"], families=families, cache_dir="cache")
    sweep = load_sweep(study, ["hydra/launcher=submitit_local"])
    jobs = [cell.job for cell in prepare(sweep).workload.cells]
    failures = run_jobs(jobs, sweep, tmp_path / "jobs")
    assert len(arrays) == 1 and filled == [job.name for job in jobs if job is not jobs[dying]]
    assert list(failures) == [jobs[dying]] and "OUT_OF_MEMORY" in failures[jobs[dying]].message

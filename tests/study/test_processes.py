"""Launchers, interruptions and shared caches, with real processes."""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import limen
from tests.helpers import QUESTIONS, STATEMENTS, key_numbers, read_results, write_study

pytestmark = pytest.mark.validate
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def study(tmp_path_factory, model_folders):
    families = [QUESTIONS, QUESTIONS | {"name": "again", "prompt": "Say {text}"}]
    folder = tmp_path_factory.mktemp("processes")
    return write_study(folder, model_folders["gpt2"], families=families, seeds=[0, 1], decoding="sampled")


@pytest.fixture(scope="module")
def undisturbed(study):
    return pytest.approx(
        key_numbers(limen.run_study(study, ["cache_dir=" + str(study.parent / "cache")]).results), abs=1e-4
    )


def start(study, folder, *overrides, **options):
    command = [
        sys.executable,
        "-m",
        "limen",
        "run",
        study,
        f"output_dir={folder}/out",
        f"cache_dir={folder}/cache",
    ]
    return subprocess.Popen(
        [*command, *overrides],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )


def finish(process, code=0):
    try:
        output = process.communicate(timeout=400)[0]
    finally:
        process.kill()
    assert process.returncode == code and "Traceback" not in output, output
    return output


def resume(study, folder):
    return limen.run_study(study, [f"output_dir={folder}/out", f"cache_dir={folder}/cache"])


def shards(folder):
    return {path: path.stat().st_mtime_ns for path in (folder / "cache").rglob("[!.]*.safetensors")}


@pytest.mark.parametrize(
    "launcher",
    [
        ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"],
        ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "jobs_per_cell=3"],
        ["hydra/launcher=submitit_local"],
    ],
    ids=["joblib", "split", "submitit"],
)
def test_parallel_equals_serial(study, undisturbed, tmp_path, launcher):
    finish(start(study, tmp_path, "-m", *launcher))
    assert key_numbers(read_results(tmp_path / "out")) == undisturbed
    assert not list(tmp_path.rglob("*.pkl"))


@pytest.mark.parametrize(("sent", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_run_resumes(study, undisturbed, tmp_path, sent, code):
    # A shell starts background jobs with Ctrl-C ignored, and children inherit that.
    process = start(
        study, tmp_path, "batch_size=1", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    while not shards(tmp_path) and process.poll() is None:
        time.sleep(0.02)
    process.send_signal(sent)
    finish(process, code)
    saved = shards(tmp_path)
    assert saved and not (tmp_path / "out/results.json").exists()
    run = resume(study, tmp_path)
    assert run.directory == tmp_path / "out" and key_numbers(run.results) == undisturbed
    assert saved.items() < shards(tmp_path).items()


def test_a_run_that_could_not_write_resumes(study, undisturbed, tmp_path):
    def cap_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))

    output = finish(start(study, tmp_path, preexec_fn=cap_file_size), code=2)
    assert "Could not write" in output and not list(tmp_path.rglob("*.partial"))
    resume(study, tmp_path)
    assert key_numbers(read_results(tmp_path / "out")) == undisturbed


def test_two_runs_share_a_cache_and_an_output_folder(study, undisturbed, tmp_path):
    for process in [start(study, tmp_path), start(study, tmp_path)]:
        finish(process)
    assert key_numbers(read_results(tmp_path / "out")) == undisturbed
    assert key_numbers(read_results(tmp_path / "out/run-2")) == undisturbed


def test_a_damaged_entry_is_recomputed_with_a_warning(study, undisturbed, tmp_path, limen_cli):
    resume(study, tmp_path)
    victim = min(shards(tmp_path))
    content = bytearray(victim.read_bytes())
    content[-100] ^= 0xFF
    victim.write_bytes(content)
    assert limen_cli("cache", "check", "--cache-dir", tmp_path / "cache").code == 1
    output = finish(start(study, tmp_path))
    assert "warning" in output and "damaged" in output
    assert key_numbers(read_results(tmp_path / "out/run-2")) == undisturbed
    assert limen_cli("cache", "check", "--cache-dir", tmp_path / "cache").code == 0


def test_a_dead_worker_fails_only_its_own_cell(tmp_path, model_folders):
    (tmp_path / "sitecustomize.py").write_text(
        "import os\n"
        "from limen.study.design.cells import CellJob\n"
        "fill = CellJob.fill_cache\n"
        "CellJob.fill_cache = lambda job, bar: os._exit(9) if 'fatal' in job.name else fill(job, bar)\n"
    )
    families = [STATEMENTS, QUESTIONS | {"name": "fatal"}]
    study = write_study(tmp_path, model_folders["gpt2"], families=families)
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    finish(
        start(study, tmp_path, "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", env=environment), code=1
    )
    results = read_results(tmp_path / "out")
    assert {cell["family"]: cell["status"] for cell in results["cells"]} == {
        "fatal": "failed",
        "statements": "complete",
    }

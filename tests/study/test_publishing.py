"""What is meant for publishing holds no local path and no row of the data, and `verify` covers it."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import limen
from limen.results.folder import PAGES, claim_run_dir, write_own
from limen.results.publishing import public_message, public_name, without_paths
from tests.helpers import (
    NO_SHUFFLES,
    ONE_METRIC,
    QUESTIONS,
    STATEMENTS,
    edit_results,
    edit_study,
    statements,
    write_study,
)

pytestmark = pytest.mark.usefixtures("shared_evaluations")
STORED = Path(__file__).parents[1] / "stored"


def files_with(text, folder):
    def content(path):
        return pd.read_parquet(path).to_csv() if path.suffix == ".parquet" else path.read_text()

    return {path.name for path in folder.rglob("*") if path.is_file() and text in content(path).casefold()}


@pytest.fixture
def home(tmp_path, model_folders):
    """Data and models that lie apart from the study, in a folder whose name must not get out."""
    home = tmp_path / "my private home"
    for name in ("one", "two"):
        shutil.copytree(model_folders["gpt2" if name == "one" else "llama"], home / name / "model")
    data = statements(80)
    data = data.assign(text="secret " + data.text, who="secret" + (data.index // 2).astype(str))
    data.assign(site=np.where(data.label & (data.score > 0), "secret a", "secret b")).to_csv(home / "d.csv")
    shutil.copy(home / "d.csv", home / "one")
    (home / "w.txt").write_text("1")
    return home


def test_a_path_is_cut_to_its_last_part_and_other_slashes_stay(home):
    assert (
        without_paths(f"No file at {home}/lost/d.csv or '{home}/w.txt'.")
        == "No file at …/d.csv or '…/w.txt'."
    )
    assert without_paths("model=~/models/x") == "model=…/x"
    for text in (
        "org/model",
        "a / b / c",
        "/no_think {q}",
        "https://example.org/tmp/d.csv",
        "../d.csv",
        r"\d+\s",
    ):
        assert without_paths(text) == public_name(text) == text
    one, two = (public_name(f"{home}/{name}/model") for name in ("one", "two"))
    assert one != two and one.startswith("…/model") and public_name(one) == one


@pytest.mark.parametrize(
    "cell", ["secret", " secret ", "it's secret", "a 'secret' \"b\"", "secret\n" * 30, "\\secret"]
)
def test_a_quoted_cell_is_taken_out_of_a_message_and_a_name_is_not(cell):
    message = public_message(f"The model's 'site' has {cell!r:.60} and {cell!r}, in 'site'.", {"site"})
    assert "secret" not in message and message.startswith("The model's 'site' has '…'")


def test_no_path_or_row_gets_into_a_registered_study_or_its_run(home, tmp_path, limen_cli):
    family = QUESTIONS | {"cluster": "who", "columns": ["site"], "path": str(home / "d.csv")}
    study = write_study(
        tmp_path / "lab",
        [str(home / name / "model") for name in ("one", "two")],
        families=[family],
        features={"custom": [{"_target_": "own.size", "weights": str(home / "w.txt")}], **NO_SHUFFLES},
        hypotheses=[{"name": "h", "candidates": ["size"], "controls": ["default", "site"]}],
        frozen_files=[str(home / "one")],
    )
    study.with_name("own.py").write_text("def size(path, weights): return (path**2).sum()")
    sweep = ["-m", f"families.0.path='{home}/d.csv','{home}/one/d.csv'"]
    assert limen_cli("register", study, *sweep).code == 0
    outcome, run = limen_cli("run", study, *sweep), study.with_name("out")
    assert outcome.code == 0 and "Confirmatory" in outcome.out and str(run / "examples.html") in outcome.out
    assert files_with("private", study.parent) == {"study.yaml"}
    assert files_with("secret", study.parent) == {"examples.html"}
    assert limen_cli("verify", run).code == limen_cli("verify", study, *sweep).code == 0
    (home / "w.txt").write_text("2")
    assert "files.…/w.txt" in limen_cli("verify", study, *sweep).out


def test_labels_are_kept_only_on_request_and_move_no_result(home, tmp_path):
    family = STATEMENTS | {"cluster": "who", "columns": ["site"], "path": str(home / "d.csv")}
    hypothesis = ONE_METRIC | {"controls": ["default", "site"]}
    study = write_study(
        tmp_path, str(home / "one/model"), families=[family], hypotheses=[hypothesis], features=NO_SHUFFLES
    )
    plain, kept = (
        limen.run_study(study, [f"output_dir={tmp_path}/{k}", f"report.keep_labels={k}"]) for k in "01"
    )
    assert not files_with("secret", plain.directory)
    assert files_with("secret", kept.directory) == {"features.parquet"}
    assert any("level(s) of 'site'" in note for note in kept.comparisons[0]["notes"])
    assert plain.comparisons[0]["gain"] == kept.comparisons[0]["gain"]


def test_a_failed_cell_is_told_in_full_only_in_the_terminal(home, tmp_path, limen_cli, monkeypatch):
    def fail(job, _):
        raise RuntimeError(f"{job.model} cannot read {job.requests[0].response!r}")

    monkeypatch.setattr("limen.study.design.cells.CellJob.fill_cache", fail)
    families = [STATEMENTS | {"path": str(home / "d.csv")}]
    study = write_study(tmp_path / "lab", str(home / "one/model"), families=families, cache_dir="cache")
    assert "cannot read 'secret" in limen_cli("run", study).err
    run = study.with_name("out")
    assert files_with("cannot read", run) >= {"0.error.txt", "results.json"}
    for text in ("secret", str(tmp_path), str(Path(limen.__file__).parent)):
        assert not files_with(text.casefold(), run)


@pytest.fixture(scope="module")
def scores(tmp_path_factory):
    generator, path = np.random.default_rng(0), tmp_path_factory.mktemp("scores") / "t.csv"
    frame = pd.DataFrame(generator.normal(size=(200, 2)), columns=["a", "b"])
    frame.assign(y=frame.a + generator.logistic(size=200) > 0, model=["m", "n"] * 100).to_csv(path)
    return [
        "compare",
        path,
        "--outcome=y",
        "--baselines=a",
        "--candidates=b",
        "--permutations=99",
        "--repeats=1",
        "--folds=2",
    ]


def edit(path):
    path.write_text(path.read_text().replace("inconclusive", "useful").replace("negligible", "useful") + " ")


def test_every_file_of_a_report_is_verified(scores, tmp_path, limen_cli):
    assert limen_cli(*scores, "--output-dir", tmp_path).code == limen_cli("verify", tmp_path).code == 0
    names = [*PAGES, next(tmp_path.glob("figures/*")).relative_to(tmp_path).as_posix()]
    for name in names:
        edit(tmp_path / name)
    for _ in range(2):
        outcome = limen_cli("verify", tmp_path)
        assert outcome.code == 1 and all(f"{name} is not what" in outcome.out for name in names)
        (tmp_path / ".limen-files.json").unlink(missing_ok=True)


def test_a_report_verifies_in_part_and_under_other_wording_but_not_with_other_results(
    scores, tmp_path, limen_cli, monkeypatch
):
    limen_cli(*scores, "--output-dir", tmp_path)
    (tmp_path / "report.md").unlink()
    (tmp_path / "table.tex").write_bytes((tmp_path / "table.tex").read_bytes().replace(b"\n", b"\r\n"))
    monkeypatch.setattr("limen.report.files.methods_paragraph", lambda _: "In other words.")
    outcome = limen_cli("verify", tmp_path)
    assert outcome.code == 0 and "methods.txt" in outcome.out
    edit_results(tmp_path, lambda results: results.update(question="Another?"))
    assert "report.html is not what" in limen_cli("verify", tmp_path).out


def test_the_folder_of_many_groups_is_verified(scores, tmp_path, limen_cli):
    original = tmp_path / "original"
    assert limen_cli(*scores, "--by=model", "--output-dir", original).code == 0
    (original / ".limen-files.json").unlink()
    assert limen_cli("verify", original).code == 0
    for name in map(Path, ["table.csv", "2-n/table.tex", "1-m/results.json"]):
        folder = shutil.copytree(original, tmp_path / name.suffix[1:])
        edit(folder / name)
        outcome = limen_cli("verify", folder)
        assert outcome.code == 1 and name.name in outcome.out


def test_an_older_runs_table_is_held_against_its_results_and_its_pages_pass(tmp_path, limen_cli):
    folder = shutil.copytree(STORED / "0.1.0/run", tmp_path / "run")
    assert limen_cli("report", folder).code == 0
    (folder / ".limen-files.json").unlink()
    edit(folder / "methods.txt")
    table = pd.read_csv(folder / "table.csv").drop(columns="claim")
    table.to_csv(folder / "table.csv", index=False)
    assert limen_cli("verify", folder).code == 0
    table.assign(p_value=0.001).to_csv(folder / "table.csv", index=False)
    assert "table.csv is not what" in limen_cli("verify", folder).out


def test_an_edited_preregistration_page_fails_and_is_never_overwritten(tmp_path, model_folders, limen_cli):
    study = write_study(tmp_path, model_folders["gpt2"])
    page = study.with_suffix(".preregistration.md")
    limen_cli("register", study)
    edit_study(study, question="Another?")
    assert limen_cli("register", study, "--replace").code == 0 and "Another?" in page.read_text()
    page.write_text(edited := page.read_text().replace("0.05", "0.5"))
    assert page.name in limen_cli("verify", study).out
    assert "study.preregistration-2.md" in limen_cli("register", study).out and page.read_text() == edited
    page.write_text("My own notes.")
    assert limen_cli("verify", study).code == 0


@pytest.mark.parametrize("name", ["methods.txt", "table.csv", "features.parquet", "figures/gains.svg"])
def test_an_unfinished_folder_is_used_again_only_if_all_in_it_is_limens(tmp_path, name):
    def fail():
        with pytest.raises(KeyboardInterrupt), claim_run_dir(tmp_path) as folder:
            write_own(folder, {"table.csv": "half", "figures/old.svg": "half"})
            raise KeyboardInterrupt
        return folder

    assert fail() == fail() == tmp_path
    (tmp_path / name).write_text("mine")
    assert fail() == tmp_path / "run-2" and (tmp_path / name).read_text() == "mine"


def test_rendering_again_keeps_what_the_user_wrote(scores, tmp_path, limen_cli):
    limen_cli(*scores, "--output-dir", tmp_path)
    for number in (1, 2):
        (tmp_path / "methods.txt").write_text(f"draft {number}")
        assert f"kept-{number}" in limen_cli("report", tmp_path).err
    assert not limen_cli("report", tmp_path).err and limen_cli("verify", tmp_path).code == 0
    assert [path.read_text() for path in sorted(tmp_path.glob("kept-*/*"))] == ["draft 1", "draft 2"]

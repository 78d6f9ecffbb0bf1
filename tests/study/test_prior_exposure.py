"""What has been seen follows the source rows."""

import json
import shutil

import pandas as pd
import pytest

from limen._util.storage import file_digest, sealed
from limen.errors import StorageError
from limen.prompts import FamilySpec
from limen.prompts.family import build_family
from limen.prompts.spec import ModelNeeds
from limen.study.prereg.exposure import read_history
from limen.study.prereg.fingerprints import RowIndex
from tests.study.quick_runs import Lab

pytestmark = pytest.mark.filterwarnings("ignore::limen.LimenWarning")
GIVEN = {"path": "d.csv", "prompt": "{q}", "response": "said", "label": "label"}
ASKED = {"path": "d.csv", "prompt": "{q}", "answer": "year"}
CHOSEN = {
    "path": "d.csv",
    "prompt": "{q} {options}",
    "choices": ["A", "B"],
    "answer": "gold",
    "lettered": True,
}
PROSE = {"path": "d.csv", "text": "said", "passages": {"min_characters": 0}}
OTHER = {"path": "e.csv"}


def table(topic="bird"):
    return pd.DataFrame(
        {"id": i, "subject": f"s{i // 2}", "label": i % 2, "year": 1900 + i, "gold": "AB"[i % 2]}
        | {
            "q": f"When was {topic} {i} seen?",
            "said": f"The {topic} {i} was seen late. It was dark by {i} {topic}s.",
        }
        | {"A": "in spring", "B": "in autumn"}
        for i in range(60)
    )


@pytest.fixture
def lab(tmp_path, model_folders, monkeypatch):
    table().to_csv(tmp_path / "d.csv", index=False)
    return Lab(tmp_path, model_folders["gpt2"], monkeypatch)


def confirmed(lab, family, **keys):
    lab.register(family, **keys)
    return lab.registration(family, **keys)["status"] == "confirmatory"


@pytest.mark.parametrize(
    ("explored", "edit", "tested"),
    [
        (GIVEN, None, GIVEN | {"prompt": "Q: {q}", "cluster": "subject"}),
        (GIVEN, None, ASKED | {"prompt": "{id} {subject}"}),
        (CHOSEN, None, ASKED | {"prompt": "Say: {q}"}),
        (GIVEN, None, GIVEN | {"replace": {"was": "is"}, "cluster": "subject"}),
        (PROSE, None, PROSE | {"passages": {"min_characters": 0, "max_characters": 30}, "cluster": "id"}),
        (GIVEN, lambda t: t.assign(id=t.id + 500, label=1 - t.label), GIVEN | {"prompt": "{subject} {q}"}),
        (GIVEN, lambda t: t[["label", "said"]], GIVEN | {"prompt": "So:"}),
        (ASKED, lambda t: t.assign(q=t.q.str.upper(), year=t.year + 0.0), ASKED | {"prompt": "Q: {q}"}),
        (ASKED, lambda t: t.rename(columns={"q": "text"})[::-1], ASKED | {"prompt": "{A} {text}"}),
        (ASKED, lambda t: t.assign(year=t.year + 1), ASKED),
        (GIVEN | {"cluster": "id"}, lambda t: t.assign(q="Now, " + t.q), GIVEN | {"cluster": "id"}),
    ],
)
def test_explored_rows_are_known_again(lab, explored, edit, tested):
    lab.run(explored, fraction=None)
    (edit or pd.DataFrame)(table()).to_csv(lab.folder / "e.csv", index=False)
    assert not confirmed(lab, tested | OTHER)


@pytest.mark.parametrize("family", [GIVEN, GIVEN | {"response": "A"}, ASKED, CHOSEN, PROSE])
def test_unrelated_rows_with_the_same_ids_and_answers_are_unseen(lab, family):
    table("comet").to_csv(lab.folder / "e.csv", index=False)
    assert confirmed(lab, family | {"cluster": "id"})
    assert confirmed(lab, family | {"cluster": "id"} | OTHER, name="other")


def test_a_row_is_not_taken_for_its_reverse_in_the_same_file(lab):
    rows = [(f"country {i}", f"country {i ^ 1}", i) for i in range(60)]
    pd.DataFrame(rows, columns=["land", "neighbour", "id"]).to_csv(lab.folder / "d.csv", index=False)
    family = {"path": "d.csv", "prompt": "{land} borders", "answer": "neighbour"}
    lab.run(family)
    assert confirmed(lab, family)


def test_paragraphs_that_open_with_the_same_line_are_rows_of_their_own(lab):
    (lab.folder / "play.txt").write_text("\n\n".join(f"NARRATOR:\n{line}" for line in table().said))
    play = {"path": "play.txt", "passages": {"min_characters": 20}}
    lab.run(play)
    assert confirmed(lab, play)
    assert not confirmed(lab, play | {"passages": {"min_characters": 20, "split": "line"}})


def test_exploring_one_family_shows_no_row_that_another_reserves(lab):
    families = [GIVEN | {"name": "a"}, GIVEN | {"name": "b", "prompt": "{year}"}]
    explored = lab.run(GIVEN, families=families)
    assert "same `cluster`" in " ".join(explored.results["notes"])
    assert set(pd.read_parquet(explored.directory / "features.parquet").family) == {"a", "b"}
    assert confirmed(lab, GIVEN, families=families)


def test_records_that_share_a_line_are_rows_of_their_own(lab):
    lines = [{"rows": table()[start : start + 30].to_dict("records")} for start in (0, 30)]
    (lab.folder / "d.jsonl").write_text("\n".join(map(json.dumps, lines)))
    family = GIVEN | {"path": "d.jsonl", "records": "rows"}
    lab.run(family)
    assert confirmed(lab, family)


def test_the_rows_that_a_registered_run_was_fitted_on_are_seen_too(lab):
    lab.register(GIVEN | {"cluster": "id"})
    rows = pd.read_parquet(lab.run(GIVEN | {"cluster": "id"}).directory / "features.parquet")
    fitted = {"where": {"id": list(rows.cluster[~rows.confirmation])}}
    assert not confirmed(lab, GIVEN | fitted)


@pytest.mark.parametrize(
    "ledgers", [(None, "lab/l.jsonl"), ("lab/l.jsonl", None), ("a/l.jsonl", "b/l.jsonl")]
)
def test_another_ledger_hides_nothing_and_costs_nothing(lab, ledgers):
    assert confirmed(lab, GIVEN, ledger=ledgers[0]) and confirmed(lab, GIVEN, ledger=ledgers[1])
    assert not confirmed(lab, ASKED, ledger=ledgers[1])


def test_folders_that_share_a_ledger_share_what_was_explored(lab, tmp_path):
    for name in ("ana", "ben"):
        (tmp_path / name).mkdir()
        shutil.copy(tmp_path / "d.csv", tmp_path / name)
    lab.folder = tmp_path / "ana"
    lab.run(GIVEN, fraction=None, ledger="../l.jsonl")
    lab.folder = tmp_path / "ben"
    assert not confirmed(lab, ASKED, ledger="../l.jsonl")


@pytest.mark.parametrize(
    ("pilot", "path", "is_seen"),
    [("pilot", "../d.csv", True), (".", "{root}/d.csv", True), ("pilot", "{root}/d.csv", False)],
)
def test_two_users_meet_at_their_projects_data_file(lab, tmp_path, monkeypatch, pilot, path, is_seen):
    data = {"path": path.format(root=tmp_path)}
    for name in ("pilot", "main"):
        (tmp_path / name).mkdir()
    lab.folder = tmp_path / pilot
    lab.run(GIVEN | data, fraction=None)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    lab.folder = tmp_path / "main"
    assert confirmed(lab, ASKED | data) != is_seen
    assert (tmp_path / ".limen.explored.json").exists() == is_seen


@pytest.mark.parametrize("source", ["absolute", "copy", "link", "data_dir", "url"])
def test_one_users_pilot_is_known_however_it_named_the_data(lab, tmp_path, source):
    file, pilot, main = tmp_path / "d.csv", tmp_path / "pilot", tmp_path / "main"
    for folder in (pilot, main):
        folder.mkdir()
    shutil.copy(file, main)
    shutil.copy(file, pilot / "copy.csv")
    (pilot / "link.csv").symlink_to(file)
    family = {
        "absolute": {"path": str(file)},
        "copy": {"path": "copy.csv"},
        "link": {"path": "link.csv"},
        "data_dir": {},
        "url": {"path": None, "url": "https://example.org/d.csv", "sha256": file_digest(file)},
    }[source]
    lab.folder = pilot
    lab.run(GIVEN | family, fraction=None, data_dir=tmp_path, cache_dir=pilot / "cache")
    shutil.rmtree(pilot)
    lab.folder = main
    lab.register(ASKED)
    assert lab.registration(ASKED)["second_look"]


def test_nothing_is_shown_if_the_exposure_cannot_be_recorded(lab, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "d.csv"))
    with pytest.raises(StorageError, match="XDG_STATE_HOME"):
        lab.run(GIVEN)
    monkeypatch.setattr("limen.study.prereg.status.require_writable_user_log", lambda: None)  # it fails later
    with pytest.raises(StorageError, match="Could not write"):
        lab.run(GIVEN)
    assert not [path for path in (tmp_path / "out").rglob("*") if path.is_file() and path.stat().st_size]


def test_a_pilot_in_a_folder_that_takes_no_exposure_log_is_still_known(lab, tmp_path):
    (tmp_path / ".limen.explored.json.busy").mkdir()
    assert "this user and machine only" in " ".join(lab.registration(GIVEN, fraction=None)["notes"])
    assert not (tmp_path / ".limen.explored.json").exists() and not confirmed(lab, ASKED)


def test_another_projects_rows_without_text_count_only_if_the_table_is_the_same(tmp_path):
    def index(labels):
        pd.DataFrame({"id": range(40), "label": labels}).to_csv(tmp_path / "ids.csv", index=False)
        spec = FamilySpec(path="ids.csv", label="label", kind="given")
        return RowIndex([build_family(spec, folder=tmp_path, needs=ModelNeeds(["id"], reads_text=False))])

    seen = index([0, 1] * 20).rows()
    assert len(index([0, 1] * 20).clusters_of_rows(seen, any_project=True)) == 40
    assert not index([0, 0, 1, 1] * 10).clusters_of_rows(seen, any_project=True)
    assert len(index([0, 0, 1, 1] * 10).clusters_of_rows(seen)) == 40


def test_a_lock_with_no_split_is_confirmatory_only_on_unseen_rows(lab):
    lab.run(GIVEN | {"where": {"id": list(range(30))}}, name="scratch", fraction=None)
    assert confirmed(lab, GIVEN | {"where": {"id": list(range(30, 45))}}, name="fresh", fraction=None)
    assert lab.register(GIVEN, fraction=None)["explored_clusters"] == 30
    assert lab.registration(GIVEN, fraction=None)["status"] == "exploratory"


def test_a_deviating_run_is_prior_exposure_for_its_own_plan(lab):
    lab.register(GIVEN)
    lab.run(GIVEN, evaluation={"seed": 7})
    assert not confirmed(lab, GIVEN, evaluation={"seed": 7})


def test_nor_is_one_that_the_first_release_recorded(lab):
    later_keys = ("digest", "earlier_looks", "explored_clusters")
    first = {key: value for key, value in lab.register(GIVEN).items() if key not in later_keys}
    (lab.folder / "study.lock.json").write_text(json.dumps(sealed(first | {"format_version": 1})))
    plan = lab.registration(GIVEN, evaluation={"seed": 7})["plan_digest"]
    [line] = read_history(lab.sweep(GIVEN)).openings
    old = {key: line[key] for key in ("opened_at", "study", "plan_digest", "explored_clusters", "follows")}
    old |= {"format_version": 1, "items": [row.split(";")[2] for row in line["rows"]]}
    (lab.folder / "limen.ledger.jsonl").write_text(json.dumps(sealed(old)))
    (lab.folder / ".limen.explored.json").unlink()
    lock = lab.register(GIVEN, evaluation={"seed": 7})
    assert [each["plan_digest"] for each in lock["earlier_looks"]] == [plan]
    assert lab.registration(GIVEN, evaluation={"seed": 7})["second_look"]


@pytest.mark.parametrize("kept", [None, 0, 1], ids=["deleted", "emptied", "cut"])
def test_a_ledger_that_lost_lines_is_noticed_and_hides_no_exposure(lab, kept):
    assert confirmed(lab, GIVEN) and confirmed(lab, GIVEN)
    ledger = lab.folder / "limen.ledger.jsonl"
    ledger.write_text("".join(ledger.read_text().splitlines(keepends=True)[:kept]))
    if kept is None:
        ledger.unlink()
    for action in (lab.run, lab.register):
        with pytest.raises(StorageError, match="emptied or cut"):
            action(ASKED)
    assert confirmed(lab, GIVEN, ledger="new.jsonl") and not confirmed(lab, ASKED, ledger="new.jsonl")


def test_prior_exposure_stays_on_the_lock_when_the_log_is_deleted(lab):
    lab.run(GIVEN, fraction=None)
    lab.register(GIVEN)
    (lab.folder / ".limen.explored.json").unlink()
    assert lab.registration(GIVEN)["second_look"]

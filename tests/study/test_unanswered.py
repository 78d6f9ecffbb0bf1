"""Only a finished answer is an outcome, and a lock from before that rule still holds."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

import limen
from limen.records import ModelIdentity
from limen.results.migrate.plans import predates_corrections
from limen.study.config.compose import load_sweep
from limen.study.prereg.status import open_run, prepare
from tests.helpers import NO_SHUFFLES, read_results, write_study
from tests.io.logs.inspect_logs import sample, write_log
from tests.tiny_models import END, chain_model

pytestmark = pytest.mark.filterwarnings("ignore::limen.LimenWarning")
STORED = Path(__file__).parents[1] / "stored"
# A prompt's last character decides the response.
RIGHT, WRONG, LONG, LATE, EMPTY = "!#$%&"
CHAINS = [
    [RIGHT, "1", END],
    [WRONG, "2", END],
    [LONG, *"abcdfgjklmnoqrtuvwxyz", "1"],
    [LATE, "\n", "1"],
    [EMPTY, END],
]


HERE = "tests.study.test_unanswered"


def ends_in_answer(response, item):
    return response.endswith(item.answers[0])


def is_short(response, item):
    return len(response) < 5


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chain")
    for part in chain_model(*CHAINS):
        part.save_pretrained(folder)
    return str(folder)


def study(folder, model, endings, **keys):
    rows = "".join(
        f"{'Go ' * (n % 4)}{n}{ending},1\n" for n, ending in enumerate((RIGHT + WRONG) * 15 + endings)
    )
    (folder / "sums.csv").write_text("q,a\n" + rows)
    family = {"path": "sums.csv", "prompt": "{q}", "answer": "a", "grader": "numeric", **keys}
    hypothesis = {"name": "h", "baselines": ["prompt_length"], "controls": [], "candidates": ["path_length"]}
    return write_study(
        folder,
        model,
        families=[family],
        hypotheses=[hypothesis],
        features=NO_SHUFFLES,
        report={"examples": 50},
    )


@pytest.mark.parametrize(
    ("keys", "counts", "rows", "right"),
    [
        ({}, {"empty_responses": 1, "cut_off_answers": 0, "left_out": 1}, 35, 20),
        ({"max_new_tokens": 8}, {"empty_responses": 1, "cut_off_answers": 3, "left_out": 4}, 32, 17),
        ({"max_new_tokens": 8, "grader": {"_target_": f"{HERE}.ends_in_answer"}}, {"left_out": 4}, 32, 17),
        ({"max_new_tokens": 8, "grader": {"_target_": f"{HERE}.is_short"}}, {"left_out": 1}, 35, 32),
        ({"stop": "\n"}, {"empty_responses": 3, "left_out": 3}, 33, 18),
        ({"max_new_tokens": 8, "unanswered": "wrong"}, {"counted_as_wrong": 4}, 36, 17),
    ],
)
def test_what_is_no_answer_is_left_out_and_counted(tmp_path, model, limen_cli, keys, counts, rows, right):
    done = limen_cli("run", study(tmp_path, model, LONG * 3 + LATE * 2 + EMPTY, **keys), "--trust-code")
    [cell], features = (
        read_results(tmp_path / "out")["cells"],
        pd.read_parquet(tmp_path / "out/features.parquet"),
    )
    assert {key: cell[key] for key in counts} == counts
    assert (len(features), features.correct.sum(), cell["outcome_mean"]) == (rows, right, right / rows)
    assert "of 36 responses" in done.err


@pytest.mark.parametrize(("ending", "cure"), [(EMPTY, "`chat: true`"), (LONG, "max_new_tokens")])
def test_past_a_quarter_there_is_no_verdict(tmp_path, model, ending, cure):
    with pytest.raises(limen.LimenError, match=f"11 of 41.*{cure}"):
        limen.run_study(study(tmp_path, model, ending * 11, max_new_tokens=8))
    assert not read_results(tmp_path / "out")["comparisons"]


@pytest.mark.parametrize("key", ["decoding", "family"])
def test_max_new_tokens_has_a_limit(tmp_path, model, limen_cli, key):
    done = limen_cli("plan", study(tmp_path, model, ""), f"{key}.max_new_tokens=1000000000")
    assert done.code == 2 and "131072" in done.err


@pytest.fixture
def registered(tmp_path, monkeypatch):
    """A study that was registered before the corrections, with a family for each kind that changes items."""
    [model] = read_results(STORED / "0.1.0/run")["models"]
    monkeypatch.setattr("limen.study.design.models.resolve_model", lambda *_, **__: ModelIdentity(**model))
    return shutil.copytree(STORED / "outcomes-1", tmp_path / "stored") / "study.yaml"


def test_an_earlier_lock_holds_and_the_run_says_what_changed(registered):
    prepared = prepare(load_sweep(registered))
    registration = open_run(prepared)
    assert (registration["status"], registration["plan_digest"]) == (
        "confirmatory",
        prepared.lock["plan_digest"],
    )
    note = prepared.workload.notes[-1]
    for change in (
        "'quiz', 48 .* shuffled",
        "'sums', 4 of the 48",
        "'sums', 3 .* replayed",
        "'open', .* 16 tokens",
    ):
        assert any(re.search(change, part) for part in note.split(";"))
    assert not prepare(load_sweep(registered, ["families.2.max_new_tokens=16"])).deviations
    data = registered.with_name("quiz.csv")
    data.write_text(data.read_text().replace("r7,", "r77,"))
    assert "data.quiz.prompt_digest" in [each["field"] for each in prepare(load_sweep(registered)).deviations]


def test_a_new_lock_freezes_what_is_left_out(tmp_path, model, limen_cli):
    samples = [sample(number) for number in range(40)]
    path = write_log(tmp_path / "log.json", samples)
    file = write_study(tmp_path, model, families=[{"log": "log.json"}])
    assert limen_cli("register", file).code == 0
    assert not predates_corrections(prepare(load_sweep(file)).lock)
    write_log(path, [samples[0] | {"invalidation": {"reason": "in the way"}}, *samples[1:]])
    assert "data.log.items" in json.dumps(prepare(load_sweep(file)).deviations)

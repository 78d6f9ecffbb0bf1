"""Logs that the real harnesses wrote, held against the totals that those reported."""

import gzip
import json
import math
import zipfile
from pathlib import Path

import pytest

import limen
from limen.errors import ConfigError, DataError, LimenWarning

pytestmark = pytest.mark.filterwarnings("ignore::limen.LimenWarning")
SAMPLES = Path(__file__).parent / "samples"
NEW, QUIZ = SAMPLES / "lm-eval-0.4.13", SAMPLES / "inspect-0.3.298/quiz.json"


def task_file(task, folder=NEW):
    return next(folder.glob(f"*_{task}[_.]*"))


def reported():
    for folder in sorted(SAMPLES.glob("lm-eval-*")):
        for task, totals in json.loads(next(folder.glob("results*")).read_bytes())["results"].items():
            for key, value in totals.items():
                metric, _, filter = key.partition(",")
                if filter and "stderr" not in metric and task != "rolling":
                    if folder.name.endswith("0.4.2"):
                        filter = 2 if filter == "loose" else 1
                    yield pytest.param(folder, task, filter, metric, value, id=f"{folder.name}-{task}-{key}")


def edited_task(tmp_path, task, change):
    records = [json.loads(line) for line in task_file(task).read_text("utf-8").splitlines()]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, change(records) or records)))
    return tmp_path / "log.jsonl"


def edited_quiz(tmp_path, change):
    log = json.loads(QUIZ.read_bytes())
    change({sample["id"]: sample for sample in log["samples"] if sample["epoch"] == 1})
    (tmp_path / "log.json").write_text(json.dumps(log))
    return tmp_path / "log.json"


@pytest.mark.parametrize(("folder", "task", "filter", "metric", "total"), list(reported()))
def test_the_mean_score_is_lm_evals_own(folder, task, filter, metric, total):
    log = limen.read_log(task_file(task, folder), filter=filter, metric=metric)
    assert log.score.mean() == total
    assert log.score.count() == log.item.nunique()
    if task == "pick":  # the option that is picked must be right exactly where the harness says so
        assert ((log.answer == log.target) == log.score).all()
        assert (log.response == " " + log.answer).all()


@pytest.mark.parametrize("suffix", [".eval", ".json"])
def test_the_mean_score_is_inspects_own(suffix):
    for total in json.loads(QUIZ.read_bytes())["results"]["scores"]:
        metric = None if total["name"] == total["scorer"] else total["name"]
        log = limen.read_log(QUIZ.with_suffix(suffix), scorer=total["scorer"], metric=metric)
        assert log.score.mean() == pytest.approx(next(iter(total["metrics"].values()))["value"])


def test_unscored_and_failed_samples_are_counted_and_are_no_zeros():
    with pytest.warns(LimenWarning) as caught:
        log = limen.read_log(QUIZ, scorer="judge", metric="facts").set_index(["item", "repeat"])
    assert all(count in str(caught[-1].message) for count in ("4 of 8", "2 unscored", "2 failed"))
    assert log.loc["down"].status.tolist() == ["failed"] * 2 and "server is down" in log.error["down", 1]
    assert log.loc[["down", "sum"]].score.isna().all()


def test_inspects_text_and_probabilities_are_kept():
    log = limen.read_log(QUIZ.with_suffix(".eval"), scorer="includes").set_index(["item", "repeat"])
    assert log.response["paris"].tolist() == ["Paris", " Lyon\r\n"]
    assert log.prompt["paris", 1] == "The capital of France?"
    assert log.response["sky", 1] == "<think>It scatters.</think>Blue"
    assert [each["role"] for each in log.messages["sky", 1]] == ["system", "user"]
    _, call, result = log.messages["sum", 1]
    assert call["tool_calls"][0]["function"] == {"name": "add", "arguments": {"a": 1, "b": 2}}
    assert result["tool_call_id"] == call["tool_calls"][0]["id"]
    row = log.loc["paris", 1]
    assert (row.log_probability_sum, row.log_probability_min, row["metadata.topic"]) == (-1.25, -1, "places")
    assert row.margin_mean == pytest.approx((math.exp(-0.25) + math.exp(-1)) * (1 - math.exp(-2)) / 2)


def test_options_that_differ_in_their_context_and_repeats():
    log = limen.read_log(task_file("contexts"))
    assert log[["prompt", "response", "answer"]].iloc[1].tolist() == [
        "I poured the milk",
        " into a glass.",
        "milk",
    ]
    assert log.choice_probability[0] == pytest.approx(1 / (1 + math.exp(12.2227879 - 22.1531162)))
    with pytest.warns(LimenWarning) as caught:
        votes = limen.read_log(task_file("vote")).query("item == 0")
    assert "3 repeats" in str(caught[0].message)
    assert votes.response.tolist() == [" five, six", " five, seven", " and four are"]
    assert votes.status.tolist() == ["scored", "unscored", "unscored"]
    assert limen.read_log(task_file("rolling")).score.isna().all()


def test_requests_are_ordered_by_number_and_a_chat_api_gives_messages(tmp_path):
    def sort_keys(records):
        return json.loads(json.dumps(records, sort_keys=True))

    as_text = limen.read_log(edited_task(tmp_path, "pick", sort_keys), metric="acc")
    assert as_text.response.tolist() == limen.read_log(task_file("pick"), metric="acc").response.tolist()
    asked = [{"role": "user", "content": "Count."}]
    path = edited_task(
        tmp_path, "vote", lambda r: r[0]["arguments"]["gen_args_0"].update(arg_0=[json.dumps(asked)])
    )
    assert limen.read_log(path).messages[0] == asked


@pytest.mark.parametrize(
    ("path", "keys", "message"),
    [
        (task_file("write"), {}, "`filter`.* strict, loose"),
        (task_file("write", SAMPLES / "lm-eval-0.4.5"), {}, "`filter`.* strict, loose"),
        (task_file("write", SAMPLES / "lm-eval-0.4.2"), {}, "`filter`.* 1, 2"),
        (task_file("pick"), {}, "`metric`.* acc, acc_norm, acc_mutual_info"),
        (task_file("pick"), {"metric": "acc_nrom"}, "Did you mean 'acc_norm'"),
        (task_file("vote"), {"scorer": "match"}, "Leave `scorer` out"),
        (task_file("rolling"), {"metric": "word_perplexity"}, "no score to a single document"),
        (QUIZ, {}, "`scorer`.* includes, judge"),
        (QUIZ, {"scorer": "judge"}, "`metric`.* style, facts"),
        (next(NEW.glob("results*")), {}, "Name a samples_"),
        (NEW, {}, "holds 6 logs"),
        (SAMPLES / "README.md", {}, "neither"),
        (SAMPLES / "absent.eval", {}, "Check the path"),
    ],
)
def test_a_choice_is_asked_for_and_a_wrong_file_named(path, keys, message):
    with pytest.raises((ConfigError, DataError), match=message):
        limen.read_log(path, **keys)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda records: records[:-1], "cut off or edited"),
        (lambda records: records * 2, "twice under one filter"),
        (lambda records: [*records, 7], "record 9 is no sample"),
        (lambda records: records[0].update(resps=[]), "document 0 is not as lm-eval writes"),
    ],
)
def test_a_damaged_file_of_samples_is_refused(tmp_path, change, message):
    with pytest.raises(DataError, match=message):
        limen.read_log(edited_task(tmp_path, "write", change), filter="strict")


@pytest.mark.parametrize(
    ("value", "score"), [("N", 0), ("Yes", 1), (False, 0), ("0.25", 0.25), (None, math.nan)]
)
def test_inspects_words_for_a_score(tmp_path, value, score):
    path = edited_quiz(tmp_path, lambda samples: samples["sky"]["scores"]["includes"].update(value=value))
    found = limen.read_log(path, scorer="includes").query("item == 'sky'").score.iloc[0]
    assert found == pytest.approx(score, nan_ok=True)


def test_a_score_that_inspect_would_take_for_zero_is_refused(tmp_path):
    path = edited_quiz(tmp_path, lambda samples: samples["sky"]["scores"]["includes"].update(value="good"))
    with pytest.raises(DataError, match="sample sky has the score 'good'"):
        limen.read_log(path, scorer="includes")


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_crashed_run_in_deflate_with_a_retried_sample(tmp_path):
    log = json.loads(QUIZ.read_bytes())
    sample = next(each for each in log["samples"] if each["id"] == "sky")
    with zipfile.ZipFile(tmp_path / "run.eval", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("_journal/start.json", json.dumps({key: log[key] for key in ("eval", "plan")}))
        archive.writestr("samples/sky_epoch_1.json", json.dumps(sample | {"scores": None, "error": {}}))
        archive.writestr("samples/sky_epoch_1.json", json.dumps(sample))
    with pytest.warns(LimenWarning, match="did not finish"):
        assert limen.read_log(tmp_path, scorer="includes").score.tolist() == [1]
    (tmp_path / "run.eval").write_bytes(QUIZ.with_suffix(".eval").read_bytes()[:-200])
    with pytest.raises(DataError, match="damaged or unfinished"):
        limen.read_log(tmp_path / "run.eval")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace('"doc_id": 0,', '"doc_id": 0.0,').encode(),
    ],
)
def test_a_file_saved_in_another_way_reads_the_same(tmp_path, save):
    (tmp_path / "copy").write_bytes(save(task_file("write").read_text("utf-8")))
    copy, original = (
        limen.read_log(path, filter="loose") for path in (tmp_path / "copy", task_file("write"))
    )
    assert copy.equals(original)

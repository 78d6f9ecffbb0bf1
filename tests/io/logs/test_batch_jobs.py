"""The output of batch jobs, as a table, in `limen compare` and as a family."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax

import limen
from limen.errors import ConfigError, DataError
from limen.prompts import FamilySpec, load_family
from tests.io.logs.batch_jobs import choice, request, result, write_lines

pytestmark = pytest.mark.filterwarnings("ignore::limen.LimenWarning")
ROWS = log_softmax(np.random.default_rng(0).normal(size=(6, 50)) * 2, axis=1)
RANKED = np.argsort(-ROWS)
TOKENS = RANKED[range(6), [0, 1, 0, 7, 2, 0]]


@pytest.mark.parametrize(
    ("server", "chat", "k", "known"),
    [
        *(("openai", True, k, min(k, 2)) for k in (0, 1, 2, 20)),
        *(("vllm", True, k, known) for k, known in ((1, 0), (2, 1), (3, 2))),
        *((server, False, k, min(k, 2)) for server in ("openai", "vllm") for k in (0, 1, 2, 5)),
    ],
)
def test_top_k_gives_what_the_whole_distribution_gives_or_nothing(tmp_path, server, chat, k, known):
    lines = [result("a", choice("x", ROWS, TOKENS, k, server, chat))]
    row = limen.read_log(write_lines(tmp_path / "out.jsonl", lines)).iloc[0]
    whole = limen.probability_baselines(ROWS, TOKENS)
    names = ["log_probability", "top1_probability", "margin"][: known + 1]
    assert row.filter(like="_mean").to_dict() == pytest.approx({f"{n}_mean": whole[n].mean() for n in names})
    assert (row.log_probability_min, row.response_length) == (ROWS[range(6), TOKENS].min(), 6)


def test_a_placeholder_is_no_value(tmp_path):
    given = choice("x", ROWS, TOKENS)
    given["logprobs"]["content"][3]["logprob"] = -9999.0
    row = limen.read_log(write_lines(tmp_path / "out.jsonl", [result("a", given)])).iloc[0]
    assert row.filter(like="log_probability").isna().all()
    assert row.top1_probability_mean == pytest.approx(np.exp(ROWS.max(axis=1)).mean())


@pytest.fixture
def job(tmp_path):
    refused = {"message": {"role": "assistant", "content": None, "refusal": "No."}, "finish_reason": "stop"}
    thought = {"message": {"role": "assistant", "content": "4", "reasoning": "2 and 2"}}
    lines = [
        result("two", choice("Lyon"), choice("Paris.")),
        result("cut", choice("Par", finish_reason="length"), choice("Rome is", finish_reason="length")),
        result("refused", refused),
        result("filtered", choice("", finish_reason="content_filter")),
        result("empty", choice(" ")),
        result("thought", thought),
        {"custom_id": "expired", "response": None, "error": {"code": "batch_expired", "message": "Late."}},
        {"custom_id": "bad", "response": {"status_code": 400, "body": {"error": {"message": "Too long."}}}},
        {
            "custom_id": "vllm",
            "response": {"status_code": 404, "body": None},
            "error": {"error": {"message": "?"}},
        },
    ]
    names = [*(each["custom_id"] for each in lines), "lost"]
    write_lines(tmp_path / "in.jsonl", [request(name, f"Q {name}") for name in names])
    answers = ["4" if name == "thought" else "Paris" for name in names]
    pd.DataFrame({"custom_id": names, "gold": answers}).to_csv(tmp_path / "qa.csv", index=False)
    return write_lines(tmp_path / "out.jsonl", lines[::-1])


def test_each_response_meets_its_prompt_and_only_answers_are_graded(job):
    log = limen.read_log(job, requests=job.with_name("in.jsonl"), join=job.with_name("qa.csv"), answer="gold")
    assert (log.prompt == "Q " + log.item).all()
    assert log[["item", "repeat", "status", "score", "error"]].fillna(-1).to_numpy().tolist() == [
        ["two", 1, "scored", 0, ""],
        ["two", 2, "scored", 1, ""],
        ["cut", 1, "cut_off", -1, ""],
        ["cut", 2, "scored", 0, ""],  # no more text could make it right
        ["refused", 1, "failed", -1, "refusal: No."],
        ["filtered", 1, "failed", -1, "content_filter"],
        ["empty", 1, "empty", -1, ""],
        ["thought", 1, "scored", 1, ""],
        ["expired", 1, "failed", -1, "Late."],
        ["bad", 1, "failed", -1, "Too long."],
        ["vllm", 1, "failed", -1, "?"],
        ["lost", 1, "failed", -1, "the output has no line for this request"],
    ]
    assert log.response[7] == "<think>2 and 2</think>4"


def test_labels_go_to_their_own_choices(job):
    labels = job.with_name("labels.csv")
    labels.write_text("id;repeat;ok;x\ntwo;2;no;0,5\ntwo;1;yes;1,5\nthought;1;;2\n")
    log = limen.read_log(job, join=labels, join_on=["item=id", "repeat"], label="ok").set_index("item")
    assert log.loc["two", ["score", "joined.x"]].to_numpy().tolist() == [[1, 1.5], [0, 0.5]]
    assert log.status["thought"] == "unscored"
    with pytest.raises(DataError, match="a label of its own"):
        limen.read_log(job, join=job.with_name("qa.csv"), label="gold")
    labels.write_text("item,repeat,ok\ntwo,0,1\ntwo,1,0\nthought,0,1\n")
    with pytest.raises(DataError, match="has no row for 2 of the 3"):
        limen.read_log(job, join=labels, label="ok")


def test_a_request_that_was_sent_again_counts_once(tmp_path):
    failed = {"custom_id": "a", "response": None, "error": "busy"}
    for lines in ([failed, result("a", choice("x"))], [result("a", choice("x")), failed]):
        assert limen.read_log(write_lines(tmp_path / "out.jsonl", lines)).response.tolist() == ["x"]


@pytest.mark.parametrize(
    ("lines", "asked", "message"),
    [
        ([result("a", choice("x"))] * 2, None, "line 2 is a second result"),
        ([result("a", choice("x")), result("b", choice("x"), model="n")], None, "mixes the models"),
        ([result("a", output=[])], None, "has no `choices`"),
        ([result("a", {"message": 1})], None, "line 1 is not as"),
        ([request("a", "Q")], None, "is a batch job's input"),
        ([result("a", choice("x"))], [request("b", "Q")], "which `requests` lacks"),
        ([result("a", choice("x"))], [request("a", "Q")] * 2, "repeats the request"),
        ([result("a", choice("x"))], [result("a")], "has no `custom_id` and `body`"),
        ([result("a", choice("Qx", chat=False))], [request("a", "Q", False, echo=True)], "without `echo`"),
        ([result("a", choice("x", chat=False))], [request("a", ["Q", "R"], False)], "several prompts"),
    ],
)
def test_files_that_do_not_fit_are_refused(tmp_path, lines, asked, message):
    requests = asked and write_lines(tmp_path / "in.jsonl", asked)
    with pytest.raises(DataError, match=message):
        limen.read_log(write_lines(tmp_path / "out.jsonl", lines), requests=requests)


@pytest.fixture
def sampled(tmp_path):
    """40 questions, each in two requests of two choices. `mine` tells the right ones."""
    generator, lines, asked, rows = np.random.default_rng(0), [], [], []
    for number in range(80):
        right = generator.integers(2, size=2)
        drawn = [log_softmax(generator.normal(size=(2, 9)), axis=1) for _ in right]
        texts = [f"So {number // 2 + 1 - each}" for each in right]
        lines.append(result(f"r{number}", *(choice(t, d, [0, 1]) for t, d in zip(texts, drawn, strict=True))))
        asked.append(request(f"r{number}", f"Q {number // 2}", n=2, chat_template_kwargs={"brief": True}))
        rows += [
            (f"r{number}", n + 1, ok, number // 2, ok + generator.normal() / 2) for n, ok in enumerate(right)
        ]
    table = pd.DataFrame(rows, columns=["custom_id", "repeat", "score", "gold", "mine"])
    table.to_csv(tmp_path / "labels.csv", index=False)
    table.drop(columns="score").to_csv(tmp_path / "qa.csv", index=False)
    write_lines(tmp_path / "in.jsonl", asked)
    write_lines(tmp_path / "out.jsonl", generator.permutation(lines))
    return table


def test_compare_joins_or_grades_and_clusters_by_question(sampled, tmp_path, limen_cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = "compare out.jsonl --requests in.jsonl --outcome score --baselines default --candidates mine"
    command += " --json --repeats 1 --folds 3 --permutations 199 --join"
    labelled = json.loads(limen_cli(*command.split(), "labels.csv").out)
    graded = json.loads(limen_cli(*command.split(), "qa.csv", "--target", "gold", "--grader", "numeric").out)
    assert (labelled["n_rows"], labelled["n_clusters"], labelled["verdict"]) == (160, 40, "useful")
    assert graded["gain"] == labelled["gain"] and "margin_mean" in labelled["baselines"]


def test_a_family_has_the_requests_prompts_and_a_seed_for_each_choice(sampled, tmp_path):
    keys = {"log": "out.jsonl", "requests": "in.jsonl", "join": "qa.csv", "columns": "joined.mine"}
    family = load_family(FamilySpec(**keys, answer="gold", grader="numeric"), folder=tmp_path)
    assert (len(family.items), family.source["clusters"]) == (160, 40)
    assert family.chat_template_kwargs == {"brief": True}
    by_score = sampled.set_index(sampled.mine.round(9))
    for item in family.items:
        row = by_score.loc[round(item.columns["joined.mine"], 9)]
        assert (item.label, item.logged.sample) == (row.score, row["repeat"])
        assert item.messages == ({"role": "user", "content": f"Q {row.gold}"},)
    with pytest.raises(ConfigError, match="has no scores"):
        load_family(FamilySpec(**keys), folder=tmp_path)
    with pytest.raises(ConfigError, match="has no prompts"):
        load_family(FamilySpec(**keys | {"requests": None}, answer="gold"), folder=tmp_path)


@pytest.mark.parametrize("reason", ["length", "model_length", "repetition"])
def test_a_response_that_the_server_cut_is_not_graded(tmp_path, reason):
    job = write_lines(tmp_path / "out.jsonl", [result("a", choice("Par", finish_reason=reason))])
    (tmp_path / "qa.csv").write_text("custom_id,gold\na,Paris\n")
    assert limen.read_log(job, join=tmp_path / "qa.csv", answer="gold").status.tolist() == ["cut_off"]


@pytest.mark.parametrize(("unanswered", "status"), [("leave_out", "cut_off"), ("wrong", "scored")])
def test_whether_a_cut_response_stays_does_not_depend_on_its_label(tmp_path, unanswered, status):
    job = write_lines(tmp_path / "o.jsonl", [result(n, choice("Par", finish_reason="length")) for n in "ab"])
    (tmp_path / "labels.csv").write_text("custom_id,is_wrong\na,1\nb,0\n")
    log = limen.read_log(job, join=tmp_path / "labels.csv", label="is_wrong", unanswered=unanswered)
    assert log.status.tolist() == [status, status]


def test_a_choice_that_was_asked_for_and_is_missing_has_failed(tmp_path):
    job = write_lines(tmp_path / "out.jsonl", [result("a", choice("Paris"))])
    log = limen.read_log(job, requests=write_lines(tmp_path / "in.jsonl", [request("a", "Q", n=2)]))
    assert log[["repeat", "status"]].to_numpy().tolist() == [[1, "unscored"], [2, "failed"]]


@pytest.mark.parametrize("chat", [True, False])
def test_logits_in_place_of_log_probabilities_are_refused(tmp_path, chat):
    job = write_lines(tmp_path / "out.jsonl", [result("a", choice("x", ROWS + 9, TOKENS, chat=chat))])
    with pytest.raises(DataError, match="are logits"):
        limen.read_log(job)

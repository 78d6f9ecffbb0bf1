"""A log gives only what the model read and wrote, and only its answers as outcomes."""

import json
import math
import zipfile

import numpy as np
import pytest

import limen
from limen.errors import DataError
from limen.prompts import FamilySpec
from limen.prompts.family import build_family
from limen.study.features.outcomes import requests_for
from tests.helpers import write_study
from tests.io.logs.inspect_logs import call, output, sample, write_log

pytestmark = pytest.mark.filterwarnings("ignore::limen.LimenWarning")
GOOD = [sample(number) for number in range(10, 40)]


def family(path, **keys):
    return build_family(FamilySpec(log=path.name, **keys), folder=path.parent)


def write_samples(folder, records, model_args=""):
    time = "2026-01-01T00-00-00.0"
    results = {"model_name": "m", "config": {"model_args": model_args}, "configs": {"t": {"task": "t"}}}
    (folder / f"results_{time}.json").write_text(json.dumps(results))
    lines = (
        json.dumps({"doc_id": number, "doc": {"n": number}, **each}) for number, each in enumerate(records)
    )
    (path := folder / f"samples_t_{time}.jsonl").write_text("\n".join(lines))
    return path


def generation(prompt, response, score=0.0, answer=None, target="yes", **settings):
    return {
        "arguments": [[prompt, settings]],
        "resps": [[response]],
        "filtered_resps": [response if answer is None else answer],
        "target": target,
        "exact_match": score,
    }


def choice(pairs, likelihoods, target, **scores):
    replies = [[str(each), "False"] for each in likelihoods]
    return {
        "arguments": pairs,
        "resps": [[r] for r in replies],
        "filtered_resps": replies,
        "target": target,
    } | scores


@pytest.mark.parametrize(
    ("status", "odd"),
    [
        ("failed", sample(1, output=output("Error: too long", "model_length"))),
        ("failed", sample(1, output=output("Blocked", "content_filter"))),
        ("failed", sample(1, output=output("No") | {"error": "refused"})),
        ("failed", sample(1, error={"message": "the sandbox died"})),
        ("invalidated", sample(2, invalidation={"reason": "bad item"})),
        ("cut_off", sample(1, output=output("Let me", "max_tokens"))),
        ("cut_off", sample(1, output=output("Let me", "unknown", usage={"output_tokens": 9}))),
        ("cut_off", sample(1, "<think>One and")),
        ("cut_off", sample(1, limit={"type": "time", "limit": 5})),
        ("empty", sample(1, " \n")),
        ("empty", sample(1, "<think>Hm.</think>")),
    ],
)
def test_what_is_no_answer_has_no_score_and_no_item(tmp_path, status, odd):
    path = write_log(tmp_path / "log.json", [odd, *GOOD], max_tokens=9)
    log, built = limen.read_log(path), family(path)
    assert log.status.tolist() == [status] + ["scored"] * 30 and math.isnan(log.score[0])
    assert (len(built.items), built.source[f"responses_{status}"]) == (30, 1)
    as_wrong = limen.read_log(path, unanswered="wrong")
    assert (as_wrong.score[0] == 0) == (status in ("cut_off", "empty"))


def test_a_response_that_was_scored_right_before_it_was_cut_is_an_answer(tmp_path):
    path = write_log(tmp_path / "log.json", [sample(2, output=output("3, because", "max_tokens"))])
    assert limen.read_log(path).score.tolist() == [1]


def test_too_many_lost_responses_give_no_verdict(tmp_path, model_folders, limen_cli):
    cut = [sample(number, output=output("Let me", "max_tokens")) for number in range(41, 63, 2)]
    path = write_log(tmp_path / "log.json", GOOD + cut)
    study = write_study(tmp_path, model_folders["gpt2"], families=[{"log": "log.json"}])
    compare = ["compare", path, "--outcome", "score", "--baselines", "repeat", "--candidates", "item"]
    for done in (limen_cli("run", study), limen_cli(*compare)):
        assert done.code == 2 and "11 of 41" in done.err
    assert "no answers" not in limen_cli(*compare, "--unanswered", "wrong").err
    assert len(family(path, unanswered="wrong").items) == 41


@pytest.mark.parametrize("archive", [False, True])
def test_a_rewritten_conversation_is_recovered_from_the_call(tmp_path, archive):
    shown = [{"role": "user", "content": "attachment://long"}]
    events = [
        call("", output("I pick\nANSWER: B"), input=[], input_refs=[[0, 1]], tools=[{"name": "add"}]),
        {"event": "span_begin", "type": "scorers"},
        call("Grade this", output("ANSWER: A", id="other")),
    ]
    keys = {"attachments": {"long": "Pick\nA) cow\nB) hen"}, "events_data": {"messages": shown}}
    one = sample(2, "ANSWER: A", choices=["hen", "cow"], target="A", events=events, **keys)
    one["scores"]["match"]["answer"] = "A"
    path = write_log(tmp_path / "log.json", [one])
    if archive:
        with zipfile.ZipFile(tmp_path / "log.eval", "w") as file:
            file.writestr("header.json", path.read_text())
            file.writestr("samples/2_epoch_1.json", json.dumps(one))
        path = tmp_path / "log.eval"
    built = family(path)
    [item], [request] = built.items, requests_for(built, built.items)
    assert (item.messages[0]["content"], item.response) == ("Pick\nA) cow\nB) hen", "I pick\nANSWER: B")
    assert (item.logged.answer, item.answers) == ("B", ("B",))
    assert request.chat_template_kwargs["tools"][0]["function"]["name"] == "add"


@pytest.mark.parametrize(
    "odd",
    [
        sample(1, output=output("7", usage={"reasoning_tokens": 200})),
        sample(
            1,
            output=output(
                [{"type": "reasoning", "reasoning": "", "summary": "Adds."}, {"type": "text", "text": "7"}]
            ),
        ),
        sample(1, "the vote is 7", events=[call("Add", output("It is 7", id="one of five"))]),
        sample(1, "7", events=[call("attachment://gone", output("7"))]),
    ],
)
def test_what_cannot_be_recovered_keeps_its_score_but_is_not_replayed(tmp_path, odd):
    path = write_log(tmp_path / "log.json", [odd, *GOOD])
    assert limen.read_log(path).score[0] == 0
    assert (family(path).source["responses_not_whole"], len(family(path).items)) == (1, 30)


def test_shuffled_choices_without_events_are_refused(tmp_path):
    steps = [{"solver": "multiple_choice", "params": {"shuffle": "Random"}}]
    with pytest.raises(DataError, match="30 that cannot be replayed"):
        family(write_log(tmp_path / "log.json", GOOD, steps=steps))


def test_logged_reasoning_is_left_to_the_chat_template(tmp_path):
    parts = [{"type": "reasoning", "reasoning": "Hm."}, {"type": "text", "text": "7"}]
    built = family(
        write_log(tmp_path / "log.json", [sample(1, output=output(parts, usage={"reasoning_tokens": 2}))])
    )
    assert [(each.response, each.reasoning_apart) for each in requests_for(built, built.items)] == [
        ("<think>Hm.</think>7", True)
    ]


@pytest.mark.parametrize(
    ("ending", "model_args", "kept"),
    [
        ("<think>\n", "", 1),
        ("", "pretrained=m,think_end_token=</think>", 1),
        ("", {"think_end_token": 151668}, 1),
        ("<think>\n\n</think>\n\n", {"think_end_token": "</think>"}, 2),
        ("", {"think_end_token": None}, 2),
    ],
)
def test_responses_whose_reasoning_lm_eval_stripped_are_left_out(tmp_path, ending, model_args, kept):
    records = [generation(f"Q1{ending}", "yes", 1.0), generation(f"Q2{ending}", "Hm.</think>no")]
    assert len(family(write_samples(tmp_path, records, model_args)).items) == kept


def test_lm_evals_cut_off_responses_show_in_their_tokens(tmp_path, model_folders):
    # The tiny tokenizer has a token for each of these letters.
    replies = [("ab", "ab", 0), ("ab", "ab", 1)] * 14 + [("no bc", "no", 0), ("a b 1", "1", 0)]
    records = [
        generation(f"Question {number}", text, score, answer, max_gen_toks=5)
        for number, (text, answer, score) in enumerate(replies)
    ]
    families = [{"log": write_samples(tmp_path, records).name}]
    [cell] = limen.run_study(write_study(tmp_path, model_folders["gpt2"], families=families)).results["cells"]
    assert (cell["cut_off_answers"], cell["left_out"], cell["outcome_mean"]) == (1, 1, 14 / 29)


def with_tokens(number, *values):
    tops = [{"token": "a", "logprob": -0.5}, {"token": "b", "logprob": -2.0}]
    tokens = [{"token": "a", "logprob": value, "top_logprobs": tops} for value in values]
    return sample(number, output=output("7", logprobs={"content": tokens}))


@pytest.mark.parametrize("placeholder", [-9999.0, -1e30, -math.inf, None])
def test_a_placeholder_is_no_log_probability(tmp_path, placeholder):
    path = write_log(tmp_path / "log.json", [with_tokens(1, -0.5, placeholder), with_tokens(2, -0.5, -2.0)])
    log = limen.read_log(path)
    assert log.filter(like="log_probability").isna().sum(axis=1).tolist() == [3, 0]
    assert log.top1_probability_mean.tolist() == pytest.approx([math.exp(-0.5)] * 2)
    assert {item.logged.log_probability for item in family(path).items} == {None, -2.5}


@pytest.mark.parametrize(
    ("model", "config", "second", "is_kept"),
    [
        ("hf/m", {}, -0.5, False),
        ("hf/m", {"temperature": 0}, -0.5, True),
        ("hf/m", {}, -2.0, True),
        ("vllm/m", {}, -0.5, True),
    ],
)
def test_the_likeliest_tokens_log_probability_is_not_the_sampled_ones(
    tmp_path, model, config, second, is_kept
):
    log = limen.read_log(write_log(tmp_path / "log.json", [with_tokens(1, -0.5, second)], model, **config))
    assert ("log_probability_sum" in log, "margin_mean" in log) == (is_kept, True)


@pytest.mark.parametrize("metric", ["acc_norm", "acc_bytes"])
@pytest.mark.parametrize(
    "frame",
    ["{}", "An example is here. It ends.\n\n{}", "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"],
)
def test_options_that_are_contexts_are_ranked_by_their_whole_length(tmp_path, metric, frame):
    generator, records, expected = np.random.default_rng(0), [], []
    for number in range(40):
        options = [f"On day {number} it was the {noun}" for noun in ("cup", "écritoire")]
        lengths = [len(text if metric == "acc_norm" else text.encode()) for text in options]
        likelihoods = -generator.uniform(8, 12, 2)
        pick, gold = int(np.argmax(likelihoods / lengths)), number % 2
        scores = {"acc": float(likelihoods.argmax() == gold), metric: float(pick == gold)}
        records.append(
            choice([[frame.format(text), " too."] for text in options], likelihoods, "too.", **scores)
        )
        expected.append(frame.format(options[pick]))
    log = limen.read_log(write_samples(tmp_path, records), metric=metric)
    assert log.prompt.tolist() == expected and ((log.answer == log.target) == log.score).all()


def test_a_score_that_no_pick_explains_is_left_out(tmp_path):
    pairs = [["Q", " red"], ["Q", " fox"]]
    records = [choice(pairs, [-1, -2], "0", acc=1.0, acc_norm=score) for score in (1.0, 1.0, 0.0)]
    log = limen.read_log(write_samples(tmp_path, records), metric="acc_norm")
    assert log.status.tolist() == ["scored", "scored", "contradictory"]


@pytest.mark.parametrize("as_index", [True, False])
def test_the_scores_show_whether_a_target_is_an_index_or_a_text(tmp_path, as_index):
    generator, options, records = np.random.default_rng(0), ["1", "2", "0"], []
    for gold in [0, 1, 2] * 4:
        likelihoods = -generator.random(3)
        target = str(gold) if as_index else options[gold]
        pairs = [["Q", f" {text}"] for text in options]
        records.append(choice(pairs, likelihoods, target, acc=float(likelihoods.argmax() == gold)))
    assert limen.read_log(write_samples(tmp_path, records)).target.tolist() == options * 4


def test_a_wrong_letter_under_a_limit_of_one_token_is_an_answer(tmp_path):
    replies = [("A", "C")] * 8 + [("B", "I")] * 2 + [("The", "I")]
    samples = [
        sample(number, score=score, target="A", output=output(text, "max_tokens"))
        for number, (text, score) in enumerate(replies)
    ]
    rows = limen.read_log(write_log(tmp_path / "log.json", samples))
    assert (rows.score.mean(), list(rows.status).count("cut_off")) == (0.8, 1)


def test_a_cut_response_with_a_partial_score_is_no_answer(tmp_path):
    samples = [
        sample(0, score=5),
        sample(1, score=1),
        sample(2, score=1, output=output("An ess", "max_tokens")),
    ]
    assert list(limen.read_log(write_log(tmp_path / "log.json", samples)).status) == ["scored"] * 2 + [
        "cut_off"
    ]


def test_reasoning_that_the_prompt_opens_and_others_close_was_cut_off(tmp_path):
    records = [
        generation("Q<think>\n", "so</think>yes", 1.0),
        generation("Q<think>\n", "First we", answer=""),
    ]
    assert list(limen.read_log(write_samples(tmp_path, records)).status) == ["scored", "cut_off"]


def test_a_log_with_no_usable_response_says_what_it_lacks(tmp_path):
    failed = [sample(number, output=output("Blocked", "content_filter"), scores={}) for number in range(3)]
    with pytest.raises(DataError, match=r"no response to study\. It has 3 whose run failed"):
        family(write_log(tmp_path / "log.json", failed))


def test_skip_passes_over_the_responses_of_a_log_that_a_limit_takes(tmp_path):
    path = write_log(tmp_path / "log.json", [sample(1, "<think>One and"), *GOOD])
    for pilot in (5, 18, 30):
        assert family(path, limit=pilot).items + family(path, skip=pilot).items == family(path).items

"""The stronger baselines, against values worked out directly, and as the preset turns them on."""

import json
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax
from scipy.stats import entropy

import limen
from limen.extraction import cache_summary
from limen.extraction.entailment import Meanings, group_by_meaning
from limen.prompts.grading.equivalence import make_answer_namer
from limen.records import Decoding, Item, Request
from limen.signals import Trace, built_in
from limen.study.config.schema import FeatureSettings
from limen.study.design.follow_ups import Pass, follow_ups
from limen.study.features.outcomes import question_of
from tests.extraction.reference import score
from tests.helpers import QUESTIONS, STATEMENTS, edit_study, write_study
from tests.signals.test_in_studies import TEXT, designs
from tests.signals.test_readings import EITHER, computed, read
from tests.study.features.test_table import table, trajectories
from tests.tiny_models import save_tiny_classifier, tiny_model

STRONG = ["self_certainty_mean", "agreement", "sample_entropy", "semantic_entropy", "p_true"]


@EITHER
@pytest.mark.parametrize("architecture", ["llama", "bloom", "t5"])
def test_self_certainty_is_the_divergence_from_uniform(architecture, responses):
    model, tokenizer = tiny_model(architecture)
    run, sequences = read(model, tokenizer, responses, "certainty", state="after" if responses else "before")
    for prompt, response, rows in sequences:
        shares = np.exp(log_softmax(score(model, prompt, response)[2].astype(float), axis=1))
        expected = entropy(np.ones_like(shares), shares, axis=1)
        np.testing.assert_allclose(
            computed("self_certainty", run)["self_certainty"][rows], expected, atol=1e-4
        )


def test_agreement_and_entropy_are_of_the_answers_that_the_grader_reads():
    sampled = np.array([["paris.", "The Paris", "Lima", "Rome"], ["Oslo"] * 4], object)
    texts = ("Paris", "Bern")
    readings = {"sample_texts": sampled, "sample_answers": sampled}
    run = replace(trajectories([1, 1]), texts=texts, answers=texts, readings=readings)
    items = [Item(str(number), str(number), "p", answers=("Lima",)) for number in range(2)]
    family = {"grade": lambda *_: 0.0, "name_answer": make_answer_namer(None, items, closed=False)}
    rows = table("generate", run, items, family, sets=["consistency"]).rows
    assert rows.agreement.tolist() == [0.5, 0]
    np.testing.assert_allclose(rows.sample_entropy, [1.5 * math.log(2), 0])


def test_answers_are_grouped_only_where_each_entails_the_other():
    def entails(pairs):
        return [set(hypothesis) <= set(premise) for premise, hypothesis in pairs]

    groups = group_by_meaning([["ab", "a", "ba", "abc", "ba", "aa"], ["x"] * 6], entails)
    assert groups.tolist() == [[0, 1, 0, 3, 0, 1], [0] * 6]
    run = replace(trajectories([1, 1]), readings={"meanings": groups})
    found = built_in("semantic_entropy").compute(Trace(run))["semantic_entropy"]
    np.testing.assert_allclose(found, [entropy([3, 2, 1]), 0])


def test_the_judge_in_batches_and_from_the_cache_gives_the_groups_of_one_pair_at_a_time(
    tmp_path, monkeypatch
):
    model, tokenizer = save_tiny_classifier(tmp_path / "judge")
    generator = np.random.default_rng(0)
    texts = [
        ["".join(generator.choice(list("abcxyz"), generator.integers(1, 9))) for _ in range(5)]
        for _ in range(12)
    ]

    def entails(premise, hypothesis):
        return model(**tokenizer(premise, hypothesis, return_tensors="pt")).logits.argmax() == 1

    expected = []
    for answers in texts:
        groups = []
        for number, answer in enumerate(answers):
            same = (
                g for g in sorted(set(groups)) if entails(answers[g], answer) and entails(answer, answers[g])
            )
            groups.append(groups[answers.index(answer)] if answer in answers[:number] else next(same, number))
        expected.append(groups)
    assert 12 < sum(len(set(each)) for each in expected) < 55
    judge = Meanings(str(tmp_path / "judge"), cache_dir=tmp_path)
    assert judge.count_cached(texts) == 0 and judge.group(texts).tolist() == expected
    monkeypatch.delattr("limen.extraction.forward.nli.load_classifier")
    assert judge.count_cached(texts) == 12 and judge.group(texts[::-1]).tolist() == expected[::-1]
    assert [each["entries"] for each in cache_summary(tmp_path)] == [12]


def test_a_judge_that_cannot_serve_is_refused(tmp_path, model_folders):
    with pytest.raises(limen.LimenError, match="no model of entailment"):
        Meanings(model_folders["gpt2"])
    save_tiny_classifier(tmp_path, context=16)
    texts = [["a question that is long, a", "a question that is long, b"]]
    with pytest.raises(limen.LimenError, match="Set truncate"):
        Meanings(str(tmp_path)).group(texts)
    assert Meanings(str(tmp_path), truncate=True).group(texts).shape == (1, 2)


@pytest.mark.validate
def test_a_real_judge_tells_wordings_from_meanings():
    answers = ["Paris.", "Lyon.", "It is Paris.", "The capital of France is Paris.", "It is Lyon."]
    texts = [[f"What is the capital of France? {answer}" for answer in answers]]
    default = FeatureSettings().entailment
    assert Meanings(default.id, default.revision).group(texts).tolist() == [[0, 1, 0, 0, 1]]


def test_the_judge_sees_each_sample_after_its_question_and_no_examples(tmp_path, model_folders, monkeypatch):
    save_tiny_classifier(tmp_path / "judge")
    monkeypatch.setattr(Meanings, "group", lambda _, texts: texts)
    options = {"cache_dir": tmp_path, "device": "cpu", "truncate": False}
    request = Request("Q: 1\nA: 2\nQ: 3\nA:", fixed_prefix=10)
    own = Pass(model_folders["gpt2"], options, [request], Decoding(2), False)
    samples, meanings = follow_ups(own, {"meanings": {"id": str(tmp_path / "judge"), "revision": None}})
    [answers] = samples.read()["sample_answers"]
    assert len(set(answers)) > 5
    assert meanings.read()["meanings"] == [[f"Q: 3\nA: {answer.strip()}" for answer in answers]]
    turns = [("system", "Be brief."), ("user", "1?"), ("assistant", "2"), ("user", "3?")]
    assert question_of(Request([{"role": role, "content": text} for role, text in turns])) == "3?"


@pytest.mark.parametrize(
    ("response", "chat", "asked"),
    [
        (" Paris", False, "Capital: Paris\nIs that true or false?\nThat is"),
        (
            "<think>Hm.</think> Paris",
            True,
            "<|start|>[user] Capital:\n[assistant] Paris\n[user] Is that true or false?\n[assistant] That is",
        ),
        (None, False, "Capital:{}\nIs that true or false?\nThat is"),
    ],
)
def test_p_true_is_the_share_of_true_in_two_verdicts(model_folders, tmp_path, response, chat, asked):
    own = Pass(
        model_folders["gpt2"], {"cache_dir": tmp_path}, [Request("Capital:", response)], Decoding(2), chat
    )
    [asking] = follow_ups(own, {"self_evaluation": None})
    model, tokenizer = tiny_model("gpt2")
    assert asking.count_cached() == 0
    prompt, likelihoods = tokenizer.encode(asked.format(own.read().texts[0].rstrip())), []
    for verdict in map(tokenizer.encode, (" true", " false")):
        logs = log_softmax(score(model, prompt, verdict)[2].astype(float), axis=1)
        likelihoods.append(np.exp(logs[range(len(verdict)), verdict].sum()))
    assert asking.read()["p_true"][0] == pytest.approx(likelihoods[0] / sum(likelihoods), abs=1e-5)
    assert asking.count_cached() == asking.size == 2


def test_the_preset_turns_on_what_each_family_can_give(tmp_path, model_folders):
    save_tiny_classifier(tmp_path / "judge")
    families = [QUESTIONS, STATEMENTS | {"name": "given"}, TEXT | {"name": "text"}]
    features = {"strong_baselines": True, "entailment": {"id": "judge"}}
    found = designs(write_study(tmp_path, model_folders["gpt2"], families=families, features=features))
    assert {
        task: [n for n in design.baselines if n in (*STRONG, "self_certainty")]
        for task, design in found.items()
    } == {
        "answer_correctness": STRONG,
        "given_labels": ["self_certainty_mean", "p_true"],
        "next_token_correctness": ["self_certainty"],
    }


def test_the_preset_needs_no_judge_where_nothing_is_sampled(tmp_path, model_folders, limen_cli):
    path = write_study(tmp_path, model_folders["gpt2"], features=None)
    planned = limen_cli("plan", path, "features=strong", "features.entailment.id=absent")
    assert planned.code == 0 and "true or false" in planned.out and "samples" not in planned.out


def test_a_registered_study_runs_against_them_and_freezes_its_judge(tmp_path, model_folders, limen_cli):
    save_tiny_classifier(tmp_path / "judge")
    features = {
        "strong_baselines": True,
        "entailment": {"id": "judge"},
        "sets": ["coe"],
        "token_input_shuffles": 0,
        "layer_shuffles": 0,
    }
    sampling = {"seeds": [0, 1], "decoding": {"temperature": 1.0}}
    path = write_study(
        tmp_path, model_folders["gpt2"], families=[QUESTIONS], features=features, count=40, **sampling
    )

    def cached():
        lines = [
            line.split(": ")[1]
            for line in limen_cli("plan", path).out.splitlines()
            if "/ seed" in line and ": " in line
        ]
        return [(" ".join(words[:-4]), *map(int, words[-3:-1])) for words in map(str.split, lines)]

    sizes = [("samples", 400), ("entailment between samples", 40), *[("true or false", 80)] * 2]
    assert cached() == [(name, size, 0) for name, size in sizes]
    assert limen_cli("register", path).code == 0
    run = limen.run_study(path)
    assert cached() == [(name, size, size) for name, size in sizes]
    assert set(STRONG) <= set(run.results["analyses"][0]["design"]["baselines"])
    rows = pd.read_parquet(run.directory / "features.parquet")
    assert rows[STRONG].notna().all().all() and rows.sample_entropy.nunique() > 1
    assert rows.agreement.min() == 0  # so no sample is the judged response itself
    assert limen_cli("verify", run.directory).code == 0
    assert str(tmp_path) not in json.dumps(run.results["config"])
    (tmp_path / "judge").rename(tmp_path / "moved")
    edit_study(path, features=features | {"entailment": {"id": "moved"}})
    assert "matches its lock" in limen_cli("plan", path).out
    save_tiny_classifier(tmp_path / "moved", seed=1)
    assert "entailment_revision" in limen_cli("plan", path).out


@pytest.mark.parametrize(
    ("family", "baseline", "message"),
    [
        (STATEMENTS | {"prompt": "~" * 985}, "p_true", "followed by"),
        pytest.param(
            QUESTIONS | {"max_new_tokens": 975}, "p_true", "followed by", marks=pytest.mark.validate
        ),
        (QUESTIONS | {"prompt": "~" * 130 + "{text}"}, "semantic_entropy", "another features.entailment"),
    ],
)
def test_a_plan_whose_further_passes_cannot_run_is_not_registered(
    tmp_path, model_folders, limen_cli, family, baseline, message
):
    save_tiny_classifier(tmp_path / "judge")
    features = {"sets": ["trajectory", baseline], "entailment": {"id": "judge"}}
    path = write_study(tmp_path, model_folders["gpt2"], families=[family], features=features, count=40)
    refused = limen_cli("register", path)
    assert refused.code == 2 and message in refused.err and not list(tmp_path.glob("*.lock.json"))
    assert limen_cli("register", path, "truncate=true").code == 0
    assert limen_cli("register", path, "features.sets=[trajectory]", "--replace").code == 0

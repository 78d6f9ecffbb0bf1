"""Comparisons within questions, and what their predictions buy."""

import os
from collections import Counter
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from statsmodels.discrete.conditional_models import ConditionalLogit

import limen
from benchmarks.questions import rates
from limen.errors import ConfigError, DataError
from limen.evaluation import Options, examine
from limen.evaluation.crossfit.decisions import best_of, majority_of
from limen.evaluation.data.questions import Questions
from tests.helpers import QUICK

ROLES = {"outcome": "correct", "baselines": ["confidence"], "within": "question"}


def within(frame, *candidates, **more):
    return limen.compare(frame, candidates=candidates, **ROLES | QUICK | more)


def auroc_by_pairs(frame, column):
    mixed = [rows for _, rows in frame.groupby("question") if rows.correct.nunique() == 2]
    pairs = [rows.correct.sum() * (~rows.correct).sum() for rows in mixed]
    return np.average([roc_auc_score(rows.correct, rows[column]) for rows in mixed], weights=pairs)


def test_difficulty_gains_only_when_questions_are_pooled(make_attempts):
    frame = make_attempts()
    hard, good = within(frame, "level"), within(frame, "attempt")
    assert hard.verdict != "useful" and hard.companion.verdict == good.verdict == "useful"
    assert hard.companion == limen.compare(
        frame, candidates=["level"], **ROLES | QUICK | {"within": None}, cluster="question"
    )
    assert "Only the pooled gain holds" in " ".join(str(hard).split())
    assert "holds within questions" in " ".join(str(good).split())


def test_counts_auroc_and_picks_equal_plain_counts(make_attempts):
    frame = make_attempts(samples=np.arange(120) % 7 + 1).sample(frac=1, random_state=0)
    frame["attempt"] = frame.attempt.round(1)
    result = within(frame, "attempt", answer="given")
    frame, by_question = frame.assign(**result.predictions), frame.groupby("question").correct
    settled = by_question.nunique() == 1
    assert result.questions == {"compared": (~settled).sum(), "one_outcome": settled.sum()}
    assert result.excluded == {"question has one outcome": by_question.size()[settled].sum()}
    assert result.candidate_auroc["attempt"] == pytest.approx(auroc_by_pairs(frame, "attempt"))
    for side in ("baseline", "full"):
        assert result.scores["auroc"][side] == pytest.approx(auroc_by_pairs(frame, f"{side}_prediction"))
        picked = frame.groupby("question")[f"{side}_prediction"].idxmax()
        assert result.selection[side] == pytest.approx(frame.correct[picked].mean())
    assert result.selection["random"] == pytest.approx(by_question.mean().mean())
    assert result.selection["oracle"] == pytest.approx(by_question.max().mean())
    votes = [vote(rows.given, rows.correct) for _, rows in frame.groupby("question")]
    assert result.selection["majority"] == pytest.approx(np.mean(votes))
    low, high = result.selection["interval"]
    assert low < result.selection["full"] - result.selection["baseline"] < high
    # A prediction must not know how many of the question's responses are right.
    assert abs(np.corrcoef(frame.groupby("question").full_prediction.mean(), by_question.mean())[0, 1]) < 0.3


def vote(answers, correct):
    counts, is_right = (
        Counter(each for each in answers if each != -1),
        dict(zip(answers, correct, strict=True)),
    )
    return np.mean(
        [is_right[each] for each, count in counts.items() if count == max(counts.values())] or correct
    )


@pytest.mark.parametrize("samples", [1, 2, 3, 6])
def test_fewer_samples_are_the_mean_over_all_subsets(samples):
    rng = np.random.default_rng(0)
    codes = rng.permutation(np.repeat(np.arange(30), np.arange(30) % 6 + 1))
    answers, score = rng.integers(-1, 3, len(codes)), rng.integers(0, 3, len(codes))
    outcome, best, voted = (answers == 1).astype(float), [], []
    for rows in (np.flatnonzero(codes == each) for each in range(30)):
        subsets = list(map(np.array, combinations(rows, min(samples, len(rows)))))
        best.append(np.mean([outcome[each[score[each] == score[each].max()]].mean() for each in subsets]))
        voted.append(np.mean([vote(answers[each], outcome[each]) for each in subsets]))
    questions = Questions("question", codes, answers)
    np.testing.assert_allclose(best_of(samples, questions, outcome, score), best)
    assert majority_of(samples, questions, outcome, 0).mean() == pytest.approx(np.mean(voted), abs=0.015)


def test_the_gain_in_pairs_is_that_of_conditional_logistic_regression(make_attempts):
    frame = make_attempts(questions=1500, samples=2, effect=0.6)
    mixed = frame[frame.groupby("question").correct.transform("nunique") == 2]
    without, added = (
        ConditionalLogit(mixed.correct * 1.0, mixed[columns], groups=mixed.question).fit(disp=0).llf
        for columns in (["confidence"], ["confidence", "attempt"])
    )
    result = within(frame, "attempt")
    assert result.population_gain == pytest.approx(1 - added / without, rel=0.1)
    assert result.relative_gain == pytest.approx(1 - added / without, rel=0.15)


def test_a_continuous_gain_is_the_share_of_variance_within_questions(make_attempts):
    frame = make_attempts(questions=400, samples=3)
    noise = np.random.default_rng(1).standard_normal(len(frame))
    frame["correct"] = (
        frame.groupby("question")["level"].transform("mean") + frame.confidence + frame.attempt / 2 + noise
    )
    low, high = within(frame, "attempt").population_interval
    assert 0.1 < low < 0.25 / 1.25 < high < 0.3


@pytest.mark.filterwarnings("ignore::limen.LimenWarning")
def test_a_small_spread_within_questions_counts_and_rounding_does_not(make_attempts):
    frame = make_attempts()
    level = frame.groupby("question")["level"].transform("mean")
    frame = frame.assign(faint=300 * level + frame.attempt, same=level * (1 + 1e-7 * frame.attempt))
    assert within(frame, "faint").verdict == "useful"
    same = within(frame, "same")
    assert (same.verdict, same.p_value) == ("negligible", 1) and "have the same 'same'" in same.notes[0]
    states = np.random.default_rng(0).standard_normal((120, 9)).repeat(6, axis=0) * (
        1 + 1e-7 * frame[["correct"]].to_numpy()
    )
    flat = within(frame.assign(state=list(states), confidence=level), "state")
    assert flat.scores["auroc"]["full"] == 0.5 and flat.selection["full"] == pytest.approx(
        flat.selection["random"]
    )


@pytest.mark.parametrize("role", ["baselines", "controls", "candidates"])
@pytest.mark.parametrize("form", ["rate", "noisy", "very noisy", "rounded", "continuous"])
def test_a_column_of_the_other_responses_outcomes_is_refused(make_attempts, role, form):
    frame = make_attempts()
    if form == "continuous":
        frame["correct"] = frame.level + frame.attempt
    others = (frame.groupby("question").correct.transform("sum") - frame.correct) / 5
    noise = np.random.default_rng(0).normal(0, 0.06, len(frame))
    frame["others"] = {
        "noisy": others + noise,
        "very noisy": others + 4 * noise,
        "rounded": (2 * others).round(),
    }.get(form, others)
    roles = ROLES | {"candidates": ["attempt"]} | {role: ["others"]}
    with pytest.raises(DataError, match="'others' gives the outcome away"):
        limen.compare(frame, **roles)


def test_an_honest_reversal_is_tested_and_flagged_on_either_path(make_attempts):
    frame = make_attempts().assign(reversed=lambda rows: rows.attempt - 2 * rows.level)
    roles = ROLES | {"within": None, "also_within": "question", "candidates": ["reversed"]}
    pooled = examine(frame, **roles, options=Options(**QUICK)).comparison
    assert pooled.companion.verdict == "useful" and "points the other way" in pooled.leak_warnings[0]
    assert pooled.candidate_auroc["reversed"] < 0.5 < pooled.companion.candidate_auroc["reversed"]
    assert "may leak" in " ".join(str(pooled).split())


@pytest.mark.filterwarnings("ignore::limen.LimenWarning")
def test_pooled_responses_stay_rows_where_few_questions_have_both_outcomes(make_attempts):
    frame = make_attempts(questions=300)
    frame.loc[120:, "correct"] = frame.groupby("question")["level"].transform("mean") > 0
    pooled = within(frame, "level").companion
    assert pooled.n_rows == 1800
    assert pooled.candidate_auroc["level"] == pytest.approx(roc_auc_score(frame.correct, frame.level))


def test_tasks_may_number_their_questions_anew(make_attempts):
    frame = make_attempts().assign(task=np.repeat(["a", "b"], 360), number=np.arange(720) // 6 % 60)
    with pytest.warns(limen.LimenWarning, match="name both columns"):
        within(frame, "level", within="number", controls=["task"])
    joined = within(frame, "level", within=["task", "number"])
    assert joined.population_gain == pytest.approx(within(frame, "level").population_gain, abs=1e-6)


def test_picks_are_worth_the_outcome_before_its_transform(make_attempts):
    frame = make_attempts().assign(correct=lambda rows: np.exp(rows.attempt + rows.confidence + rows.level))
    selection = within(frame, "attempt", transform="log").selection
    assert selection["oracle"] == pytest.approx(frame.groupby("question").correct.max().mean())


def test_a_flag_of_wrong_responses_and_the_answer_given_are_fair_controls(make_attempts):
    frame = make_attempts()
    frame["cut"] = (~frame.correct & (np.arange(len(frame)) % 5 == 0)) * 1.0
    frame["given"] = frame.question + frame.given
    result = within(frame, "attempt", baselines=["confidence", "cut"], controls=["given"])
    assert result.verdict == "useful" and not result.leak_warnings


@pytest.mark.filterwarnings("ignore::limen.LimenWarning")
def test_tokens_are_averaged_to_their_response(make_attempts):
    frame = make_attempts().rename_axis("response").reset_index()
    wobble = np.tile([-1.0, 1.0], len(frame))
    tokens = frame.loc[frame.index.repeat(2)].assign(attempt=lambda rows: rows.attempt + wobble)
    result = within(tokens, "attempt", cluster="response")
    assert result.population_gain == pytest.approx(within(frame, "attempt").population_gain, rel=0.02)


def test_only_reserved_questions_are_picked_from_and_none_is_split(make_attempts):
    frame = make_attempts(questions=200).assign(reserved=lambda rows: rows.index >= 600)
    result = within(frame, "attempt", confirmation="reserved")
    assert result.selection["oracle"] == pytest.approx(frame[600:].groupby("question").correct.max().mean())
    assert np.isnan(result.predictions["full_prediction"][:600]).all()
    with pytest.raises(DataError, match="split the question"):
        within(frame.assign(reserved=frame.index % 2 == 0), "attempt", confirmation="reserved")


def test_two_spellings_of_true_do_not_split_a_question(make_attempts):
    frame = make_attempts().assign(reserved=lambda rows: rows.index >= 360)
    spelt = frame.assign(reserved=np.where(frame.reserved, np.resize(["true", "TRUE"], len(frame)), "false"))
    assert within(spelt, "attempt", confirmation="reserved") == within(
        frame, "attempt", confirmation="reserved"
    )


def test_what_cannot_be_compared_within_says_why(make_attempts):
    frame = make_attempts()
    with pytest.raises(DataError, match="has one row"):
        within(frame.drop_duplicates("question"), "attempt")
    settled = frame.assign(correct=frame.groupby("question").correct.transform("first"))
    with pytest.raises(DataError, match="with more than one outcome"):
        within(settled, "attempt")
    with pytest.raises(ConfigError, match="Name `within` too"):
        within(frame, "attempt", within=None, answer="given")


def test_the_answer_beside_a_pooled_one_leaves_it_as_it_is(make_attempts):
    frame, options = make_attempts(), Options(**QUICK)
    roles = ROLES | {"within": None, "candidates": ["attempt"], "cluster": "question"}
    both = examine(frame, **roles, also_within="question", options=options)
    assert both.comparison.population_interval == limen.compare(frame, **roles | QUICK).population_interval
    assert both.comparison.companion.population_gain == within(frame, "attempt").population_gain
    assert (
        both.to_dict()["companion"]["steps"][-1]["population_gain"]
        == both.comparison.companion.population_gain
    )


def test_abstention_is_a_count_of_the_best_predicted_rows(make_frame, quick):
    frame = make_frame(effect=1.5)
    result = limen.compare(frame, **quick)
    kept = result.abstention
    assert kept["accuracy"] == round((1 + frame.y.mean()) / 2, 2)
    for side in ("baseline", "full"):
        right = frame.y.to_numpy()[np.argsort(-result.predictions[f"{side}_prediction"])]
        accuracy = right.cumsum() / np.arange(1, 401)
        assert kept[side] == (np.flatnonzero(accuracy >= kept["accuracy"] - 1e-12)[-1] + 1) / 400
        np.testing.assert_allclose(result.curves["risk_coverage"][side]["y"], 1 - accuracy[7::8], atol=1e-5)
    assert 0 < kept["interval"][0] < kept["difference"] < kept["interval"][1]
    assert len(result.plot("risk_coverage").axes[0].lines) == 2


def test_each_held_out_family_has_its_transfer(make_frame, quick):
    frame = make_frame(rows=900)
    odds = frame.confidence + 1.5 * (frame.signal - 0.7 * frame.confidence) * (frame.family != "c")
    frame["y"] = np.random.default_rng(1).random(900) < expit(odds)
    result = limen.compare(frame, **quick, leave_out="family")
    rows, transfer = frame.assign(**result.predictions), pd.DataFrame(result.transfer).set_index("level")
    for family, own in rows.groupby("family"):
        assert transfer.full[family]["auroc"] == pytest.approx(roc_auc_score(own.y, own.full_prediction))
    assert transfer.relative_gain["c"] < 0 < transfer.relative_gain[["a", "b"]].min()


@pytest.mark.validate
def test_calibration_keeps_questions_apart(make_attempts):
    found = limen.calibration.calibrate_table(make_attempts(), **ROLES, candidates=["level"], runs=20)
    assert found["false_positive_rate"] <= 0.2 and found["power_curve"][-1]["power"] >= 0.8


@pytest.mark.validate
@pytest.mark.parametrize("world", ["difficulty_4", "difficulty_rare"])
def test_difficulty_is_seldom_useful_within_questions(world):
    found = rates(world, 40, seed=1)
    assert found["useful"][0] <= 0.1 and found["selection covered"][0] >= 0.85


@pytest.mark.skipif(
    "LIMEN_TEST_DATA" not in os.environ, reason="set LIMEN_TEST_DATA to the public data's folder"
)
def test_directness_has_its_published_aurocs():
    outcomes, shapes = map(
        pd.read_parquet, sorted(Path(os.environ["LIMEN_TEST_DATA"]).glob("long_traces/*.parquet"))
    )
    frame = outcomes.merge(shapes, on=["problem_id", "alpha"])
    result = within(frame, "directness", baselines=["n_tokens"], within="problem_id")
    found = [each.candidate_auroc["directness"] for each in (result.companion, result)]
    assert np.round(found, 3).tolist() == [0.917, 0.761] and result.verdict != "useful"

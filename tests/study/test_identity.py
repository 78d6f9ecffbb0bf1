"""A metric that only tells which answer was given earns nothing."""

import numpy as np
import pandas as pd
import pytest

import limen
from limen.study.config.compose import load_sweep
from limen.study.prereg.status import prepare
from tests.helpers import LEAN, NO_SHUFFLES, ONE_METRIC, QUESTIONS, STATEMENTS, WORDS, write_study

PAIRS = {"path": "statements.csv", "good": "text", "bad": "label"}


@pytest.mark.parametrize("family", [STATEMENTS, QUESTIONS, PAIRS], ids=["given", "open", "pairs"])
def test_the_answer_is_a_default_control_that_a_grade_needs(tmp_path, model_folders, family):
    study = write_study(tmp_path, model_folders["gpt2"], families=[family])
    [analysis] = prepare(load_sweep(study)).workload.analyses
    assert "emitted_answer" in set(analysis.design.identity) & set(analysis.design.expected_identity)


def test_a_label_that_only_the_answer_decides_is_no_finding(tmp_path, model_folders):
    generator, size = np.random.default_rng(0), 600
    answers = np.array([f"{first} {second}" for first in WORDS[:4] for second in WORDS[4:8]])
    given = generator.integers(len(answers), size=size)
    chances = generator.choice([0.1, 0.9], len(answers))
    log = {"n": range(size), "response": answers[given], "label": generator.random(size) < chances[given]}
    pd.DataFrame(log).to_csv(tmp_path / "log.csv", index=False)
    family = {"path": "log.csv", "prompt": "Case {n} is", "response": "response", "label": "label"}
    hypotheses = [
        {"name": "default"},
        {"name": "uncontrolled", "controls": ["response_length", "prompt_length"]},
    ]
    run = limen.run_study(
        write_study(
            tmp_path, model_folders["gpt2"], families=[family], hypotheses=hypotheses, features=NO_SHUFFLES
        )
    )
    default, uncontrolled = run.comparisons
    assert default["verdict"] != "useful" and default["p_value"] > 0.01
    assert uncontrolled["relative_gain"] > 0.02 and uncontrolled["claim"]["grade"] == "descriptive"
    assert any("emitted_answer" in gap for gap in uncontrolled["claim"]["missing"])


def test_free_text_is_one_level_and_the_run_says_so(tmp_path, model_folders):
    run = limen.run_study(write_study(tmp_path, model_folders["gpt2"], **LEAN))
    assert set(pd.read_parquet(run.directory / "features.parquet").emitted_answer) == {"(unshared)"}
    assert "120 of 120 rows" in run.report.read_text("utf-8")
    assert run.comparisons[0]["pooled_identity"] == ["emitted_answer"]
    assert "recurring" in " ".join(str(run).split())
    assert not any("emitted_answer" in gap for gap in run.comparisons[0]["claim"]["missing"])
    uncontrolled = [ONE_METRIC | {"controls": ["response_length"]}]
    run = limen.run_study(
        write_study(tmp_path, model_folders["gpt2"], hypotheses=uncontrolled, features=NO_SHUFFLES)
    )
    assert "120 of 120 rows" not in run.report.read_text("utf-8")

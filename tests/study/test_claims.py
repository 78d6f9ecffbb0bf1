"""The grader on made-up feature tables, in which each grade is earned or just missed."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from limen.records import UNSTATED
from limen.study.claims.conclusions import conclude
from limen.study.claims.grades import GRADES
from limen.study.design.analysis import Analysis
from limen.study.design.hypotheses import Design

pytestmark = pytest.mark.usefixtures("shared_evaluations")
DESCRIPTIVE, INCREMENTAL, SPECIFIC, REPLICATED = GRADES
DESIGN = Design(
    level="response",
    outcome="correct",
    metrics={"metric": ["metric"]},
    baselines=["entropy"],
    controls=["response_length", "prompt_length", "family"],
    identity=["input_token"],
    expected_baselines=["entropy"],
    expected_identity=["input_token"],
    foreign_candidates=[],
)
DRAWS = {"layers": 1, "token_rows": 1, "token_input": 1}


def model(number=0, *, effect=2.5, survives_scrambling=False, seeds=(None,), cell=(), design=(), **settings):
    generator, size = np.random.default_rng(number), 200
    confidence, signal, noise = generator.normal(size=(3, size))
    rows = pd.DataFrame(
        {
            "table": number,
            "family": generator.choice(["a", "b"], size),
            "seed": pd.array(np.resize(seeds, size).tolist(), dtype="Int64"),
            "cluster": np.arange(size).astype(str),
            "correct": (generator.random(size) < expit(confidence + effect * signal)).astype(float),
            "entropy": -confidence,
            "response_length": generator.integers(1, 9, size).astype(float),
            "prompt_length": 5.0,
            "input_token": generator.choice(["7", "8"], size),
            "agreement": generator.random(size),
            "metric": signal,
            "metric@layers0": noise,
            "metric@token_input0": signal + 0.01 * noise if survives_scrambling else noise,
        }
    )
    options = {"permutations": 999, "repeats": 1, "folds": 2, "learner": None, **settings.pop("options", {})}
    analysis = Analysis(
        "h",
        None,
        "primary",
        "",
        f"m{number}",
        number,
        ["a", "b"],
        replace(DESIGN, **dict(design)),
        DRAWS,
        leave_family_out=False,
        confirmation=False,
        correction="holm",
        options=options,
    )
    record = {"table": number, "family": "a", "status": "complete", "location": "residual", "layers": 4}
    record |= {
        "revision": "a" * 40,
        "tokenizer_revision": "b" * 40,
        "model_type": f"type{number}",
        **dict(cell),
    }
    return rows, replace(analysis, **settings), record


def claims(*models):
    frames, analyses, cells = zip(*models, strict=True)
    return [each["claim"] for each in conclude(pd.concat(frames), analyses, cells)["comparisons"]]


@pytest.mark.parametrize(
    ("settings", "grade", "missing"),
    [
        ({}, SPECIFIC, "second architecture"),
        ({"seeds": (0, 1)}, SPECIFIC, "second architecture"),
        ({"effect": 0}, DESCRIPTIVE, "useful"),
        ({"seeds": (0,)}, DESCRIPTIVE, "1 seed"),
        ({"cell": {"revision": "main"}}, DESCRIPTIVE, "revisions"),
        (
            {"design": {"controls": ["family"]}},
            DESCRIPTIVE,
            "response_length",
        ),
        ({"design": {"controls": ["response_length"]}}, DESCRIPTIVE, "Prompt family"),
        ({"design": {"identity": []}}, DESCRIPTIVE, "identity"),
        (
            {"design": {"baselines": ["response_length"], "controls": ["family"]}},
            DESCRIPTIVE,
            "entropy",
        ),
        ({"design": {"foreign_candidates": ["metric"]}}, DESCRIPTIVE, "inside the model"),
        ({"survives_scrambling": True}, INCREMENTAL, "token-input shuffle"),
        ({"shuffle_draws": DRAWS | {"layers": 0}}, INCREMENTAL, "layer shuffle"),
    ],
)
def test_one_model(settings, grade, missing):
    [claim] = claims(model(**settings))
    assert claim["grade"] == grade and len(claim["missing"]) == 1 and missing in claim["missing"][0]
    assert len(claim["controls"]) == 8 and not claim["controls"][7]["met"]


@pytest.mark.parametrize(
    ("second", "grades"),
    [
        ({}, [REPLICATED, REPLICATED]),
        ({"cell": {"model_type": "type0"}}, [SPECIFIC, SPECIFIC]),
        ({"effect": 0}, [SPECIFIC, DESCRIPTIVE]),
        ({"survives_scrambling": True}, [SPECIFIC, INCREMENTAL]),
        ({"hypothesis": "another"}, [SPECIFIC, SPECIFIC]),
    ],
)
def test_replication_needs_the_same_finding_on_another_architecture(second, grades):
    assert [claim["grade"] for claim in claims(model(0), model(1, **second))] == grades


def test_a_model_of_no_stated_architecture_neither_gives_nor_gets_a_replication():
    unstated = model(1, cell={"model_type": UNSTATED})
    found = claims(model(0), unstated, model(2, survives_scrambling=True))
    assert [claim["grade"] for claim in found] == [SPECIFIC, SPECIFIC, INCREMENTAL]
    found = claims(model(0), unstated, model(2))
    assert [claim["grade"] for claim in found] == [REPLICATED, SPECIFIC, REPLICATED]


def test_one_architecture_in_two_spellings_is_one():
    found = claims(model(0, cell={"model_type": "gpt_neox"}), model(1, cell={"model_type": "GPT-NeoX"}))
    assert [claim["grade"] for claim in found] == [SPECIFIC, SPECIFIC]


def test_only_a_negligible_gain_may_be_written_up_as_small():
    settled, unsettled = (claims(model(effect=0, options={"min_gain": gain}))[0] for gain in (0.25, 0.001))
    assert settled["grade"] == unsettled["grade"] == DESCRIPTIVE
    assert "less than 25%" in settled["wording"] and "less than" not in unsettled["wording"]
    assert "no clear gain" in unsettled["wording"] and "0.1% is not ruled out" in unsettled["wording"]


def test_a_claim_speaks_only_of_the_shuffles_that_were_beaten():
    [claim] = claims(model(design={"shuffles": ["layers", "token_rows"]}))  # the second moves nothing
    assert claim["grade"] == "stronger than its shuffles"
    assert "layers" in claim["wording"] and "tokens" not in claim["wording"]


def test_a_replication_names_only_the_baselines_that_both_models_beat():
    design = {"baselines": ["entropy", "agreement"], "stronger": {"agreement": ["agreement"]}}
    strict, lenient = (claim["wording"] for claim in claims(model(0, design=design), model(1)))
    of_one, *_, of_both = strict.split(". ")
    assert (
        "agreement" not in of_both + lenient and "m0" in of_one and "agreement" in of_one and "m1" in of_both
    )


def test_a_sentence_names_the_data_the_signal_the_gain_and_the_baselines():
    rows, analysis, cell = model()
    [result] = conclude(rows, [analysis], [cell])["comparisons"]
    parts = ["200 responses from a and b", "“metric” in m0", f"by {result['population_gain']:.1%}"]
    assert all(each in result["claim"]["wording"] for each in [*parts, "beyond confidence, length"])
    [partial] = claims(model(design={"expected_baselines": ["entropy", "agreement"]}))
    assert "beyond entropy, length" in partial["wording"] and "no claim" in partial["wording"]

"""Signals summarised over a response's reasoning or its answer."""

import numpy as np
import pandas as pd
import pytest

import limen
from limen.signals.geometry import chain_of_embedding
from tests.helpers import read_results, statements, write_study

COUNT = 60
SHUFFLES = {"layer_shuffles": 1, "token_row_shuffles": 0}


def run(folder, model, texts, **features):
    study = write_study(folder, model, features=SHUFFLES | features)
    statements(COUNT).assign(text=texts).to_csv(folder / "statements.csv", index=False)
    return limen.run_study(study).directory


@pytest.mark.parametrize("span", ["reasoning", "answer"])
def test_signals_cover_only_the_span(span, tmp_path, model_folders):
    model, words = model_folders["gpt2"], statements(COUNT).text
    texts = [f"<think>{first}</think>{second}" for first, second in zip(words, words[::-1], strict=True)]
    texts[0] = "<think>it never ends"
    out = run(tmp_path, model, texts, span=span, sets=["trajectory", "coe"])

    extracted = limen.extract(model, [""] * COUNT, responses=texts, keep_states=True)
    tokens = extracted.to_frame()
    # The tiny tokenizer joins nothing to ">", so the reasoning is as many tokens as it is alone.
    alone = limen.extract(
        model, [""] * COUNT, responses=["".join(t.partition("</think>")[:2]) for t in texts]
    )
    is_answer = tokens.position >= alone.trajectories.lengths[tokens.prompt_index]
    is_within = is_answer if span == "answer" else ~is_answer
    kept = tokens[is_within & ~tokens.is_sink].groupby("prompt_index")
    states = extracted.trajectories.states
    expected = pd.DataFrame(
        {
            "span_length": is_within.groupby(tokens.prompt_index).sum(),
            "tortuosity_mean": kept.tortuosity.mean(),
            "log_probability_sum": kept.log_probability.sum(),
            "coe_r": {
                i: float(chain_of_embedding(states[rows].mean(0))["coe_r"]) for i, rows in kept.groups.items()
            },
        }
    )
    if span == "reasoning":
        answers = tokens[is_answer].groupby("prompt_index")
        expected["answer_entropy"] = answers.entropy.mean()
        expected["answer_log_probability_sum"] = answers.log_probability.sum()
        expected["answer_log_probability_min"] = answers.log_probability.min()
    features = pd.read_parquet(out / "features.parquet")[list(expected)]
    found, wanted = (each.sort_values("tortuosity_mean").to_numpy(float) for each in (features, expected))
    np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-4)

    results = read_results(out)
    [comparison], [cell] = results["comparisons"], results["cells"]
    assert comparison["n_rows"] == COUNT - 1 and "span_length" in comparison["controls"]
    assert ("answer_entropy" in comparison["baselines"]) == (span == "reasoning")
    assert cell["first_tokens_left_out"] == (COUNT if span == "reasoning" else 0)
    assert cell["precisions"] == ["float32"]
    assert f"tokens of the {span}" in (out / "report.html").read_text("utf-8")


def test_a_span_that_no_response_has_is_explained(tmp_path, model_folders):
    with pytest.raises(limen.LimenError, match=r"features\.span"):
        run(tmp_path, model_folders["gpt2"], statements(COUNT).text, span="reasoning")

"""Answers of one token are seen only by the state that has read them."""

import pandas as pd

import limen
from tests.helpers import NO_SHUFFLES, ONE_METRIC, write_study

PAIRS = {"path": "pairs.csv", "prompt": "City {city} is", "good": "good", "bad": "bad"}


def study(folder, model, short, **features):
    """The tiny tokenizer has one token for " Paris" and for " is"."""
    sides = [("Paris", "is" if number < short else "Lima") for number in range(40)]
    rows = [(number, *(pair if number % 2 else pair[::-1])) for number, pair in enumerate(sides)]
    pd.DataFrame(rows, columns=["city", "good", "bad"]).to_csv(folder / "pairs.csv", index=False)
    return write_study(
        folder, model, families=[PAIRS], hypotheses=[ONE_METRIC], features=NO_SHUFFLES | features
    )


def test_identical_sides_are_refused_where_they_are_most_and_counted_elsewhere(
    tmp_path, model_folders, limen_cli
):
    refused = limen_cli("run", study(tmp_path, model_folders["gpt2"], short=30))
    assert refused.code and "60 of 80 responses" in refused.err and "features.state" in refused.err
    warned = limen_cli("plan", study(tmp_path, model_folders["gpt2"], short=5))
    assert warned.code == 0 and "10 of 80 responses" in warned.out
    assert "identical" not in limen_cli("plan", study(tmp_path, model_folders["gpt2"], short=0)).out


def test_the_state_after_reading_tells_the_sides_apart(tmp_path, model_folders):
    run = limen.run_study(study(tmp_path, model_folders["gpt2"], short=30, state="after"))
    features = pd.read_parquet(run.directory / "features.parquet")
    assert (features.groupby("cluster").path_length_mean.nunique() == 2).all()
    assert "next_entropy_mean" in run.results["analyses"][0]["design"]["expected_baselines"]
    assert "after reading it" in (run.directory / "report.md").read_text("utf-8")


def test_a_state_that_has_read_a_token_may_not_predict_it(tmp_path, model_folders, limen_cli):
    text = {"path": "statements.csv", "text": "text"}
    path = write_study(tmp_path, model_folders["gpt2"], families=[text], features={"state": "after"})
    assert "gives it away" in limen_cli("plan", path).err

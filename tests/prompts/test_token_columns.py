"""A user's own values for each token, beside span labels."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import limen
from limen._util.spans import token_owners
from limen.errors import DataError
from limen.prompts import FamilySpec, load_family
from limen.study.config.compose import load_sweep
from limen.study.prereg.status import prepare
from limen.study.run.pooling import pool
from tests.helpers import NO_SHUFFLES, statements, write_study

pytestmark = pytest.mark.filterwarnings("ignore::limen.LimenWarning")
KEYS = {"prompt": "Q: {q}\nA:", "response": "text", "spans": "wrong", "tokens": "mine", "columns": "x"}
ROW = {"q": "Where?", "text": "In  7\n", "wrong": [[4, 5]], "x": [0.5, np.nan, -2e-7, 1]}


def load(folder, row, file="a.jsonl", **keys):
    frame = pd.DataFrame([ROW | row])
    if file.endswith("jsonl"):
        (folder / file).write_text(json.dumps(ROW | row))
    else:
        getattr(frame, f"to_{file[2:]}")(folder / file, index=False)
    return load_family(FamilySpec(path=file, **KEYS | keys), folder=folder)


@pytest.mark.parametrize("file", ["a.jsonl", "a.csv", "a.parquet"])
@pytest.mark.parametrize("tokens", [["In", " ", " 7", "\n"], [[0, 2], [2, 3], [3, 5], [5, 6]]])
def test_tokens_are_texts_or_offsets_in_any_format(tmp_path, file, tokens):
    [item] = load(tmp_path, {"mine": tokens}, file).items
    np.testing.assert_equal(item.columns["x"], [(0, 2, 0.5), (2, 3, np.nan), (3, 5, -2e-7), (5, 6, 1)])


@pytest.mark.parametrize(
    ("tokens", "keys", "message"),
    [
        (["In", "Ġ", "Ġ7", "Ċ"], {}, "neither spells"),
        (["In", "  7", "\n"], {}, "has 4 value.*has 3 `tokens`"),
        ([[9, 11], [11, 12], [12, 14], [14, 15]], {}, "not within"),
        ([], {"tokens": None}, "as `tokens`"),
    ],
)
def test_values_that_cannot_be_placed_are_refused(tmp_path, tokens, keys, message):
    with pytest.raises(DataError, match=message):
        load(tmp_path, {"mine": tokens}, **keys)


def test_a_token_takes_the_value_of_the_one_that_holds_it():
    given = [(0, 2, 0.0), (3, 8, 0.0), (8, 9, 0.0), (9, 10, 0.0), (9, 10, 0.0)]
    text, offsets = "In Paris.é!", np.array([[0, 2], [2, 6], [6, 9], [9, 10], [10, 11]])
    assert token_owners(offsets, text, given).tolist() == [0, 1, -1, -1, -1]
    assert token_owners(np.array(given, int)[:, :2], text, given).tolist() == [0, 1, 2, 3, 4]


def test_a_score_for_each_word_reaches_its_tokens_and_is_tested(tmp_path, model_folders, without_plots):
    generator, rows = np.random.default_rng(0), []
    for number, text in enumerate(statements(40).text):
        words = list(re.finditer(r" ?\S+", text))
        wrong = generator.integers(2, size=len(words))
        spans = [word.span() for word, each in zip(words, wrong, strict=True) if each]
        scores = {"x": (wrong + generator.normal(size=len(words)) / 2).tolist(), "truth": wrong.tolist()}
        rows.append(
            {"q": number, "text": text, "wrong": spans, "mine": [word[0] for word in words], **scores}
        )
    family = KEYS | {"path": "rows.json", "columns": ["x", "truth"]}
    keys = {"families": [family], "features": NO_SHUFFLES, "hypotheses": [{"name": "h", "candidates": ["x"]}]}
    study = write_study(tmp_path, model_folders["gpt2"], **keys)
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    [comparison] = limen.run_study(study).comparisons
    features = pd.read_parquet(tmp_path / "out/features.parquet")
    placed = features.dropna(subset="truth")
    assert placed.truth.equals(placed.label) and len(placed) > 0.9 * len(features)
    assert comparison["verdict"] == "useful"
    assert any(f"{len(features) - len(placed)}" in note and "Missing" in note for note in comparison["notes"])
    first_words = [row | {"mine": [[0, 1]], "x": [1], "truth": [1]} for row in rows]
    (tmp_path / "rows.json").write_text(json.dumps(first_words))
    assert "lie in none" in pool(prepare(load_sweep(study)).workload, {}, 0).cells[0]["error"]

"""Character spans of a response as token-level outcomes."""

import json

import numpy as np
import pandas as pd
import pytest

import limen
from limen._util.spans import in_spans
from limen.errors import DataError, LimenWarning
from limen.prompts import FamilySpec, load_family
from limen.study.config.compose import load_sweep
from limen.study.prereg.status import prepare
from limen.study.run.pooling import pool
from tests.helpers import statements, write_study

KEYS = {"prompt": "Q: {q}\nA:", "response": "text", "spans": "wrong"}
TEXT = "Cafe\u0301\u00a0Noir is\r\nin Lyon. "
LYON = [TEXT.index("Lyon"), TEXT.index(".")]


def records(spans, text=TEXT):
    return [{"q": "Where?", "text": text, "wrong": spans}, {"q": "Who?", "text": " Nobody.", "wrong": []}]


def selected(family):
    return sorted([item.response[start:end] for start, end in item.spans] for item in family.items)


@pytest.mark.parametrize(
    "spans", [[LYON], LYON, [[*LYON, "place"]], [{"start": LYON[0], "end": LYON[1], "text": "Lyon"}]]
)
def test_offsets_count_the_response_as_the_file_has_it(load, spans):
    family = load(records(spans), **KEYS)
    assert (family.kind, selected(family)) == ("spans", [[], ["Lyon"]])
    assert {item.response for item in family.items} == {" " + TEXT, " Nobody."}


@pytest.mark.parametrize("spans", [[[1, 3], [7, 11]], [{"start": 1, "end": 3}, {"start": 7, "end": 11}]])
@pytest.mark.parametrize("file", ["a.csv", "a.parquet"])
def test_as_pandas_saves_them(tmp_path, spans, file):
    frame = pd.DataFrame(records(spans, " It is Lyon"))
    getattr(frame, f"to_{file[2:]}")(tmp_path / file, index=False)
    assert selected(load_family(FamilySpec(path=file, **KEYS), folder=tmp_path)) == [[], ["It", "Lyon"]]


@pytest.mark.parametrize(
    ("spans", "message"),
    [
        (None, "is blank, which may mean"),
        ("Lyon", "no list of spans"),
        ([[3, 99]], "not within the response's 24 characters"),
        ([[3, 3]], "is empty"),
        ([[0.5, 3]], "is no span"),
        ([[1, 2, 3]], "is no span"),
        ([{"start": 0, "end": 4, "text": "Lyon"}], "holds 'Cafe', and its `text` says 'Lyon'"),
        ([{"from": 0, "to": 4}], "Give each a `start` and an `end`"),
    ],
)
def test_faulty_spans_are_refused(load, spans, message):
    with pytest.raises(DataError, match=message):
        load(records(spans), **KEYS)


def test_offsets_that_include_their_end_are_warned_of(load):
    with pytest.warns(LimenWarning, match="1 of 2 .*inside a word"):
        load(records([[LYON[0], LYON[1] - 1]]), **KEYS)


def test_the_space_before_a_word_does_not_put_it_in_a_span():
    tokens = np.array([[0, 2], [2, 5], [5, 6], [6, 9], [9, 9]])  # "It", " is", " ", " so", and an end token
    assert in_spans(tokens, "It is  so", [(3, 7)]).tolist() == [False, True, True, False, False]


def write_digits(folder, model):
    """Each statement ends in a number, which is its span."""
    rows = [
        {"id": number, "q": number, "text": text, "wrong": [[text.rindex(" ") + 1, len(text) - 1]]}
        for number, text in enumerate(statements(40).text)
    ]
    study = write_study(folder, [model], families=[{"path": "rows.json", **KEYS}])
    (folder / "rows.json").write_text(json.dumps(rows))
    return study, rows


@pytest.mark.filterwarnings("ignore::limen.LimenWarning")
def test_a_study_labels_tokens_and_clusters_them_by_response(tmp_path, model_folders, limen_cli, monkeypatch):
    from transformers import AutoTokenizer

    monkeypatch.setattr("limen.report.figures.to_svg", lambda *_: "<svg/>")
    study, rows = write_digits(tmp_path, model_folders["gpt2"])
    rows[::2] = [row | {"wrong": []} for row in rows[::2]]
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    assert limen_cli("register", study).code == 0
    [comparison] = limen.run_study(study, ["report.keep_labels=true"]).comparisons
    features = pd.read_parquet(tmp_path / "out/features.parquet")
    tokenizer = AutoTokenizer.from_pretrained(model_folders["gpt2"])
    marked = features.query("label == 1").groupby("item").emitted_answer
    assert sorted(int(tokenizer.decode(list(map(int, ids)))) for _, ids in marked) == list(range(1, 40, 2))
    assert (comparison["level"], comparison["n_clusters"], comparison["outcome"]) == ("token", 40, "label")
    assert {"position", "emitted_answer"} <= set(comparison["controls"])
    assert "log_probability" in comparison["baselines"]
    rows[1]["wrong"] = []
    (tmp_path / "rows.json").write_text(json.dumps(rows))
    assert "data_digest" in limen_cli("run", study).err


def test_saved_states_bring_their_own_offsets(tmp_path):
    study, rows = write_digits(tmp_path, {"states": "{id}.npz"})

    def save(**keys):
        generator = np.random.default_rng(0)
        for row in rows:
            start, end = row["wrong"][0]
            arrays = {
                "hidden_states": generator.normal(size=(3, 4, 5)),
                "logits": generator.normal(size=(3, 9)),
            }
            arrays |= {
                "token_ids": [4, 5, 6],
                "char_offsets": [[0, start - 1], [start - 1, end], [end, end + 1]],
            }
            np.savez(tmp_path / f"{row['id']}.npz", **arrays | keys)
        return pool(prepare(load_sweep(study)).workload, {}, 0)

    assert save().features.label.tolist() == [0, 1, 0] * 40
    assert "`char_offsets`" in save(char_offsets=[[0, 1], [1, 2], [2, 99]]).cells[0]["error"]


def test_the_plan_shows_a_response_that_has_a_span(tmp_path, model_folders, limen_cli):
    study, rows = write_digits(tmp_path, model_folders["gpt2"])
    (tmp_path / "rows.json").write_text(json.dumps([row | {"wrong": []} for row in rows[:-1]] + rows[-1:]))
    assert "spans: ['39']" in limen_cli("plan", study).out

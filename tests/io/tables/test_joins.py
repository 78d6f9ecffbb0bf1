"""Columns that are added to a table: from .npy files, and by an id."""

import io
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import limen
from limen.errors import DataError
from limen.io.tables.joins import as_id
from tests.helpers import QUICK, WORDS

FRAME = pd.DataFrame({"item": [7, 8, 9]}, index=[2, 0, 2])
FLAGS = [*(part for name, value in QUICK.items() for part in (f"--{name}", value)), "--json"]


@pytest.mark.parametrize(("text", "id"), [("1.0", "1"), ("-1,0", "-1"), ("1.10", "1.10"), ("v1.0", "v1.0")])
def test_a_whole_number_is_one_id_however_pandas_wrote_it(text, id):
    assert as_id(text) == id


def saved(array, save=np.save):
    save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


@pytest.mark.parametrize("dtype", ["<f2", ">f4", "<f8", "u1", "?"])
@pytest.mark.parametrize("shape", [(3,), (3, 1)])
def test_scores_go_by_position(tmp_path, dtype, shape):
    np.save(tmp_path / "a.npy", np.array([1, 0, 0], dtype).reshape(shape))
    attached = limen.attach_arrays(FRAME, {"score": tmp_path / "a.npy"})
    assert attached.score.tolist() == [1, 0, 0] and list(FRAME) == ["item"]


@pytest.mark.parametrize("shape", [(3, 3), (3, 1, 4), (3, 2, 4)])
def test_vectors_keep_their_shape_in_either_memory_order(tmp_path, shape):
    array = np.arange(np.prod(shape)).reshape(shape)
    np.save(tmp_path / "a.npy", np.asfortranarray(array))
    np.testing.assert_array_equal(np.stack(limen.attach_arrays(FRAME, {"s": tmp_path / "a.npy"}).s), array)


REFUSALS = {
    "has 4 rows .* the table has 3": saved(np.zeros(4)),
    "has 0 rows": saved(np.zeros(0)),
    r"has 1 rows \(its shape is \[1, 3\]": saved(np.zeros((1, 3))),
    r"has the shape \[\]": saved(np.float64(1)),
    r"has the shape \[3, 0\]": saved(np.zeros((3, 0))),
    "has the type <U1": saved(np.array(list("123"))),
    "has the type complex": saved(np.zeros(3, complex)),
    "pickles LIMEN never opens": saved(np.array([1, None, {}])),
    "a pickle is not read": pickle.dumps([1, 2, 3]),
    "an npz archive": saved(np.zeros(3), np.savez),
    "is no .npy file": b"",
    "cut off": saved(np.zeros(3))[:-1],
    "damaged": saved(np.zeros(3)).replace(b"shape", b"sh(pe"),
    "goes on after its first array": saved(np.zeros(3)) * 2,
}


@pytest.mark.parametrize("message", REFUSALS)
def test_other_files_are_refused_by_name(tmp_path, message):
    (tmp_path / "a.npy").write_bytes(REFUSALS[message])
    with pytest.raises(DataError, match=f"a.npy .*{message}"):
        limen.attach_arrays(FRAME, {"score": tmp_path / "a.npy"})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--attach", "a.npy", "--candidates", "x"], "--attach NAME FILE.npy"),
        (["--attach", "y", "a.npy", "--candidates", "x"], "'y' has no role"),
        (["--attach", "X", "a.npy", "--candidates", "X"], "already has a column 'X'"),
        (["--attach", "y", "a.npy", "--candidates", "y"], "a.npy has 3 rows"),
        (["--attach", "y", "b.npy", "--candidates", "y"], "Could not read b.npy"),
    ],
)
def test_mistakes_on_the_command_line(tmp_path, monkeypatch, limen_cli, flags, message):
    monkeypatch.chdir(tmp_path)
    Path("t.csv").write_text("right,confidence,x\n1,2,3\n0,1,2\n")
    np.save("a.npy", np.zeros(3))
    done = limen_cli("compare", "t.csv", "--outcome", "right", "--baselines", "confidence", *flags)
    assert done.code == 2 and message in done.err


def test_a_probe_against_the_text_from_the_command_line(tmp_path, limen_cli):
    generator = np.random.default_rng(0)
    states = generator.normal(size=(150, 2, 4))
    frame = pd.DataFrame({"right": states[:, 1, 0] > generator.normal(size=150), "confidence": range(150)})
    frame["question"] = [" ".join(generator.choice(WORDS, 4)) for _ in range(150)]
    frame.to_csv(tmp_path / "t.csv", index=False)
    np.save(tmp_path / "s.npy", states)
    roles = {"baselines": "confidence", "candidates": "state", "text": "question", "mass_mean": "state"}
    expected = limen.compare(frame.assign(state=list(states)), outcome="right", **roles, **QUICK)
    flags = [part for name, column in roles.items() for part in (f"--{name.replace('_', '-')}", column)]
    done = limen_cli(
        "compare",
        tmp_path / "t.csv",
        "--attach",
        "state",
        tmp_path / "s.npy",
        "--outcome",
        "right",
        *flags,
        *FLAGS,
    )
    assert json.loads(done.out) == expected.to_dict() and "question" in expected.baselines
    assert expected.verdict == "useful" and "out of fold" not in done.err

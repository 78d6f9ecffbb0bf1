"""A large cell is read from files in blocks, which must change no number."""

import mmap

import numpy as np
import pandas as pd
import pytest

from limen._util import rows
from limen.extraction import Extractor
from limen.records import Request
from limen.study.config.compose import load_sweep
from limen.study.prereg.status import prepare
from limen.study.run.pooling import pool
from tests.helpers import QUESTIONS, STATEMENTS, statements, write_study
from tests.io.states.test_saved_states import write

pytestmark = pytest.mark.filterwarnings("ignore::limen.LimenWarning")
CHOICES = {"name": "c", "path": "choices.csv", "prompt": "{text}", "choices": ["a", "b"], "answer": "a"}
PROSE = {"name": "p", "path": "statements.csv", "text": "text", "passages": {"min_characters": 1}}


def as_if_large(monkeypatch):
    monkeypatch.setattr(rows, "_VALUES_PER_BLOCK", 500)
    monkeypatch.setattr(rows, "_MOST_BYTES_IN_MEMORY", 100)


def same_in_blocks(study, monkeypatch):
    workload = prepare(load_sweep(study)).workload
    whole = pool(workload, {}, 0)
    as_if_large(monkeypatch)
    in_blocks = pool(workload, {}, 0)
    assert {cell["status"] for cell in whole.cells} == {"complete"} and in_blocks.cells == whole.cells
    pd.testing.assert_frame_equal(in_blocks.features, whole.features, rtol=1e-9)
    return whole


@pytest.mark.parametrize(
    ("families", "features"),
    [
        (
            [STATEMENTS, CHOICES, PROSE],
            {"sets": ["trajectory", "coe", "lens", "probe"], "summaries": ["first"]},
        ),
        ([QUESTIONS], {"sets": ["consistency", "p_true", "token_curvature"]}),
        ([QUESTIONS], {"sets": ["trajectory", "probe"], "read_at": ["prompt", 1, "end"]}),
        ([STATEMENTS], {"sets": ["time_path"], "segments": {"every": 2}}),
    ],
)
def test_blocks_give_the_features_of_the_whole_cell(tmp_path, model_folders, monkeypatch, families, features):
    features = features | {"layer_shuffles": 1, "token_row_shuffles": 1}
    study = write_study(tmp_path, model_folders["gpt2"], count=12, families=families, features=features)
    statements(12).assign(a="red", b="old fox").to_csv(tmp_path / "choices.csv", index=False)
    same_in_blocks(study, monkeypatch)


def test_states_are_huge_beside_those_of_the_whole_cell(tmp_path, monkeypatch):
    def enlarged(saved):
        """All states of some responses, which would look usual in a block of their own."""
        is_large = saved["token_ids"][0] < 6
        return saved | {"hidden_states": saved["hidden_states"] * (1000 if is_large else 1)}

    monkeypatch.setattr("limen.study.features.table.blocks", lambda offsets, _: rows.blocks(offsets, 250))
    [cell] = same_in_blocks(write(tmp_path, enlarged), monkeypatch).cells
    assert cell["huge_states"] > 0


def test_a_run_on_disk_equals_one_in_memory_and_leaves_no_file(tmp_path, model_folders, monkeypatch):
    extractor = Extractor(model_folders["gpt2"], keep_states=True, location="normed", cache_dir=tmp_path)
    requests = [Request("It", f" {text}") for text in statements(9).text] * 2
    expected, files = extractor.run(requests), set(tmp_path.rglob("*"))
    as_if_large(monkeypatch)
    found = extractor.run(requests, on_disk=True)
    assert isinstance(found.paths.base, mmap.mmap) and set(tmp_path.rglob("*")) == files
    for name in ("offsets", "token_id", "paths", "states", "mean_paths", "baselines", "texts"):
        np.testing.assert_equal(getattr(found, name), getattr(expected, name))

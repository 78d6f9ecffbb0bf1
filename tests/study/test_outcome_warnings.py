"""Outcomes that measure the settings are warned of, and conversations reach the model."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from transformers import AutoTokenizer

import limen
from limen.prompts import FamilySpec, load_family
from limen.study.features.outcomes import grade
from tests.helpers import LEAN, STATEMENTS, statements, write_study


def test_either_copy_of_the_right_choice_is_right(tmp_path):
    (tmp_path / "t.csv").write_text("q,c,a\nx,hat|cap|hat,C\n")
    spec = FamilySpec(path="t.csv", prompt="{q}", choices="c", list_separator="|", answer="a")
    with pytest.warns(limen.LimenWarning, match="repeated choice"):
        family = load_family(spec, folder=tmp_path)
    run = SimpleNamespace(baselines={"log_probability": np.array([-1.0, -2, -1])}, offsets=np.arange(4))
    graded = grade(family, run)
    assert list(graded.columns["correct"]) == [1]
    assert graded.option_shares[0] == pytest.approx([1 / (1 + np.exp(-1)), 1 / (1 + np.exp(1)), 0])


def test_plan_counts_the_answers_that_cannot_fit(tmp_path, model_folders, limen_cli):
    family = {"path": "statements.csv", "prompt": "{score}", "answer": "text", "max_new_tokens": 15}
    study = write_study(tmp_path, model_folders["gpt2"], families=[family], count=30)
    tokenizer = AutoTokenizer.from_pretrained(model_folders["gpt2"])
    lengths = [min(len(tokenizer.tokenize(gap + text)) for gap in ("", " ")) for text in statements(30).text]
    count, shown = sum(length > 15 for length in lengths), limen_cli("plan", study).out
    assert 0 < count < 30 and f"for {count} of 30 items" in shown and f"to {max(lengths)} or more" in shown
    assert "longer than" not in limen_cli("plan", study, f"decoding.max_new_tokens={max(lengths)}").out


def test_a_conversation_is_scored_as_its_rendering(tmp_path, model_folders):
    template = "{{ tone }}{% for m in messages %}[{{ m.role }}]{{ m.content }}\n{% endfor %}"
    keys = {"system": "Be.", "messages": [{"role": "user", "content": "Hi"}], "prompt": "Go"}
    family = STATEMENTS | keys | {"chat_template_kwargs": {"chat_template": template, "tone": "!"}}
    run = limen.run_study(write_study(tmp_path, model_folders["gpt2"], families=[family], count=30, **LEAN))
    rendered = ["![system]Be.\n[user]Hi\n[user]Go\n[assistant]"] * 30
    direct = limen.extract(model_folders["gpt2"], rendered, responses=statements(30).text).trajectories
    means = np.add.reduceat(direct.baselines["log_probability"], direct.offsets[:-1]) / direct.lengths
    features = pd.read_parquet(run.directory / "features.parquet")
    assert sorted(features["log_probability_mean"]) == pytest.approx(sorted(means), abs=1e-4)

"""Studies of saved arrays, made up so that the right answer is known."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

import limen
from limen.errors import ConfigError, DataError
from limen.io.states.files import read_response
from limen.io.states.trajectories import _require_no_pad_token, survey
from limen.study.config.compose import load_sweep
from limen.study.prereg.status import prepare
from limen.study.run.pooling import pool
from tests.helpers import edit_study, read_results, write_study

pytestmark = pytest.mark.filterwarnings("ignore::limen.LimenWarning")
MODEL = {"name": "far", "states": "states/{id}.npz"}
FAMILY = {"path": "labels.csv", "label": "label"}


def arrays(number, bend=0.0, tokens=None, width=8):
    """A path runs nearly straight, and `bend` makes it zigzag."""
    generator = np.random.default_rng(number)
    tokens = tokens or 2 + number % 3
    steps = generator.normal(size=(tokens, 1, width)) + (0.5 + bend) * generator.normal(
        size=(tokens, 5, width)
    )
    return {
        "hidden_states": steps.cumsum(axis=1).astype(np.float32),
        "logits": generator.normal(size=(tokens, 30)).astype(np.float32),
        "token_ids": generator.integers(30, size=tokens),
        "prompt_ids": generator.integers(3, size=2 + number % 4),
    }


def without(*names):
    return lambda saved: {name: array for name, array in saved.items() if name not in names}


def write(folder, change=dict, count=40, bend=0.0, model=MODEL, family=FAMILY, **keys):
    (folder / "states").mkdir(parents=True, exist_ok=True)
    ids = [f"{number:03}" for number in range(count)]
    rows = pd.DataFrame({"id": ids, "label": np.arange(count) // 12 % 2, "question": np.arange(count) // 2})
    rows.to_csv(folder / "labels.csv", index=False)
    for number, row in enumerate(rows.itertuples()):
        np.savez(folder / f"states/{row.id}.npz", **change(arrays(number, bend * row.label)))
    return write_study(folder, [model], families=[family], **keys)


def pooled(study):
    return pool(prepare(load_sweep(study)).workload, {}, 0, keep_labels=True)


def test_the_features_are_those_of_the_full_arrays(tmp_path):
    family = FAMILY | {"columns": "id", "cluster": "question"}
    features = {"sets": ["trajectory", "coe"]}
    rows = pooled(write(tmp_path, family=family, features=features)).features
    assert (len(rows), rows.cluster.nunique()) == (40, 20)
    for row in rows.itertuples():
        saved = arrays(int(row.id))
        expected = limen.trajectory_metrics(saved["hidden_states"])
        expected |= limen.probability_baselines(saved["logits"], saved["token_ids"])
        for name, values in expected.items():
            assert getattr(row, f"{name}_mean") == pytest.approx(values.mean(), rel=1e-5)
        assert (row.prompt_length, row.input_token) == (
            len(saved["prompt_ids"]),
            str(saved["prompt_ids"][-1]),
        )


def ready_made(saved):
    return without("logits")(saved) | limen.probability_baselines(saved["logits"], saved["token_ids"])


def as_transformers_stacks(saved):
    return {name: each[None] for name, each in saved.items()} | {
        "hidden_states": saved["hidden_states"].swapaxes(0, 1)[:, None]
    }


@pytest.mark.parametrize(
    ("change", "keys"),
    [(ready_made, {}), (as_transformers_stacks, {"axes": ["layers", "batch", "tokens", "width"]})],
)
def test_other_ways_to_save_give_the_same_rows(tmp_path, change, keys):
    usual, other = pooled(write(tmp_path / "a")), pooled(write(tmp_path / "b", change, model=MODEL | keys))
    pd.testing.assert_frame_equal(usual.features, other.features)


def test_safetensors_in_bfloat16_and_without_an_axis_of_tokens(tmp_path):
    import torch
    from safetensors.torch import save_file as save_tensors

    states, logits = (torch.tensor(arrays(0)[name][0]).bfloat16() for name in ("hidden_states", "logits"))
    save_tensors({"hidden_states": states, "logits": logits}, tmp_path / "a.safetensors")
    read = read_response(tmp_path / "a.safetensors", ["layers", "width"])
    assert read.precision == "bfloat16" and (read.states == states.float().numpy()[None]).all()
    torch.save({"hidden_states": states}, tmp_path / "a.pt")
    with pytest.raises(DataError, match=r"torch\.save"):
        read_response(tmp_path / "a.pt", ["layers", "width"])


def test_a_sequences_first_token_is_left_out(tmp_path):
    [cell] = pooled(write(tmp_path, lambda saved: saved | {"prompt_ids": [0]})).cells
    assert cell["first_tokens_left_out"] == 40


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda a: a | {"hidden_states": a["hidden_states"].swapaxes(0, 1)}, "has 5 token.*declare another"),
        (lambda a: a | {"hidden_states": a["hidden_states"][None]}, r"shape \[1, 3, 5, 8\], not"),
        (lambda a: a | {"hidden_states": a["hidden_states"][:, :4]}, "in its layers: 4, not 5"),
        (lambda a: a | {"hidden_states": a["hidden_states"][:, :1]}, "a path needs 3"),
        (lambda a: a | {"hidden_states": a["hidden_states"][..., :7]}, "in its width"),
        (lambda a: a | {"hidden_states": a["hidden_states"] * np.inf}, "not finite"),
        (lambda a: a | {"hidden_states": np.array([{}])}, "pickles"),
        (lambda a: {name: each[:0] for name, each in a.items()}, "is empty"),
        (lambda a: a | {"logits": np.full((3, 30), 1 / 30)}, "holds probabilities"),
        (lambda a: a | {"logits": a["logits"] * np.nan}, "no distribution"),
        (lambda a: a | {"token_ids": [1, 2, -100]}, "no padding"),
        (lambda a: a | {"token_ids": ["a", "b", "c"]}, "has the type"),
        (without("hidden_states"), "no array `hidden_states`. It has: logits"),
        (without("logits"), "nor any baseline.*layout: vllm"),
        (lambda a: without("logits")(a) | {"top_logprobs": a["logits"][:, :5]}, "no log-probabilities"),
        (without("token_ids"), "in its arrays"),
    ],
)
def test_a_faulty_file_is_refused_by_name(tmp_path, fault, message):
    np.savez(good := tmp_path / "000.npz", **arrays(0))
    np.savez(faulty := tmp_path / "007.npz", **fault(arrays(7)))
    with pytest.raises(DataError, match=rf"007\.npz.*{message}"):
        survey([good, faulty], ["tokens", "layers", "width"], "far")


def test_missing_damaged_and_shifted_files_are_refused(tmp_path):
    study, file = write(tmp_path), tmp_path / "states/007.npz"
    for content in (file.read_bytes()[:-50], b"", b"\x80\x04}."):
        file.write_bytes(content)
        with pytest.raises(DataError, match=r"007\.npz is no whole"):
            pooled(study)
    file.unlink()
    with pytest.raises(DataError, match=r"1 of 40 responses, such as .*007\.npz for line 9"):
        pooled(study)
    with pytest.raises(DataError, match="shifted by one"):
        pooled(write(tmp_path, lambda a: a | {"token_ids": np.roll(a["logits"].argmax(axis=1), 1)}))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model": MODEL | {"states": "states/{uid}.npz"}}, "no column 'uid'"),
        ({"model": MODEL | {"states": "{question}"}, "family": FAMILY | {"columns": "id"}}, "of both line"),
        ({"model": MODEL | {"states": "states.npz"}}, "needs a column in braces"),
        ({"model": MODEL | {"axes": ["tokens", "width"]}}, "lists layers and width"),
        ({"model": {"id": "gpt2", "architecture": "gpt2"}}, "describe saved `states`"),
        ({"family": {"path": "labels.csv", "prompt": "{id}", "answer": "label"}}, "needs a model that runs"),
        ({"features": {"span": "answer"}}, "where reasoning ends"),
        ({"features": {"state": "after"}}, "Leave features.state out"),
        ({"features": {"sets": ["lens"]}}, "needs a model that runs"),
    ],
)
def test_a_study_that_files_cannot_serve_is_refused(tmp_path, keys, message):
    with pytest.raises((ConfigError, DataError), match=message):
        pooled(write(tmp_path, **keys))


@pytest.mark.parametrize("swept", ["features.state=before,after", "features.span=response,answer"])
def test_every_variant_of_a_sweep_must_suit_the_files(tmp_path, swept):
    with pytest.raises(ConfigError, match="far is saved states"):
        prepare(load_sweep(write(tmp_path), [swept]))


def test_a_cell_cannot_lead_out_of_the_folder(tmp_path):
    study, labels = write(tmp_path), tmp_path / "labels.csv"
    labels.write_text(labels.read_text().replace("007", "../states/007"))
    with pytest.raises(DataError, match=r"line 9 .* names no file within"):
        pooled(study)


def padded(saved, fill):
    """`fill` gives the three rows that follow the states."""
    more = {"hidden_states": fill(saved["hidden_states"]), "logits": saved["logits"][[0, 0, 0]]}
    more["token_ids"] = np.full(3, saved["logits"].shape[1] - 1)
    saved = saved | {"token_ids": saved["token_ids"] % (saved["logits"].shape[1] - 1)}
    return saved | {name: np.concatenate([saved[name], rows]) for name, rows in more.items()}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda _: arrays(0), "40 files.*000.npz"),
        (lambda a: a | {"logits": -np.sort(-a["logits"])}, "only the likeliest"),
        (lambda a: ready_made(a) | {"margin": a["token_ids"] + 2.0}, "the saved margin cannot be"),
        (lambda a: padded(a, lambda states: 0 * states[[0, 0, 0]]), "000.npz: 3 of .* are padding"),
        (lambda a: padded(a, lambda states: states[[-1, -1, -1]]), "000.npz: 3 of .* are padding"),
        (lambda a: padded(a, lambda states: states[0] + np.c_[1:4][:, None]), "40 files.* it is padding"),
    ],
)
def test_files_that_would_give_wrong_numbers_are_refused(tmp_path, change, message):
    with pytest.raises(DataError, match=message):
        prepare(load_sweep(write(tmp_path, change)))


def test_rows_with_no_text_and_no_cluster_are_warned_of(tmp_path):
    assert "`cluster`" in " ".join(prepare(load_sweep(write(tmp_path))).workload.notes)


def test_memory_holds_one_file_at_a_time(tmp_path):
    study = write(tmp_path, lambda saved: arrays(saved["logits"].view("u4")[0, 0], tokens=10, width=5000))
    pooled(write(tmp_path / "first"))  # so that no import is counted
    tracemalloc.start()
    assert len(pooled(study).features) == 40
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 * (tmp_path / "states/000.npz").stat().st_size  # a file, and its copies in float64


def test_a_planted_gain_is_found_and_graded_by_what_could_be_checked(tmp_path):
    models = [MODEL | {"revision": "a" * 40, "architecture": "gpt2"}, {"name": "bare", "states": "bare/{id}"}]
    study = write(tmp_path, count=240, bend=0.2)
    edit_study(study, models=models)
    (tmp_path / "bare").mkdir()
    for file in (tmp_path / "states").iterdir():
        save_file(without("token_ids", "prompt_ids")(np.load(file)), tmp_path / "bare" / file.stem)
    script = (
        "import sys, limen, limen.report.figures as figures; figures.to_svg = lambda *_: '<svg/>'; "
        "limen.run_study(sys.argv[1]); sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script, study], capture_output=True).returncode == 0
    results = read_results(tmp_path / "out")
    full, bare = results["comparisons"]
    assert (full["verdict"], bare["verdict"]) == ("useful", "useful")
    assert (full["claim"]["grade"], bare["claim"]["grade"]) == ("incremental on this model", "descriptive")
    assert full["shuffles"]["layers"]["draws"] == 1 and "token_input" not in full["shuffles"]
    assert "token-input shuffle" in full["claim"]["missing"][-1]
    bases = [control.get("basis") for control in full["claim"]["controls"]]
    assert bases == ["stated", "stated", None, None, "stated", "not run", None, "stated"]
    missing = " ".join(bare["claim"]["missing"])
    assert all(key in missing for key in ("`revision`", "`token_ids`", "`prompt_ids`"))
    assert results["replications"][0]["p_value"] is None
    report = (tmp_path / "out/report.md").read_text()
    assert "✓ stated" in report and "On the user's word" in report and "We ran" not in report


def test_a_claim_lists_unrun_controls_only_if_there_are_any(tmp_path):
    model = MODEL | {"revision": "a" * 40, "architecture": "gpt2"}
    study = write(tmp_path, count=72, model=model, hypotheses=[{"name": "h", "candidates": ["probe"]}])
    wording = limen.run_study(study).comparisons[0]["claim"]["wording"]
    assert "On the user's word" in wording and "Not run" not in wording


def test_a_lock_freezes_the_files_and_not_their_place(tmp_path, limen_cli):
    study = write(tmp_path, count=120, confirmation={"fraction": 0.5})
    assert "far / labels" in limen_cli("plan", study).out
    explored = limen.run_study(study, [f"output_dir={tmp_path}/explored"]).results["cells"][0]["responses"]
    assert 40 < explored < 80 and limen_cli("register", study).code == 0
    (tmp_path / "states").rename(tmp_path / "moved")
    edit_study(study, models=[MODEL | {"states": "moved/{id}.npz"}])
    run = limen.run_study(study)
    assert run.results["registration"]["status"] == "confirmatory"
    assert run.comparisons[0]["verdict"] != "useful" and limen_cli("verify", run.directory).code == 0
    one, other = tmp_path / "moved/000.npz", tmp_path / "moved/012.npz"
    contents = one.read_bytes(), other.read_bytes()
    other.write_bytes(contents[0]), one.write_bytes(contents[1])
    assert "far.states" in limen_cli("run", study).err


@pytest.mark.parametrize("change", [dict, without("token_ids")])
def test_the_text_baseline_needs_the_words_of_the_response(tmp_path, change):
    study = write(tmp_path, change, features={"strong_baselines": True})
    assert "text_alone" not in pooled(study).features
    edit_study(study, hypotheses=[{"name": "h", "baselines": ["default", "text_alone"]}])
    with pytest.raises(ConfigError, match=r"'labels'.*`response`"):
        pooled(study)
    edit_study(study, families=[FAMILY | {"response": "id"}])
    assert sorted(pooled(study).features.text_alone.str.strip())[:2] == ["000", "001"]


def test_a_blank_line_is_no_padding():
    def tokens(*runs):
        return {
            f"{number}.npz": np.array([500 + number, 13, *[198] * run]) for number, run in enumerate(runs)
        }

    _require_no_pad_token(tokens(2, 2, 2, 0))
    with pytest.raises(limen.LimenError, match="padding"):
        _require_no_pad_token(tokens(2, 3, 5, 0))

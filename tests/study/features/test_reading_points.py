"""Reading points and steps: what a row reads, against the slow reference, and that nothing sees ahead."""

import json
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import limen
from limen._util.storage import digest
from limen.errors import ConfigError, DataError, LimenError
from limen.signals import BUILT_IN, built_in
from limen.signals.geometry import chain_of_embedding
from limen.study.config.compose import load_sweep
from limen.study.config.schema import FeatureSettings
from limen.study.features.parts import at_point
from limen.study.features.selection import why_unknown
from limen.study.prereg.status import prepare
from limen.study.run.pooling import pool
from limen.study.run.verify import verify_run
from tests.extraction.reference import forward
from tests.helpers import NO_SHUFFLES, QUESTIONS, STATEMENTS, edit_results, write_study
from tests.io.logs.inspect_logs import sample, write_log
from tests.io.states.test_saved_states import arrays
from tests.study.features.test_table import trajectories
from tests.tiny_models import save_tiny_model, tiny_model

pytestmark = pytest.mark.filterwarnings("ignore::limen.LimenWarning")
LETTERS = list("abcdfg.")  # each is one token, whatever stands beside it
GIVEN = {"path": "rows.jsonl", "prompt": "{question}", "response": "text", "label": "label", "columns": "n"}
STEPS = {
    "path": "rows.jsonl",
    "prompt": "{question}",
    "steps": "steps",
    "first_error": "wrong",
    "columns": "n",
}
ALL_LAYERS = {"probe_depths": [0, 0.25, 0.5, 0.75, 1]}


def letters(count, *seed):
    return "".join(np.random.default_rng(seed).choice(LETTERS, count))


def responses(lengths):
    """The space that parts a response from its prompt is its first token."""
    return [
        {"n": n, "question": f"Q{n}:", "text": letters(length - 1, n), "label": n % 2}
        for n, length in enumerate(lengths)
    ]


def study(folder, model, rows, family=GIVEN, **keys):
    path = write_study(folder, [model], families=[family], **keys)
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return path


def pooled(path):
    with (sweep := load_sweep(path, trust_code=True)).running():
        found = pool(prepare(sweep).workload, {}, 0, keep_labels=True)
    assert [cell.get("error") for cell in found.cells] == [None] * len(found.cells)
    return found


def rows_at(features, point):
    rows = features[features.read_at == str(point)].dropna(axis=1, how="all")
    return rows.drop(columns=["item", "question@id", "table", "read_at"]).reset_index(drop=True)


def assert_same(first, second):
    assert list(first) == list(second)
    for name in first:
        if isinstance(first[name][0], float | list | np.ndarray):
            one, other = (np.array(each[name].tolist()) for each in (first, second))
            np.testing.assert_allclose(one, other, rtol=2e-3, atol=2e-4, err_msg=name)
        else:
            assert first[name].tolist() == second[name].tolist(), name


def known_signals(tokens, **settings):
    features = FeatureSettings(**settings)
    known = (name for name in BUILT_IN if not why_unknown(built_in(name), tokens, features))
    return [name for name in known if "peers" not in built_in(name).needs]


def all_of_the_trace(trace):
    """A user's signal that sums whatever its trace holds."""
    run = trace.run
    held = [run.token_id, run.top1_token_id, run.is_within("answer"), *run.readings.values()]
    sums = (np.nansum(each.reshape(len(each), -1), axis=1) for each in held)
    total = sum(each if len(each) == len(run) else np.add.reduceat(each, run.offsets[:-1]) for each in sums)
    words = [sum(map(ord, "".join(each))) for each in zip(run.texts, run.answers, trace.texts, strict=True)]
    return {"greedy": total + words + run.hit_token_limit}


def greedy_signal():
    metrics = (limen.signals.Metric("greedy", "", ""),)
    return limen.signals.Signal(
        name="greedy", metrics=metrics, compute=all_of_the_trace, level="response", needs={"paths"}
    )


@pytest.mark.parametrize(
    ("state", "point", "segments"),
    [
        ("before", "prompt", None),
        ("after", "prompt", None),
        ("before", 11, {"every": 3}),  # a segment ends with the next token
        ("after", 12, {"every": 3, "pool": "last"}),
        ("before", 20, {"split": "."}),
    ],
)
def test_changing_every_later_token_changes_no_feature(tmp_path, model_folders, state, point, segments):
    tokens, tables = 0 if point == "prompt" else point, []
    settings = {"segments": segments, "confidence_window": 4}
    features = settings | {
        "sets": known_signals(tokens, **settings),
        "state": state,
        "read_at": [point, "end"],
    }
    features |= {"summaries": ["mean", "last", "max"], "strong_baselines": True, "layer_shuffles": 1}
    features["signals"] = [{"_target_": f"{__name__}.greedy_signal"}]
    assert {"probe", "coe", "lens", "lookback", "text_alone", "deep_thinking"} <= set(features["sets"])
    for world, endings in enumerate((["a", ".b"], [".", "c</think>d"])):
        rows = responses([30] * 6)
        for n, row in enumerate(rows):
            tail = endings[n % 2] + letters(12 + 9 * world + n, n, world) + ".a.b.c"
            row["text"] = (f" {row['text']}"[:tokens] or "xy"[world]) + tail
        path = study(
            tmp_path / str(world), model_folders["llama"], rows, GIVEN | {"verbatim": True}, features=features
        )
        tables.append(pooled(path).features)
    early, other = (rows_at(each, point) for each in tables)
    assert len(early) == 6 and {"greedy", "coe_r", "probe", "tortuosity_mean@layers0"} <= set(early)
    assert not {"response_length", "emitted_answer", "p_true"} & set(early)
    assert_same(early, other)
    assert not np.allclose(*(rows_at(each, "end").entropy_mean for each in tables))


def test_a_sampled_response_reads_alike_however_long_it_goes_on(tmp_path, model_folders):
    tables = []
    for limit in (7, 12):
        features = {
            "sets": ["trajectory", "coe", "probe"],
            "read_at": ["prompt", 6],
            "segments": {"every": 2},
        }
        family = QUESTIONS | {"max_new_tokens": limit, "stop": [], "unanswered": "wrong"}
        keys = {"families": [family], "features": features, "decoding": {"temperature": 1}, "count": 8}
        tables.append(pooled(write_study(tmp_path / str(limit), model_folders["gpt2"], **keys)).features)
    for point in ("prompt", 6):
        assert_same(*(rows_at(each, point).drop(columns="correct") for each in tables))


def test_later_states_do_not_decide_which_earlier_ones_are_huge():
    run = replace(trajectories([9, 9]), readings={"token_curvature": np.ones(18)})
    run.paths[run.position >= 4] /= 100  # by the whole run's median, every early state is huge
    masked = run.without_huge_means()
    assert np.isnan(masked.readings["token_curvature"][:4]).all()
    part = at_point(masked, np.arange(2), 3, None).run
    assert not part.is_huge.any() and (part.readings["token_curvature"] == 1).all()


@pytest.mark.parametrize("state", ["before", "after"])
@pytest.mark.parametrize("architecture", ["llama", pytest.param("bloom", marks=pytest.mark.validate)])
def test_each_point_has_the_features_of_its_prefix(tmp_path, architecture, state):
    folder, rows = save_tiny_model(architecture, tmp_path / "model"), responses([4, 5, 6, 9])
    features = {"sets": ["trajectory", "coe", "probe"], "read_at": ["end", 5, "prompt"], "state": state}
    found = pooled(study(tmp_path, str(folder), rows, features=features | ALL_LAYERS | NO_SHUFFLES))
    model, tokenizer = tiny_model(architecture)
    assert [(cell["read_at"], cell.get("ended")) for cell in found.cells] == [
        ("prompt", 0),
        (5, 2),
        ("end", None),
    ]
    assert sorted(rows_at(found.features, 5).n) == [2, 3]
    for row in found.features.itertuples():
        given = rows[int(row.n)]
        prompt, whole = (tokenizer.encode(given["question"] + each) for each in ("", f" {given['text']}"))
        known = {"prompt": len(prompt), "5": len(prompt) + 5, "end": len(whole)}[row.read_at]
        states, _, logits = forward(model, whole[:known])
        first = len(prompt) - 1
        written = limen.probability_baselines(logits[first:-1], np.array(whole[first + 1 : known], int))
        if state == "after":
            states = states[first + (row.read_at != "prompt") :]
        else:
            states = states[first : len(whole) - 1]
        np.testing.assert_allclose(row.probe, states[-1], atol=1e-4)
        assert row.coe_r == pytest.approx(chain_of_embedding(states.mean(axis=0))["coe_r"], abs=1e-4)
        assert row.tortuosity_mean == pytest.approx(
            limen.trajectory_metrics(states)["tortuosity"].mean(), 1e-4
        )
        entropy = limen.probability_baselines(logits[first : first + len(states)])["entropy"]
        assert row.entropy_mean == pytest.approx(entropy.mean(), 1e-4)
        if row.read_at != "prompt":
            assert row.log_probability_sum == pytest.approx(written["log_probability"].sum(), 1e-4)
    assert not any(cell["non_finite"] for cell in found.cells)


def test_the_end_is_read_as_without_points_and_one_extraction_serves_all(tmp_path, model_folders):
    rows, cache = responses([4, 5, 6, 9]), str(tmp_path / "cache")
    plain = pooled(
        study(tmp_path / "plain", model_folders["gpt2"], rows, features={}, cache_dir=cache)
    ).features
    path = study(
        tmp_path, model_folders["gpt2"], rows, features={"read_at": ["prompt", 2, "end"]}, cache_dir=cache
    )
    (cell,) = prepare(load_sweep(path)).workload.cells
    assert cell.job.count_cached() == cell.job.size
    at_end = rows_at(pooled(path).features, "end")
    assert_same(at_end, rows_at(plain.assign(read_at="end"), "end")[list(at_end)])
    assert set(plain) - set(at_end) == {"item", "question@id", "table", "seed"}


def test_saved_states_are_read_at_each_point(tmp_path):
    (tmp_path / "states").mkdir()
    for n in range(4):
        np.savez(tmp_path / f"states/{n}.npz", **arrays(n, tokens=5 + n))
    features = {"sets": ["coe", "probe"], "read_at": ["prompt", 6], "segments": {"every": 2}} | ALL_LAYERS
    model, family = (
        {"name": "far", "states": "states/{n}.npz"},
        {"path": "rows.jsonl", "label": "label", "columns": "n"},
    )
    found = pooled(study(tmp_path, model, responses([9] * 4), family, features=features)).features
    assert sorted(rows_at(found, 6).n) == [2, 3] and len(rows_at(found, "prompt")) == 4
    for row in found.itertuples():
        states = arrays(int(row.n), tokens=5 + int(row.n))["hidden_states"][: 7 if row.read_at == "6" else 1]
        np.testing.assert_array_equal(row.probe, states[-1])
        assert row.coe_c == pytest.approx(chain_of_embedding(states.mean(axis=0))["coe_c"], 1e-4)
        if row.read_at == "6":
            path = states[:6, 2].reshape(3, 2, -1).mean(axis=1)
            assert row.time_tortuosity == pytest.approx(limen.trajectory_metrics(path)["tortuosity"], 1e-4)


def test_a_log_is_read_at_each_point(tmp_path, model_folders):
    path = write_study(
        tmp_path, model_folders["gpt2"], families=[{"log": "log.json"}], features={"read_at": [0, 3]}
    )
    write_log(tmp_path / "log.json", [sample(n, letters(1 + n, n)) for n in range(6)])
    found = pooled(path)
    assert [cell["ended"] for cell in found.cells] == [0, 2]
    assert found.features.groupby("read_at").correct.sum().to_dict() == {"prompt": 3, "3": 2}


def test_a_registered_study_of_several_points_runs_and_verifies(tmp_path, model_folders, limen_cli):
    rows = responses([3] * 10 + [12] * 70)
    features = {
        "read_at": ["prompt", 6, "end"],
        "sets": ["coe"],
        "segments": {"every": 2},
        "segment_shuffles": 1,
    }
    features |= NO_SHUFFLES
    rows = [row | {"text": row["text"] + "aaaa" * (row["n"] % 3)} if row["n"] > 9 else row for row in rows]
    path = study(tmp_path, model_folders["gpt2"], rows, features=features)
    assert "at token 6" in limen_cli("plan", path).out and limen_cli("register", path).code == 0
    run = limen.run_study(path)
    assert [(each["read_at"], each["n_rows"]) for each in run.comparisons] == [
        ("prompt", 80),
        (6, 70),
        ("end", 80),
    ]
    assert any("10 of 80 responses had already ended" in note for note in run.results["notes"])
    assert [each["shuffles"]["segments"]["draws"] for each in run.comparisons] == [0, 1, 1]
    wording = run.comparisons[1]["claim"]["wording"]
    assert "path through time" in wording and ", read after 6 tokens" in wording
    for page in (tmp_path / "study.preregistration.md", run.directory / "methods.txt"):
        assert "read at the prompt, at token 6 and at the end" in page.read_text("utf-8")
    assert run.results["registration"]["status"] == "confirmatory" and not verify_run(run.directory).problems
    assert "read_at" in limen_cli("plan", path, "features.read_at=[6,end]").out


def at_points(**points):
    return [{"name": name, "candidates": ["tortuosity"], "read_at": own} for name, own in points.items()]


def test_hypotheses_with_points_of_their_own_register_run_and_verify(tmp_path, model_folders, limen_cli):
    hypotheses = at_points(late=["end", 2], early="prompt")
    features = {"read_at": ["prompt", 2, "end"]} | NO_SHUFFLES
    path = study(
        tmp_path, model_folders["gpt2"], responses([4, 5, 6] * 16), features=features, hypotheses=hypotheses
    )
    assert limen_cli("register", path).code == 0
    run = limen.run_study(path)
    asked = [(each["hypothesis"], each["read_at"]) for each in run.comparisons]
    assert asked == [("late", 2), ("late", "end"), ("early", "prompt")]
    assert run.results["registration"]["status"] == "confirmatory" and not verify_run(run.directory).problems
    moved = prepare(load_sweep(path, ["hypotheses.1.read_at=[prompt,2]"])).deviations
    assert any(each["field"].endswith("early.read_at") for each in moved)
    edit_results(run.directory, lambda results: results["analyses"][0].update(hypothesis="early"))
    assert any("not the planned ones" in each for each in verify_run(run.directory).problems)


@pytest.mark.parametrize(
    ("read_at", "message"),
    [
        ([], "Add it to features.read_at"),
        (["end"], "point 2. Add it"),
        ([2, "end"], "point end. Take it out"),
    ],
)
def test_the_points_of_hypotheses_and_features_must_agree(tmp_path, model_folders, read_at, message):
    keys = {"features": {"read_at": read_at}, "hypotheses": at_points(h=[2])}
    with pytest.raises(ConfigError, match=message):
        prepare(load_sweep(study(tmp_path, model_folders["gpt2"], responses([4] * 5), **keys)))


def test_a_plan_from_before_hypotheses_had_points_keeps_its_digest(tmp_path):
    """Saved states, since a model's revision depends on the library that saved it."""
    (tmp_path / "states").mkdir()
    for n in range(4):
        np.savez(tmp_path / f"states/{n}.npz", **arrays(n, tokens=5))
    model, family = {"name": "far", "states": "states/{n}.npz"}, {"path": "rows.jsonl", "label": "label"}
    plan = prepare(
        load_sweep(study(tmp_path, model, responses([4] * 4), family, features={"read_at": [2, "end"]}))
    ).plan
    plan["variants"][""]["models"]["far"].pop("states")  # the files' bytes depend on NumPy
    assert digest(plan) == "2802f1e1eca918ac84a94718d12a9fd7294e221c4e8ff9bcc74e87a4eff4eb90"


def test_unanswered_responses_are_counted_once_wherever_a_family_is_read_last(tmp_path, model_folders):
    early, late = at_points(early=["prompt", 1], late=["end"])
    keys = {
        "families": [QUESTIONS | {"unanswered": "wrong"}, STATEMENTS | {"name": "s", "prompt": "It is"}],
        "hypotheses": [early | {"families": ["questions"]}, late | {"families": ["s"]}],
        "features": {"read_at": ["prompt", 1, "end"]} | NO_SHUFFLES,
    }
    cells = pooled(write_study(tmp_path, model_folders["gpt2"], count=16, **keys)).cells
    assert [cell["read_at"] for cell in cells if "empty_responses" in cell] == [1, "end"]


def test_a_comparison_that_fails_is_named_with_its_point(tmp_path, model_folders, limen_cli):
    path = study(tmp_path, model_folders["gpt2"], responses([4] * 5), features={"read_at": [2, 9]})
    said = limen_cli("run", path).err
    assert "at token 2 was not evaluated" in said and "at token 9 was not evaluated" in said


def test_multiple_choice_is_read_at_the_prompt_only(tmp_path, model_folders):
    rows = [row | {"options": ["a", "bcd"], "right": row["label"]} for row in responses([4] * 6)]
    family = {"path": "rows.jsonl", "prompt": "{question}", "choices": "options", "answer": "right"}
    family |= {"answer_format": "index0", "columns": "n"}
    features = {"read_at": ["prompt", "end"]}
    chosen = pooled(study(tmp_path, model_folders["gpt2"], rows, family, features=features)).features
    given = pooled(study(tmp_path, model_folders["gpt2"], rows, features=features)).features
    assert "choice_margin" in rows_at(chosen, "end")
    assert_same(
        rows_at(chosen, "prompt").drop(columns="correct"), rows_at(given, "prompt").drop(columns="label")
    )
    with pytest.raises(ConfigError, match="multiple choice"):
        pooled(study(tmp_path, model_folders["gpt2"], rows, family, features={"read_at": [1]}))


def test_difficulty_counts_the_other_models_answers_that_had_ended(tmp_path, model_folders):
    family = QUESTIONS | {
        "max_new_tokens": 12,
        "stop": list("abcdefghijklmnopqrstuvwxyz"),
        "unanswered": "wrong",
    }
    keys = {"features": {"read_at": [5, "end"], "sets": ["trajectory", "item_difficulty"]} | NO_SHUFFLES}
    keys |= {"families": [family], "count": 12, "decoding": {"temperature": 2}}
    rows = pooled(write_study(tmp_path, model_folders.values(), **keys)).features
    early, end = (rows[rows.read_at == each].set_index(["model", "item"]) for each in ("5", "end"))
    assert (early.groupby("item").size() == 1).any()
    assert early.item_difficulty.equals(end.item_difficulty[early.index])


def test_labels_without_responses_are_read_at_the_prompt(tmp_path, model_folders):
    family, features = (
        {key: GIVEN[key] for key in GIVEN if key != "response"},
        {"sets": ["probe"], "read_at": "prompt"},
    )
    bare = pooled(
        study(tmp_path / "bare", model_folders["gpt2"], responses([4] * 5), family, features=features)
    )
    whole = pooled(study(tmp_path / "whole", model_folders["gpt2"], responses([4] * 5), features=features))
    assert_same(*(rows_at(each.features, "prompt") for each in (bare, whole)))
    assert bare.cells[0]["hit_token_limit"] == 0
    with pytest.raises(ConfigError, match=r"needs `response`.*read_at"):
        pooled(
            study(tmp_path, model_folders["gpt2"], responses([4] * 5), family, features={"read_at": [0, 2]})
        )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"features": {"read_at": [0.2]}}, "share of the final length"),
        ({"features": {"read_at": ["20%"]}}, "share of the final length"),
        ({"features": {"read_at": [-1]}}, "no reading point"),
        ({"features": {"read_at": [2], "sets": ["effective_rank"]}}, "'effective_rank' is not known after 2"),
        ({"features": {"read_at": [8], "sets": ["time_path"], "segments": {"every": 4}}}, "needs 12 tokens"),
        ({"features": {"sets": ["time_path"]}}, "needs features.segments"),
        ({"features": {"segments": {"every": 2, "split": "."}}}, "either `every`"),
        ({"features": {"read_at": [2], "span": "answer"}}, "Remove `span`"),
        ({"features": {"read_at": [2]}, "truncate": True}, "Remove `truncate`"),
        *(
            (
                {"features": {"read_at": ["prompt"]}, "hypotheses": [{"name": "h", role: [name]}]},
                f"'{name}' is not known",
            )
            for role, name in [
                ("baselines", "p_true"),
                ("baselines", "log_probability"),
                ("controls", "response_length"),
            ]
        ),
    ],
)
def test_what_would_see_ahead_is_refused(tmp_path, model_folders, keys, message):
    with pytest.raises(LimenError, match=message):
        prepare(load_sweep(study(tmp_path, model_folders["gpt2"], responses([4] * 5), **keys)))


def test_a_model_whose_early_states_depend_on_the_final_length_is_refused(tmp_path):
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    folder = save_tiny_model(
        "phi3", tmp_path / "model", rope_parameters=rope, original_max_position_embeddings=16
    )
    path = study(tmp_path, str(folder), responses([5, 30]), features={"read_at": [2]})
    (cell,) = pool(prepare(load_sweep(path)).workload, {}, 0).cells
    assert "LongRoPE" in cell["error"]


@pytest.mark.parametrize(
    ("texts", "keys", "is_refused"),
    [
        (["ab</think>c", "ab, cut off"], {"read_at": ["prompt"]}, True),
        (["<think>ab</think>c", "ab</think>c"], {"read_at": [1, "end"]}, True),
        (["<think>ab</think>c", "<think>ab, cut off"], {"read_at": [1]}, False),
        (["ab</think>c", "ab, cut off"], {}, False),
    ],
)
def test_a_prompt_that_would_show_how_its_response_goes_on_is_refused(tmp_path, texts, keys, is_refused):
    folder = save_tiny_model("gpt2", tmp_path / "model")
    (folder / "chat_template.jinja").write_text(  # as DeepSeek-R1's, whose open turn begins the reasoning
        "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"
        "{% if add_generation_prompt %}[assistant]<think>{% endif %}"
    )
    rows = [row | {"text": texts[row["label"]]} for row in responses([4] * 4)]
    sweep = load_sweep(study(tmp_path, str(folder), rows, GIVEN | {"chat": True}, features=keys))
    with pytest.raises(DataError, match="written later") if is_refused else nullcontext():
        prepare(sweep)


TRACES = [
    {"n": 0, "question": "Q0:", "steps": ["ab.", "cdé", "f"], "wrong": 1},
    {"n": 1, "question": "Q1:", "steps": ["g", "a b\nc"], "wrong": None},
    {"n": 2, "question": "Q2:", "steps": ["dd", "ff"], "wrong": 0},
]


@pytest.mark.parametrize("state", ["before", "after"])
def test_each_labelled_step_is_a_row_of_its_own_tokens(tmp_path, model_folders, state):
    features = {"sets": ["trajectory", "coe", "probe"], "state": state} | ALL_LAYERS
    path = study(tmp_path, model_folders["gpt2"], TRACES, STEPS, features=features)
    rows = pooled(path).features.sort_values(["n", "step_position"])
    expected = [(0, 0, 0, 5, 1), (0, 1, 5, 5, 0), (1, 0, 0, 3, 1), (1, 1, 3, 6, 1), (2, 0, 0, 4, 0)]
    assert (
        list(rows[["n", "step_position", "position", "step_length", "correct"]].itertuples(False)) == expected
    )
    assert rows.groupby("n").cluster.nunique().eq(1).all() and "response_length" not in rows
    design = prepare(load_sweep(path)).workload.analyses[0].design
    assert {"step_position", "step_length"} <= set(design.controls) and "token_input" not in design.shuffles
    model, tokenizer = tiny_model("gpt2")
    for row in rows.itertuples():
        trace = TRACES[int(row.n)]
        text = f"{trace['question']} " + "".join(
            f"{step}\n" for step in trace["steps"][: int(row.step_position) + 1]
        )
        states = forward(model, tokenizer.encode(text))[0]
        states = (states if state == "after" else states[:-1])[-int(row.step_length) :]
        np.testing.assert_allclose(row.probe, states[-1], atol=1e-4)
        assert row.coe_r == pytest.approx(chain_of_embedding(states.mean(axis=0))["coe_r"], abs=1e-4)
        assert row.mean_speed_mean == pytest.approx(
            limen.trajectory_metrics(states)["mean_speed"].mean(), 1e-4
        )


@pytest.mark.parametrize("within", ["item", "cluster"])
def test_the_steps_of_one_trace_are_not_compared(tmp_path, model_folders, within):
    path = study(tmp_path, model_folders["gpt2"], TRACES, STEPS, hypotheses=[{"name": "h", "within": within}])
    with pytest.raises(ConfigError, match="always the last"):
        prepare(load_sweep(path))


@pytest.mark.parametrize(
    ("family", "read_at", "is_unused"), [(STEPS, [], True), (GIVEN, [5], True), (GIVEN, [5, 6], False)]
)
def test_segments_that_nothing_reads_get_a_warning(tmp_path, model_folders, family, read_at, is_unused):
    rows = TRACES if family is STEPS else responses([9] * 4)
    features = {"segments": {"every": 2}, "read_at": read_at}
    work = prepare(
        load_sweep(study(tmp_path, model_folders["gpt2"], rows, family, features=features))
    ).workload
    assert any("features.segments" in note for note in work.notes) == is_unused


def test_a_study_of_steps_runs_and_verifies(tmp_path, model_folders):
    traces = [
        {
            "n": n,
            "question": f"Q{n}:",
            "steps": [letters(2 + n % 3, n, k) for k in range(3)],
            "wrong": n % 4 - 1,
        }
        for n in range(48)
    ]
    keys = {"features": NO_SHUFFLES, "hypotheses": [{"name": "h", "candidates": ["tortuosity"]}]}
    run = limen.run_study(study(tmp_path, model_folders["gpt2"], traces, STEPS, **keys))
    (result,) = run.comparisons
    assert (result["level"], result["n_rows"], result["n_clusters"]) == ("step", 12 * (3 + 1 + 2 + 3), 48)
    assert result["scores"]["auroc"]["baseline"] < 0.8  # a trace's number of rows would give its error away
    assert result["claim"]["controls"][2]["met"] and not verify_run(run.directory).problems


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"wrong": 3}, "Count steps from 0"),
        ({"wrong": 0.5}, "Count steps"),
        ({"steps": ["a", " "]}, "empty step"),
    ],
)
def test_a_faulty_trace_is_refused(tmp_path, model_folders, change, message):
    with pytest.raises(DataError, match=f"line 1.*{message}"):
        pooled(study(tmp_path, model_folders["gpt2"], [TRACES[0] | change, *TRACES[1:]], STEPS))


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_lists_are_read_from_any_format(tmp_path, suffix):
    frame = pd.DataFrame(TRACES).assign(
        text=[["x", "x", "y"], ["z"], ["u", "v"]], said=[["1", "1", "2"], ["3"], ["4", "5"]]
    )
    frame["label"] = [[True, True, False], [False], [True, False]]
    write = {
        "csv": frame.to_csv,
        "parquet": frame.to_parquet,
        "jsonl": lambda to: frame.to_json(to, orient="records", lines=True),
    }
    write[suffix](tmp_path / f"rows.{suffix}")

    def items(family):
        spec = limen.prompts.FamilySpec(**family | {"path": f"rows.{suffix}"})
        return sorted(
            limen.prompts.load_family(spec, folder=tmp_path).items,
            key=lambda each: (each.prompt, each.sample),
        )

    samples = items(GIVEN | {"columns": ["n", "said"]})
    assert [(each.response, each.label, each.sample, each.columns["said"]) for each in samples] == [
        (" x", 1, 0, 1), (" x", 1, 1, 1), (" y", 0, 2, 2), (" z", 0, 0, 3), (" u", 1, 0, 4), (" v", 0, 1, 5),
    ]  # fmt: skip
    assert len({each.id for each in samples}) == 6 and len({each.cluster for each in samples}) == 3
    assert [(each.steps, each.first_error) for each in items(STEPS)] == [
        ((5, 9, 11), 1),
        ((3, 9), None),
        ((4, 7), 0),
    ]
    with pytest.raises(DataError, match=r"2 response\(s\).*1 label"):
        items(GIVEN | {"response": "steps"})

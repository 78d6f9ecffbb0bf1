import json
import shutil

import pandas as pd
import pytest
import yaml

import limen
from limen.records import Family, Item
from limen.study.config.compose import load_sweep
from limen.study.design.materials import merge_identical_prompts, reserved_clusters
from limen.study.features.columns import Catalogue
from limen.study.prereg.status import open_run, prepare
from tests.helpers import (
    LEAN,
    QUESTIONS,
    QUICK,
    STATEMENTS,
    edit_study,
    read_results,
    statements,
    write_study,
)

pytestmark = pytest.mark.usefixtures("shared_evaluations")


@pytest.fixture
def study(tmp_path, model_folders):
    shutil.copytree(model_folders["gpt2"], tmp_path / "lab/model")
    return write_study(tmp_path / "lab", "model", confirmation={"fraction": 0.5}, **LEAN)


@pytest.fixture
def registered(study, limen_cli):
    assert limen_cli("register", study).code == 0
    return study


def ledger(study):
    path = study.with_name("limen.ledger.jsonl")
    return path.read_text().splitlines() if path.exists() else []


def registration(study, *overrides):
    """What a run would state, and put on record."""
    return open_run(prepare(load_sweep(study, overrides)))


def test_confirmation_items_stay_unseen_until_registered(study, limen_cli):
    edit_study(study, families=[QUESTIONS], report={"examples": 1000}, cache_dir="cache")
    before = limen.run_study(study)
    shown = limen_cli("plan", study).out + before.examples.read_text()
    explored = pd.read_parquet(before.directory / "features.parquet")
    assert before.results["registration"]["status"] == "exploratory" and not ledger(study)

    assert "already in the cache" not in limen_cli("register", study).err
    after = limen.run_study(study)
    features = pd.read_parquet(after.directory / "features.parquet")
    assert set(features.cluster[~features.confirmation]) == set(explored.cluster)
    assert sum(f"Q: {text}" in shown for text in statements().text) == len(explored)
    [result] = after.comparisons
    assert (result["split"], result["n_rows"]) == ("confirmation", 120 - len(explored))
    assert after.results["registration"]["status"] == "confirmatory" and len(ledger(study)) == 1
    assert limen_cli("verify", after.directory).code == 0


def test_the_page_states_the_plan(registered):
    lock = json.loads(registered.with_suffix(".lock.json").read_text())
    page = registered.with_suffix(".preregistration.md").read_text()
    [model] = lock["plan"]["variants"][""]["models"].values()
    assert all(
        text in page for text in (lock["digest"], model["revision"], "tortuosity", "α = 0.05", "timestamp")
    )
    assert str(registered.parent) not in page + json.dumps(lock)


def test_comments_order_folders_batches_and_launchers_are_no_deviation(registered, limen_cli, tmp_path):
    moved = shutil.copytree(registered.parent, tmp_path / "elsewhere")
    (moved / "model").rename(moved / "weights")
    (moved / "data").mkdir()
    statements()[::-1].to_csv(moved / "data/statements.csv", index=False, sep=";")
    content = yaml.safe_load(registered.read_text())
    content |= {
        "models": ["weights"],
        "families": [STATEMENTS | {"path": "data/statements.csv"}],
        "seeds": [0],
    }
    (moved / "study.yaml").write_text(
        "# a comment\n" + yaml.safe_dump(dict(reversed(content.items())), sort_keys=False)
    )
    assert (
        limen_cli("verify", moved / "study.yaml", "hydra/launcher=joblib", "evaluation.alpha=0.05").code == 0
    )
    assert (
        registration(
            moved / "study.yaml", "batch_size=2", "features.keep_states=true", f"output_dir={tmp_path}/x"
        )["status"]
        == "confirmatory"
    )


def flip_a_label(study):
    data = statements()
    data.loc[0, "label"] = 1 - data.label[0]
    data.to_csv(study.with_name("statements.csv"), index=False)


def change_the_model(study):
    config = study.with_name("model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"layer_norm_epsilon": 0.1}))


@pytest.mark.parametrize(
    ("change", "field"),
    [
        (
            lambda study: edit_study(study, evaluation=QUICK | {"alpha": 0.1}),
            "evaluation.alpha: registered 0.05, now 0.1",
        ),
        (
            lambda study: edit_study(study, families=[STATEMENTS | {"prompt": "So:"}]),
            "data.statements.prompt_digest",
        ),
        (lambda study: edit_study(study, confirmation={"fraction": 0.6}), "split.digest"),
        (flip_a_label, "data.statements.data_digest"),
        (change_the_model, "models."),
    ],
)
def test_a_deviation_is_refused_by_field(registered, limen_cli, change, field):
    change(registered)
    run, verify = limen_cli("run", registered), limen_cli("verify", registered)
    assert (run.code, verify.code) == (2, 1) and field in run.err and field in verify.out
    assert not ledger(registered) and not registered.with_name("out").exists()


def test_custom_code_is_frozen_with_what_it_imports(study, limen_cli):
    study.with_name("frozen_scale.py").write_text("SCALE = 2\n")
    study.with_name("frozen_metric.py").write_text(
        "from frozen_scale import SCALE\ndef size(path):\n    return SCALE * (path**2).sum()\n"
    )
    edit_study(study, features={"custom": [{"_target_": "frozen_metric.size"}]})
    assert limen_cli("register", study).code == limen_cli("verify", study).code == 0
    study.with_name("frozen_scale.py").write_text("SCALE = 30\n")
    assert "code.frozen_metric.size" in limen_cli("verify", study).out


def test_going_on_is_exploratory_and_the_registered_run_tells_of_it(registered, limen_cli):
    assert limen_cli("run", registered, "confirmation=null").code == 2
    assert limen_cli("run", registered, "confirmation=null", "--allow-deviations").code == 0
    first = read_results(registered.with_name("out"))["registration"]
    assert first["status"] == "exploratory" and "confirmation" in [
        each["field"] for each in first["deviations"]
    ]
    assert "confirmation" in (registered.with_name("out") / "report.md").read_text()
    second = registration(registered)
    assert second["status"] == "confirmatory" and "Prior exposure" in " ".join(second["notes"])


def test_a_second_plan_has_prior_exposure_and_a_rerun_has_none(registered, limen_cli):
    assert registration(registered)["status"] == "confirmatory"
    other = shutil.copy(registered, registered.with_name("other.yaml"))
    edit_study(other, hypotheses=[{"name": "best", "candidates": ["speed_cv"]}])
    assert "Prior exposure" in limen_cli("register", other).err
    run = limen.run_study(other)
    assert run.results["registration"]["second_look"] and "Prior exposure" in run.report.read_text()
    again = registration(registered)
    assert (again["status"], again["openings"], len(ledger(registered))) == ("confirmatory", 2, 3)

    registered.with_name("limen.ledger.jsonl").write_text("\n".join(ledger(registered)[1:]))
    with pytest.raises(limen.LimenError, match="removed"):
        limen.run_study(other)


@pytest.mark.parametrize("explored_with", ["confirmation=null", "confirmation.fraction=0.1"])
def test_reserving_items_that_were_explored_is_prior_exposure(study, limen_cli, explored_with):
    limen.run_study(study, [explored_with])
    warnings = limen_cli("register", study).err
    assert "already in the cache" in warnings and "Prior exposure" in warnings
    assert registration(study)["status"] == "exploratory"


def test_cached_responses_are_found_under_a_familys_template_arguments(study, limen_cli):
    arguments = {"chat_template": "{{ tone }}{{ messages[0].content }}", "tone": "!"}
    family = STATEMENTS | {"prompt": "Go", "chat_template_kwargs": arguments}
    edit_study(study, families=[family], cache_dir="cache")
    [cell] = prepare(load_sweep(study, ["confirmation=null"])).workload.cells
    cell.job.fill_cache(lambda _: None)
    assert "already in the cache" in limen_cli("register", study).err


def test_exploring_after_the_test_leaves_it_confirmatory(registered):
    assert registration(registered)["status"] == "confirmatory"
    later = shutil.copy(registered, registered.with_name("later.yaml"))
    registration(later, "confirmation=null")
    assert registration(registered)["status"] == "confirmatory"


def test_a_lock_is_neither_overwritten_nor_edited_unnoticed(registered, limen_cli):
    path = registered.with_suffix(".lock.json")
    original = path.read_text()
    assert limen_cli("register", registered).code == 0
    assert limen_cli("register", registered, "evaluation.alpha=0.1").code == 2
    assert path.read_text() == original
    assert limen_cli("register", registered, "evaluation.alpha=0.1", "--replace").code == 0
    assert [kept.read_text() for kept in registered.parent.glob("study.replaced-*.json")] == [original]
    path.write_text(original.replace('"alpha": 0.05', '"alpha": 0.5'))
    assert "edited" in limen_cli("verify", registered).err
    path.write_text(original.replace('"format_version": 3', '"format_version": 99'))
    assert "Upgrade" in limen_cli("verify", registered).err


def test_a_registered_study_keeps_its_columns_when_the_default_grows(study, limen_cli, monkeypatch):
    with monkeypatch.context() as earlier_release:
        confidence = Catalogue.default_baselines
        earlier_release.setattr(Catalogue, "default_baselines", lambda *given: confidence(*given)[1:])
        assert limen_cli("register", study).code == 0
    with pytest.warns(limen.LimenWarning, match="entropy_mean"):
        run = limen.run_study(study)
    [result] = run.comparisons
    assert run.results["registration"]["status"] == "confirmatory"
    assert "entropy_mean" not in result["baselines"]
    assert "entropy_mean" in " ".join(result["claim"]["missing"])
    assert limen_cli("verify", study).code == limen_cli("verify", run.directory).code == 0
    [deviating] = prepare(load_sweep(study, ["evaluation.alpha=0.1"])).workload.analyses
    assert "entropy_mean" in deviating.design.baselines


def test_widening_a_list_to_the_default_is_a_deviation(study, limen_cli):
    assert limen_cli("register", study).code == 0
    edit_study(study, hypotheses=[{"name": "h"}])
    assert "hypotheses.h.candidates" in limen_cli("verify", study).out


def family(name, pairs):
    return Family(name, "generate", tuple(Item(str(i), *pair) for i, pair in enumerate(pairs)))


def test_the_split_is_stable_as_items_are_added():
    pairs = [(f"c{index}", f"p{index}") for index in range(4000)]
    few, many = (reserved_clusters([family("f", pairs[:count])], 0.3) for count in (500, 4000))
    assert few == many & {cluster for cluster, _ in pairs[:500]}
    assert len(many) == pytest.approx(1200, abs=90)


def test_identical_prompts_share_a_cluster_across_families():
    first = family("one", [("a", "same"), ("b", "other"), ("c", "third")])
    second = family("two", [("x", "shot\nsame", 5), ("x", "other"), ("y", "fourth")])
    merged = merge_identical_prompts([first, second])
    assert [item.cluster for each in merged for item in each.items] == ["a", "a", "c", "a", "a", "y"]


def test_a_filter_is_locked_as_its_column_spells_it(study):
    """The first release read 1.00 as a number, and locked it as 1."""
    edit_study(study, families=[STATEMENTS | {"where": {"label": [0, "ONE"]}}])
    study.write_text(study.read_text().replace("ONE", "1.00"))
    [family] = prepare(load_sweep(study)).plan["variants"][""]["families"].values()
    assert family["where"] == {"label": ["0", "1"]}


def test_a_study_with_no_question_keeps_the_default_that_it_was_registered_with(study, limen_cli):
    today = load_sweep(study).settings.question
    earlier = "Do trajectory metrics add held-out value over probability baselines?"
    assert limen_cli("register", study, f"question={earlier}").code == 0
    prepared = prepare(load_sweep(study))
    assert not prepared.deviations and prepared.materials.sweep.settings.question == earlier != today
    assert limen_cli("verify", study, f"question={today}").code == 1
    assert limen_cli("register", study, "question=Another?", "--replace").code == 0
    assert [each["field"] for each in prepare(load_sweep(study)).deviations] == ["question"]

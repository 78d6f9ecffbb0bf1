"""A lock covers what decides the result, and nothing else."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import transformers
from safetensors.numpy import save_file

from limen._util.plugins import target_digest
from limen._util.storage import digest, file_digest, sealed
from limen.errors import DeviationError
from limen.extraction import Extractor
from limen.extraction.models.identity import resolve_model
from limen.extraction.models.snapshots import read_folder
from limen.records import Request
from limen.results.publishing import public_name
from limen.study.config.compose import load_sweep
from limen.study.prereg.registration import register
from limen.study.prereg.status import open_run, prepare
from tests.helpers import QUESTIONS, STATEMENTS, edit_study, write_study

HEADER = "import numpy as np\nfrom pathlib import Path\nHERE = Path(__file__).parent\n"
METRIC = "def score(path, source=None):\n    return {} * (path**2).sum()\n"


@pytest.fixture
def study(tmp_path, model_folders):
    shutil.copytree(model_folders["gpt2"], tmp_path / "model")
    (tmp_path / "probes").mkdir()
    save_weights(tmp_path, 1.0)
    return write_study(tmp_path, "model")


def save_weights(folder, value):
    np.save(folder / "probes/w1.npy", value)
    save_file({"w": np.array([value])}, folder / "probes/w.safetensors")


def prepared(study, *overrides):
    return prepare(load_sweep(study, overrides))


def deviating(study, *overrides):
    return [each["field"] for each in prepared(study, *overrides).deviations]


def with_code(study, code, arguments=None):
    study.with_name("own.py").write_text(HEADER + code)
    target = {"_target_": "own.score", **(arguments or {})}
    if "response" in code:
        edit_study(study, families=[QUESTIONS | {"grader": target}])
    else:
        edit_study(study, features={"custom": [target]})


def as_first_release(study, change):
    path = study.with_suffix(".lock.json")
    lock = json.loads(path.read_text())
    change(lock["plan"])
    kept = {k: v for k, v in lock.items() if k not in ("digest", "earlier_looks", "explored_clusters")}
    path.write_text(json.dumps(sealed(kept | {"format_version": 1, "plan_digest": digest(lock["plan"])})))
    return digest(lock["plan"])


@pytest.mark.parametrize(
    ("code", "arguments", "frozen"),
    [
        ("W = np.load(HERE / f'probes/w{1}.npy')\n" + METRIC.format("W"), None, "probes/w1.npy"),
        (METRIC.format("np.load(next(HERE.glob('*/*.npy')))"), None, "probes/w1.npy"),
        (
            "from safetensors.numpy import load_file\n"
            + METRIC.format("load_file(HERE / 'probes' / 'w.safetensors')['w'][0]"),
            None,
            "probes/w.safetensors",
        ),
        (METRIC.format(1), {"source": "probes/w1.npy"}, "probes/w1.npy"),
        (METRIC.format(1), {"source": "probes"}, "probes"),
        (
            "def score(response, item):\n    return np.load(HERE / f'probes/w{1}.npy') > 1",
            None,
            "probes/w1.npy",
        ),
    ],
    ids=["on import", "on a call", "by compiled code", "an argument", "a folder", "by a grader"],
)
def test_swapping_a_file_that_custom_code_reads_is_a_deviation(study, code, arguments, frozen):
    with_code(study, code, arguments)
    register(prepared(study))
    assert deviating(study) == []
    save_weights(study.parent, 2.0)
    assert deviating(study) == [f"files.{frozen}"]


@pytest.mark.parametrize("is_absolute", [False, True])
def test_so_is_swapping_one_outside_the_folder_whose_path_the_code_spells_out(study, is_absolute):
    weights = study.parent.with_name(f"{study.parent.name}.npy")
    spelt = weights.as_posix() if is_absolute else f"../{weights.name}"
    np.save(weights, 1.0)
    with_code(study, "MEMORY = '/proc/meminfo'\n" + METRIC.format(f"np.load(HERE / {spelt!r})"))
    register(prepared(study))
    assert deviating(study) == []
    np.save(weights, 2.0)
    assert deviating(study) == [f"files.{public_name(spelt)}"]


def test_declared_files_are_frozen_and_a_log_is_not(study):
    log = study.with_name("calls.log")
    log.touch()
    with_code(
        study,
        "def score(response, item):\n  with open(HERE / 'calls.log', 'a') as f: return f.write('x')",
    )
    edit_study(study, frozen_files=["probes"])
    assert list(register(prepared(study))[1]["plan"]["files"]) == ["probes"] and log.read_text()
    study.with_name("probes").joinpath("more.txt").touch()
    assert deviating(study) == ["files.probes"]


def test_code_that_stays_imported_is_given_the_new_file(study):
    with_code(study, "W = float(np.load(HERE / 'probes/w1.npy'))\n" + METRIC.format("W"))
    for value in (2.0, 3.0):
        save_weights(study.parent, value)
        prepared(study)
        assert value == __import__("own").W


def test_a_lock_from_before_files_were_frozen_matches_and_says_so(study):
    with_code(study, METRIC.format("np.load(HERE / 'probes/w1.npy')"))
    register(prepared(study))
    plan_digest = as_first_release(study, lambda plan: plan.pop("files"))
    registration = open_run(prepared(study))
    assert (registration["status"], registration["plan_digest"]) == ("confirmatory", plan_digest)
    assert "probes/w1.npy" in " ".join(registration["notes"])


def test_strays_and_stated_defaults_are_no_deviation(study):
    edit_study(study, families=[STATEMENTS | {"delimiter": ","}])
    lock = register(prepared(study))[1]
    for name in ("eval_results.json", "._config.json", "._model.safetensors", "notes.txt", "train.py"):
        (study.with_name("model") / name).write_bytes(b"\0\5")
    sha256 = file_digest(study.with_name("statements.csv"))
    edit_study(study, families=[STATEMENTS | {"encoding": "utf-8", "header": True, "sha256": sha256}])
    assert digest(prepared(study).plan) == lock["plan_digest"]
    (study.with_name("model") / "generation_config.json").write_text("{}")
    assert deviating(study)


def first_release_revision(folder):
    return "sha256:" + digest({path.name: file_digest(path) for path in folder.iterdir()})


def test_a_lock_that_counted_strays_still_matches(study):
    model = study.with_name("model")
    (model / "trainer_state.json").write_text("{}")
    register(prepared(study))
    old = first_release_revision(model)

    def count_strays(plan):
        [entry] = plan["variants"][""]["models"].values()
        plan["variants"][""]["models"] = {
            f"folder {old[-12:]}": entry | {"revision": old, "tokenizer_revision": old}
        }

    plan_digest = as_first_release(study, count_strays)
    (model / "eval_results.json").write_text("{}")
    assert digest(prepared(study).plan) == plan_digest and resolve_model(model, revision=old).revision == old
    (model / "generation_config.json").write_text("{}")
    assert deviating(study)


def test_a_cache_that_counted_strays_is_still_looked_in(study, monkeypatch):
    model, asked = study.with_name("model"), []
    (model / "trainer_state.json").write_text("{}")
    monkeypatch.setattr("limen.extraction.cache.store.digest", lambda key: asked.append(key) or digest(key))
    Extractor(model, cache_dir=study.parent).count_cached([Request("a", "b")])
    [earlier] = [key for key in asked if key["format_version"] == 1]
    assert earlier["revision"] == earlier["tokenizer_revision"] == first_release_revision(model)


def test_every_file_that_a_tokenizer_or_an_index_names_counts(tmp_path):
    sources = Path(transformers.__file__).parent.glob("models/*/tokenization_*.py")
    tables = (
        table
        for file in sources
        for table in re.findall(r"VOCAB_FILES_NAMES = \{[^}]*", file.read_text("utf-8"))
    )
    names = {name for table in tables for name in re.findall(r': "([\w.-]+\.(?:json|txt|model|spm))"', table)}
    for name in (*names, "part-1.safetensors", "probe.safetensors"):
        (tmp_path / name).touch()
    (tmp_path / "model.safetensors.index.json").write_text('{"weight_map": {"w": "part-1.safetensors"}}')
    assert len(names) > 10 and [path.name for path in read_folder(tmp_path).strays] == ["probe.safetensors"]


def test_a_file_that_only_the_run_reads_is_refused_before_any_item_is_spent(study):
    with_code(
        study, METRIC.format("(np.load(HERE / source()) if source() else 1)").replace("source=None", "")
    )
    with study.with_name("own.py").open("a") as code:
        code.write("import os\ndef source(): return os.environ.get('LATE_FILE')\n")
    register(prepared(study))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LATE_FILE", "probes/w1.npy")
        with pytest.raises(DeviationError, match=r"probes/w1\.npy"):
            open_run(prepared(study))
        edit_study(study, frozen_files=["probes"])
        register(prepared(study), replace_lock=True)
        assert open_run(prepared(study))["status"] == "confirmatory"


def test_a_lock_that_has_a_functions_numbers_as_text_still_holds_and_says_what_changed(study):
    with_code(study, "def score(path, exclude): return (path**2).sum()", {"exclude": {"layers": [0, 1]}})
    register(prepared(study))

    def as_text(plan):
        plan["variants"][""]["features"]["custom"][0]["exclude"] = {"layers": ["0", "1"]}

    plan_digest = as_first_release(study, as_text)
    now = prepared(study)
    assert digest(now.plan) == plan_digest and "'exclude'" in " ".join(now.workload.notes)
    assert deviating(study, "features.custom.0.exclude.layers=[0,2]")


def test_a_lock_that_has_an_absolute_path_still_holds(study):
    weights = str(study.with_name("probes") / "w1.npy")
    with_code(study, METRIC.format(1), {"source": weights})
    register(prepared(study))
    plan_digest = as_first_release(
        study, lambda plan: plan["variants"][""]["features"]["custom"][0].update(source=weights)
    )
    assert digest(prepared(study).plan) == plan_digest


def test_a_lock_of_text_that_was_read_in_another_encoding_names_the_way_to_keep_it(study):
    rows = "".join(f"Столица страны номер {number} - Москва.,{number % 2}\n" for number in range(60))
    study.with_name("statements.csv").write_bytes(f"text,label\n{rows}".encode("cp1251"))
    register(prepared(study, "family.encoding=cp1252"))
    as_first_release(study, lambda plan: plan["variants"][""]["families"]["statements"].update(encoding=None))
    with pytest.warns(match="cp1251"), pytest.raises(DeviationError, match="`encoding: cp1252`"):
        prepared(study).refuse_deviations()
    assert deviating(study, "family.encoding=cp1252") == []


def test_a_lock_that_counted_hidden_source_files_still_matches(study):
    (package := study.with_name("own")).joinpath(".checkpoints").mkdir(parents=True)
    (package / "__init__.py").write_text(METRIC.format(1))
    (package / ".checkpoints/old.py").write_text("")
    edit_study(study, features={"custom": [spec := {"_target_": "own.score"}]})
    register(prepared(study))
    old = target_digest(spec, study.parent, hidden=True)
    assert old != prepared(study).plan["code"]["own.score"]
    as_first_release(study, lambda plan: plan["code"].update({"own.score": old}))
    assert deviating(study) == []
    (package / "__init__.py").write_text(METRIC.format(20))
    assert deviating(study) == ["code.own.score"]

"""PEFT adapters, saved or loaded, against the model with the adapter merged into its weights."""

import json

import pytest
import torch
from huggingface_hub import constants

import limen
from limen.errors import LimenWarning, ModelError
from limen.extraction.models.estimates import parameter_count
from limen.extraction.models.identity import resolve_model
from tests.extraction import reference
from tests.helpers import read_results, write_study
from tests.tiny_models import save_tiny_model, tiny_model

peft = pytest.importorskip("peft")
PROMPTS = ["One two", "x"]


def adapt(model, seed=0, **settings):
    torch.manual_seed(seed)
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False, **settings)
    return peft.get_peft_model(model, config)


def rows(model, **options):
    return limen.extract(model, PROMPTS, responses=["abc", "d"], **options).trajectories


def save_adapter(base, folder, seed=0, **settings):
    model, tokenizer = tiny_model("llama")
    adapted = adapt(model, seed, **settings)
    adapted.peft_config["default"].base_model_name_or_path = str(base)
    adapted.save_pretrained(folder, save_embedding_layers=False)
    return adapted.merge_and_unload(), tokenizer


@pytest.fixture
def base(tmp_path):
    return save_tiny_model("llama", tmp_path / "base")


@pytest.mark.parametrize("settings", [{}, {"use_dora": True}, {"modules_to_save": ["norm"]}])
def test_an_adapter_folder_runs_on_its_base_model(base, tmp_path, settings):
    merged, tokenizer = save_adapter(base, tmp_path / "adapter", **settings)
    reference.assert_equivalent(rows(tmp_path / "adapter"), rows(merged, tokenizer=tokenizer))
    reference.assert_equivalent(rows(base), rows(tiny_model("llama")[0], tokenizer=tokenizer))
    assert parameter_count(resolve_model(tmp_path / "adapter")) == parameter_count(resolve_model(base))


def test_an_adapter_s_revision_covers_its_base_model(base, tmp_path):
    adapter = tmp_path / "adapter"
    save_adapter(base, adapter)
    first = resolve_model(adapter).revision
    assert resolve_model(adapter, revision=first).revision == first
    save_adapter(base, adapter, seed=1)
    second = resolve_model(adapter).revision
    save_tiny_model("llama", base, seed=1)
    assert len({first, second, resolve_model(adapter).revision, resolve_model(base).revision}) == 4
    with pytest.raises(ModelError, match=r"needs its base model.*not the revision"):
        resolve_model(adapter, revision=second)


def test_a_study_runs_an_adapter_at_an_earlier_commit(base, tmp_path, monkeypatch):
    repository, earlier, latest = tmp_path / "hub" / "models--tiny--lora", "a" * 40, "b" * 40
    save_adapter(base, repository / "snapshots" / earlier)
    save_adapter(base, repository / "snapshots" / latest, seed=1)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(latest)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    study = write_study(tmp_path / "study", [{"id": "tiny/lora", "revision": earlier}], count=40)
    results = read_results(limen.run_study(study).directory)
    [cell], controls = results["cells"], results["comparisons"][0]["claim"]["controls"]
    assert controls[0]["met"]  # the exact model
    assert cell["status"] == "complete" and cell["revision"].startswith(earlier)
    reference.assert_equivalent(
        rows("tiny/lora", revision=cell["revision"]), rows(repository / "snapshots" / earlier)
    )


@pytest.mark.parametrize("given", ["wrapper", "base model"])
def test_a_disabled_adapter_is_not_answered_from_the_cache(given, tmp_path):
    model, tokenizer = tiny_model("llama")
    plain, adapted = rows(model, tokenizer=tokenizer), adapt(model)
    model, options = adapted if given == "wrapper" else model, {"tokenizer": tokenizer, "cache_dir": tmp_path}
    with pytest.warns(LimenWarning, match="Nothing is cached"):
        enabled = rows(model, **options)
        with adapted.disable_adapter():
            reference.assert_equivalent(rows(model, **options), plain)
    reference.assert_equivalent(enabled, rows(adapted.merge_and_unload(), tokenizer=tokenizer))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"base_model_name_or_path": None}, "names no base model"),
        ({"base_model_name_or_path": "/no/such/folder"}, "needs its base model"),
        ({"target_modules": ["q_proj", "k_proj"]}, "does not fit its base model"),
        ({"peft_type": "PROMPT_TUNING", "num_virtual_tokens": 4}, "adds tokens to the input"),
    ],
)
def test_an_adapter_that_would_run_wrongly_is_refused(base, tmp_path, settings, message):
    save_adapter(base, tmp_path / "adapter")
    path = tmp_path / "adapter" / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    with pytest.raises(ModelError, match=message):
        rows(tmp_path / "adapter")

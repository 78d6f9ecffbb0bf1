"""Identifying, loading and borrowing models, and saying why one cannot be used."""

import copy
import errno
import json
import shutil
from unittest.mock import Mock

import huggingface_hub
import pytest
import torch
from huggingface_hub import constants, errors
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, modeling_utils

import limen
from limen.errors import ConfigError, ModelError
from limen.extraction import Extractor
from limen.extraction.models.devices import choose_device
from limen.extraction.models.estimates import parameter_count
from limen.extraction.models.identity import resolve_model
from limen.extraction.models.loading import release_model
from limen.records import Request
from tests.extraction import reference
from tests.tiny_models import save_tiny_model, tiny_model, tiny_tokenizer

COMMIT = "0123456789abcdef" * 2 + "01234567"
PROMPTS = ["One two", "One three", "x"]


def edit_config(folder, **settings):
    path = folder / "config.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), **settings}))


@pytest.fixture
def own(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "model")


@pytest.fixture
def offline_hub(folder, tmp_path, monkeypatch):
    """A hub cache that holds the tiny model as tiny/gpt2, with no connection."""
    repository = tmp_path / "hub" / "models--tiny--gpt2"
    shutil.copytree(folder, repository / "snapshots" / COMMIT)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(COMMIT)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


def test_a_hub_model_resolves_to_its_commit_offline(folder, offline_hub):
    for revision in (None, "main", COMMIT):
        identity = resolve_model("tiny/gpt2", revision=revision)
        assert (identity.revision, identity.tokenizer_revision) == (COMMIT, COMMIT)
    assert resolve_model(folder, tokenizer="tiny/gpt2").tokenizer_revision == COMMIT
    assert limen.extract("tiny/gpt2", PROMPTS).texts == limen.extract(folder, PROMPTS).texts
    with pytest.raises(ModelError, match=r"is missing.*not downloaded"):
        resolve_model("tiny/other")


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (errors.GatedRepoError, "gated"),
        (errors.RepositoryNotFoundError, "neither"),
        (errors.RevisionNotFoundError, "'v9'"),
        (errors.RemoteEntryNotFoundError, "config.json"),
        (errors.HfHubHTTPError, "did not serve it"),
    ],
)
def test_the_hubs_refusals_are_told_apart(monkeypatch, error, message):
    refusal = error("refused", response=Mock(headers={}))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", Mock(side_effect=refusal))
    with pytest.raises(ModelError, match=message):
        resolve_model("some/model", revision="v9")


def test_gated_weights_behind_a_public_config_are_reported_as_gated(own, monkeypatch):
    failure = OSError("no access")
    failure.__cause__ = errors.GatedRepoError("refused", response=Mock(headers={}))
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", Mock(side_effect=failure))
    with pytest.raises(ModelError, match="is gated"):
        limen.extract(own, PROMPTS)


def test_a_folder_is_identified_by_its_contents(folder, own):
    before = resolve_model(own).revision
    assert before == resolve_model(folder).revision == resolve_model(own, revision=before).revision
    save_tiny_model("gpt2", own, seed=1)
    assert resolve_model(own).revision != before
    with pytest.raises(ModelError, match="not the revision"):
        resolve_model(own, revision=before)


def test_a_path_that_holds_no_model_is_missing(tmp_path):
    for path in (tmp_path, tmp_path / "absent"):
        with pytest.raises(ModelError, match="is missing"):
            resolve_model(path)


@pytest.mark.parametrize(
    ("model_type", "architecture", "message"),
    [
        ("bert", "BertForMaskedLM", "both directions"),
        ("bert", None, "both directions"),
        ("vit", "ViTForImageClassification", "images or audio"),
        ("whisper", "WhisperForConditionalGeneration", "images or audio"),
        ("llama", "LlamaForSequenceClassification", "no head that predicts"),
    ],
)
def test_other_kinds_of_model_are_unsupported(tmp_path, model_type, architecture, message):
    AutoConfig.for_model(model_type, architectures=architecture and [architecture]).save_pretrained(tmp_path)
    with pytest.raises(ModelError, match=f"is unsupported: .*{message}"):
        resolve_model(tmp_path)


def test_a_model_that_sees_later_tokens_is_refused():
    model, tokenizer = tiny_model("llama", is_causal=False)
    with pytest.raises(ModelError, match="both directions"):
        limen.extract(model, PROMPTS, tokenizer=tokenizer)


def test_remote_code_runs_only_when_trusted(own, folder, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    (own / "custom.py").write_text(
        "from transformers import GPT2Config, GPT2LMHeadModel\n"
        "class Config(GPT2Config):\n    model_type = 'home_made'\n"
        "class Model(GPT2LMHeadModel):\n    config_class = Config\n"
    )
    classes = {"AutoConfig": "custom.Config", "AutoModelForCausalLM": "custom.Model"}
    edit_config(own, model_type="home_made", auto_map=classes)
    with pytest.raises(ModelError, match=r"needs remote code.*trust_remote_code"):
        resolve_model(own)
    trusted = limen.extract(own, PROMPTS, trust_remote_code=True)
    reference.assert_equivalent(trusted.trajectories, limen.extract(folder, PROMPTS).trajectories)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: (folder / "model.safetensors").unlink(), "missing or unreadable weights"),
        (lambda folder: (folder / "model.safetensors").write_text("cut"), "missing or unreadable weights"),
        (lambda folder: [path.unlink() for path in folder.glob("tokenizer*")], "tokenizer"),
        (lambda folder: (folder / "config.json").write_text("{"), "config.json .* is unreadable"),
        (lambda folder: edit_config(folder, n_layer=5), "would be random"),
        (lambda folder: edit_config(folder, model_type="not_yet_invented"), "is unsupported"),
    ],
)
def test_a_broken_checkpoint_is_named(own, spoil, message):
    spoil(own)
    with pytest.raises(ModelError, match=message):
        limen.extract(own, PROMPTS)


def test_weights_load_on_the_first_miss_and_once_per_process(folder, own, loads):
    first, second = Extractor(folder), Extractor(folder, batch_size=1, location="normed")
    assert loads() == 0
    first.run([Request("a")])
    second.run([Request("b")])
    assert loads() == 1
    limen.extract(save_tiny_model("gpt2", own, seed=1), ["a"])
    first.run([Request("a")])
    assert loads() == 3


@pytest.mark.parametrize("architecture", ["gpt2", "gpt_neox", "llama", "mixtral", "t5"])
def test_the_parameter_count_is_close(architecture, tmp_path):
    config = AutoConfig.for_model(architecture)
    config.save_pretrained(tmp_path)
    with torch.device("meta"):
        model = (AutoModelForSeq2SeqLM if architecture == "t5" else AutoModelForCausalLM).from_config(config)
    model.tie_weights()
    assert parameter_count(resolve_model(tmp_path)) == pytest.approx(model.num_parameters(), rel=0.02)


def test_a_loaded_model_is_left_as_it_was(gpt2):
    model, tokenizer = gpt2
    model.to(torch.bfloat16).train().transformer.h[1].eval()
    exact = copy.deepcopy(model).float().eval()

    def state():
        modules = [
            (module.training, set(vars(module)), len(module._forward_hooks), len(module._forward_pre_hooks))
            for module in model.modules()
        ]
        weights = [(weight.data_ptr(), weight.dtype, weight.requires_grad) for weight in model.parameters()]
        return modules, weights, model.config.to_dict(), torch.get_rng_state().tolist()

    def interrupt(_count):
        raise KeyboardInterrupt

    before = state()
    result = limen.extract(model, ["One"], responses=[" two"], tokenizer=tokenizer).trajectories
    reference.assert_matches(result, 0, exact, tokenizer.encode("One"), tokenizer.encode(" two"))
    assert state() == before
    with pytest.raises(KeyboardInterrupt):
        limen.extract(model, PROMPTS, tokenizer=tokenizer, batch_size=1, progress=interrupt)
    assert state() == before


def test_a_loaded_models_cache_follows_its_weights_and_tokenizer(gpt2, tmp_path):
    model, tokenizer = gpt2

    def cached(model, tokenizer):
        return Extractor(model, tokenizer=tokenizer, cache_dir=tmp_path).count_cached([Request("a")])

    limen.extract(model, ["a"], tokenizer=tokenizer, cache_dir=tmp_path)
    tokenizer(["padded", "on the way"], padding=True)
    assert cached(model, tokenizer) == cached(*tiny_model("gpt2")) == 1
    assert cached(model, tiny_tokenizer("<|start|> $A")) == 0
    model.transformer.h[3].mlp.c_fc.weight.data[0, 0] += 1e-3
    assert cached(model, tokenizer) == 0


def test_a_loaded_model_and_its_tokenizer_come_together(gpt2, folder):
    model, tokenizer = gpt2
    for arguments, message in [
        ({"model": model}, "needs its loaded tokenizer"),
        ({"model": folder, "tokenizer": tokenizer}, "goes with a loaded model"),
        ({"model": model, "tokenizer": tokenizer, "device": "cuda"}, "where it is, on cpu"),
        ({"model": 7}, "model is a int"),
    ]:
        with pytest.raises(ConfigError, match=message):
            Extractor(**arguments)
    with pytest.raises(ModelError, match="unsupported"):
        Extractor(model.transformer, tokenizer=tokenizer)


def test_rwkv_does_not_rescale_the_stream(tmp_path):
    saved = save_tiny_model("rwkv", tmp_path, rescale_every=2)
    model, tokenizer = tiny_model("rwkv")
    result = limen.extract(saved, ["One"], responses=[" two"]).trajectories
    reference.assert_matches(result, 0, model, tokenizer.encode("One"), tokenizer.encode(" two"))
    with pytest.raises(ModelError, match="rescale_every=0"):
        Extractor(tiny_model("rwkv", rescale_every=2)[0], tokenizer=tokenizer)


def test_a_device_map_gives_the_same_result(tmp_path):
    saved = save_tiny_model("llama", tmp_path)
    places = dict.fromkeys(["model.embed_tokens", "model.norm", "model.rotary_emb", "lm_head"], "cpu")
    places |= {f"model.layers.{layer}": "disk" if layer % 2 else "cpu" for layer in range(4)}
    spread = limen.extract(saved, PROMPTS, device_map=places).trajectories
    reference.assert_equivalent(spread, limen.extract(saved, PROMPTS, device="cpu").trajectories)


@pytest.mark.parametrize(
    ("cuda", "mps", "chosen"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")]
)
def test_auto_prefers_an_accelerator(monkeypatch, cuda, mps, chosen):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert choose_device("auto").type == chosen


@pytest.mark.skipif(choose_device("auto").type == "cpu", reason="needs a GPU")
@pytest.mark.parametrize("architecture", ["llama", "bloom", "t5"])
def test_a_gpu_agrees_with_the_cpu(architecture, tmp_path):
    saved = save_tiny_model(architecture, tmp_path)
    gpu, cpu = (
        limen.extract(saved, PROMPTS, temperature=1.0, device=d).trajectories for d in ("auto", "cpu")
    )
    assert gpu.devices != cpu.devices
    reference.assert_equivalent(gpu, cpu, tolerance=1e-3)


def wrapped(cause):
    """As transformers raises it: inside an error that blames the files."""
    error = OSError("Can't load the model.")
    error.__cause__ = cause
    return error


def http_error(status):
    return errors.HfHubHTTPError("refused", response=Mock(headers={}, status_code=status))


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (wrapped(http_error(429)), "rate limit"),
        (wrapped(http_error(503)), r"server failed \(503\)"),
        (wrapped(ConnectionResetError()), "could not be downloaded"),
        (OSError(errno.ENOSPC, "No space left on device"), "the disk is full"),
        (torch.OutOfMemoryError("CUDA"), "ran out of memory"),
        (wrapped(MemoryError()), "ran out of memory"),
        (RuntimeError("unable to mmap 9 bytes: Cannot allocate memory (12)"), "ran out of memory"),
    ],
)
def test_a_failed_load_names_its_real_cause(own, monkeypatch, error, message):
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", Mock(side_effect=error))
    with pytest.raises(ModelError, match=message):
        limen.extract(own, PROMPTS)


def test_a_rate_limit_on_the_config_is_not_a_missing_model(monkeypatch):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", Mock(side_effect=http_error(429)))
    with pytest.raises(ModelError, match="rate limit"):
        resolve_model("some/model")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, "needs a package.*bitsandbytes"),
        ({"quant_method": "gptq", "bits": 4}, "needs a package.*(optimum|gptq)"),
        ({"quant_method": "awq", "bits": 4}, "needs a package.*(awq|gptq)"),
        ({"quant_method": "compressed-tensors"}, "needs a package.*compressed"),
        ({"quant_method": "home-made"}, "does not know its quantisation"),
    ],
)
def test_a_quantised_checkpoint_says_what_it_needs(own, settings, message):
    edit_config(own, quantization_config=settings)
    with pytest.raises(ModelError, match=message):
        limen.extract(own, PROMPTS)


def test_a_bin_checkpoint_does_not_ask_for_a_conversion(gpt2, folder, offline_hub, tmp_path, monkeypatch):
    snapshot = tmp_path / "hub" / "models--tiny--gpt2" / "snapshots" / COMMIT
    (snapshot / "model.safetensors").unlink()
    torch.save(gpt2[0].state_dict(), snapshot / "pytorch_model.bin")
    # transformers believes that it is online, and every look-up is still answered from the hub cache.
    asked = Mock()
    monkeypatch.setattr(modeling_utils, "is_offline_mode", lambda: False)
    monkeypatch.setattr(modeling_utils, "has_file", lambda *_, **__: False)
    monkeypatch.setattr(modeling_utils, "auto_conversion", asked)
    monkeypatch.setattr(modeling_utils, "Thread", asked)
    release_model()
    assert limen.extract("tiny/gpt2", PROMPTS).texts == limen.extract(folder, PROMPTS).texts
    assert not asked.called
    AutoModelForCausalLM.from_pretrained("tiny/gpt2")
    assert asked.called

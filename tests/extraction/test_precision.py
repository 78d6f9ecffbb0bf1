"""What changes a model's arithmetic without changing its weights is recorded, and is in the cache's key."""

import json

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

from limen.errors import LimenWarning
from limen.extraction import Extractor
from limen.extraction.forward import checks, tree_attention
from limen.extraction.forward.network import Network
from limen.extraction.models.devices import Precision, describe_precision
from limen.records import Decoding, Request
from tests.extraction import reference
from tests.tiny_models import tiny_model

REQUESTS = [Request("One two", "abc")]


def test_gemma_2_s_soft_cap_follows_the_attention_implementation(tmp_path, monkeypatch):
    sdpa = ALL_ATTENTION_FUNCTIONS["sdpa"]

    def uncapped(*arguments, softcap, **options):  # as SDPA was in some releases of transformers
        return sdpa(*arguments, **options)

    monkeypatch.setitem(ALL_ATTENTION_FUNCTIONS._global_mapping, "sdpa", uncapped)
    model, tokenizer = tiny_model("gemma2", attn_logit_softcapping=0.05, query_pre_attn_scalar=1)
    extractor, results = Extractor(model, tokenizer=tokenizer, cache_dir=tmp_path), []
    for implementation in ("sdpa", "eager"):
        model.config._attn_implementation = implementation
        results.append(extractor.run(REQUESTS))
        reference.assert_matches(results[-1], 0, model, tokenizer.encode("One two"), tokenizer.encode("abc"))
        assert extractor.count_cached(REQUESTS) == 1
    assert not np.allclose(results[0].paths, results[1].paths, atol=1e-2)


def test_without_a_cap_the_attention_implementation_is_not_in_the_key(gpt2, tmp_path):
    model, tokenizer = gpt2
    Extractor(model, tokenizer=tokenizer, cache_dir=tmp_path).run(REQUESTS)
    model.set_attn_implementation("eager")
    assert Extractor(model, tokenizer=tokenizer, cache_dir=tmp_path).count_cached(REQUESTS) == 1


def test_coarser_arithmetic_is_recorded_and_cached_apart(folder, tmp_path):
    extractor = Extractor(folder, cache_dir=tmp_path, device="cpu")
    assert extractor.run(REQUESTS).precisions == ("float32",)
    torch.set_float32_matmul_precision("high")
    try:
        assert extractor.run(REQUESTS).precisions == ("float32 with TF32 matrix products",)
    finally:
        torch.set_float32_matmul_precision("highest")
    with torch.autocast("cpu"):
        within = Extractor(folder, device="cpu").run(REQUESTS)
    assert within.precisions == ("float32",)
    reference.assert_equivalent(within, extractor.run(REQUESTS))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"quant_method": "gptq", "bits": 3}, "gptq (3-bit)"),
        ({"load_in_4bit": True}, "bitsandbytes (4-bit)"),
        ({"quant_method": "fp8"}, "fp8"),
    ],
)
def test_quantisation_is_named(settings, words):
    described = describe_precision(Precision("float16"), {"quantization_config": settings}, [])
    assert described == f"float16 with weights quantised by {words}"


def test_a_checkpoint_in_half_precision_loads_as_float32_with_its_soft_cap(tmp_path):
    model, tokenizer = tiny_model("gemma2", attn_logit_softcapping=0.05, query_pre_attn_scalar=1)
    model.to(torch.bfloat16).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    opener = transformers.modeling_utils.safe_open
    result = Extractor(tmp_path).run(REQUESTS)
    assert transformers.modeling_utils.safe_open is opener
    model = type(model).from_pretrained(tmp_path, dtype=torch.float32, attn_implementation="eager")
    reference.assert_matches(result, 0, model, tokenizer.encode("One two"), tokenizer.encode("abc"))


@pytest.fixture
def fp8_folder(tmp_path):
    """Laid out as the FP8 releases of Qwen3 are."""
    model, tokenizer = tiny_model("qwen3", hidden_size=128, intermediate_size=128, head_dim=64)
    weights = {}
    for name, weight in model.state_dict().items():
        weights[name] = weight.to(torch.float8_e4m3fn if name.endswith("proj.weight") else torch.bfloat16)
        if name.endswith("proj.weight"):
            weights[f"{name}_scale_inv"] = torch.ones(weight.shape[0] // 128, weight.shape[1] // 128)
    model.config.quantization_config = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    model.config.save_pretrained(folder := tmp_path / "model")
    tokenizer.save_pretrained(folder)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.mark.skipif(torch.cuda.is_available(), reason="a card may run FP8 as it is")
def test_weights_that_run_dequantised_are_recorded_and_cached_apart(fp8_folder, tmp_path, monkeypatch):
    with pytest.warns(LimenWarning, match="run dequantised in float32"):
        result = Extractor(fp8_folder, cache_dir=tmp_path).run(REQUESTS)
    assert result.precisions == ("float32 with weights dequantised from fp8",)
    # A machine that only reads what its workers wrote.
    assert Extractor(fp8_folder, cache_dir=tmp_path, device="cuda").count_cached(REQUESTS) == 1
    monkeypatch.setattr(FineGrainedFP8HfQuantizer, "validate_environment", lambda *_, **__: None)
    assert Extractor(fp8_folder, cache_dir=tmp_path).count_cached(REQUESTS) == 0


@pytest.mark.filterwarnings("ignore::limen.LimenWarning")
def test_the_dtype_that_a_quantiser_insists_on_is_recorded(fp8_folder, monkeypatch):
    monkeypatch.setattr(FineGrainedFP8HfQuantizer, "update_dtype", lambda *_: torch.float16)
    [precision] = Extractor(fp8_folder, dtype="bfloat16", device="cpu").run(REQUESTS).precisions
    assert precision.startswith("float16 with")


def test_mistrals_tokenizer_is_fixed_where_transformers_says_so(tmp_path):
    vocabulary = {
        word: number for number, word in enumerate(["a", "12", "1", "2", *map(hex, range(100_000))])
    }
    backend = Tokenizer(models.WordLevel(vocabulary, "a"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend).save_pretrained(tmp_path)
    tiny_model("mistral")[0].save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"transformers_version": "4.50.0"}))
    # Mistral's own pattern takes digits one at a time.
    assert Extractor(tmp_path).run([Request("a", " 12")]).token_id.tolist() == [2, 3]


def test_the_trials_allow_for_the_drift_of_tf32(gpt2):
    network, states = Network(gpt2[0], Extractor(gpt2[0], tokenizer=gpt2[1]).identity), torch.ones(9)
    assert checks.differ(network, states, states * 1.0007)
    torch.set_float32_matmul_precision("high")
    try:
        assert not checks.differ(network, states, states * 1.0007)
        assert checks.differ(network, states, states * 1.01)
    finally:
        torch.set_float32_matmul_precision("highest")


def test_half_precision_keys_go_uncopied_where_their_product_can_be_float32(monkeypatch):
    model, tokenizer = tiny_model("gpt_oss")
    extractor, given = Extractor(model, tokenizer=tokenizer, dtype="bfloat16"), []
    requests = [Request(f"{letter} and so on") for letter in "abcdefghij"]
    expected = extractor.run(requests, Decoding(3))

    def bmm(first, second, out_dtype):  # as on CUDA
        given.append(second)
        return torch.einsum("bij,bjk->bik", first.to(out_dtype), second.to(out_dtype))

    monkeypatch.setattr(torch, "bmm", bmm)
    monkeypatch.setattr(tree_attention, "_has_float32_products", lambda *_: True)
    reference.assert_equivalent(extractor.run(requests, Decoding(3)), expected)
    assert {keys.dtype for keys in given} == {torch.bfloat16}


@pytest.mark.parametrize("group", [1, 3])
def test_half_precision_scores_are_exact_in_pieces_of_any_size(group, monkeypatch):
    seeded = torch.Generator().manual_seed(0)
    query, keys = (
        torch.randn(shape, generator=seeded).bfloat16() for shape in [(2, 5, group, 8), (5, 2, 9, 8)]
    )
    expected = torch.einsum("hsgd,shtd->hsgt", query.double(), keys[:, :, :7].double())
    for elements in (1, 250, 10**6):
        monkeypatch.setattr(tree_attention, "_CPU_COPY_ELEMENTS", elements)
        found = tree_attention._by_slot(
            lambda *pair: tree_attention._scores(*pair, None), query, keys[:, :, :7]
        )
        torch.testing.assert_close(found, expected.float())


def test_cudnn_attention_is_off_only_while_the_model_runs(gpt2):
    seen = []
    gpt2[0].lm_head.register_forward_hook(lambda *_: seen.append(torch.backends.cuda.cudnn_sdp_enabled()))
    Extractor(gpt2[0], tokenizer=gpt2[1]).run(REQUESTS)
    assert seen == [False] and torch.backends.cuda.cudnn_sdp_enabled()

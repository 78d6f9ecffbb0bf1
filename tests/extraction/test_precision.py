"""What changes a model's arithmetic without changing its weights is recorded, and is in the cache's key."""

import numpy as np
import pytest
import torch
import transformers
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from limen.extraction import Extractor
from limen.extraction.models.precision import Precision, describe_precision
from limen.records import Request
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

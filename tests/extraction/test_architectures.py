"""Every architecture, batched and with shared prefixes, against the plain reference."""

import random

import numpy as np
import pytest
from transformers import DynamicCache

from limen.errors import ModelError
from limen.extraction import Extractor
from limen.extraction.forward.packed import PACKABLE_TYPES
from limen.extraction.forward.padded import PaddedBatch
from limen.extraction.inputs.sequences import random_stream
from limen.extraction.models.identity import resolve_model
from limen.records import Decoding, Request
from tests.extraction import reference
from tests.tiny_models import ARCHITECTURES, sweep, tiny_model

# Two shared prefixes, a prompt inside another, equal lengths, and both sides of the sliding window.
PROMPTS = [
    "2+2=4; 3+3=",
    "Q: a cat",
    "2+2=4; 3+5=",
    "2+2=4; 3",
    "x",
    "Q: a dog that runs far beyond the sliding window",
    "Q: a dog that runs far beyond the sliding widget",
]
RESPONSES = [" six", " é!", " 8", " and more words", " y", " barks", " z"]
# Learned and rotary positions, a soft cap and a sliding window, experts, ALiBi, state spaces, an encoder.
ONE_OF_EACH_KIND = ["gpt2", "llama", "qwen3", "gemma2", "mixtral", "bloom", "mamba", "lfm2", "t5", "bart"]


def test_every_packed_architecture_is_tested():
    assert set(ARCHITECTURES) >= PACKABLE_TYPES


@pytest.mark.parametrize("architecture", sweep(ONE_OF_EACH_KIND, rest=ARCHITECTURES))
def test_scoring_and_generation_match_the_reference(architecture, tmp_path, caplog):
    model, tokenizer = tiny_model(architecture)
    prompts = [tokenizer.encode(prompt) for prompt in PROMPTS]
    # Ends one response early, so that a finished row leaves the batch while others go on.
    end = reference.greedy(model, prompts[0], 2, None)[-1]
    model.generation_config.eos_token_id = end
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    identity = resolve_model(tmp_path)
    assert (identity.model_type, identity.layers, identity.width) == (architecture, 4, 32)

    pairs = [
        *zip(PROMPTS, RESPONSES, strict=True),
        (PROMPTS[0], " seven"),
        (PROMPTS[4], "!"),
        (PROMPTS[4], "?"),
    ]
    requests = [*map(Request, PROMPTS), *(Request(*pair) for pair in pairs)]
    result = Extractor(model, tokenizer=tokenizer).run(requests, Decoding(max_new_tokens=4))
    assert "whole sequence again" not in caplog.text

    for index, prompt in enumerate(prompts):
        response = reference.greedy(model, prompt, 4, end)
        response = response[: response.index(0) + 1] if 0 in response else response
        reference.assert_matches(result, index, model, prompt, response)
    for index, (prompt, response) in enumerate(pairs, start=len(PROMPTS)):
        tokens = tokenizer.encode(response, add_special_tokens=False)
        reference.assert_matches(result, index, model, tokenizer.encode(prompt), tokens)


@pytest.mark.parametrize("architecture", sweep(["gpt_oss", "lfm2"], rest=ARCHITECTURES))
def test_prompts_of_unequal_length_generate_together_exactly(architecture, monkeypatch):
    """With a shared opening, samples of one prompt, and sliding windows that fill in a prompt or after it."""
    model, tokenizer = tiny_model(architecture)
    model.generation_config.eos_token_id = list(range(0, len(tokenizer), 19))
    if architecture in PACKABLE_TYPES:
        monkeypatch.delattr(PaddedBatch, "read")
    stream, batches = random.Random(0), []
    prompts = ["Opening " + "".join(stream.choices("abcdef", k=length)) for length in range(1, 28, 2)]
    requests = [*map(Request, prompts), Request(prompts[9], seed=1), Request("Opine")]
    extractor = Extractor(model, tokenizer=tokenizer)
    result = extractor.run(requests, Decoding(32, 1.0), progress=batches.append)
    assert batches == [len(requests)] and len(set(result.lengths)) > 3
    for index, request in enumerate(requests):
        prompt = tokenizer.encode(request.prompt)
        response = result.token_id[reference.rows_of(result, index)].tolist()
        reference.assert_matches(result, index, model, prompt, response)
        logits = reference.score(model, prompt, response)[2]
        noise = random_stream("sample", request.seed or 0, request.prompt).standard_exponential(logits.shape)
        assert (logits - np.log(noise)).argmax(axis=-1).tolist() == response


@pytest.mark.parametrize("fault", ["wrong", "crashes"])
def test_a_cache_that_is_not_exact_goes_unused(fault, monkeypatch, caplog):
    model, tokenizer = tiny_model("bloom")
    reorder = DynamicCache.reorder_cache

    def faulty(cache, kept):
        reorder(cache, kept * 0 if fault == "wrong" else kept + 99)

    monkeypatch.setattr(DynamicCache, "reorder_cache", faulty)
    result = Extractor(model, tokenizer=tokenizer).run([Request("abc")], Decoding(max_new_tokens=4))
    assert "whole sequence again" in caplog.text
    prompt = tokenizer.encode("abc")
    reference.assert_matches(result, 0, model, prompt, reference.greedy(model, prompt, 4, 0))


def test_blocks_that_run_twice_are_unsupported():
    model, tokenizer = tiny_model("bloom")
    model.transformer.h[1] = model.transformer.h[2]
    with pytest.raises(ModelError, match=r"unsupported: .*once each"):
        Extractor(model, tokenizer=tokenizer).run([Request("abc", "d")])


@pytest.mark.parametrize(
    "settings", [{"scale_attn_by_inverse_layer_idx": True}, {"scale_attn_weights": False}]
)
def test_gpt_2_s_other_scalings_of_attention_apply(settings):
    model, tokenizer = tiny_model("gpt2", **settings)
    result = Extractor(model, tokenizer=tokenizer).run([Request("One two", "abc")])
    model.set_attn_implementation("eager")
    reference.assert_matches(result, 0, model, tokenizer.encode("One two"), tokenizer.encode("abc"))

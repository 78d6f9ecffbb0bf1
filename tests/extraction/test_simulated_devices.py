"""The whole of extraction on one simulated card, on two and on Apple's GPU, against the CPU."""

import copy
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from limen.errors import ConfigError
from limen.extraction import Extractor
from limen.extraction.entailment import Meanings
from limen.extraction.forward.sampling import sample_tokens
from limen.extraction.inputs.sequences import random_stream
from limen.records import TOKEN_LIMITS, Decoding, Request
from tests.extraction import reference
from tests.extraction.simulated_devices import gpus, place, spread
from tests.tiny_models import ARCHITECTURES, save_tiny_classifier, tiny_model

PROMPTS = [
    "2+2=4; 3+3=",
    "2+2=4; 3+5=",
    "Q: a dog",
    "x",
    "xzq",  # near enough in length to share a padded batch
    *(f"{n} beyond the sliding window" for n in range(6)),
]
# Generated, of which one ends early, and scored.
REQUESTS = [*map(Request, PROMPTS), *(Request(prompt, " six") for prompt in PROMPTS[:4])]
SAMPLES = [Request(prompt, seed=seed) for prompt in PROMPTS[:2] for seed in range(3)]
GREEDY, SAMPLED = Decoding(3), Decoding(3, 1.0, top_k=3, top_p=0.9)
READINGS = ["lens", "certainty", "last_state", "across_tokens"]
LAYOUTS = {
    "one card": lambda model: place(model, "cuda"),
    "two cards": spread,
    "mps": lambda model: place(model, "mps"),
}
CASES = [
    *(("llama", layout) for layout in LAYOUTS),
    ("gpt_oss", "two cards"),
    ("bloom", "two cards"),
    ("bart", "two cards"),
]
SWEEP = [(name, layout) for name in ARCHITECTURES for layout in LAYOUTS if (name, layout) not in CASES]


@cache
def on_the_cpu(architecture):
    model, tokenizer = tiny_model(architecture)
    model.generation_config.eos_token_id = reference.greedy(model, tokenizer.encode(PROMPTS[0]), 2, None)[-1]
    return model, tokenizer


def extractor(architecture, layout=None, **options):
    model, tokenizer = on_the_cpu(architecture)
    return Extractor(
        LAYOUTS[layout](copy.deepcopy(model)) if layout else model, tokenizer=tokenizer, **options
    )


def assert_as_on_the_cpu(architecture, layout, requests, decoding, **options):
    expected = extractor(architecture, **options).run(requests, decoding)
    with gpus():
        found = extractor(architecture, layout, **options).run(requests, decoding)
    assert found.devices == ("mps" if layout == "mps" else "cuda",)
    reference.assert_equivalent(found, expected)
    for name, values in expected.readings.items():
        np.testing.assert_allclose(found.readings[name], values, atol=1e-3, err_msg=name)


@pytest.mark.parametrize(
    ("architecture", "layout"), [*CASES, *(pytest.param(*each, marks=pytest.mark.validate) for each in SWEEP)]
)
def test_generation_and_scoring_are_as_on_the_cpu(architecture, layout, caplog):
    assert_as_on_the_cpu(architecture, layout, REQUESTS, GREEDY, readings=READINGS, keep_states=True)
    # A fault in the key–value cache would only be logged.
    assert not [record for record in caplog.records if record.name == "limen.extraction"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_attention_is_read_as_on_the_cpu(layout):
    assert_as_on_the_cpu("llama", layout, REQUESTS[-2:], GREEDY, readings=["attention"], state="after")


def test_a_card_runs_in_half_precision():
    requests = REQUESTS[:4] + REQUESTS[-4:]  # one block of queries on either device, so they round alike
    expected = extractor("llama", dtype="bfloat16").run(requests, GREEDY)
    with gpus():
        found = extractor("llama", "two cards", dtype="bfloat16").run(requests, GREEDY)
    assert (found.devices, found.precisions) == (("cuda",), ("bfloat16",))
    reference.assert_equivalent(found, expected)


def test_an_entailment_model_groups_as_on_the_cpu(tmp_path, monkeypatch):
    model, _ = save_tiny_classifier(tmp_path)
    texts = [["a", "bc", "cab", "x", "zy"], ["xx", "b", "ya", "c", "abc"]]
    expected = Meanings(str(tmp_path)).group(texts)
    monkeypatch.setattr("limen.extraction.forward.nli.load_classifier", lambda *_: place(model, "cuda"))
    with gpus():
        assert Meanings(str(tmp_path)).group(texts).tolist() == expected.tolist()


def test_apples_gpu_draws_the_samples_of_the_cpu():
    assert_as_on_the_cpu("llama", "mps", SAMPLES, SAMPLED)


def test_a_cards_samples_follow_the_distribution():
    shares, draws = np.array([0.5, 0.3, 0.15, 0.05]), 1000
    with gpus():
        logits = torch.tensor(np.log(shares), dtype=torch.float32, device="cuda").expand(draws, -1)
        tokens = sample_tokens(logits, Decoding(1, 1.0), list(map(random_stream, range(draws)))).tolist()
    assert chisquare(np.bincount(tokens), draws * shares).pvalue > 1e-3


def test_a_card_draws_samples_of_its_own_that_no_batch_changes():
    model, tokenizer = on_the_cpu("llama")
    with gpus():
        together = extractor("llama", "two cards").run(SAMPLES, SAMPLED)
        apart = extractor("llama", "one card", batch_size=2).run(SAMPLES[::-1], SAMPLED)
    assert together.texts == apart.texts[::-1] != extractor("llama").run(SAMPLES, SAMPLED).texts
    assert len(set(together.texts)) > 2
    for index, request in enumerate(SAMPLES):
        response = together.token_id[reference.rows_of(together, index)].tolist()
        reference.assert_matches(together, index, model, tokenizer.encode(request.prompt), response)


def test_only_a_cards_samples_are_cached_apart(tmp_path):
    requests, cpu = [SAMPLES[0], REQUESTS[-1]], extractor("llama", cache_dir=tmp_path)
    with gpus():
        card = extractor("llama", "one card", cache_dir=tmp_path)
        own = card.run(requests, SAMPLED)
        card.extract_only(requests, GREEDY)
    assert [cpu.count_cached(requests, decoding) for decoding in (SAMPLED, GREEDY)] == [1, 2]
    reference.assert_equivalent(cpu.run(requests, SAMPLED), extractor("llama").run(requests, SAMPLED))
    cpu.extract_only(SAMPLES, SAMPLED)
    with gpus():
        assert card.run(requests, SAMPLED).texts == own.texts != cpu.run(requests, SAMPLED).texts
        # Earlier releases cached a card's samples under this key too.
        assert card.count_cached(SAMPLES, SAMPLED) == len(SAMPLES)


def test_a_sample_that_the_cpu_began_is_not_drawn_anew_on_a_card(tmp_path):
    first_attempt = replace(SAMPLED, max_new_tokens=TOKEN_LIMITS[0])
    begun = extractor("llama", cache_dir=tmp_path).run(SAMPLES, first_attempt)
    assert any(begun.hit_token_limit)
    with gpus(), pytest.raises(ConfigError, match="begun on cpu"):
        extractor("llama", "one card", cache_dir=tmp_path).run(SAMPLES, replace(SAMPLED, max_new_tokens=None))


def test_a_machine_with_no_card_reads_what_its_workers_sampled(folder, tmp_path, monkeypatch):
    def load(*_):
        return place(tiny_model("gpt2")[0], "cuda")

    with monkeypatch.context() as patch, gpus():
        patch.setattr("limen.extraction.models.loading._last_model", {})
        patch.setattr("limen.extraction.models.loading.StoredModel._load", load)
        patch.setattr("limen.extraction.models.loading.StoredModel._skeleton", lambda _: None)
        Extractor(folder, cache_dir=tmp_path).extract_only(SAMPLES[:1], SAMPLED)
    readers = (Extractor(folder, device=device, cache_dir=tmp_path) for device in ("auto", "cuda", "cpu"))
    assert [reader.count_cached(SAMPLES[:1], SAMPLED) for reader in readers] == [1, 1, 0]


@pytest.mark.parametrize(
    ("fault", "word"),
    [
        (lambda: torch.ones(2, device="cuda:0") + torch.ones(2, device="cuda:1"), "different devices"),
        (lambda: torch.ones(2, device="cuda") * torch.ones(2), "different devices"),
        (lambda: torch.ones(2, device="cuda").exponential_(generator=torch.Generator()), "different devices"),
        (lambda: torch.ones(2)[torch.zeros(1, device="cuda").long()], "indices"),
        (lambda: torch.ones(2, device="cuda").numpy(), "NumPy"),
        (lambda: torch.ones(2, device="mps").double(), "float64"),
    ],
)
def test_the_simulation_refuses_what_a_gpu_would(fault, word):
    with gpus(), pytest.raises((RuntimeError, TypeError), match=word):
        fault()

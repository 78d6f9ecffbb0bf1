"""Real checkpoints against the plain reference."""

import re

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

import limen
from limen.extraction import cache_summary
from tests.extraction import reference

pytestmark = pytest.mark.validate


def test_distilgpt2(tmp_path):
    name = "distilbert/distilgpt2"
    model, tokenizer = AutoModelForCausalLM.from_pretrained(name), AutoTokenizer.from_pretrained(name)
    prompts = ["The capital of France is", "The capital of Peru is", "One, two, three,"]
    generated = limen.extract(name, prompts, max_new_tokens=3).trajectories
    assert re.fullmatch("[0-9a-f]{40}", generated.model.revision)
    for index, prompt in enumerate(map(tokenizer.encode, prompts)):
        reference.assert_matches(generated, index, model, prompt, reference.greedy(model, prompt, 3, 50256))

    scored = limen.extract(name, [prompts[0] + " "], responses=["Paris"]).trajectories
    reference.assert_matches(scored, 0, model, tokenizer.encode(prompts[0]), tokenizer.encode(" Paris"))

    text = (
        "The river rose in the night, and by morning the lower fields and the old mill road were under water."
    )
    running = limen.extract(name, [""], responses=[text], cache_dir=tmp_path).trajectories
    reference.assert_matches(running, 0, model, [tokenizer.bos_token_id], tokenizer.encode(text))
    assert len(running.paths) * 7 * 768 * 4 > 25 * cache_summary(tmp_path)[0]["bytes"]


def test_flan_t5():
    name = "google/flan-t5-small"
    model = AutoModelForSeq2SeqLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(name)
    prompts = ["Translate English to German: Good morning", "Is the sky blue? Answer yes or no."]
    result = limen.extract(name, prompts, max_new_tokens=8).trajectories
    for index, prompt in enumerate(prompts):
        tokens = model.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=8)[0, 1:].tolist()
        reference.assert_matches(result, index, model, tokenizer.encode(prompt), tokens)
        assert result.texts[index] == tokenizer.decode(tokens, skip_special_tokens=True)

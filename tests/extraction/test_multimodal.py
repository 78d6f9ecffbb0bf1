"""Models that also see images are read as text models, and what cannot work is refused early."""

import pytest
import torch
import transformers
from packaging.version import Version
from transformers import CONFIG_MAPPING, AutoConfig, AutoModelForImageTextToText

import limen
from limen.errors import ModelError
from limen.extraction.models.identity import resolve_model
from tests.extraction import reference
from tests.tiny_models import ARCHITECTURES, sweep, tiny_tokenizer

_TEXT = {**ARCHITECTURES["qwen3"], "vocab_size": 300, "eos_token_id": 0, "bos_token_id": 1, "pad_token_id": 0}
_QWEN = {**_TEXT, "rope_parameters": {"rope_type": "default", "mrope_section": [2, 1, 1]}}
# As deep as the text model, so that its blocks could be taken for the others.
_VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2}
_QWEN_VISION = {"hidden_size": 16, "intermediate_size": 16, "depth": 4, "num_heads": 2, "out_hidden_size": 32}
WRAPPERS = {
    "mistral3": ({**_TEXT, "model_type": "mistral"}, {**_VISION, "model_type": "pixtral", "head_dim": 8}),
    "qwen2_5_vl": (_QWEN, _QWEN_VISION),
    "qwen3_vl": (_QWEN, {**_QWEN_VISION, "deepstack_visual_indexes": [1]}),
    "gemma3": (_TEXT, _VISION),
}


@pytest.mark.parametrize("architecture", sweep(["gemma3", "qwen3_vl"], rest=WRAPPERS))
def test_a_saved_wrapper_gives_the_logits_and_states_of_its_text_model(architecture, tmp_path):
    text, vision = (dict(part) for part in WRAPPERS[architecture])
    config = AutoConfig.for_model(architecture, text_config=text, vision_config=vision)
    torch.manual_seed(0)
    model, tokenizer = AutoModelForImageTextToText.from_config(config).eval(), tiny_tokenizer()
    for weight in model.parameters():
        weight.data += 0.15 * torch.randn_like(weight)
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    prompts = ["One two", "One three", "Two ones"]
    result = limen.extract(tmp_path, prompts, max_new_tokens=3, location="normed").trajectories
    for index, prompt in enumerate(prompts):
        inputs = tokenizer(prompt, return_tensors="pt")
        expected = model.generate(**inputs, max_new_tokens=3, do_sample=False)
        rows, start = reference.rows_of(result, index), inputs.input_ids.shape[1]
        assert result.token_id[rows].tolist() == expected[0, start:].tolist()
        with torch.no_grad():
            trunk = model.model.language_model(expected[:, :-1], output_hidden_states=True)
        states = torch.stack([*trunk.hidden_states[:-1], trunk.last_hidden_state], dim=2)
        reference.assert_same_geometry(result.paths[rows], states[0, start - 1 :].numpy())


@pytest.mark.parametrize(
    "model_type", ["gemma3n_text", "clip", "blip-2", "musicgen_decoder", "hrm_text", "mllama"]
)
def test_what_cannot_work_is_refused_before_weights_load(model_type, tmp_path, loads):
    if model_type not in CONFIG_MAPPING:
        pytest.skip("newer than this version of transformers")
    if model_type == "mllama" and Version(transformers.__version__) < Version("5.27"):
        pytest.skip("does not run without weights there, so it is refused only once they have loaded")
    AutoConfig.for_model(model_type).save_pretrained(tmp_path)
    tiny_tokenizer().save_pretrained(tmp_path)
    with pytest.raises(ModelError, match="is unsupported"):
        limen.extract(resolve_model(tmp_path).name, ["a"])
    assert loads() == 0

"""The prompt's boundary, special tokens, chat templates, the context limit and bad input."""

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

import limen
from limen.errors import ConfigError, DataError, ModelError
from limen.extraction.inputs.tokens import TextCodec
from tests.extraction import reference
from tests.tiny_models import END, START, tiny_model, tiny_tokenizer


def run(pair, prompt, response=None, **options):
    responses = None if response is None else [response]
    return limen.extract(pair[0], [prompt], responses=responses, tokenizer=pair[1], **options).trajectories


@pytest.mark.parametrize(
    ("prompt", "response", "pieces"),
    [
        ("It is ", "Paris", ["ĠParis"]),
        ("It is", " Paris", ["ĠParis"]),
        ("It is Pa", "ris!", ["ĠParis", "!"]),
        ("It is ", "7", ["Ġ", "7"]),
    ],
)
def test_a_straddling_token_and_a_trailing_space_go_to_the_response(gpt2, prompt, response, pieces):
    model, tokenizer = gpt2
    result = run(gpt2, prompt, response)
    reference.assert_matches(
        result, 0, model, tokenizer.encode("It is"), tokenizer.convert_tokens_to_ids(pieces)
    )
    assert result.texts == (response,)


@pytest.mark.parametrize("prompt", ["Hi", f"{START}Hi"])
def test_there_is_one_start_token_and_no_end_token(gpt2, prompt):
    model, tokenizer = gpt2[0], tiny_tokenizer(f"{START} $A {END}")
    bare = gpt2[1].encode
    reference.assert_matches(
        run((model, tokenizer), prompt, " you"), 0, model, [1, *bare("Hi")], bare(" you")
    )


def test_chat_uses_the_templates_own_ids():
    model, tokenizer = pair = tiny_model("llama")
    messages = [{"role": "user", "content": "Hi"}]
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
    assert prompt.count(tokenizer.bos_token_id) == 1
    response = tokenizer.encode(" Hello", add_special_tokens=False)
    reference.assert_matches(run(pair, "Hi", " Hello", chat=True), 0, model, prompt, response)
    generated = run(pair, "Hi", chat=True, max_new_tokens=3)
    reference.assert_matches(generated, 0, model, prompt, reference.greedy(model, prompt, 3, 0))
    assert run(pair, "Hi", " Hello").prompt_tokens[0] == 3  # a template applies only when asked for


def test_a_chat_template_gets_a_fixed_date_or_a_warning(gpt2, passes):
    gpt2[1].chat_template = "{{ date_string or strftime_now('%Y') }}{{ messages[0].content }}"
    run(gpt2, "Hi", "!", chat=True)
    assert gpt2[1].decode(passes[0][0]) == "26 Jul 2024Hi"
    gpt2[1].chat_template = "{{ strftime_now('%Y') }}{{ messages[0].content }}"
    with pytest.warns(limen.LimenWarning, match="today's date"):
        run(gpt2, "Hi", "!", chat=True)


def test_chat_needs_a_template(gpt2):
    gpt2[1].chat_template = None
    with pytest.raises(ModelError, match="no chat template"):
        run(gpt2, "Hi", chat=True)


def test_generated_text_keeps_its_leading_space(gpt2):
    backend = Tokenizer(models.WordLevel({"▁a": 0, "▁b": 1}, unk_token="▁a"))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend)
    assert tokenizer.decode([1]) == "b"
    assert TextCodec(tokenizer, gpt2[0].config, "tiny", False)._continuation((0,), [1]) == " b"


@pytest.mark.parametrize(
    ("architecture", "setting"),
    [("llama", "max_position_embeddings"), ("gpt2", "n_positions"), ("mpt", "max_seq_len")],
)
def test_input_beyond_the_context_is_refused(architecture, setting):
    pair = tiny_model(architecture, **{setting: 16})
    fits = "a" * (13 - len(pair[1].encode("")))
    assert run(pair, fits, "bcdf").lengths[0] == 4
    assert run(pair, fits, max_new_tokens=4).truncated_tokens[0] == 0
    with pytest.raises(ModelError, match=r"need 17 tokens.* is 16.*truncate"):
        run(pair, fits, "bcdfg")
    with pytest.raises(ModelError, match="need 17 tokens"):
        run(pair, fits, max_new_tokens=5)
    with pytest.raises(ModelError, match="max_new_tokens is 17"):
        run(pair, fits, max_new_tokens=17, truncate=True)


def test_a_declared_truncation_is_counted():
    model, _ = pair = tiny_model("llama", max_position_embeddings=12)
    bare = tiny_tokenizer().encode
    long_prompt = run(pair, "0123456789abc", "xyz", truncate=True)
    reference.assert_matches(long_prompt, 0, model, [1, *bare("456789abc")], bare("xyz"))
    assert long_prompt.truncated_tokens[0] == 4
    long_text = run(pair, "", "0123456789abcdf", truncate=True)
    reference.assert_matches(long_text, 0, model, [1], bare("0123456789ab"))
    assert (long_text.truncated_tokens[0], long_text.texts[0]) == (3, "0123456789ab")


def test_truncation_keeps_the_chat_templates_opening(passes):
    pair = tiny_model("llama", max_position_embeddings=24)
    run(pair, "0123456789", "!", chat=True, truncate=True)
    assert pair[1].decode(passes[0][0]) == f"{START}[user] 6789\n[assistant] "


def test_an_encoder_has_a_context_of_its_own():
    model, tokenizer = pair = tiny_model("t5")
    tokenizer.model_max_length = 8
    with pytest.raises(ModelError, match="need 11 tokens"):
        run(pair, "0123456789", "ab")
    result = run(pair, "0123456789", "abcdfg", truncate=True)
    reference.assert_matches(result, 0, model, tokenizer.encode("3456789"), tiny_tokenizer().encode("abcdfg"))
    assert not result.is_sink.any()


def test_a_long_input_is_refused_before_the_weights_load(folder, loads):
    with pytest.raises(ModelError, match="Prompt 1 and its response"):
        limen.extract(folder, ["short", "x" * 2000])
    assert loads() == 0


def test_a_tokenizer_of_another_model_is_refused():
    with pytest.raises(ModelError, match="knows only 50 tokens"):
        run(tiny_model("gpt2", vocab_size=50), "some words")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"prompts": "one string"}, DataError, "list of strings"),
        ({"prompts": ["a", float("nan")]}, DataError, "Prompt 1 is nan"),
        ({"prompts": ["\ud800"]}, DataError, "not valid Unicode"),
        ({"responses": ["a", "b"]}, DataError, "1 prompts and 2 responses"),
        ({"responses": [""]}, DataError, "Response 0 is empty"),
        ({"responses": [None]}, DataError, "None"),
        ({"max_new_tokens": 0}, ConfigError, "max_new_tokens must be .* at least 1, not 0"),
        ({"temperature": -1}, ConfigError, "temperature is -1"),
        ({"temperature": float("nan")}, ConfigError, "temperature is nan"),
        ({"top_p": 0}, ConfigError, "top_p is 0"),
        ({"top_k": 1.5}, ConfigError, "top_k must be a whole number"),
        ({"stop": [""]}, ConfigError, "stop is"),
        ({"batch_size": 0}, ConfigError, "batch_size must be .* not 0"),
        ({"dtype": "flaot32"}, ConfigError, "Did you mean 'float32'"),
        ({"location": "last"}, ConfigError, "residual, normed"),
        ({"device": "gpu"}, ConfigError, "device is 'gpu'"),
        ({"device": "cuda:99"}, ConfigError, "cannot find"),
        ({"device": "cpu", "device_map": "auto"}, ConfigError, "only one"),
    ],
)
def test_bad_arguments_are_named(folder, arguments, error, message):
    with pytest.raises(error, match=message):
        limen.extract(folder, **{"prompts": ["a"], **arguments})

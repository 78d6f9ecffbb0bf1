import pandas as pd
import pytest

import limen
from tests.tiny_models import tiny_model


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prompts": pd.DataFrame({"prompt": ["a"]})}, "DataFrame"),
        ({"responses": {"a": "b"}}, "dict"),
        ({"responses": {"b"}}, "set"),
        ({"max_tokens": 3}, "Did you mean 'max_new_tokens'"),
        ({"options": {"dtype": "float32"}}, "no option 'options'"),
        ({"progress": True}, "function"),
    ],
)
def test_arguments_that_would_be_misread_are_refused(model_folders, arguments, message):
    with pytest.raises(limen.LimenError, match=message):
        limen.extract(model_folders["gpt2"], **{"prompts": ["a"], **arguments})


def test_sampling_one_prompt_twice_warns(model_folders):
    with pytest.warns(limen.LimenWarning, match="another seed"):
        limen.extract(model_folders["gpt2"], ["ab", "ab"], temperature=1, max_new_tokens=2)


def test_an_ablation_is_never_answered_from_the_cache(tmp_path):
    model, tokenizer = tiny_model("gpt2")

    def length():
        run = limen.extract(model, ["abc"], responses=["d"], tokenizer=tokenizer, cache_dir=tmp_path)
        return run.to_frame().path_length[0]

    intact = length()
    ablation = model.transformer.h[1].mlp.register_forward_hook(lambda _, __, out: 0 * out)
    with ablation, pytest.warns(limen.LimenWarning, match="hooks"):
        assert length() != pytest.approx(intact)
    assert length() == intact

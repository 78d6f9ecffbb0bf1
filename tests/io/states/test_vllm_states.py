"""Files in vLLM's layout, made with transformers alone, against LIMEN's own extraction."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

import limen
from limen.cli import main
from limen.errors import ConfigError, DataError
from limen.study.config.compose import load_sweep
from limen.study.prereg.status import prepare
from tests.helpers import NO_SHUFFLES, ONE_METRIC, edit_study, statements, write_study
from tests.io.logs.batch_jobs import choice, request, result, write_lines
from tests.io.states.test_saved_states import FAMILY, pooled, without, write

pytestmark = pytest.mark.filterwarnings("ignore::limen.LimenWarning")
VLLM = {"name": "served", "states": "hs/{states_file}", "layout": "vllm", "revision": "0" * 40}
LOG = {"log": "out.jsonl", "requests": "in.jsonl", "join": "labels.csv", "label": "label"}


@pytest.fixture(scope="module")
def passes(model_folders):
    """For each prompt and response: the tokens, the states as each is read, and the log-probabilities."""
    model = AutoModelForCausalLM.from_pretrained(model_folders["llama"])
    tokenizer, last, found = AutoTokenizer.from_pretrained(model_folders["llama"]), [], []
    model.model.norm.register_forward_pre_hook(lambda _, given: last.append(given[0]))  # vLLM's is not normed
    for text in statements(30).text:
        prompt, response = text[: text.index(" ")], text[text.index(" ") :]
        ids, count = tokenizer(text).input_ids, len(tokenizer(prompt).input_ids)
        with torch.no_grad():
            output = model(torch.tensor([ids]), output_hidden_states=True)
        states = torch.stack([*output.hidden_states[:-1], last[-1]], dim=2)[0].numpy()
        rows = output.logits[0, count - 1 : -1].double().log_softmax(-1).numpy()
        found.append((prompt, response, ids, count, states, rows))
    return found


def serve(folder, passes, *, with_ids, rows=slice(-1), models=(VLLM,)):
    (folder / "hs").mkdir(parents=True)
    lines, asked = [], []
    for number, (prompt, response, ids, count, states, logprobs) in enumerate(passes):
        arrays = {"hidden_states": states[rows], "token_ids": np.array(ids)[rows]}
        save_file(arrays, folder / f"hs/cmpl-{number}.safetensors")
        keys = {"token_ids": ids[count:], "prompt_token_ids": ids[:count]} if with_ids else {}
        given = choice(response, logprobs, ids[count:], 2, "vllm", chat=False, **keys)
        path = {"hidden_states_path": f"/dev/shm/hs/cmpl-{number}.safetensors"}
        lines.append(result(str(number), given, usage={"prompt_tokens": count}, kv_transfer_params=path))
        asked.append(request(str(number), prompt, chat=False, logprobs=2, temperature=0))
    write_lines(folder / "in.jsonl", asked), write_lines(folder / "out.jsonl", lines[::-1])
    pd.DataFrame({"item": range(30), "label": np.arange(30) % 2}).to_csv(folder / "labels.csv", index=False)
    features = NO_SHUFFLES | {"summaries": ["mean", "first", "last"]}
    return write_study(folder, models, families=[LOG], features=features, hypotheses=[ONE_METRIC])


@pytest.mark.parametrize(("with_ids", "rows"), [(False, slice(-1)), (True, slice(-1)), (True, slice(None))])
def test_the_rows_are_those_that_limen_extracts(tmp_path, passes, model_folders, with_ids, rows):
    study = serve(tmp_path, passes, with_ids=with_ids, rows=rows, models=[VLLM, model_folders["llama"]])
    served, own = (each.set_index("item") for _, each in pooled(study).features.groupby("table"))
    assert served.filter(like="entropy").isna().all(axis=None)
    same = [name for name in own.select_dtypes(float) if "entropy" not in name]
    assert {"tortuosity_first", "tortuosity_last", "margin_first", "prompt_length"} <= set(same)
    pd.testing.assert_frame_equal(served[same], own[same], rtol=1e-3, atol=1e-5)
    assert served.input_token.equals(own.input_token)


@pytest.mark.parametrize(
    ("with_ids", "rows", "message"),
    [
        (False, slice(None), "rows, and the log's .* need"),
        (True, slice(-2), "rows, and the log's .* need"),
        (True, slice(1, None), "other tokens"),
    ],
)
def test_rows_that_are_off_by_one_are_refused(tmp_path, passes, with_ids, rows, message):
    with pytest.raises(DataError, match=message):
        pooled(serve(tmp_path, passes, with_ids=with_ids, rows=rows))


def test_files_need_the_responses_rows_and_a_log(tmp_path, passes):
    study, file = serve(tmp_path, passes, with_ids=False), tmp_path / "hs/cmpl-3.safetensors"
    save_file({name: each[: passes[3][3]] for name, each in load_file(file).items()}, file)
    with pytest.raises(DataError, match=r"cmpl-3.*include_output_tokens"):
        pooled(study)
    edit_study(study, families=[FAMILY], models=[VLLM | {"states": "hs/cmpl-{item}.safetensors"}])
    with pytest.raises(ConfigError, match="as its `log`"):
        pooled(study)


def test_the_logs_probabilities_are_frozen_with_the_files(tmp_path, passes):
    study, log = serve(tmp_path, passes, with_ids=False), tmp_path / "out.jsonl"
    before = prepare(load_sweep(study)).plan
    lines = list(map(json.loads, log.read_text().splitlines()))
    top = lines[0]["response"]["body"]["choices"][0]["logprobs"]["top_logprobs"][0]
    top[max(top, key=top.get)] += 0.01
    write_lines(log, lines)
    assert prepare(load_sweep(study)).plan != before and ".jsonl" not in json.dumps(before)


def as_top_k(saved):
    whole = torch.tensor(saved["logits"]).double().log_softmax(-1).numpy()
    own = whole[range(len(whole)), saved["token_ids"]]
    return without("logits")(saved) | {"top_logprobs": np.sort(whole)[:, -3:], "log_probability": own}


def test_top_k_files_give_the_same_baselines_but_no_entropy_and_no_grade(tmp_path, without_plots):
    model = {"name": "far", "states": "states/{id}.npz", "revision": "0" * 40}
    keys = {"count": 72, "bend": 0.6, "model": model, "hypotheses": [ONE_METRIC], "features": NO_SHUFFLES}
    whole, study = pooled(write(tmp_path / "a", **keys)), write(tmp_path / "b", as_top_k, **keys)
    pd.testing.assert_frame_equal(pooled(study).features, whole.features.drop(columns="entropy_mean"))
    run = limen.run_study(study)
    [found] = run.results["comparisons"]
    assert (found["verdict"], found["claim"]["grade"]) == ("useful", "descriptive")
    assert ["entropy" in each for each in found["claim"]["missing"]] == [True]
    assert "lack entropy" in found["claim"]["wording"]
    assert main(["verify", str(tmp_path / "b/out")]) == 0

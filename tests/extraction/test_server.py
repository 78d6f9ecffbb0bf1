"""Responses through a server, against built-in generation, and with each fault that a server can have."""

import itertools
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

import limen
from limen.errors import ConfigError, ModelError
from limen.extraction import Extractor
from limen.extraction.server import responses
from limen.records import Decoding, Request
from tests.extraction import reference
from tests.stand_in_server import Served, served_gpt2, stand_in
from tests.tiny_models import END, chain_model, save_tiny_model, sweep, tiny_model

pytest.importorskip("openai")
PROMPTS = ["Once upon", "A much longer prompt than that", "Once more", "Q:", "1 2 3 4 5", "zz"]
REQUESTS = list(map(Request, PROMPTS))
GREEDY, SAMPLED = Decoding(6), Decoding(6, 1.0)
DIALECTS = sweep(["ids", "transformers"], rest=["text", "openai"])


@pytest.fixture(autouse=True)
def short_probes(monkeypatch, request):
    if "refused" not in request.node.name and not request.node.get_closest_marker("validate"):
        monkeypatch.setattr(responses, "_PROBES", 1)
    monkeypatch.setattr(responses, "_PROBE_TOKENS", 4)


def through(server, model, decoding=GREEDY, requests=REQUESTS, scramble=None, **options):
    return Extractor(model, server=server.address, **options).run(requests, decoding, scramble=scramble)


def is_for(body, prompt):
    """Whether it is the request for a prompt's response, and no probe."""
    return body["prompt"] in (prompt, served_gpt2().tokenizer.encode(prompt)) and body["max_tokens"] == 6


@pytest.mark.parametrize("dialect", DIALECTS)
def test_greedy_responses_are_those_of_built_in_generation(folder, dialect):
    expected = Extractor(folder).run(REQUESTS, GREEDY)
    decoding = Decoding(6, stop=(next(each for each in "".join(expected.texts)[2:] if each.isascii()),))
    expected = Extractor(folder).run(REQUESTS, decoding)
    assert len(set(expected.hit_token_limit)) == 2
    with stand_in(dialect=dialect) as server:
        reference.assert_equivalent(through(server, folder, decoding), expected)


@pytest.mark.parametrize(
    "options", [{"readings": ["lens", "last_state"]}, {"state": "after"}, {"scramble": 0}]
)
def test_all_that_is_read_of_them_is_the_same(folder, options):
    own = {name: value for name, value in options.items() if name != "scramble"}
    expected = Extractor(folder, **own).run(REQUESTS, GREEDY, scramble=options.get("scramble"))
    with stand_in() as server:
        found = through(server, folder, **options)
    reference.assert_equivalent(found, expected)
    for name, values in expected.readings.items():
        np.testing.assert_allclose(found.readings[name], values, atol=1e-3)


def test_what_is_kept_of_their_states_is_the_same(folder):
    keep = {"points": [0, 2], "layers": [1], "means": True, "every": 2}
    expected = Extractor(folder, keep=keep, state="after").run(REQUESTS, GREEDY)
    with stand_in() as server:
        found = through(server, folder, keep=keep, state="after")
    assert len(expected.stretches) == 3
    for name, stretches in expected.stretches.items():
        np.testing.assert_allclose(found.stretches[name].values, stretches.values, atol=2e-3, err_msg=name)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_response_ends_by_limens_rules_and_is_not_generated_here(dialect, monkeypatch):
    """The stop string counts neither in reasoning nor before any text."""
    chains = [">", "a", "\n", "o", "k", "\n"], ["?", "\n"], [".", "x", "y", END]
    (model, tokenizer), served = chain_model(*chains), Served(*chain_model(*chains))
    requests, decoding = (
        list(map(Request, ["<think>", "So?", "So."])),
        Decoding(9, stop=("\n",), stop_after_text=True),
    )
    expected = Extractor(model, tokenizer=tokenizer).run(requests, decoding)
    assert expected.texts == ("a\nok\nok\no", "\nok", "xy")
    monkeypatch.setattr("limen.extraction.forward.engine._generate", None)
    with stand_in(served, dialect) as server:
        found = through(server, model, decoding, requests, tokenizer=tokenizer)
    assert (found.texts, found.token_id.tolist()) == (expected.texts, expected.token_id.tolist())
    assert found.hit_token_limit.tolist() == [True, False, False]


def test_samples_come_from_the_server_with_every_setting_stated(folder, gpt2):
    requests = [Request(prompt, seed=seed) for prompt in PROMPTS[:2] for seed in range(3)]
    with stand_in() as server:
        found = through(server, folder, Decoding(6, 0.9, top_p=0.95), requests)
        asked = [body for body in server.bodies if body["max_tokens"] == 6]
        written = [server.answer(body)["choices"][0]["token_ids"] for body in asked]
    settings = {"temperature": 0.9, "top_p": 0.95, "top_k": -1, "min_p": 0, "repetition_penalty": 1}
    assert (
        all(body.items() >= settings.items() for body in asked) and len({body["seed"] for body in asked}) == 6
    )
    for index, request in enumerate(requests):
        response = found.token_id[reference.rows_of(found, index)].tolist()
        written.remove(response)
        reference.assert_matches(found, index, gpt2[0], gpt2[1].encode(request.prompt), response)


@pytest.mark.validate
def test_a_response_with_no_limit_is_drawn_once(folder):
    with stand_in() as server:
        through(server, folder, Decoding(None, 1.0, stop=tuple("aeiou")), REQUESTS[:2])
    assert sum(body["max_tokens"] > 4 for body in server.bodies) == 2


@pytest.mark.parametrize("dialect", ["ids", "transformers"])
@pytest.mark.parametrize("decoding", sweep([SAMPLED], rest=[GREEDY]))
def test_another_model_is_refused_and_nothing_of_it_is_cached(folder, dialect, decoding, tmp_path):
    with (
        stand_in(served_gpt2(seed=1), dialect) as server,
        pytest.raises(ModelError, match="runs another model"),
    ):
        through(server, folder, decoding, cache_dir=tmp_path)
    assert not list(tmp_path.rglob("*.safetensors"))


@pytest.mark.validate
def test_half_precision_passes(folder):
    with stand_in(served_gpt2(dtype="bfloat16")) as server:
        found = through(server, folder, Decoding(40))
    assert 0 < (found.token_id != found.top1_token_id).mean() < 0.1


@pytest.mark.validate
def test_a_model_that_changes_among_the_samples_is_refused(folder, monkeypatch):
    monkeypatch.setattr(responses, "_SAMPLES_PER_PROBE", 1)
    with stand_in() as server, pytest.raises(ModelError, match="runs another model"):
        server.before = lambda body: (
            setattr(server, "served", served_gpt2(1)) if is_for(body, PROMPTS[0]) else None
        )
        through(server, folder, SAMPLED, batch_size=1)


def test_a_server_that_will_not_sample_is_refused(folder):
    with stand_in() as server, pytest.raises(ModelError, match="ignores the sampling settings"):
        server.before = lambda body: body.update(temperature=0)
        through(server, folder, Decoding(20, 1.0))


def test_passing_faults_are_retried(folder):
    faults = iter([None, 429, 500, "drop", None, "cut", 503, b'{"choices": [{"te'])
    with stand_in() as server:
        server.before = lambda body: next(faults, None) if body["max_tokens"] == 6 else None
        reference.assert_equivalent(through(server, folder), Extractor(folder).run(REQUESTS, GREEDY))
    assert next(faults, "all met") == "all met"


@pytest.mark.parametrize("claimed", sweep(["stop"], rest=["length"]))
def test_a_response_that_the_server_cut_short_is_carried_on(folder, claimed):
    with stand_in() as server:
        server.before = lambda body: body.update(max_tokens=min(body["max_tokens"], 4))
        server.after = lambda body, answer: answer["choices"][0].update(finish_reason=claimed)
        reference.assert_equivalent(through(server, folder), Extractor(folder).run(REQUESTS, GREEDY))


def choice(**fields):
    return lambda answer: answer["choices"][0].update(fields)


FAULTS = [
    ("ids", choice(finish_reason="content_filter"), "broke off .* content_filter"),
    ("ids", choice(finish_reason=None), "broke off"),
    ("ids", choice(token_ids=[5, 0]), "only part"),
    ("ids", choice(token_ids=[9999] * 6), "tokens that the model lacks"),
    ("ids", lambda answer: answer.update(usage=None) or choice(token_ids=[])(answer), "wrote nothing"),
    ("ids", lambda answer: answer["usage"].update(prompt_tokens=1), "cuts prompts"),
    ("ids", lambda answer: answer.update(choices=[]), "other than one completion"),
    ("ids", lambda answer: b"<html>", "other than one completion"),
    ("ids", lambda answer: 500, "answered 500"),
    ("ids", lambda answer: 307, "answered 307"),
    ("text", choice(text="a", finish_reason="stop"), "only part"),
]


@pytest.mark.parametrize("case", sweep([0, 2, 10], rest=range(len(FAULTS))))
def test_a_lasting_fault_is_an_error_and_the_run_resumes(folder, case, tmp_path):
    dialect, fault, cause = FAULTS[case]
    with stand_in(dialect=dialect) as server:
        server.after = lambda body, answer: fault(answer) if is_for(body, PROMPTS[-1]) else None
        with pytest.raises(ModelError, match=cause) as raised:
            through(server, folder, SAMPLED, cache_dir=tmp_path, batch_size=1)
        assert "127.0.0.1" not in str(raised.value)
    with stand_in(dialect=dialect) as server:  # at another address
        assert len(through(server, folder, SAMPLED, cache_dir=tmp_path)) == 6
    assert [is_for(body, PROMPTS[-1]) for body in server.bodies if body["max_tokens"] == 6] == [True]


def test_other_readings_describe_the_same_responses_and_need_no_server(folder, tmp_path):
    with stand_in() as server:
        seeds = itertools.count()
        server.before = lambda body: body.update(seed=next(seeds))
        first = through(server, folder, SAMPLED, cache_dir=tmp_path)
        server.bodies.clear()
        for options in (
            {"readings": ["attention"]},
            {"keep_states": True},
            {"state": "after", "scramble": 0},
        ):
            assert through(server, folder, SAMPLED, cache_dir=tmp_path, **options).texts == first.texts
        scored = [Request("a", "b")]
        through(server, folder, requests=scored, cache_dir=tmp_path)
        assert not server.bodies
    built_in = Extractor(folder, cache_dir=tmp_path)
    assert (built_in.count_cached(REQUESTS, SAMPLED), built_in.count_cached(scored)) == (0, 1)


@pytest.mark.parametrize("key", [None, "own-secret"])
def test_only_limens_own_key_is_sent_and_no_error_repeats_it(folder, key, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "unrelated")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "Authorization: unrelated\nX-Gateway: unrelated")
    monkeypatch.setenv("LIMEN_SERVER_KEY", key or "")
    with stand_in() as server, pytest.raises(ModelError, match="LIMEN_SERVER_KEY") as raised:
        server.before = lambda body: 401
        through(server, folder)
    assert {each["Authorization"] for each in server.headers} == {key and f"Bearer {key}"}
    assert "unrelated" not in "".join(map(str, server.headers)) and "secret" not in str(raised.value)


@pytest.mark.parametrize(
    "address",
    [
        "http://me:secret@127.0.0.1/v1",
        "http://127.0.0.1/v1?key=secret",
        "secret:8000",
        "http://[secret",
        8000,
    ],
)
def test_a_bad_address_is_refused_and_not_quoted(folder, address):
    with pytest.raises(ConfigError) as raised:
        Extractor(folder, server=address)
    assert "secret" not in str(raised.value)


def test_a_server_that_is_down_is_reported_before_the_weights_load(folder, loads, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: None)
    with socket.socket() as unlistening, pytest.raises(ModelError, match="cannot be reached"):
        unlistening.bind(("127.0.0.1", 0))
        limen.extract(folder, PROMPTS, server=f"http://127.0.0.1:{unlistening.getsockname()[1]}/v1")
    assert not loads()


def test_what_a_server_cannot_do_is_refused(folder):
    model, tokenizer = tiny_model("t5")
    with stand_in() as server, pytest.raises(ConfigError, match="causal"):
        through(server, model, tokenizer=tokenizer)


@pytest.mark.parametrize("dialect", sweep(["ids", "openai"], rest=["text"]))
def test_top_k_is_applied_or_the_server_is_turned_down(folder, dialect):
    decoding = Decoding(2, 1.0, top_k=5)
    with stand_in(dialect=dialect) as server:
        if dialect != "openai":
            assert len(through(server, folder, decoding)) == 6
        server.before = lambda body: body.update(top_k=0)
        with pytest.raises(ModelError, match="does not apply top_k"):
            through(server, folder, decoding)


@pytest.mark.parametrize("counts_them", sweep([False], rest=[True]))
@pytest.mark.parametrize("temperature", [0.0, 1.0])
def test_ids_without_the_end_token_or_the_stop_string_give_the_same_responses(temperature, counts_them):
    chains = ["?", "a", "\n", "o", END], [".", "x", "y", END], ["!", END]
    (model, tokenizer), served = chain_model(*chains), Served(*chain_model(*chains))
    requests, decoding = list(map(Request, ["So?", "So.", "So!"])), Decoding(6, temperature, stop=("\n",))

    def strip(body, answer):
        (choice,) = answer["choices"]
        if choice["finish_reason"] == "stop":
            choice.update(token_ids=choice["token_ids"][:-1], finish_reason="eos_token")
            answer["usage"]["completion_tokens"] -= not counts_them

    with stand_in(served) as server:
        server.after = strip
        found = through(server, model, decoding, requests, tokenizer=tokenizer)
    assert tokenizer.decode(found.token_id) == f"a\nxy{END}{END}" and not found.hit_token_limit.any()
    if temperature:  # a second draw where a sample had ended would favour long ones
        assert not any(body["prompt"] == tokenizer.encode("So.xy") for body in server.bodies)


@pytest.mark.parametrize("unknown", sweep([500], rest=["drop"]))
def test_a_server_that_fails_on_token_ids_gets_text(folder, unknown, monkeypatch):
    monkeypatch.setattr("limen.extraction.server.client._RETRIES", 0)
    with stand_in(dialect="text") as server:
        server.unknown = unknown
        reference.assert_equivalent(through(server, folder), Extractor(folder).run(REQUESTS, GREEDY))


def test_samples_whose_bytes_are_lost_are_counted_without_usage(folder, caplog):
    with stand_in(dialect="text") as server:
        server.after = lambda body, answer: answer.update(usage=None)
        found = through(server, folder, SAMPLED)
    assert "\ufffd" in "".join(found.texts) and "read as other tokens" in caplog.text


def test_no_proxy_stands_between_limen_and_a_server_on_this_machine(folder, monkeypatch):
    with stand_in() as server, stand_in() as proxy:
        for name in ("http_proxy", "HTTP_PROXY"):
            monkeypatch.setenv(name, proxy.address.removesuffix("/v1"))
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        through(server, folder)
    assert server.bodies and not proxy.headers


@pytest.mark.validate
def test_against_transformers_serve(tmp_path):
    """Its checkpoint's own settings would sample among two tokens, with a penalty."""
    from transformers import GenerationConfig

    folder, other = (save_tiny_model("llama", tmp_path / str(seed), seed) for seed in (0, 1))
    GenerationConfig(do_sample=True, top_k=2, repetition_penalty=3.0, eos_token_id=0).save_pretrained(folder)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", folder, "--device", "cpu"]
    options = {"server": f"http://127.0.0.1:{port}/v1", "max_new_tokens": 8}
    with subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port)]) as process:
        try:
            while process.poll() is None:
                with socket.socket() as knock:
                    if not knock.connect_ex(("127.0.0.1", port)):
                        break
                time.sleep(0.5)
            for task in ({"stop": list("aeiou")}, {"chat": True}):
                expected = limen.extract(folder, PROMPTS, max_new_tokens=8, **task).trajectories
                reference.assert_equivalent(
                    limen.extract(folder, PROMPTS, **options, **task).trajectories, expected
                )
            samples = [Request(PROMPTS[0], seed=seed) for seed in range(20)]
            drawn = Extractor(folder, server=options["server"]).run(samples, Decoding(2, 1.0))
            assert len({text[:1] for text in drawn.texts}) > 3
            with pytest.raises(ModelError, match="runs another model"):
                limen.extract(other, PROMPTS, temperature=1.0, **options)
        finally:
            process.terminate()

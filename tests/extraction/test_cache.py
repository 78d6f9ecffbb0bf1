"""What the cache is keyed on, and how it survives damage, interruption and company."""

import errno
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

import limen
from limen.errors import ConfigError, LimenWarning, ModelError, StorageError
from limen.extraction import Extractor, cache_summary, check_cache, prune_cache
from limen.extraction.cache import store
from limen.records import Decoding, Request
from tests.extraction import reference
from tests.tiny_models import save_tiny_model

REQUESTS = [Request("one"), Request("two"), Request("three", " four"), Request("", "running text")]
GREEDY, SAMPLED = Decoding(4), Decoding(4, temperature=1.0)


def files(cache_dir):
    return sorted(path for path in Path(cache_dir).rglob("*") if path.is_file())


@pytest.fixture
def filled(folder, tmp_path):
    extractor = Extractor(folder, cache_dir=tmp_path)
    return extractor, extractor.run(REQUESTS, GREEDY)


def test_a_cached_run_is_identical_and_runs_nothing(filled, passes):
    extractor, first = filled
    counts = []
    second = extractor.run(REQUESTS, GREEDY, progress=counts.append)
    assert (passes, sum(counts), second.devices) == ([], 4, ("cpu",))
    for name, value in vars(first).items():
        np.testing.assert_equal(getattr(second, name), value, err_msg=name)


def test_a_cached_run_imports_neither_torch_nor_transformers(folder, filled, tmp_path):
    script = (
        "import sys, limen, limen.extraction.models.estimates as e\n"
        "result = limen.extract(sys.argv[1], ['two'], max_new_tokens=4, cache_dir=sys.argv[2])\n"
        "assert e.parameter_count(result.trajectories.model) > 0\n"
        "assert not {'torch', 'transformers'} & set(sys.modules)\n"
        "print(result.to_frame().token_id.tolist())"
    )
    done = subprocess.run([sys.executable, "-c", script, folder, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == filled[1].token_id[reference.rows_of(filled[1], 1)].tolist()


def test_only_new_prompts_are_extracted(folder, filled, passes):
    requests = [Request("new", "ab"), *REQUESTS[::-1]]
    result = filled[0].run(requests, GREEDY)
    assert [tokens.numel() for tokens in passes] == [4]
    reference.assert_equivalent(result, Extractor(folder).run(requests, GREEDY))


def test_what_changes_no_result_is_not_in_the_key(folder, filled, tmp_path):
    moved = shutil.copytree(folder, tmp_path / "moved")
    (moved / "README.md").write_text("notes")
    options = {"batch_size": 1, "token_budget": 7, "device": "cuda", "truncate": True, "location": "normed"}
    extractor = Extractor(moved, cache_dir=tmp_path, trust_remote_code=True, **options)
    requests = [Request(request.prompt, request.response, fixed_prefix=2) for request in REQUESTS]
    assert extractor.count_cached(requests, Decoding(4, temperature=0, seed=9, top_k=3, top_p=0.5)) == 4
    assert extractor.count_cached(requests[2:], Decoding(99, temperature=2.0, stop=("x",))) == 2
    reference.assert_equivalent(
        extractor.run(REQUESTS, GREEDY), Extractor(folder, location="normed").run(REQUESTS, GREEDY)
    )


def test_what_changes_a_result_is_in_the_key(folder, tmp_path):
    def cached(model=folder, requests=REQUESTS[:2], decoding=SAMPLED, chat=False, **options):
        return Extractor(model, cache_dir=tmp_path, **options).count_cached(requests, decoding, chat=chat)

    Extractor(folder, cache_dir=tmp_path).extract_only(REQUESTS, SAMPLED)
    assert cached() == 2
    other = save_tiny_model("gpt2", tmp_path / "other", seed=1)
    assert cached(other) == cached(tokenizer=other) == cached(chat=True) == 0
    assert cached(dtype="bfloat16") == cached(keep_states=True) == 0
    assert cached(requests=[Request("one "), Request("three", " five"), Request("thr", "ee four")]) == 0
    changes = {"max_new_tokens": 5, "temperature": 0.9, "top_k": 5, "top_p": 0.9, "seed": 1, "stop": ("x",)}
    assert {*changes, "stop_after_text"} == set(vars(SAMPLED))  # test_endings.py has that one
    for name, value in changes.items():
        assert cached(decoding=Decoding(**{**vars(SAMPLED), name: value})) == 0, name


def test_a_truncated_entry_serves_only_a_run_that_declares_truncation(folder, tmp_path):
    long = [Request("x" * 1100, "y")]
    truncating = Extractor(folder, cache_dir=tmp_path, truncate=True)
    assert truncating.run(long).truncated_tokens[0] == 76
    assert truncating.count_cached(long) == 1
    with pytest.raises(ModelError, match="context"):
        Extractor(folder, cache_dir=tmp_path).run(long)


def test_another_format_version_is_a_miss_not_damage(filled, tmp_path, monkeypatch):
    with safe_open(files(tmp_path)[0], "numpy") as shard:
        assert json.loads(shard.metadata()["limen"])["format_version"] == store.FORMAT_VERSION
    monkeypatch.setattr(store, "FORMAT_VERSION", store.FORMAT_VERSION + 1)
    assert filled[0].count_cached(REQUESTS, GREEDY) == 0
    assert check_cache(tmp_path) == []


def flip(content, place):
    return content[:place] + bytes([content[place] ^ 1]) + content[place:][1:]


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:-10],
        lambda content: flip(content, 6),
        lambda content: flip(content, content.index(b"keys") + 20),
        lambda content: flip(content, len(content) - 300),
    ],
    ids=["emptied", "cut", "size", "key", "number"],
)
def test_damage_is_found_and_recomputed_with_a_warning(filled, tmp_path, damage):
    extractor, first = filled
    victim = files(tmp_path)[0]
    victim.write_bytes(damage(victim.read_bytes()))
    assert check_cache(tmp_path) == [victim]
    assert extractor.count_cached(REQUESTS, GREEDY) == 2
    assert check_cache(tmp_path) == [victim]
    with pytest.warns(LimenWarning, match="damaged"):
        reference.assert_equivalent(extractor.run(REQUESTS, GREEDY), first)
    assert (check_cache(tmp_path), extractor.count_cached(REQUESTS, GREEDY)) == ([], 4)


def test_an_interrupted_run_keeps_its_finished_batches(folder, tmp_path):
    requests, done = [Request(f"prompt {n}") for n in range(10)], []

    def interrupt(count):
        done.append(count)
        if len(done) == 3:
            raise KeyboardInterrupt

    extractor = Extractor(folder, cache_dir=tmp_path, batch_size=2)
    with pytest.raises(KeyboardInterrupt):
        extractor.run(requests, SAMPLED, progress=interrupt)
    assert extractor.count_cached(requests, SAMPLED) == 6
    undisturbed = Extractor(folder, batch_size=2).run(requests, SAMPLED)
    np.testing.assert_array_equal(extractor.run(requests, SAMPLED).paths, undisturbed.paths)


def test_a_full_disk_loses_only_the_shard_in_flight(folder, tmp_path, monkeypatch):
    requests, write = [Request(f"prompt {n}") for n in range(6)], Path.write_bytes

    def fill_up(path, content):
        if len(files(tmp_path)) < 2:
            return write(path, content)
        write(path, content[:100])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    extractor = Extractor(folder, cache_dir=tmp_path, batch_size=2)
    monkeypatch.setattr(store, "_SECONDS_PER_SHARD", 0)
    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.raises(StorageError, match="No space left"):
        extractor.run(requests, GREEDY)
    assert (extractor.count_cached(requests, GREEDY), len(files(tmp_path))) == (4, 2)


def test_two_runs_that_overlap_share_a_cache(folder, tmp_path):
    requests = [Request(f"prompt {n}") for n in range(6)]
    first, second = (Extractor(folder, cache_dir=tmp_path, batch_size=size) for size in (2, 3))
    results = []

    def run_the_other(_count):
        results.append(second.run(requests[::-1], GREEDY))

    outer = first.run(requests, GREEDY, progress=run_the_other)
    assert results[0].texts[::-1] == outer.texts
    reference.assert_equivalent(first.run(requests, GREEDY), outer)
    assert (cache_summary(tmp_path)[0]["entries"], check_cache(tmp_path)) == (6, [])


def test_a_cache_that_cannot_be_written_fails_before_the_model_loads(folder, tmp_path, loads):
    (tmp_path / "file").write_text("")
    with pytest.raises(StorageError, match="writable cache_dir"):
        limen.extract(folder, ["a"], cache_dir=tmp_path / "file")
    assert loads() == 0
    with pytest.raises(ConfigError, match="cache_dir"):
        Extractor(folder).extract_only(REQUESTS)


def test_summary_and_pruning(folder, filled, tmp_path, tmp_path_factory):
    own, size = files(tmp_path), sum(path.stat().st_size for path in files(tmp_path))
    identity = filled[0].identity
    assert cache_summary(tmp_path) == [
        {"model": str(folder), "revision": identity.revision, "entries": 4, "bytes": size}
    ]
    other = save_tiny_model("llama", tmp_path_factory.mktemp("other"))
    limen.extract(other, ["a"], cache_dir=tmp_path)
    (others,) = set(files(tmp_path)) - set(own)
    home = own[0].parent
    stale, fresh = (home / f".{own[0].name}.{digit * 32}.partial" for digit in "01")
    damaged = home / f"{'0' * 16}-{'0' * 32}.safetensors"
    foreign = [
        tmp_path / "notes.txt",
        home / "model.safetensors",
        home / ".x.partial",
        tmp_path / damaged.name,
    ]
    for path in (stale, fresh, damaged, *foreign):
        path.write_text("12345")
    for path in (stale, own[0], *foreign):
        os.utime(path, (time.time() - 3 * 86400,) * 2)

    assert prune_cache(tmp_path) == 10
    assert prune_cache(tmp_path, model=str(other), older_than_days=2) == 0
    assert prune_cache(tmp_path, older_than_days=2) > 0
    assert set(files(tmp_path)) == {own[1], others, fresh, *foreign}
    prune_cache(tmp_path, model=str(other))
    assert set(files(tmp_path)) == {own[1], fresh, *foreign}
    prune_cache(tmp_path, everything=True)
    assert set(files(tmp_path)) == set(foreign)
    assert (cache_summary(tmp_path / "absent"), prune_cache(tmp_path / "absent")) == ([], 0)

"""`limen cache prune` removes nothing that a filter excludes."""

import os
import time

import numpy as np
import pytest

from limen.extraction.cache import store
from limen.records import ModelIdentity


@pytest.fixture
def files(tmp_path):
    """By model, age and state."""
    made = {}
    for model in "ab":
        for age, days in (("old", 10), ("new", 0)):
            for state in ("sound", "damaged", "partial"):
                folder = tmp_path / store.ROOT / f"{len(made):032}"
                identity = ModelIdentity(model, "1", "1", "gpt2", 2, 4)
                store._write_shard(folder, identity, ["key"], {"values": np.zeros(4)})
                [path] = folder.iterdir()
                if state == "damaged":
                    path.write_bytes(path.read_bytes()[:-1])
                if state == "partial":
                    path = path.rename(folder / f".{path.name}.{'0' * 32}.partial")
                os.utime(path, (time.time() - days * 86400,) * 2)
                made[model, age, state] = path
    return made


@pytest.mark.parametrize("everything", [[], ["--all"]])
@pytest.mark.parametrize(
    ("filters", "is_removed"),
    [
        (["--older-than", 5], lambda model, age, state: age == "old"),
        (["--older-than", 30], lambda *_: False),
        (["--model", "a"], lambda model, age, state: model == "a" and state != "partial"),
        (["--model", "c"], lambda *_: False),
        (
            ["--model", "b", "--older-than", 5],
            lambda *file: file[:2] == ("b", "old") and file[2] != "partial",
        ),
    ],
)
def test_every_filter_holds_for_every_file(files, tmp_path, limen_cli, everything, filters, is_removed):
    assert limen_cli("cache", "prune", "--cache-dir", tmp_path, *everything, *filters).code == 0
    assert [key for key, path in files.items() if not path.exists()] == [k for k in files if is_removed(*k)]


def test_all_alone_empties_the_cache(files, tmp_path, limen_cli):
    assert limen_cli("cache", "prune", "--cache-dir", tmp_path, "--all").code == 0
    assert not any(path.exists() for path in files.values())

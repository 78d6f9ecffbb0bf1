"""The examples in docstrings, like the tests, touch neither the user's cache nor their exposure log."""

import pytest


@pytest.fixture(autouse=True)
def private_folders_for_examples(request, monkeypatch, tmp_path_factory):
    if isinstance(request.node, pytest.DoctestItem):
        monkeypatch.setenv("LIMEN_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))

"""Finding a family's data. The network is mocked throughout."""

import hashlib
import io
import sys
import urllib.error
from types import SimpleNamespace
from unittest.mock import MagicMock, Mock

import pytest

from limen.errors import LimenError
from limen.prompts import FamilySpec, load_family

DATA = b"q,a\nx,1\n"
QA = {"prompt": "{q}", "answer": "a"}
PINNED = {"url": "https://data.invalid/v1/qa.csv?raw=1", "sha256": hashlib.sha256(DATA).hexdigest()}


class Reply(io.BytesIO):
    length = None


@pytest.fixture(autouse=True)
def urlopen(monkeypatch, tmp_path):
    monkeypatch.setenv("LIMEN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("urllib.request.urlopen", mock := Mock(return_value=Reply(DATA)))
    return mock


@pytest.fixture
def put(tmp_path):
    def write(name, content):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)

    return write


@pytest.fixture
def find(tmp_path):
    return lambda **keys: load_family(
        FamilySpec(**QA, **keys), folder=tmp_path / "study", data_dir=tmp_path / "data"
    )


def test_the_studys_folder_comes_before_the_data_folder(put, find):
    put("data/qa.csv", DATA)
    assert find(path="qa.csv").items[0].prompt == "x"
    put("study/qa.csv", b"q,a\ny,1\n")
    assert find(path="qa.csv").items[0].prompt == "y"
    with pytest.raises(LimenError, match=r"Did you mean 'qa\.csv'"):
        find(path="qq.csv")


def test_a_local_file_can_be_pinned(put, find):
    put("study/qa.csv", DATA + b"y,2\n")
    with pytest.raises(LimenError, match="has sha256"):
        find(path="qa.csv", sha256=PINNED["sha256"])


def test_a_url_is_found_in_the_data_folder_by_content(put, find, urlopen):
    put("data/a/qa.csv", b"q,a\nother,1\n")
    put("data/b/c/qa.csv", DATA)
    family = find(**PINNED)
    assert (family.name, family.items[0].prompt) == ("qa", "x")
    assert PINNED.items() <= family.source.items()
    urlopen.assert_not_called()


def test_a_url_is_fetched_once(find, urlopen):
    assert find(**PINNED).items == find(**PINNED).items
    assert [call.args for call in urlopen.call_args_list] == [(PINNED["url"],)]


def test_a_download_with_another_digest_is_refused_and_not_kept(find, urlopen, tmp_path):
    urlopen.return_value = Reply(b"q,a\nchanged,1\n")
    with pytest.raises(LimenError, match="has sha256"):
        find(**PINNED)
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_an_endless_download_is_cut_off(find, monkeypatch):
    monkeypatch.setattr("limen.prompts.sources.MAX_FILE_BYTES", 4)
    with pytest.raises(LimenError, match="reads up to 4"):
        find(**PINNED)


def test_no_network_points_to_the_data_folder(find, urlopen):
    urlopen.side_effect = urllib.error.URLError("offline")
    with pytest.raises(LimenError, match=r"offline.*put qa\.csv in the data folder"):
        find(**PINNED)


def test_a_hub_data_set(find, monkeypatch):
    data = MagicMock(column_names=["q", "a"], to_list=lambda: [{"q": "x", "a": ["1", "one"]}])
    load_dataset = Mock(return_value=data)
    monkeypatch.setitem(sys.modules, "datasets", SimpleNamespace(load_dataset=load_dataset))
    family = find(dataset={"id": "org/qa", "split": "dev", "revision": "abc"})
    assert (family.name, family.items[0].answers) == ("qa", ("1", "one"))
    load_dataset.assert_called_once_with("org/qa", None, split="dev", revision="abc")


def test_a_hub_data_set_without_the_extra(find, monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(LimenError, match="pip install datasets"):
        find(dataset="org/qa")

"""Finding a family's data. The network is mocked throughout."""

import hashlib
import io
import sys
import urllib.error
from pathlib import Path
from unittest.mock import Mock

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
    monkeypatch.setattr("limen.prompts.reading.sources.MAX_FILE_BYTES", 4)
    with pytest.raises(LimenError, match="reads up to 4"):
        find(**PINNED)


def test_no_network_points_to_the_data_folder(find, urlopen):
    urlopen.side_effect = urllib.error.URLError("offline")
    with pytest.raises(LimenError, match=r"offline.*put qa\.csv in the data folder"):
        find(**PINNED)


def test_a_cut_download_says_so(find, urlopen):
    urlopen.return_value = Reply(DATA[:5])
    urlopen.return_value.length = len(DATA)
    with pytest.raises(LimenError, match="was cut off"):
        find(**PINNED)


@pytest.fixture
def hub(monkeypatch):
    """Serve a data set that the real library built."""
    datasets = pytest.importorskip("datasets")

    def serve(columns, **classes):
        data = datasets.Dataset.from_dict(columns)
        for name, names in classes.items():
            feature = datasets.ClassLabel(names=names)
            is_list = isinstance(columns[name][0], list)
            data = data.cast_column(name, datasets.Sequence(feature) if is_list else feature)
        monkeypatch.setattr(datasets, "load_dataset", mock := Mock(return_value=data))
        return mock

    return serve


def from_hub(field, **keys):
    family = load_family(FamilySpec(dataset="org/qa", prompt="{q}", **keys), folder=Path())
    return {item.prompt: getattr(item, field) for item in family.items}


def test_classes_are_read_by_name_and_minus_one_is_no_class(hub):
    hub({"q": ["x", "y", "z"], "a": [1, 0, -1], "t": [[0, 1], [1], [0]]}, a=["neg", "pos"], t=["p", "r"])
    for keys in ({"answer": "a"}, {"response": "q", "label": "a"}):
        with pytest.raises(LimenError, match=r"record 3: column 'a' is unlabelled"):
            from_hub("id", **keys)
    for unlabelled in ("", -1):
        assert from_hub("answers", answer="a", exclude={"a": unlabelled}) == {"x": ("pos",), "y": ("neg",)}
    for wanted in ("pos", 1):
        assert from_hub("columns", answer="a", columns="a", where={"a": wanted}) == {"x": {"a": "pos"}}
    assert from_hub("answers", answer="t") == {"x": ("p", "r"), "y": ("r",), "z": ("p",)}


@pytest.mark.parametrize(
    ("names", "keys", "labels"),
    [
        (["neg", "pos"], {}, [1, 0]),
        (["true", "false"], {}, [0, 1]),
        (["neg", "pos"], {"label_values": {"neg": 1, "pos": 0}}, [0, 1]),
        (["neg", "pos"], {"label_values": {0: 1, 1: 0}}, [0, 1]),
    ],
)
def test_a_class_as_a_label(hub, names, keys, labels):
    hub({"q": ["x", "y"], "a": [1, 0]}, a=names)
    assert from_hub("label", response="q", label="a", **keys) == dict(zip("xy", labels, strict=True))


@pytest.mark.parametrize(("names", "gold"), [(["A", "B"], 1), (["1", "2"], 1), (["blue", "red"], 0)])
def test_a_class_as_the_right_choice(hub, names, gold):
    hub({"q": ["x"], "c": [["red", "blue"]], "a": [1]}, a=names)
    assert from_hub("gold", choices="c", answer="a") == {"x": gold}


def test_a_hub_data_set(find, hub):
    load_dataset = hub({"q": ["x"], "a": [["1", "one"]]})
    family = find(dataset={"id": "org/qa", "split": "dev", "revision": "abc"})
    assert (family.name, family.items[0].answers) == ("qa", ("1", "one"))
    load_dataset.assert_called_once_with("org/qa", None, split="dev", revision="abc")


def test_a_hub_data_set_without_the_extra(find, monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(LimenError, match="pip install datasets"):
        find(dataset="org/qa")

import pytest

from limen import LimenError
from limen._util.plugins import load_target


def value_of(folder):
    return load_target({"_target_": "edited_metric.value"}, folder)()


def test_the_code_that_runs_is_the_code_on_disk(tmp_path):
    for name, constant in (("one", 1), ("two", 22)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "edited_metric.py").write_text("from edited_part import X\ndef value(): return X")
        (tmp_path / name / "edited_part.py").write_text(f"X = {constant}")
    assert [value_of(tmp_path / name) for name in ("one", "two", "one")] == [1, 22, 1]
    (tmp_path / "one/edited_part.py").write_text("X = 333")
    assert value_of(tmp_path / "one") == 333


def test_an_installed_namesake_is_never_run_in_its_place(tmp_path):
    (tmp_path / "statistics.py").write_text("def mean(path): return 0")
    with pytest.raises(LimenError, match="Rename"):
        load_target({"_target_": "statistics.mean"}, tmp_path)

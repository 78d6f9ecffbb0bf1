from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from limen._util.storage import jsonable
from limen.errors import LimenError
from limen.results.run import read_features, read_study_results
from limen.study.claims import conclusions
from limen.study.claims.cache import ComparisonCache
from limen.study.design.analysis import Analysis
from tests.helpers import QUICK

RUN = Path(__file__).parents[1] / "stored" / "0.1.0" / "run"


def test_side_by_side_equals_one_by_one_and_the_bar_fills(monkeypatch, capsys):
    results, features = read_study_results(RUN), read_features(RUN)
    first = Analysis.from_dict(results["analyses"][0])
    design = replace(first.design, metrics={"tortuosity": first.design.metrics["tortuosity"]})
    first = replace(first, design=design, shuffle_draws={}, options=first.options | QUICK)
    analyses = [replace(first, options=first.options | {"seed": seed}) for seed in range(2)]
    analyses.insert(1, replace(first, options=first.options | {"folds": 1}))

    def outcomes(cores):
        monkeypatch.setattr(conclusions, "cpu_count", lambda: cores)
        monkeypatch.setattr(conclusions, "ROWS_FOR_WORKERS", 0)
        found = conclusions.examine_all(features, analyses, results["cells"], ComparisonCache())
        return [str(each) if isinstance(each, LimenError) else each.to_dict() for each in found]

    serial = outcomes(1)
    assert outcomes(3) == serial
    assert "folds" in serial[1] and serial[0] != serial[2]
    assert f"{3 * conclusions.STEPS}/{3 * conclusions.STEPS}" in capsys.readouterr().err


def test_a_comparison_is_computed_again_only_if_something_in_it_changed(tmp_path, monkeypatch):
    results, features = read_study_results(RUN), read_features(RUN)
    first = Analysis.from_dict(results["analyses"][0])
    design = replace(first.design, metrics={"tortuosity": first.design.metrics["tortuosity"]})
    first, made, examine = replace(first, design=design, options=first.options | QUICK), [], Analysis.examine
    known = examine(first, first.rows(features))
    monkeypatch.setattr(Analysis, "examine", lambda *_: made.append(1) or known)

    def concluded(*analyses, table=features):
        cache, before = ComparisonCache(tmp_path), len(made)
        found = conclusions.conclude(table, analyses, results["cells"], cache)
        cache.flush()
        return len(made) - before, jsonable(found)

    computed, fresh = concluded(first)
    assert computed == 1 and concluded(first) == (0, fresh)
    # Another name is the same comparison, and a second one corrects it anew.
    computed, both = concluded(first, replace(first, hypothesis="again"))
    assert computed == 0
    assert both["comparisons"][0]["adjusted_p_value"] == min(2 * fresh["comparisons"][0]["p_value"], 1)
    assert concluded(first, table=features.assign(angle_mean=0.0))[0] == 0
    for column in (first.candidates[0], design.baselines[0], f"{first.candidates[0]}@layers0"):
        assert (
            concluded(first, table=features.assign(**{column: features[column] + (features.index == 0)}))[0]
            == 1
        )
    assert concluded(replace(first, options=first.options | {"seed": 5}))[0] == 1
    for end in (-9, 0):
        for entry in tmp_path.glob("*/*"):
            entry.write_bytes(entry.read_bytes()[:end])
        assert concluded(first) == (1, fresh)
    assert (
        conclusions.conclude(features, [first], results["cells"]) and len(made) == 8
    )  # as `verify` calls it


@pytest.mark.parametrize(("gigabytes", "at_once"), [(1, 1), (5, 2), (100, 9)])
def test_no_more_run_at_once_than_memory_holds(monkeypatch, gigabytes, at_once):
    monkeypatch.setattr(conclusions, "cpu_count", lambda: 16)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=gigabytes * 10**9))
    assert conclusions._workers([200_000] + [100] * 8) == at_once

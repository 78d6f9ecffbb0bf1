from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest

from limen.errors import LimenError
from limen.results.run import read_features, read_study_results
from limen.study.claims import conclusions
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
        found = conclusions.examine_all(features, analyses, results["cells"])
        return [str(each) if isinstance(each, LimenError) else each.to_dict() for each in found]

    serial = outcomes(1)
    assert outcomes(3) == serial
    assert "folds" in serial[1] and serial[0] != serial[2]
    assert f"{3 * conclusions.STEPS}/{3 * conclusions.STEPS}" in capsys.readouterr().err


@pytest.mark.parametrize(("gigabytes", "at_once"), [(1, 1), (5, 2), (100, 4)])
def test_no_more_run_at_once_than_memory_holds(monkeypatch, gigabytes, at_once):
    monkeypatch.setattr(conclusions, "cpu_count", lambda: 16)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=gigabytes * 10**9))
    assert conclusions._at_once(pd.DataFrame({"table": [0] * 200_000 + [1]}), 9) == at_once

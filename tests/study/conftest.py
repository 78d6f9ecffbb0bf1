from copy import deepcopy
from dataclasses import replace

import pytest

from limen._util.storage import digest
from limen.study.design.analysis import Analysis

_examined = {}


@pytest.fixture(scope="module", autouse=True)
def no_study_draws(without_plots):
    """Turns that fixture on for this folder."""


@pytest.fixture(scope="module")
def shared_evaluations():
    """The same analysis of the same rows is made once. Not for a test of whether results repeat."""
    examine = Analysis.examine

    def examine_once(analysis, rows, *arguments):
        unnamed = replace(analysis, hypothesis="", model="", table=0)
        key = digest([unnamed.to_dict(), rows.drop(columns="table").to_json(double_precision=15)])
        if key not in _examined:
            _examined[key] = examine(analysis, rows, *arguments)
        return deepcopy(_examined[key])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Analysis, "examine", examine_once)
        yield

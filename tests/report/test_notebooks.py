import ast
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.special import expit
from sklearn.metrics import log_loss

import limen
from limen.evaluation import Options, examine
from tests.helpers import QUICK, edit_results

ROOT = Path(__file__).parents[2]
ROLES = {"outcome": "y", "baselines": ["confidence"], "candidates": ["mine"], **QUICK}
pytestmark = pytest.mark.filterwarnings("ignore::limen.LimenWarning")


def table(rows=400):
    """With an index that is neither in order nor unique, and a tenth of the rows incomplete."""
    generator = np.random.default_rng(0)
    confidence, mine = generator.normal(size=(2, rows))
    y = (generator.random(rows) < expit(confidence + 1.5 * mine)).astype(float)
    confidence[::10] = np.nan
    return pd.DataFrame({"y": y, "confidence": confidence, "mine": mine}, generator.integers(50, size=rows))


@pytest.fixture(scope="module")
def result():
    return limen.compare(table(), **ROLES)


def test_predictions_belong_to_the_frames_rows_and_give_the_scores(result):
    rows = table().assign(**result.predictions)
    assert rows.full_prediction.isna().equals(rows.confidence.isna())
    rows = rows.dropna()
    assert rows.observed.equals(rows.y) and result.outcome_mean == pytest.approx(rows.y.mean())
    for side in ("baseline", "full"):
        assert log_loss(rows.y, rows[f"{side}_prediction"]) == pytest.approx(result.scores["log_loss"][side])
    assert rows.row_gain.mean() == pytest.approx(result.gain) and "predictions" not in result.to_dict()


def test_only_confirmation_rows_are_predicted_and_averaged_rows_share_theirs():
    items = table(200).dropna().reset_index(drop=True)
    items = items.assign(item=items.index, tested=items.index % 2 == 0, y=items.y + items.mine)
    tokens = items.loc[items.index.repeat(1 + items.index % 3)].sample(frac=1, random_state=0)
    tokens["confidence"] += np.random.default_rng(1).normal(0, 0.1, len(tokens))
    found = limen.compare(tokens, **ROLES, cluster="item", confirmation="tested")
    rows = tokens.assign(**found.predictions)
    assert rows.full_prediction.notna().equals(rows.tested)
    each = rows.dropna().drop_duplicates(["item", "full_prediction"])
    assert len(each) == 90 == found.n_rows
    assert ((each.y - each.full_prediction) ** 2).mean() == pytest.approx(
        found.scores["squared_error"]["full"]
    )
    with pytest.raises(limen.LimenError, match="no roc figure, which needs a binary"):
        found.plot("roc")


def test_a_result_shows_itself(result):
    gain = f"{result.population_gain:.1%}"
    assert repr(result).startswith(f"Comparison(useful, estimate {gain} [") and len(repr(result)) < 95
    assert all(
        "“mine” helps predict" in text and gain in text for text in (str(result), result._repr_html_())
    )
    [row] = result.to_frame().to_dict("records")
    assert (row["verdict"], row["population_high"]) == ("useful", result.population_interval[1])


def test_a_comparison_points_to_the_examination_that_shows_the_signal_alone(result):
    roles = {name: value for name, value in ROLES.items() if name not in QUICK}
    found = examine(table(), **roles, options=Options(**QUICK))
    assert "import examine" in result._repr_html_() and "Alone, its AUROC" not in result._repr_html_()
    assert "Alone, its AUROC" in found._repr_html_() and "import examine" not in found._repr_html_()
    assert repr(found).startswith("Examination(useful, estimate ")
    assert found.to_frame().alone_auroc[0] == found.steps[0]["full"]["auroc"]


def test_plots_hold_the_results_numbers(result):
    points = [line.get_xdata()[0] for line in result.plot().axes[0].lines if line.get_marker() == "o"]
    assert points == [result.population_gain]
    axes = Figure().add_subplot()
    assert result.plot("roc", ax=axes) is axes.figure
    assert list(axes.lines[-1].get_ydata()) == list(result.curves["roc"]["full"]["y"])
    with pytest.raises(limen.LimenError, match="roc"):
        result.plot("rocs")


def test_a_saved_table_keeps_its_views_but_not_its_rows(result, tmp_path, monkeypatch):
    monkeypatch.setattr("limen.report.figures.to_svg", lambda *_: "<svg/>")
    run = limen.write_report(result, tmp_path)
    np.testing.assert_array_equal(run.predictions.row_gain, result.predictions["row_gain"])
    pd.testing.assert_frame_equal(run.to_frame(), pd.read_csv(tmp_path / "table.csv"), check_dtype=False)
    opened = limen.read_run(str(tmp_path))
    assert opened == run and "useful" in repr(opened)
    with pytest.raises(limen.LimenError, match="not its rows"):
        _ = opened.predictions


def test_a_run_of_the_first_release_opens(tmp_path):
    folder = shutil.copytree(ROOT / "tests/stored/0.1.0/run", tmp_path / "run")
    run = limen.read_run(folder)
    assert "inconclusive, estimate -1.98%" in repr(run) and "earlier version" in run._repr_html_()
    assert run.plot(hypothesis="answer_correctness").axes and list(run.to_frame().n_rows) == [38]
    with pytest.raises(limen.LimenError, match="Did you mean 'answer_correctness'"):
        run.plot(hypothesis="answer_corectness")
    with pytest.raises(limen.LimenError, match="version 1 of the method"):
        _ = run.predictions
    edit_results(folder, lambda results: results["comparisons"][0].update(verdict="useful"), reseal=False)
    with pytest.raises(limen.LimenError, match="edited"):
        limen.read_run(folder)


@pytest.mark.validate
def test_the_example_notebook(tmp_path, monkeypatch):
    """Each cell runs, and its last value is shown as Jupyter would show it."""
    monkeypatch.chdir(tmp_path)
    names, shown = {}, []
    for cell in json.loads((ROOT / "examples/tour.ipynb").read_bytes())["cells"]:
        if cell["cell_type"] == "code":
            *statements, last = ast.parse("".join(cell["source"])).body
            exec(compile(ast.Module(statements, []), "cell", "exec"), names)
            value = eval(ast.unparse(last), names)
            shown.append((getattr(value, "_repr_png_", None) or value._repr_html_)())
    assert all(shown) and sum(isinstance(each, bytes) for each in shown) == 2
    assert names["scored"].row_gain.mean() == pytest.approx(names["result"].gain)
    assert len(names["run"].predictions) == names["run"].comparisons[0]["n_rows"]

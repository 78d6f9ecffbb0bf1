import numpy as np
import pytest
import scipy.linalg
from limen.evaluation.deficient import least_squares, row_space

from limen.evaluation import compare


@pytest.fixture
def repeating():
    """40 columns of rank 25."""
    rng = np.random.default_rng(0)
    return rng.standard_normal((90, 25)) @ rng.standard_normal((25, 40))


def test_least_squares_is_the_pseudo_inverse(repeating):
    target = np.arange(90.0)
    np.testing.assert_allclose(least_squares(repeating, target), np.linalg.pinv(repeating) @ target)
    assert least_squares(repeating[:, :0], target).shape == (0,)


def test_the_row_space_projects_as_the_pseudo_inverse_does(repeating):
    rows = row_space(repeating.T, 1e-4)
    assert len(rows) == 25
    np.testing.assert_allclose(rows.T @ rows, repeating @ np.linalg.pinv(repeating), atol=1e-12)


@pytest.mark.filterwarnings("ignore::limen.LimenWarning")
def test_templated_text_is_compared_where_divide_and_conquer_fails(make_frame, quick, monkeypatch):
    """Which matrix makes it fail depends on the processor, so here all do."""
    svd = scipy.linalg.svd

    def fail(*_, **__):
        raise np.linalg.LinAlgError("SVD did not converge")

    def only_the_slow_driver(matrix, lapack_driver="gesdd", **keywords):
        return (fail if lapack_driver == "gesdd" else svd)(matrix, lapack_driver=lapack_driver, **keywords)

    monkeypatch.setattr(scipy.linalg, "svd", only_the_slow_driver)
    for name in ("svd", "lstsq"):
        monkeypatch.setattr(np.linalg, name, fail)
    frame = make_frame(300, effect=1.5)
    frame["question"] = [f"Who wrote book{row % 9} of series{row % 3}?" for row in range(300)]
    assert compare(frame, **quick, text="question", leave_out="family").verdict == "useful"

import pytest

from limen.errors import ConfigError
from limen.evaluation import Options
from limen.study.config.compose import load_sweep
from limen.study.config.hydra_app import parse_overrides
from tests.helpers import write_study


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["seed=range(0,1000000000)"], "10,000 combinations"),
        (["seed=shuffle(range(1000000000))"], "10,000 combinations"),
        (["seed=sort(range(1000000000,0,-1))"], "10,000 combinations"),
        (["evaluation.alpha=range(0,1,1e-300)"], "10,000 combinations"),
        (["seed=range(101)", "evaluation.seed=range(100)"], "10,000 combinations"),
        (["seed=range(0,5,0)"], "no values"),
        (["seed=range(5,0)"], "no values"),
        (["evaluation.permutations=1000000000"], "limit is 10,000,000"),
        (["evaluation.repeats=1000000000"], "limit is 1,000"),
        (["features.layer_shuffles=1000000000"], "equal to 1000"),
    ],
)
def test_absurd_sizes_are_refused_before_any_work(tmp_path, overrides, message):
    with pytest.raises(ConfigError, match=message):
        load_sweep(write_study(tmp_path, "model"), overrides)


def test_the_limits_themselves_are_allowed():
    assert len(parse_overrides(["seed=range(100)", "evaluation.seed=range(0,200,2)"]).points) == 10_000
    assert Options(permutations=10_000_000, repeats=1000).repeats == 1000

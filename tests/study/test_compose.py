from pathlib import Path

import pytest

from limen import LimenError
from limen.study.config.compose import load_sweep
from limen.study.config.files import built_in_studies, group_options
from limen.study.config.schema import Study

BASE = "models: [gpt2]\nfamilies: [facts]\n"


@pytest.fixture
def load(tmp_path):
    def call(text=BASE, *overrides, **options):
        (tmp_path / "s.yaml").write_text(text)
        return load_sweep(tmp_path / "s.yaml", overrides, **options)

    return call


def test_command_line_beats_file_which_beats_group(load):
    text = BASE + "defaults: [{override /evaluation: quick}, _self_]\nevaluation: {alpha: 0.01, folds: 4}\n"
    evaluation = load(text, "evaluation.folds=7").settings.evaluation
    assert (evaluation.permutations, evaluation.alpha, evaluation.folds) == (1999, 0.01, 7)
    assert load(BASE + "decoding: nucleus", "decoding=greedy").settings.decoding.top_p is None


def test_a_group_on_the_command_line_beats_the_keys_it_sets(load):
    decoding = load(
        BASE + "decoding: {temperature: 0.3, max_new_tokens: 9}", "decoding=greedy"
    ).settings.decoding
    assert (decoding.temperature, decoding.max_new_tokens) == (0, 9)


def test_default_groups_state_the_schemas_defaults(load):
    study = load().settings
    for section in ("decoding", "features", "evaluation"):
        assert getattr(study, section) == Study.model_fields[section].default


@pytest.mark.parametrize("group", ["model", "family", "decoding", "features", "evaluation"])
def test_every_built_in_option_composes_to_something_of_its_own(load, group):
    options = group_options(group)
    assert (
        len({load(BASE, f"{group}={option}").settings.model_dump_json() for option in options})
        == len(options)
        > 2
    )


@pytest.mark.parametrize("name", built_in_studies())
def test_built_in_studies_validate(name):
    assert load_sweep(name).settings.name == name


def test_grid_keys_pool_and_analysis_choices_make_variants(load):
    sweep = load(
        BASE, "model=gpt2,org/other", "-m", "seed=range(3)", "family=facts,lookup", "evaluation.folds=3,4"
    )
    assert list(sweep.variants) == ["evaluation.folds=3", "evaluation.folds=4"]
    for study in sweep.variants.values():
        assert [model.id for model in study.models] == ["openai-community/gpt2", "org/other"]
        assert (study.seeds, [family.name for family in study.families]) == ((0, 1, 2), ["facts", "lookup"])


def test_a_sweep_declared_in_the_file(load):
    sweep = load(BASE + "hydra: {sweeper: {params: {features: 'default,coe'}}}", needs_flag=True)
    assert [study.features.sets for study in sweep.variants.values()] == [("trajectory",), ("coe",)]


@pytest.mark.parametrize("source", ["path: q.csv.gz", "dataset: org/q", "dataset: {id: org/q}"])
def test_an_unnamed_family_is_picked_by_the_name_it_is_given(load, source):
    text = f"model: gpt2\nfamilies: [facts, {{{source}, prompt: '{{a}}', answer: b}}]"
    assert [family.name for family in load(text, "family=q").settings.families] == ["q"]


def test_entries_can_be_picked_and_changed(load):
    text = "model: gpt2\nfamilies: [facts, {name: mine, builtin: lookup, limit: 7}]"
    assert [family.limit for family in load(text, "family=mine").settings.families] == [7]
    assert [family.limit for family in load(text, "family.limit=5").settings.families] == [5, 5]
    assert load(text, "families.1.limit=5").settings.families[1].limit == 5
    assert load(text, "model.revision=v1").settings.models[0].revision == "v1"


def test_the_users_group_file_beats_the_built_in_one(load, tmp_path):
    for file, text in {"decoding/sampled": "temperature: 0.123", "family/facts": "builtin: lookup"}.items():
        (tmp_path / "conf" / file).parent.mkdir(parents=True)
        (tmp_path / "conf" / f"{file}.yaml").write_text(text)
    study = load(BASE + "decoding: sampled").settings
    assert (study.decoding.temperature, study.families[0].builtin) == (0.123, "lookup")


@pytest.mark.parametrize("text", ["${oc.env:HOME}", "costs ${", r"a\${b} \\${c}", "${x} {y}, z"])
def test_text_is_never_interpolated(load, text):
    assert load(f"{BASE}question: '{text}'").settings.question == text
    assert load(BASE, f"question={text}").settings.question == text


def test_paths_resolve_from_where_they_were_written(load, tmp_path):
    study = load(BASE + "cache_dir: store", "output_dir=a, b (1)/é${x}").settings
    assert (study.cache_dir, study.output_dir) == (tmp_path / "store", Path.cwd() / "a, b (1)/é${x}")


@pytest.mark.parametrize(
    ("text", "overrides", "message"),
    [
        (BASE + "evalution: {}", [], "'evalution'. Did you mean 'evaluation'"),
        (BASE, ["evaluation.alpah=0.1"], "'evaluation.alpah'. Did you mean 'alpha'"),
        (BASE + "hypotheses: [{name: h, baseline: [x]}]", [], "Did you mean 'baselines'"),
        (BASE, ["family.limt=3"], "Did you mean 'limit'"),
        (BASE, ["family=fatcs"], "Did you mean 'facts'"),
        (BASE, ["decoding=sample"], "Did you mean 'sampled'"),
        (BASE, ["evaluation.alpha=2"], "evaluation.alpha: .*below 1, not 2"),
        (BASE, ["evaluation.folds=1"], "evaluation.folds: .*at least 2, not 1"),
        (BASE + "hypotheses: [{name: h, min_gain: 0}]", [], "hypotheses.0.min_gain: .*above 0"),
        (BASE + "hypotheses: [{name: h, transform: logs}]", [], r"Did you mean 'log'\?$"),
        (BASE, ["seed=0,1"], "Add -m"),
        (BASE, ["-m", "batch_size=1,2"], "cannot be swept"),
        (BASE, ["alpha"], "key=value"),
        (BASE, ["evaluation.alpha=[1"], "cannot parse"),
        (BASE, ["hydra/launcher=nowhere"], "nowhere"),
        (BASE + "confirmation:", [], "is empty"),
        (BASE + "features: [coe]", [], "takes a mapping"),
        (BASE + "hydra: {launcher: joblib}", [], "override hydra/launcher: joblib"),
        (BASE, ["evaluation=0.01"], "no evaluation option"),
        (BASE, ["families.3.limit=5"], "counted from 0"),
        (BASE, ["family=mine.csv"], "path: mine.csv"),
        (BASE, ["device=gpu"], "cuda"),
        (BASE + "seeds: [1, 1]", [], "twice"),
        (BASE + "models: [gpt2]", [], "line 3: 'models' is given twice"),
        ("families: [facts]", [], "'models' is missing"),
        ("models: [gpt2\nfamilies: 3", [], "line 2"),
        ("", [], "limen init"),
        ("a: &a [*a, *a]", [], "unfolds"),
        (BASE + "question: !!python/object/apply:os.getcwd []", [], "line 3"),
    ],
)
def test_mistakes_name_their_cause(load, text, overrides, message):
    with pytest.raises(LimenError, match=message):
        load(text, *overrides, needs_flag=True)


def test_a_study_written_for_a_cluster_runs_under_another_launcher(load):
    text = BASE + "defaults: [{override hydra/launcher: submitit_slurm}]\nhydra: {launcher: {partition: gpu}}"
    remote, local = load(text).launcher, load(text, "hydra/launcher=basic").launcher
    assert remote.is_remote and remote.settings(Path("jobs"))["partition"] == "gpu"
    assert not local.is_remote and local.settings(Path("jobs")) == {}


def test_only_a_familys_filters_are_kept_as_written(load):
    study = load("""
models: [gpt2]
families:
  - &first
    {path: a.csv, prompt: "{q}", where: &codes {code: [010, 1]}, grader: {_target_: m.g, where: *codes}}
  - {<<: *first, name: b}
features: {custom: [{_target_: m.f, exclude: {layers: [0, 1]}, deep: {label_values: {1: off}}}]}
""").settings
    assert [family.where for family in study.families] == [{"code": ("010", "1")}] * 2
    assert study.families[1].grader.where == {"code": [8, 1]}
    assert study.features.custom[0].model_extra == {
        "exclude": {"layers": [0, 1]},
        "deep": {"label_values": {1: False}},
    }

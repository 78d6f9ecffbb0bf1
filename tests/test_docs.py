"""The manual's commands and examples, run as written on a real model."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from docs.build import build_site, generated_pages
from tests.helpers import read_results

ROOT = Path(__file__).parents[1]
GUIDES = ROOT / "docs/guides"
PAGES = [
    path
    for each in ("*.md", "docs/**/*.md", "reports/**/README.md", "benchmarks/*.md")
    for path in ROOT.glob(each)
]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture
def follow(tmp_path, monkeypatch, limen_cli):
    """Types a page's commands. `limen` runs in this process, which saves importing torch for each."""
    monkeypatch.setenv("LIMEN", str(ROOT))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)

    def type_in(commands):
        script = "".join(commands).replace("\\\n", "")
        for part in filter(str.strip, re.split(r"^((?:limen|cd) .*)", script, flags=re.MULTILINE)):
            if part.startswith("cd "):
                monkeypatch.chdir(shlex.split(part)[1])
            elif part.startswith("limen "):
                outcome = limen_cli(*shlex.split(part)[1:])
                assert outcome.code == 0, outcome.err
            else:
                done = subprocess.run(["bash", "-ec", part], capture_output=True, text=True)
                assert done.returncode == 0, done.stderr

    return type_in


@pytest.mark.validate
def test_from_a_log_to_a_report(tmp_path, follow):
    """lm-eval is no dependency, so the log that the page's first command wrote is kept as a sample."""
    page = GUIDES / "log.md"
    log = shutil.copytree(ROOT / "tests/io/logs/samples/opposites", tmp_path / "my-log")
    follow(blocks(page, "sh")[1:])
    assert len((tmp_path / "from-log.yaml").read_text().splitlines()) <= 10
    totals = json.loads(next(log.glob("results_*")).read_bytes())["results"]["opposites"]
    results, names = read_results(tmp_path / "log-report"), {}
    exec(blocks(page, "python")[0], names)
    assert (
        results["cells"][0]["outcome_mean"] == names["log"].score.mean() == totals["exact_match,first-word"]
    )
    assert results["comparisons"][0]["claim"]["grade"] in (tmp_path / "log-report/report.html").read_text()


@pytest.mark.validate
def test_from_saved_states_to_a_report(tmp_path, follow):
    follow(blocks(GUIDES / "saved-states.md", "sh"))
    assert len((tmp_path / "from-states.yaml").read_text().splitlines()) <= 10
    saved, own = (pd.read_parquet(tmp_path / name / "features.parquet") for name in ("saved", "own"))
    saved, own = (rows.sort_values(["cluster", "log_probability_sum"]) for rows in (saved, own))
    numbers = list(saved.select_dtypes("float"))
    assert {"tortuosity_mean", "turning_angle_mean@layers0", "entropy_mean", "prompt_length"} < set(numbers)
    np.testing.assert_allclose(saved[numbers], own[numbers], rtol=1e-3, atol=1e-4)
    assert "saved elsewhere" in (tmp_path / "saved/report.html").read_text()


def test_a_table(follow, limen_cli):
    page, names = GUIDES / "table.md", {}
    one, plain, harder = blocks(page, "sh")
    follow([one, harder])
    before = json.loads(limen_cli(*plain.split()[1:], "--json").out)
    exec(blocks(page, "python")[0], names)
    after = pd.read_csv("by-model/table.csv")
    assert read_results(Path("small"))["comparisons"][0]["p_value"] == names["result"].p_value
    assert before["n_useful"] == before["n_groups"] == 3
    assert all(after.population_gain < [each["population_gain"] for each in before["comparisons"]])
    assert all(after.population_gain > 0)
    np.testing.assert_allclose(names["models"].to_frame().gain, after.gain)


@pytest.mark.validate
def test_probes(follow):
    page, names = GUIDES / "probes.md", {}
    follow(blocks(page, "sh"))
    exec(blocks(page, "python")[0], names)
    [found] = read_results(Path("probed"))["comparisons"]
    assert found["verdict"] == names["result"].verdict == "useful" and "text_alone" in found["baselines"]


@pytest.mark.validate
def test_early_prediction(follow):
    follow(blocks(GUIDES / "early-prediction.md", "sh"))
    found = read_results(Path("early"))["comparisons"]
    assert [each["read_at"] for each in found if each["verdict"] == "useful"] == ["end"]


@pytest.mark.validate
def test_several_responses(follow):
    page, names = GUIDES / "several-samples.md", {}
    follow(blocks(page, "sh"))
    exec(blocks(page, "python")[0], names)
    assert read_results(Path("within"))["comparisons"][0]["verdict"] == "useful"
    assert names["board"].to_frame().verdict.to_dict() == {"quality": "useful", "hardness": "negligible"}
    assert np.corrcoef(names["scores"], names["rows"].score_quality)[0, 1] > 0.8


@pytest.mark.validate
def test_the_tutorial(tmp_path, follow):
    follow(blocks(ROOT / "docs/tutorial.md", "sh"))
    explored, confirmed = (read_results(tmp_path / "my-study" / name) for name in ("explore", "confirm"))
    assert [each["registration"]["status"] for each in (explored, confirmed)] == [
        "exploratory",
        "confirmatory",
    ]
    assert confirmed["comparisons"][0]["candidates"] == ["late_share_mean"]


def test_the_example_of_extraction():
    [example] = blocks(ROOT / "docs/reference/extraction.md", "python")
    names = {}
    exec(example, names)
    assert names["result"].n_rows == 210 and 0 < names["rows"].correct.mean() < 1


@pytest.mark.validate
def test_the_starter_study_runs_as_it_is(tmp_path, limen_cli):
    assert limen_cli("init", tmp_path).code == 0
    assert limen_cli("run", tmp_path / "study.yaml", f"output_dir={tmp_path}/out").code == 0
    assert 0.55 < read_results(tmp_path / "out")["comparisons"][0]["scores"]["auroc"]["baseline"] < 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_generated_pages_follow_the_code():
    stale = [path.name for path, text in generated_pages().items() if path.read_text("utf-8") != text]
    assert not stale, "run `make docs`"


@pytest.mark.validate
def test_the_site_builds_and_its_search_finds_the_jobs(tmp_path):
    build_site(tmp_path)
    titles = " ".join(
        each["title"] for each in json.loads((tmp_path / "search/search_index.json").read_bytes())["docs"]
    )
    assert all(word in titles for word in ("best-of-n", "abstention", "vLLM", "limen.compare"))

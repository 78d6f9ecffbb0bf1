"""What the first screen says, on results whose truth is known or was set by hand."""

import copy
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from limen.evaluation import Options, examine
from limen.report import figures, plots, verdicts, wording
from limen.report.document import Figures, Fold, flattened, to_markdown, to_text
from limen.report.first_screen import terminal_summary
from limen.report.page import report_blocks
from limen.results.comparison import ComparisonRecord, NotEvaluated
from limen.results.migrate.results import upgraded
from limen.results.run import read_results, table_results

ROOT = Path(__file__).parents[2]
STORED = read_results(ROOT / "tests/stored/method-3/run")
EXPONENT = re.compile(r"\de[-+]\d")


@pytest.fixture(autouse=True)
def without_plots(monkeypatch):
    monkeypatch.setattr("limen.report.figures.to_svg", lambda *_: "<svg/>")


def judged(verdict, grade="descriptive", **keys):
    comparison = copy.deepcopy(STORED["comparisons"][0]) | {"verdict": verdict, **keys}
    comparison["claim"] |= {"grade": grade, "wording": f"The {grade} sentence.", "missing": ["Seeds differ."]}
    return comparison


def failed(**keys):
    return {
        "hypothesis": "answer_correctness",
        "variant": "",
        "role": "primary",
        "model": "m",
        "error": "x",
    } | keys


def study(*comparisons, missing=()):
    analyses = STORED["analyses"] * (len(comparisons) + len(missing))
    return STORED | {"comparisons": list(comparisons), "not_evaluated": list(missing), "analyses": analyses}


def records(comparisons):
    return list(map(ComparisonRecord.from_dict, comparisons))


def headline(comparisons, missing=()):
    return verdicts.headline(records(comparisons), list(map(NotEvaluated.from_dict, missing)))


def said(results):
    return " ".join(terminal_summary(results).split())


@pytest.mark.parametrize("runs", [1, 3])
def test_a_later_run_of_a_registered_plan_is_called_a_reanalysis(runs):
    results = study(judged("negligible")) | {"registration": STORED["registration"] | {"openings": runs}}
    assert ("Evidence A re-analysis: run 3 of this plan" in said(results)) == (runs == 3)
    assert ("re-analysis" in said(results)) == (runs == 3)


@pytest.mark.parametrize("gain", [0.004, 0.04])
def test_a_large_estimate_that_is_only_detectable_is_explained(gain):
    found = judged("detectable", population_gain=gain, population_interval=[0.002, 0.2], min_gain=0.01)
    text = said(study(found))
    assert ("held-out items show none" in text) == (gain > 0.01) != ("enough to matter" in text)


def test_the_first_screen_names_the_family_and_ends_its_steps_on_the_verdicts_gain():
    [comparison], text = STORED["comparisons"], said(STORED)
    gain = wording.percent(comparison["population_gain"])
    assert re.findall(r"after [\w ]+ (-?[\d.]+%)", text)[-1] == gain and f"The gain is {gain}" in text
    assert "lines and squares" in text and "earlier version" not in text


@pytest.mark.parametrize(("without", "is_named"), [(0.001, True), (0.3, False)])
def test_a_safeguard_is_named_with_its_column_only_where_it_decided(without, is_named):
    safeguard = {"name": "nuisance fit", "columns": ["my_column"], "p_value_without": without}
    found = judged("inconclusive", p_value=0.4, adjusted_p_value=0.4, safeguards=[safeguard])
    assert ("my_column" in said(study(found))) == is_named


def test_only_a_suspected_leak_reaches_the_first_screen_from_the_notes():
    notes = ["The column 'leakage' was constant.", "Too good to be true."]
    text = said(study(judged("useful", notes=notes, leak_warnings=notes[1:])))
    assert notes[1] in text and notes[0] not in text


def test_stronger_baselines_are_counted_in_the_headline_and_named_below():
    text = said(read_results(ROOT / "reports/published_signals_pythia"))
    assert "beyond the model's confidence, 5 stronger baselines and controls" in text
    assert "own columns" not in text and "the words of the text, correct_direct and" in text
    assert "after P(True)" in text and "after the words of the text" in text


def test_the_markdown_contents_link_to_each_section():
    page = to_markdown(report_blocks(study(judged("negligible"))))
    links = dict(re.findall(r"^- \[(.*)\]\(#(.*)\)$", page, re.MULTILINE))
    assert list(links) == re.findall(r"^## (.*)", page, re.MULTILINE) and len(links) > 2
    assert all(re.fullmatch(r"[a-z0-9_-]+", anchor) for anchor in links.values())


def test_a_signal_that_only_follows_length_is_shown_as_that():
    generator = np.random.default_rng(0)
    length, entropy, noise = generator.normal(size=(3, 900))
    correct = generator.random(900) < expit(3 * length + 1)
    frame = pd.DataFrame(
        {"length": length, "entropy": entropy, "mine": length + noise / 2, "correct": correct}
    )
    roles = {"outcome": "correct", "baselines": ["entropy"], "candidates": ["mine"], "controls": ["length"]}
    found = examine(frame, **roles, options=Options(permutations=199, repeats=1)).to_dict()
    text = said(table_results(found, "t"))

    alone, of_length = (
        float(re.search(each, text)[1])
        for each in (r"Alone, its AUROC is (\S+)\. ", r"\((\S+) from just length")
    )
    assert alone == pytest.approx(roc_auc_score(correct, frame.mine), abs=0.015)
    assert of_length == pytest.approx(roc_auc_score(correct, length), abs=0.015)
    assert f"Accuracy is {correct.mean():.0%}" in text and "explained by length" in text
    rows = dict(re.findall(r"(signal alone|after \w+) (-?[\d.]+)%", text))
    assert list(rows) == ["signal alone", "after length", "after entropy"]
    assert float(rows["signal alone"]) > 25 and abs(float(rows["after length"])) < 2


def test_a_secondary_hypothesis_never_makes_the_headline():
    lucky = judged("useful", "incremental on this model", role="secondary", hypothesis="other")
    assert "too little to matter" in headline([lucky, judged("negligible")])
    assert headline([lucky], [failed()]).startswith("The primary hypothesis could not be evaluated")
    text = said(study(lucky, judged("negligible")))
    assert "The descriptive sentence." in text and "incremental" not in text


def test_the_headline_says_no_more_than_the_grade():
    assert "helps predict" in headline([judged("useful", "incremental on this model")])
    text = said(study(judged("useful")))
    assert "seems to help" in text and "Seeds differ." in text
    assert "helps predict" not in text and "has a real gain" not in text


def test_the_headline_counts_every_planned_model():
    models = [judged("negligible", model="a"), judged("useful", "incremental on this model", model="b")]
    text = headline(models, [failed()])
    assert text.startswith("On 1 of 3 models, the set of seven trajectory metrics helps predict")
    assert text.endswith("On 1, it adds too little to matter. On 1, there is no result.")
    assert re.search(r" m( –)+ not evaluated", said(study(*models, missing=[failed()])))


def test_a_claim_of_a_later_primary_hypothesis_is_on_the_first_screen():
    later = judged("useful", "incremental on this model", hypothesis="later")
    assert "Of later The incremental on this model sentence." in said(study(judged("negligible"), later))


def test_a_run_without_any_result_says_why():
    page = to_markdown(report_blocks(study(missing=[failed(error="The disk was full.")])))
    assert all(text in page for text in ("lacks 1 of 1", "The disk was full.", "there is no verdict"))


@pytest.mark.parametrize(
    ("layers", "token_input", "mark"),
    [
        ("beaten", "beaten", "✓ met"),
        ("beaten", "not beaten", "✗ not beaten"),
        ("not applicable",) * 2 + ("– not applicable",),
    ],
)
def test_only_a_beaten_shuffle_gets_a_tick(layers, token_input, mark):
    comparison = judged("useful")
    assert comparison["claim"]["controls"][5]["met"]
    comparison["shuffles"]["layers"]["status"] = layers
    comparison["shuffles"]["token_input"]["status"] = token_input
    assert f"| 6. Shuffled layers and token order | {mark} |" in to_markdown(report_blocks(study(comparison)))


def test_models_share_figures_and_all_but_one_is_folded_away():
    def drawn(blocks):
        return [
            each.name for block in flattened(blocks) if isinstance(block, Figures) for each in block.figures
        ]

    one, three = (
        report_blocks(study(*(judged("negligible", model=name) for name in names))) for names in ("a", "abc")
    )
    assert drawn(one) == drawn(three) and len(drawn(one)) > 5
    assert drawn([block for block in three if not isinstance(block, Fold)]) == ["gains"]


@pytest.mark.parametrize(
    "folder", sorted(path.parent for path in ROOT.glob("reports/*/results.json")), ids=lambda path: path.name
)
def test_published_results_read_without_exponents_or_nats(folder):
    results = read_results(folder)
    text = to_text(report_blocks(upgraded(results)))
    assert not EXPONENT.search(text) and not re.search(r"\bnats\b", text)
    assert ("earlier version of the method" in " ".join(text.split())) == (
        results.get("method_version", 1) < 3
    )


def test_long_names_of_many_models_stay_inside_the_figure():
    models = [judged("negligible", model=f"org/{'A-Long-Name-' * 6}{size}B") for size in range(6)]
    plot = plots.stepping(records(models))
    figure = figures.drawn(plot.draw, plot.height)
    figure.draw_without_rendering()
    legend = figure.axes[0].get_legend()
    assert all(figure.bbox.contains(*corner) for corner in legend.get_window_extent().corners())
    assert [text.get_text()[-2:] for text in legend.get_texts()[:6]] == [f"{size}B" for size in range(6)]


def test_numbers_of_any_size_have_no_exponent():
    assert [wording.percent(each) for each in (3.89e-05, -1e-9, 0.0123, 0.5)] == [
        "0.00%",
        "0.00%",
        "1.23%",
        "50.0%",
    ]
    assert [wording.p_value(each) for each in (1e-7, 0.0504, 0.5)] == ["< 0.001", "0.050", "0.50"]
    assert [wording.gain(each) for each in (3.89e-05, 2.5e7)] == ["+0.000039", "+25000000.0000"]

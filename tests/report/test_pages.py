import base64
import csv
import json
import re
import shutil
from html.parser import HTMLParser
from xml.etree import ElementTree

import pandas as pd
import pytest
from markdown_it import MarkdownIt
from sklearn.metrics import log_loss

import limen
from limen.report.document import Bullets, Heading, TableBlock, Text, to_markdown
from tests.helpers import QUESTIONS, write_study

MARKUP = (
    '=1+1 <script>alert("x")</script> ![i](https://example.org/i.png) | *b* _c_ `d` $e^{$ {{ 7*7 }} & 50%'
)
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.sources, self.links, self.ids, self.texts = set(), [], [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        for name, found in (("src", self.sources), ("href", self.links), ("id", self.ids)):
            found += [value for key, value in attributes if key == name]

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(scope="module")
def run(tmp_path_factory, model_folders):
    prompt = MARKUP.replace("{", "{{").replace("}", "}}") + " {text}"
    families = [QUESTIONS | {"name": MARKUP, "prompt": prompt}, QUESTIONS]
    study = write_study(
        tmp_path_factory.mktemp("report"),
        [{"id": model_folders["gpt2"], "name": MARKUP.replace("/", "")}],
        count=60,
        question=MARKUP,
        families=families,
        hypotheses=[{"name": MARKUP, "statement": MARKUP}],
    )
    return limen.run_study(study, ["evaluation.alpha=0.02"])


def test_html_is_self_contained_and_shows_text_as_text(run):
    page = Page(run.report.read_text())
    assert not page.tags & {"script", "link", "iframe"} and MARKUP in page.texts
    examples = Page(run.examples.read_text())
    assert "script" not in examples.tags and any(text.startswith(MARKUP + " ") for text in examples.texts)
    assert len(page.links) >= 3 and page.links == [f"#{name}" for name in page.ids]
    assert len(page.sources) == 11 and all(source.startswith("data:image/svg+xml") for source in page.sources)
    for source in page.sources:
        svg = ElementTree.fromstring(base64.b64decode(source.partition(",")[2]))
        assert not [element for element in svg.iter() if element.tag.endswith("script")]


def test_a_notebooks_view_shows_text_as_text_and_styles_nothing_else(run):
    html = run._repr_html_()
    page = Page(html)
    assert not page.tags & {"script", "a", "body"} and any(MARKUP in text for text in page.texts)
    rules = re.findall(r"([^{}]+)\{[^{}]*\}", html[html.index(">") + 1 : html.index("</style>")])
    assert len(rules) > 20 and all(part.split()[0] == ".limen" for rule in rules for part in rule.split(","))
    assert run.plot()._repr_png_().startswith(b"\x89PNG")


def test_a_studys_predictions_give_its_gain_and_join_its_features(run):
    [result], rows = run.comparisons, limen.read_run(run.directory).predictions
    features = pd.read_parquet(run.directory / "features.parquet").loc[rows.index]
    assert len(rows) == result["n_rows"] and rows.observed.equals(features.correct.astype(float))
    assert list(rows.item) == list(features.item)
    before, after = (log_loss(rows.observed, rows[f"{side}_prediction"]) for side in ("baseline", "full"))
    assert before - after == pytest.approx(result["gain"])


def test_markdown_twin_says_the_same(run):
    html = Page(run.report.read_text())
    twin = Page(MARKDOWN.render((run.directory / "report.md").read_text()))
    assert not twin.tags & {"script", "em"} and MARKUP in twin.texts
    assert len(twin.links) == len(html.links) and all(link.startswith("#") for link in twin.links)
    assert len(twin.sources) == len(html.sources) and all(
        (run.directory / name).is_file() for name in twin.sources
    )
    [result] = run.comparisons
    for text in (
        result["claim"]["wording"],
        f"{result['scores']['auroc']['full']:.3f}",
        "universal invariant",
        "reasoning effort",
    ):
        assert text in "".join(html.texts) and text in "".join(twin.texts)


@pytest.mark.parametrize(
    "text", [MARKUP, "- item", "1. item", "# title", "> quote", "a_b_c __d__", "~~x~~", r"\*", "&amp;", "---"]
)
def test_markdown_escaping_round_trips(text):
    page = Page(
        MARKDOWN.render(
            to_markdown([Heading(2, text), Text(text), Bullets([text]), TableBlock(["h"], [[text]])])
        )
    )
    assert [each for each in page.texts if each.strip()] == [text, text, text, "h", text]


def test_exports_hold_the_results_and_nothing_that_runs(run):
    [result] = run.comparisons
    [row] = csv.DictReader((run.directory / "table.csv").read_text().splitlines())
    assert row["hypothesis"] == "'" + MARKUP
    assert (float(row["gain"]), float(row["gain_high"])) == (result["gain"], result["interval"][1])
    assert [float(row[f"relative_{end}"]) for end in ("low", "high")] == result["relative_interval"]
    assert float(row["population_high"]) == result["population_interval"][1]
    body = (run.directory / "table.tex").read_text().splitlines()[5]
    assert (
        len(re.findall(r"(?<!\\)&", body)) == 7 and r"50\%" in body and r"\$e\textasciicircum{}\{\$" in body
    )
    methods = (run.directory / "methods.txt").read_text()
    assert all(text in methods for text in ("α = 0.02", "199 draws", "3 folds", "greedily", "Exploratory"))


def test_the_report_comes_from_results_alone(run, tmp_path, limen_cli):
    shutil.copy(run.directory / "results.json", tmp_path)
    assert limen_cli("report", tmp_path).code == 0
    for name in ("report.html", "report.md", "figures/gains.svg"):
        assert (tmp_path / name).read_bytes() == (run.directory / name).read_bytes()


def test_examples_can_be_left_out_of_every_file(tmp_path, model_folders):
    study = write_study(tmp_path, model_folders["gpt2"], count=60, families=[QUESTIONS])
    run = limen.run_study(study, ["report.examples=0"])
    assert run.examples is None
    assert not re.search(r"fox|glass|river", json.dumps(run.results))

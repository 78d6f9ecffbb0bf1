"""Prompts, clusters, shots and sampling."""

from collections import Counter

import pandas as pd
import pytest

from limen.errors import DataError, LimenError, LimenWarning
from limen.prompts import FamilySpec, load_family

ROWS = [{"q": f"q{n}", "a": f"a{n}", "topic": f"t{n // 3}", "size": n} for n in range(60)]
QA = {"prompt": "Q: {q}\nA:", "answer": "a"}


def test_a_prompt_is_instruction_then_shots_then_item(load):
    family = load(ROWS[:2], **QA, shots=1, instruction="Answer.")
    [item] = family.items
    asked = int(item.answers[0][1])
    prefix = f"Answer.\n\nQ: q{1 - asked}\nA: a{1 - asked}\n\n"
    assert item.prompt == f"{prefix}Q: q{asked}\nA:"
    assert item.fixed_prefix == len(prefix)
    assert family.stop == ("\n",)


def test_items_do_not_depend_on_row_order_or_format(load, tmp_path):
    keys = {**QA, "shots": 3, "cluster": "topic", "columns": "size", "limit": 20}
    expected = load(ROWS, **keys)
    frame = pd.DataFrame(ROWS).sample(frac=1, random_state=0).rename(columns=str.upper)
    frame.to_csv(tmp_path / "d.csv", sep=";", encoding="utf-16")
    frame.to_excel(tmp_path / "d.xlsx", index=False)
    frame.to_parquet(tmp_path / "d.parquet")
    for name in ("d.csv", "d.xlsx", "d.parquet"):
        family = load_family(FamilySpec(path=name, **keys), folder=tmp_path)
        assert (family.items, family.source) == (expected.items, expected.source)


def test_shots_take_whole_clusters_away_and_every_row_is_counted(load):
    family = load(ROWS, **QA, shots=4, cluster="topic", limit=31, exclude={"topic": "t0"})
    [prefix] = {item.prompt[: item.fixed_prefix] for item in family.items}
    shown = {row["topic"] for row in ROWS if f"Q: {row['q']}\n" in prefix}
    assert len(shown) == 4 and not shown & {item.cluster for item in family.items}
    parts = ("rows_filtered_out", "rows_in_shot_clusters", "rows_sampled", "rows_not_sampled")
    assert [family.source[part] for part in parts] == [3, 12, 30, 15]
    assert family.source["rows_read"] == 60


def test_shots_show_each_answer_of_a_closed_task(load):
    rows = [{"q": f"q{n}", "a": "no" if n < 3 else "yes"} for n in range(40)]
    family = load(rows, **QA, shots=4)
    assert family.items[0].prompt.count("A: no") == 2
    assert family.closed and not load(ROWS, **QA).closed


def test_raising_the_limit_only_adds_whole_clusters(load):
    small, large = (load(ROWS, **QA, shots=2, cluster="topic", limit=limit).items for limit in (10, 40))
    assert len(small) == 9 and large[:9] == small
    assert set(Counter(item.cluster for item in large).values()) == {3}


@pytest.mark.parametrize("pilot", [9, 10, 40])
def test_skip_passes_over_exactly_what_that_limit_takes(load, pilot):
    def items(**keys):
        return load(ROWS, **QA, shots=2, cluster="topic", **keys).items

    assert items(limit=pilot) + items(skip=pilot) == items()
    assert items(skip=pilot, limit=7) == items(skip=pilot)[:6]
    with pytest.raises(DataError, match="leaves none"):
        items(skip=len(items()))


def test_per_cluster_spreads_a_limit(load):
    items = load(ROWS, **QA, cluster="topic", limit=10, per_cluster=1).items
    assert len({item.cluster for item in items}) == len(items) == 10


def test_paraphrases_share_a_cluster_whatever_the_template(load):
    templates = ["{q} is", "Tell me {q}:", "{q}?"]
    every = load(ROWS, prompt=templates, answer="a").items
    assert len({item.id for item in every}) == 180
    assert Counter(item.cluster for item in every) == {item.cluster: 3 for item in load(ROWS, **QA).items}
    one = load(ROWS, prompt=templates, answer="a", paraphrases=1).items
    assert len(one) == 60 and {item.template for item in one} == {0, 1, 2}


def test_carrying_a_control_changes_no_prompt(load):
    keys = {"prompt": ["{q} is", "{q}?"], "answer": "a", "paraphrases": 1, "shots": 3, "cluster": "topic"}
    plain, carrying = load(ROWS, **keys).items, load(ROWS, **keys, columns=["size", "topic"]).items
    assert [item.prompt for item in plain] == [item.prompt for item in carrying]
    assert all(item.columns == {"size": int(item.answers[0][1:]), "topic": item.cluster} for item in carrying)


def test_clusters_from_several_columns_or_a_pattern(load):
    assert load(ROWS[:1], **QA, cluster=["topic", "size"]).items[0].cluster == "t0 | 0"
    assert load(ROWS[7:8], **QA, cluster="q", cluster_pattern=r"q(\d+)").items[0].cluster == "7"


def test_filters_match_as_yaml_writes_values(load):
    text = "q,a,ok,n\nx,1,Yes,1.0\ny,2,no,1\nz,3,TRUE,2\nw,,yes,1\n"
    family = load(text, **QA, where={"ok": True, "n": [1, 3]}, exclude={"a": ""})
    assert [item.answers for item in family.items] == [("1",)]


def test_duplicates_are_counted_and_reported(load):
    with pytest.warns(LimenWarning, match="2 duplicate"):
        family = load(ROWS + ROWS[:2], **QA)
    assert len(family.items) == 60 and family.source["duplicates"] == 2


def test_data_is_never_a_template(load):
    text = "${oc.env:HOME} {a} {{q}} {0.__class__} \\1"
    [item] = load([{"q": text, "a": "007"}], prompt="{{{q}}}", answer="a").items
    assert (item.prompt, item.answers) == ("{" + text + "}", ("007",))


@pytest.mark.parametrize("field", ["q.__class__", "q[0]", "q!r", "q:>9"])
def test_a_field_is_only_a_column_name(load, field):
    with pytest.raises(LimenError, match="has no column"):
        load(ROWS, prompt="{" + field + "}", answer="a")


def test_text_that_looks_the_same_is_the_same_unless_kept_verbatim(load):
    rows = [{"q": "Sa\u0303o\u00a0Paulo", "a": "x"}]
    family = load(rows, prompt="{q}", answer="a")
    assert (family.items[0].prompt, family.source["cells_normalised"]) == ("São Paulo", 1)
    assert load(rows, prompt="{q}", answer="a", normalise_text=False).items[0].prompt == rows[0]["q"]


def test_templates_from_a_file_keep_those_that_end_in_the_answer(load, tmp_path):
    (tmp_path / "p.csv").write_text("pattern\n[X] is in [Y] .\n[Y] has [X].\n[X] is a [Y] town.\n")
    templates = {"path": "p.csv", "slots": {"[X]": "q", "[Y]": "a"}}
    with pytest.warns(LimenWarning, match="2 template"):
        family = load([{"q": "[Y]", "a": "France"}], templates=templates, answer="a")
    assert [item.prompt for item in family.items] == ["[Y] is in"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"prompt": "{a} or {q}?"}, "shows the answer"),
        ({"prompt": "Q: q"}, "names no column"),
        ({"prompt": "{topik}"}, "Did you mean 'topic'"),
        ({"shots": 60}, "would leave none"),
        ({"cluster": "topic", "limit": 2}, "3 items"),
        ({"where": {"topic": "x"}}, "leaves no row"),
        ({"cluster": "q", "cluster_pattern": "q[0-8]"}, "record 10: cluster_pattern"),
    ],
)
def test_mistakes_are_explained(load, keys, message):
    with pytest.raises(LimenError, match=message):
        load(ROWS, **QA | keys)


def test_a_blank_answer_names_its_line(load):
    with pytest.raises(LimenError, match=r"data\.csv, line 3: column 'a' is empty"):
        load("q,a\nx,1\ny,\nz,3\n", **QA)

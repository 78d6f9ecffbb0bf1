"""Families from files as pandas, R, Excel and public data sets save them."""

import datetime as dt
import gzip
import json
import warnings

import pandas as pd
import pytest
from openpyxl import Workbook

from limen.errors import LimenError, LimenWarning
from limen.prompts import FamilySpec, load_family
from limen.study.config.files import read_mapping

QA = {"prompt": "{q}", "answer": "a"}
pytestmark = pytest.mark.filterwarnings("error::limen.errors.LimenWarning")


def by_prompt(family, field="answers"):
    return {item.prompt: getattr(item, field) for item in family.items}


@pytest.mark.parametrize(
    "text",
    [
        "q,a,\nx,1,check\ny,2,hm\nz,3,ok\n",
        "q,,a,,\nx,k,1,k,k\ny,k,2,k,k\nz,k,3,k,k\n",
        "My file,,\nq,a,\nx,1,check\ny,2,hm\nz,3,ok\n",
        "Author,Kim,\nq,a,note\nx,1,check\ny,2,hm\nz,3,ok\n",
        ",,q,a\n0,0,x,1\n0,1,y,2\n1,0,z,3\n",
        *('"q","a"\n"r1","x",1\n"r2","y",2\n"r3","z",3\n'.replace(",", delimiter) for delimiter in ",;\t "),
    ],
)
def test_a_header_with_unnamed_columns_is_no_title(load, text):
    warnings.filterwarnings("ignore", ".*(row names|title row)")
    assert by_prompt(load(text, **QA)) == {"x": ("1",), "y": ("2",), "z": ("3",)}


def test_a_stray_comma_in_every_row_makes_no_row_names(load):
    with pytest.raises(LimenError, match="line 2 has 3 field"):
        load("q,a\nWell, why?,1\nSo, how?,2\n", **QA)


@pytest.mark.parametrize(
    ("cell", "answers"),
    [
        ("('a', 'b')", ("a", "b")),
        ("('a',)", ("a",)),
        ('c("a", "b")', ("a", "b")),
        ("c(1, 2)", ("1", "2")),
        ("[1969, '1969 AD']", ("1969", "1969 AD")),
        ("[np.str_('a'), np.int64(2)]", ("a", "2")),
        ("array(['a', 'b'], dtype=object)", ("a", "b")),
        ("['a', None]", ("a",)),
        ("[1969]", ("1969",)),
        ("[citation needed]", ("[citation needed]",)),
        ("(1,200)", ("(1,200)",)),
    ],
)
def test_lists_as_programs_print_them(load, cell, answers):
    assert load(pd.DataFrame({"q": ["x"], "a": [cell]}).to_csv(), **QA).items[0].answers == answers


def test_a_list_of_numbers_is_aliases_only_where_that_is_clear(load):
    text = 'q,a\nx,"[1, 2]"\n'
    with pytest.warns(LimenWarning, match="read as one answer"):
        assert by_prompt(load(text, **QA))["x"] == ("[1, 2]",)
    for family in (
        load(text + "y,['b']\n", **QA),
        load(text, **QA, grader="numeric"),
        load(text, **QA, list_separator=","),
    ):
        assert by_prompt(family)["x"] == ("1", "2")
    assert by_prompt(load("q,a\nx,[12]\n", **QA, grader="regex"))["x"] == ("[12]",)


def test_a_bare_na_is_warned_of_and_a_quoted_one_is_not(load):
    text = '"","q","a"\n"1","Namibia","NA"\n'
    assert by_prompt(load(text, **QA)) == {"Namibia": ("NA",)}
    with pytest.warns(LimenWarning, match=r"'a' has NA .* 1 row\(s\) \(first on line 3\)"):
        load(text + '"2","two",NA\n', **QA)


@pytest.fixture
def sheet(tmp_path):
    def load(value, number_format, **keys):
        book = Workbook()
        book.active.append(["q", "a"])
        book.active.append(["x", value])
        book.active["B2"].number_format = number_format
        book.save(tmp_path / "t.xlsx")
        return load_family(FamilySpec(path="t.xlsx", **QA | keys), folder=tmp_path).items[0]

    return load


MOON = dt.datetime(1969, 7, 20, 20, 7)


@pytest.mark.parametrize(
    ("value", "number_format", "answer"),
    [
        (0.5, "0%", "50%"),
        (0.1245, "0.0%", "12.5%"),
        (7, "000", "007"),
        (3.14159, "0.00", "3.14159"),
        (1200, "#,##0", "1200"),
        (MOON.date(), "YYYY-MM-DD HH:MM:SS", "1969-07-20"),
        ("20 July", "d mmmm", "20 July"),
    ],
)
def test_a_sheets_percentages_and_zeros_are_read_as_shown(sheet, value, number_format, answer):
    assert sheet(value, number_format).answers == (answer,)


@pytest.mark.parametrize(
    ("value", "number_format", "answer"),
    [
        (MOON, "d mmmm yyyy", "1969-07-20 20:07:00"),
        (dt.time(9, 30), "h:mm", "09:30:00"),
        (-1234.5, '"$"#,##0.00', "-1234.5"),
        (1.5, "# ?/?", "1.5"),
    ],
)
def test_another_number_format_is_warned_of_if_its_column_is_used(sheet, value, number_format, answer):
    with pytest.warns(LimenWarning, match="'a'.*number format.*row 2"):
        assert sheet(value, number_format).answers == (answer,)
    assert (
        sheet(value, number_format, prompt=(), answer=None, text="q", passages={"min_characters": 1}).response
        == "x"
    )


@pytest.mark.parametrize("verbatim", [True, False])
def test_replacing_text_keeps_what_the_sheet_shows(sheet, verbatim):
    keys = {"prompt": "{a} is", "answer": "q", "verbatim": verbatim}
    assert sheet(0.5, "0%", replace={"absent": ""}, **keys).prompt == "50% is"
    assert sheet(0.5, "0%", replace={"%": " percent"}, **keys).prompt == "50 percent is"
    with pytest.warns(LimenWarning, match="#DIV/0!"):
        sheet("#DIV/0!", "General", replace={"absent": ""}, **keys)


def test_numbers_come_from_what_the_sheet_stores(sheet):
    item = sheet(0.125, "0%", grader="numeric", columns="a", where={"a": "13%"})
    assert (item.answers, item.columns) == (("0.125",), {"a": 0.125})
    with pytest.warns(LimenWarning, match="#DIV/0!"):
        sheet("#DIV/0!", "General")


@pytest.mark.parametrize("file", ["t.json", "t.csv"])
def test_filters_look_into_lists(load, file):
    frame = pd.DataFrame({"q": list("xyz"), "a": [["1", "2"], [], ["3"]], "tags": [["m", "n"], ["m"], ["n"]]})
    text = frame.to_json(orient="records") if file == "t.json" else frame.to_csv()
    with pytest.raises(LimenError, match=r"exclude: \{a: ''\}"):
        load(text, file, **QA)
    assert set(by_prompt(load(text, file, **QA, exclude={"a": ""}))) == {"x", "z"}
    assert set(by_prompt(load(text, file, **QA, exclude={"a": ""}, where={"tags": "m"}))) == {"x"}


CODES = "q,a,code,mode,v,at\nx,1,010,on,1.10,9:30\ny,2,8,off,1.1,570\nz,3,10,no,2,0x1F\n"


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        ("where: {code: 010}", "x"),
        ("where: {v: [1.10, 2.0]}", "xz"),
        ("where: {mode: on}", "x"),
        ("exclude: {mode: off}", "xz"),
        ("exclude: {mode: no}", "xy"),
        ("where: {at: [9:30, 0x1F]}", "xz"),
    ],
)
def test_a_filter_means_the_text_in_the_study_file(load, tmp_path, written, kept):
    (tmp_path / "keys.yaml").write_text(written)
    assert set(by_prompt(load(CODES, **QA, **read_mapping(tmp_path / "keys.yaml")))) == set(kept)


def test_a_filter_that_matches_nothing_warns(load):
    with pytest.warns(LimenWarning, match="'of'.*'mode'.*no row"):
        assert len(load(CODES, **QA, exclude={"mode": "of"}).items) == 3
    with pytest.warns(LimenWarning, match="'2.00' .* it is read as '2'"):
        family = load(CODES, **QA, where={"v": "2.00"})
    assert set(by_prompt(family)) == {"z"} and family.respelt["where"] == {"v": ["2"]}


def question(q, labels, answer):
    return {"q": q, "c": [{"label": label, "text": f"t{label}"} for label in labels], "a": answer}


def test_choices_are_found_by_their_own_labels(load):
    rows = [question("x", "ABC", "A"), question("y", "123", "2"), question("z", "CBA", "A")]
    assert by_prompt(load(rows, **QA, choices="c.text"), "gold") == {"x": 0, "y": 1, "z": 2}


def test_letters_may_be_mixed_with_numbers(load):
    rows = [{"q": q, "c": list("rgb"), "a": a} for q, a in ("xB", "y2")]
    with pytest.raises(LimenError, match="index0 or as index1"):
        load(rows, **QA, choices="c")
    assert by_prompt(load(rows, **QA, choices="c", answer_format="index1"), "gold") == {"x": 1, "y": 1}
    rows.append({"q": "z", "c": list("rgb"), "a": "3"})
    assert by_prompt(load(rows, **QA, choices="c"), "gold") == {"x": 1, "y": 1, "z": 2}


@pytest.mark.parametrize("marks", [[0, 1, 0], [False, True, False], "[0 1 0]", "[0.0, 1.0, 0.0]", ["g"]])
def test_the_right_choice_may_be_marked(load, marks):
    assert load([{"q": "x", "c": list("rgb"), "a": marks}], **QA, choices="c").items[0].gold == 1


@pytest.mark.parametrize("marks", [[1, 1, 0], [0, 0, 0], [0, 1]])
def test_marks_must_single_out_one_choice(load, marks):
    with pytest.raises(LimenError, match=r"record 1: .* mark one of the 3"):
        load([{"q": "x", "c": list("rgb"), "a": marks}], **QA, choices="c")


@pytest.mark.parametrize("as_lines", [False, True])
def test_records_reach_through_lists_and_see_their_parents(load, as_lines):
    def part(name, *asked):
        return {"id": name, "context": f"c{name}", "qas": [{"id": q, "a": [{"text": q}]} for q in asked]}

    articles = [
        {"title": "T", "parts": [part("1", "x", "y"), part("2")]},
        {"title": "U", "parts": [part("3", "z")]},
    ]
    text = "\n".join(map(json.dumps, articles)) if as_lines else json.dumps({"v": 1, "data": articles})
    keys = {"prompt": "{title} {parts.id} {context} {id}", "answer": "a.text"}
    family = load(text, "t.json", records="parts.qas" if as_lines else "data.parts.qas", **keys)
    assert by_prompt(family) == {"T 1 c1 x": ("x",), "T 1 c1 y": ("y",), "U 3 c3 z": ("z",)}
    with pytest.raises(LimenError, match="Did you mean 'qas'"):
        load(text, "t.json", records="parts.qa" if as_lines else "data.parts.qa", **keys)


@pytest.mark.parametrize(
    ("name", "text", "keys"), [("d.csv", "q,a\nx,1\n", QA), ("d.txt", "A b, c. " * 9, {})]
)
def test_a_gzipped_file_gives_the_same_family(load, tmp_path, name, text, keys):
    plain = load(text, name, **keys)
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress(text.encode()))
    packed = load_family(FamilySpec(path=f"{name}.gz", **keys), folder=tmp_path)
    assert (packed.name, packed.items) == (plain.name, plain.items)


@pytest.mark.parametrize("file", ["t.jsonl", "t.parquet"])
@pytest.mark.parametrize(
    ("choices", "answer"),
    [
        ([{"U.S.": 0, "No": 1}, {"no": 0, "ice": 0, "tin": 1}], "c"),
        ([{"A": "U.S.", "C": "No"}, {"A": "no", "B": "ice", "C": "tin"}], "a"),
    ],
)
def test_choices_may_be_an_object(tmp_path, file, choices, answer):
    frame = pd.DataFrame({"q": ["x", "y"], "c": choices, "a": "C"})
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    family = load_family(FamilySpec(path=file, prompt="{q}", choices="c", answer=answer), folder=tmp_path)
    found = {item.prompt: (set(item.choices), item.choices[item.gold]) for item in family.items}
    assert found == {"x": ({" U.S.", " No"}, " No"), "y": ({" no", " ice", " tin"}, " tin")}


def test_marks_may_be_separated_as_the_choices_are(load):
    family = load("q,c,a\nx,u|v,0|1\ny,u|v,1 | 0\n", **QA, choices="c", list_separator="|")
    assert by_prompt(family, "gold") == {"x": 1, "y": 0}


def test_a_lone_record_may_hold_a_list_of_objects(load):
    record = {"q": "x", "a": [{"text": "u"}, {"text": "v"}]}
    assert by_prompt(load(record, prompt="{q}", answer="a.text")) == {"x": ("u", "v")}


def test_parquet_has_nested_records_too(tmp_path):
    pd.DataFrame([{"about": "C", "qas": [{"q": "x", "a": "u"}, {"q": "y", "a": "v"}]}]).to_parquet(
        tmp_path / "t"
    )
    spec = FamilySpec(path="t", records="qas", prompt="{about} {q}", answer="a")
    assert by_prompt(load_family(spec, folder=tmp_path)) == {"C x": ("u",), "C y": ("v",)}


def test_parquet_from_datasets_has_class_names_and_unlabelled_rows(tmp_path):
    datasets = pytest.importorskip("datasets")
    data = datasets.Dataset.from_dict({"q": ["x", "y", "z"], "a": [0, 1, -1]})
    data.cast_column("a", datasets.ClassLabel(names=["cold", "hot"])).to_parquet(tmp_path / "t.parquet")

    def answers(**keys):
        return by_prompt(load_family(FamilySpec(path="t.parquet", **QA | keys), folder=tmp_path))

    assert answers(exclude={"a": -1}) == {"x": ("0",), "y": ("1",)}
    assert answers(answer="a.name", exclude={"a": ""}) == {"x": ("cold",), "y": ("hot",)}
    with pytest.raises(LimenError, match=r"record 3.*unlabelled"):
        answers()


def test_a_column_of_choices_outranks_its_dotted_neighbours(load):
    family = load("q,c,c.1,c.2,a\nx,u|v,m,n,B\n", **QA, choices="c", list_separator="|")
    assert family.items[0].choices == (" u", " v")

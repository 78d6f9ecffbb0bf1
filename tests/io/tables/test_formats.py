"""One table, saved in many ways, must read the same."""

import bz2
import csv
import gzip
import io
import json
import lzma
import math
import pickle
import re
import zipfile

import pandas as pd
import pytest
from openpyxl import Workbook

from limen.errors import LimenError
from limen.io.tables import files, read_table
from limen.io.tables.values import as_shown

RECORDS = [
    {"id": "007", "text": "Café, “open”", "score": 0.5, "correct": True},
    {"id": "NA", "text": 'say "hi"; twice', "score": -1.25, "correct": False},
    {"id": "null", "text": "São Paulo\nis large", "score": 1234.0, "correct": True},
]


def delimited(delimiter=",", decimal=".", **options):
    out = io.StringIO()
    writer = csv.writer(out, delimiter=delimiter, lineterminator="\n", **options)
    writer.writerow(RECORDS[0])
    for record in RECORDS:
        writer.writerow((record | {"score": str(record["score"]).replace(".", decimal)}).values())
    return out.getvalue()


def save(tmp_path, content, name="table.csv"):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def workbook(tmp_path, **sheets):
    book = Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(tmp_path / "book.xlsx")
    return tmp_path / "book.xlsx"


def assert_is_the_table(table):
    assert table.texts("id") == ["007", "NA", "null"]
    assert table.texts("text") == [record["text"] for record in RECORDS]
    assert table.numbers("score") == [0.5, -1.25, 1234.0]
    assert table.labels("correct") == [1, 0, 1]


CSV = delimited()
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)
GRID = [list(RECORDS[0]), *(list(record.values()) for record in RECORDS)]
SAVED = {
    "plain.csv": CSV,
    "bom.csv": CSV.encode("utf-8-sig"),
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "cr.csv": CSV.replace("\n", "\r"),
    "utf16.csv": CSV.encode("utf-16"),
    "utf16-no-bom.csv": CSV.encode("utf-16-le"),
    "utf32-no-bom.csv": CSV.encode("utf-32-le"),
    "windows.csv": CSV.encode("cp1252"),
    "quoted.csv": delimited(quoting=csv.QUOTE_ALL),
    "european.csv": delimited(";", ","),
    "hint.csv": "sep=;\n" + delimited(";"),
    "pipes.csv": delimited("|"),
    "tabs.tsv": delimited("\t"),
    "excel-unicode.txt": delimited("\t").encode("utf-16"),
    "titles.csv": "My scores,,,\nExported:,Monday\n\n" + CSV + ",,,\n\n",
    "comment.csv": "# a, b, c, d, e\n" + CSV,
    "header.csv": CSV.replace("id,text,score", " ID , Text,SCORE "),
    "total.csv": CSV + "Total,,1233.25,\n",
    "list.json": json.dumps(RECORDS, indent=1),
    "under-key.json": json.dumps({"version": 1, "result": {"rows": RECORDS}}),
    "columns.json": pd.DataFrame(RECORDS).to_json(),
    "split.json": pd.DataFrame(RECORDS).to_json(orient="split"),
    "lists.json": json.dumps(pd.DataFrame(RECORDS).to_dict("list")),
    "lines.jsonl": LINES,
    "lines.json": LINES,
    "lines.jsonl.gz": gzip.compress(LINES.encode()),
    "windows.csv.gz": gzip.compress(CSV.encode("cp1252")),
    "lines.txt": ("\n" + LINES).encode("utf-16"),
    "mixed-keys.jsonl": LINES.replace('"score"', '"Score"', 1),
    "table.parquet": pd.DataFrame(RECORDS).to_parquet(),
    "parquet.dat": pd.DataFrame(RECORDS).to_parquet(),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_reads_the_same(tmp_path, name):
    assert_is_the_table(read_table(save(tmp_path, SAVED[name], name)))


def test_what_is_skipped_is_noted(tmp_path):
    lines = "Scores\n\na,b,c\nx,1,p\n\na,b,c\ny,2,q\nTotal,3,\n"
    table = read_table(save(tmp_path, lines))
    assert [row.number for row in table.rows] == [4, 7]
    causes = ["title.*line 1", "blank.*lines 2, 5", "header.*line 6", "total.*line 8"]
    assert all(re.search(cause, note) for cause, note in zip(causes, table.notes, strict=True))
    assert "cp1252" in read_table(save(tmp_path, SAVED["windows.csv"])).notes[0]


def test_damaged_utf8_shows_what_became_of_it_and_can_be_located(tmp_path):
    path = save(tmp_path, "q,a\ncafé,1\n".encode() + b"x\xff,2\n")
    assert repr(read_table(path).texts("q")[0]) in read_table(path).notes[0]
    with pytest.raises(LimenError, match="line 3: byte 0xff"):
        read_table(path, encoding="utf-8")


def test_a_last_row_that_only_says_total_is_data(tmp_path):
    assert len(read_table(save(tmp_path, "word,count\nsum,4\npart,9\ntotal,2\n"))) == 3


@pytest.mark.parametrize(
    ("text", "used"),
    [
        ("word,label\ncat,1\ndog,0\nfox,0\nsum,1\n", ["word", "label"]),
        ("word,n\ncat,2\ndog,4\nmean,3\n", ["word", "n"]),
        ("word,n,note\ncat,2,x\ndog,4,y\nsum,6,\n", ["word", "n"]),
    ],
)
def test_a_row_that_could_be_a_total_or_data_is_refused_until_it_is_moved(tmp_path, text, used):
    header, *rows = text.splitlines()
    with pytest.raises(LimenError, match=f"line {len(rows) + 1} .*total"):
        read_table(save(tmp_path, text), used=used)
    assert len(read_table(save(tmp_path, "\n".join([header, *rows[::-1]])), used=used)) == len(rows)


@pytest.mark.parametrize(
    ("text", "used", "rows"),
    [
        ("word,n,note\ncat,2,x\ndog,4,y\nsum,6,\n", ["note", "n"], 2),
        ("id,label\na,1\nb,0\nc,1\nTotal,2\n", ["label"], 3),
    ],
)
def test_a_total_that_cannot_be_data_is_left_out(tmp_path, text, used, rows):
    table = read_table(save(tmp_path, text), used=used)
    assert len(table) == rows and "total" in table.notes[0]


def test_a_value_that_equals_the_only_columns_name_is_data(tmp_path):
    assert read_table(save(tmp_path, "word\ncat\nword\n")).texts("word") == ["cat", "word"]


@pytest.mark.parametrize("cell", ["é", "½", "→", "Ã©", "长江", "<s> <b>"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_short_unicode_files_are_never_taken_for_a_code_page(tmp_path, cell, encoding):
    table = read_table(save(tmp_path, f"q,a\n{cell},{cell}\n".encode(encoding)))
    assert table.texts("a") == [cell]
    assert [encoding in note for note in table.notes] == [True] * (not encoding.startswith("utf-8"))


@pytest.mark.parametrize(
    ("encoding", "rows"),
    [
        ("cp1250", ["Jaké je hlavní město Česka?,Praha", "Která řeka teče Prahou?,Vltava"]),
        ("cp1251", ["Столица Франции?,Париж", "Столица России?,Москва"]),
        ("koi8-r", ["Столица Франции?,Париж", "Столица России?,Москва"]),
        ("cp1252", ["Où se trouve la préfecture ?,Besançon", "Größte Stadt?,Zürich"]),
        ("cp1253", ["Ποια είναι η πρωτεύουσα?,Αθήνα", "Ποιο νησί?,Κρήτη"]),
        ("cp1255", ["מהי בירת צרפת?,פריז", "מהי בירת איטליה?,רומא"]),
        ("shift_jis", ["日本の首都はどこですか,東京", "一番高い山は何ですか,富士山"]),
        ("gbk", ["中国的首都是哪里,北京", "最长的河流是什么,长江"]),
        ("euc-kr", ["한국의 수도는?,서울", "가장 높은 산은?,한라산"]),
    ],
)
def test_a_code_page_is_read_as_it_was_saved_and_named(tmp_path, encoding, rows):
    data = "\r\n".join(["question,answer", *rows]).encode(encoding)
    table = read_table(save(tmp_path, data))
    assert table.texts("answer") == [row.partition(",")[2] for row in rows]
    [note] = table.notes
    assert data.decode(re.match(r"Read as (\S+)\.", note)[1]) == data.decode(encoding)
    assert not read_table(save(tmp_path, data), encoding=encoding).notes


def test_a_letter_far_into_a_file_decides_its_encoding(tmp_path):
    text = "q,a\n" + "What is the capital of that country?,Some town\n" * 4500 + "Where?,the café\n"
    for encoding in ("utf-8", "cp1252"):
        assert read_table(save(tmp_path, text.encode(encoding))).texts("a")[-1] == "the café"


def test_sparse_rows_and_an_unnamed_index_do_not_move_the_header(tmp_path):
    table = read_table(save(tmp_path, ",a,b\n0,,\n1,x,y\n2,x,z\n"))
    assert table.texts("b") == ["", "y", "z"]


def test_files_without_a_header(tmp_path):
    path = save(tmp_path, CSV.partition("\n")[2])
    assert_is_the_table(read_table(path, header=list(RECORDS[0])))
    assert read_table(path, header=False).texts("column1") == ["007", "NA", "null"]
    with pytest.raises(LimenError, match=r"no column 'id'.*header"):
        read_table(path).texts("id")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("cat,\ndog,\nfox,1\nowl,\nelk,0\n", ["cat", "dog", "fox", "owl", "elk"]),
        ("Animals\ncat,\nfox,1\nowl,\n", ["cat", "fox", "owl"]),
        ("Animals,\nfox,1\nelk,0\n", ["fox", "elk"]),
    ],
)
def test_without_a_header_a_first_row_like_later_ones_is_no_title(tmp_path, text, words):
    assert read_table(save(tmp_path, text), header=["word", "note"]).texts("word") == words


def test_header_on_a_given_line(tmp_path):
    assert_is_the_table(read_table(save(tmp_path, "a,b,c,d\n" + CSV), header=2))


def test_unquoted_tsv_keeps_its_quotation_marks_and_rows(tmp_path):
    table = read_table(save(tmp_path, 'text\tn\n"Go\t1\nnow"\t2\n', "t.tsv"))
    assert table.texts("text") == ['"Go', 'now"']


@pytest.mark.parametrize("delimiter", ";\t|")
def test_prose_full_of_commas_and_line_breaks_does_not_hide_the_delimiter(tmp_path, delimiter):
    answer = "First, add 2, 3, and 4.\nThen, halve it, twice, or so.\nNow, at last, stop, done.\nEnd"
    text = f"q{delimiter}a\n" + f'Well, how, then, now?{delimiter}"{answer}"\n' * 3
    assert read_table(save(tmp_path, text)).texts("a") == [answer] * 3


def test_a_stray_nul_does_not_change_the_encoding(tmp_path):
    assert read_table(save(tmp_path, CSV.replace("twice", "twice\0"))).texts("text")[0] == "Café, “open”"


def test_text_full_of_control_characters_needs_its_encoding(tmp_path):
    path = save(tmp_path, "q,a\n\x1b[31m,\x1b[0m\n")
    with pytest.raises(LimenError, match="`encoding`"):
        read_table(path)
    assert read_table(path, encoding="utf-8").texts("q") == ["\x1b[31m"]


@pytest.mark.parametrize(("delimiter", "answer"), [(",", "a|b|c"), (",", "a;b;c"), (";", "a, b, c")])
def test_a_list_in_every_row_does_not_hide_the_delimiter(tmp_path, delimiter, answer):
    path = save(tmp_path, f"q{delimiter}a\n" + f"Why?{delimiter}{answer}\n" * 20)
    assert read_table(path).texts("a") == [answer] * 20


def test_a_title_does_not_decide_the_delimiter_and_a_wrong_one_names_the_option(tmp_path):
    path = save(tmp_path, "Scores, March\n\nx;y\n1,234;a\n0,5;b\n")
    assert read_table(path).numbers("x") == [1.234, 0.5]
    with pytest.raises(LimenError, match="`delimiter`"):
        read_table(path, delimiter=",").numbers("x")


def test_a_declared_encoding(tmp_path):
    path = save(tmp_path, "a,b\nМосква,1\n".encode("cp1251"))
    assert read_table(path, encoding="cp1251").texts("a") == ["Москва"]


def test_nested_values_become_dotted_columns_and_lists(tmp_path):
    record = {"q": {"stem": "Why?", "choices": [{"text": "a"}, {"text": "b"}]}, "n": None}
    table = read_table(save(tmp_path, json.dumps([record]), "t.json"))
    assert table.rows[0].cells == {"q.stem": "Why?", "q.choices.text": ("a", "b"), "n": ""}


def test_records_picks_among_keys(tmp_path):
    path = save(tmp_path, json.dumps({"train": RECORDS[:1], "test": RECORDS}), "t.json")
    with pytest.raises(LimenError, match="one of: train, test"):
        read_table(path)
    assert_is_the_table(read_table(path, records="test"))


def test_workbook_with_a_cover_sheet_and_a_title(tmp_path):
    path = workbook(tmp_path, About=[["Read me"]], Data=[["Scores"], [], *GRID])
    assert_is_the_table(table := read_table(path))
    assert "'Data'" in table.notes[0]


def test_workbook_with_two_tables_needs_a_sheet(tmp_path):
    path = workbook(tmp_path, Old=GRID[:3], New=GRID)
    with pytest.raises(LimenError, match="one of: Old, New"):
        read_table(path)
    assert_is_the_table(read_table(path, sheet="new"))
    assert_is_the_table(read_table(path, sheet=2))


def test_a_formula_with_no_result_is_not_a_blank(tmp_path):
    with pytest.raises(LimenError, match="cell B2: a formula"):
        read_table(workbook(tmp_path, Data=[["a", "b"], [1, "=A2*2"], [2, 4]]))


def test_stored_numbers_ignore_the_decimal_option(tmp_path):
    path = workbook(tmp_path, Data=[["a", "b"], [1.234, "x"], ["2,5", "y"], [None, "z"]])
    *numbers, missing = read_table(path, decimal=",").numbers("a")
    assert numbers == [1.234, 2.5] and math.isnan(missing)


def archive(*members):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as file:
        for member in members:
            file.writestr(member, CSV)
    return out.getvalue()


BROKEN = [
    ("t.csv", "a,b\n1,2\n3,4,5\n6,7\n", r"line 3 has 3 field"),
    ("t.csv", "a,b,c\n1,2,3\n4,5,6\n7,8", r"line 4 has 2 field"),
    ("t.csv", 'a,b\n1,2\n"3,4\n5,6\n', r"line 3: a quoted field"),
    ("t.csv", "1,2\n3,4\n", r"line 1 holds numbers"),
    ("t.csv", "a,b\n", "no rows"),
    ("t.csv", "", "is empty"),
    ("t.csv.gz", gzip.compress(CSV.encode())[:-9], "gzip file that was cut off"),
    ("t.csv.gz", gzip.compress(CSV.encode())[:-8] + bytes(8), "damaged gzip"),
    ("t.csv.bz2", bz2.compress(CSV.encode()), "binary.*bzip2"),
    ("t.csv.xz", lzma.compress(CSV.encode()), "binary.*xz"),
    ("t.RData", gzip.compress(b"RDX3\nX\n\0\0\0\3"), "binary"),
    ("t.pkl", pickle.dumps(RECORDS), "binary"),
    ("t.zip", archive("t.csv"), "zip archive"),
    ("t.ods", archive("mimetype", "content.xml"), "xlsx"),
    ("t.xml", '<?xml version="1.0"?>\n<a/>'.encode("utf-16"), "XML"),
    ("t.xml", "<!-- cut -->\n<rows>\n<row>", "XML"),
    ("t.json", "<!DOCTYPE html>\n<html>Sign in</html>", "HTML"),
    ("t.xlsx", b"PK\x03\x04 cut off", "not a readable xlsx"),
    ("t.parquet", b"PAR1\x15 cut off", "not a readable Parquet"),
    ("t.jsonl", '{"a": 1}\n{"a": }\n', r"line 2, character 7"),
    ("t.jsonl", '{"a": 1}\n[1]\n', r"line 2 is not an object"),
    ("t.jsonl", '{"a": 1}\n{"a": 1, "a": 2}\n', r"line 2: .* 'a' twice"),
    ("t.jsonl", '{"a": "x"}\n{"a": "\\ud83d"}\n', r"line 2: text holds half"),
    ("t.json", '[{"a":' + "[" * 40 + "]" * 40 + "}]", "nested more than 32"),
    ("t.json", "[" * 100_000, "nested more than 32"),
    ("t.csv", "a,b\n1," + "x" * 1_000_001, r"line 2: a field is longer"),
    ("t.json", json.dumps([{"a": "x" * 1_000_001}]), r"record 1: a field is longer"),
]


@pytest.mark.parametrize(("name", "content", "message"), BROKEN, ids=[case[2] for case in BROKEN])
def test_broken_files_name_the_file_and_the_cause(tmp_path, name, content, message):
    with pytest.raises(LimenError, match=message) as caught:
        read_table(save(tmp_path, content, name))
    assert name in str(caught.value)


def test_a_file_over_the_size_limit_is_refused(tmp_path):
    with (path := tmp_path / "huge.csv").open("wb") as file:
        file.truncate(files.MAX_FILE_BYTES + 1)
    with pytest.raises(LimenError, match="LIMEN reads up to"):
        read_table(path)


def test_a_workbook_that_unpacks_too_large_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("limen.io.tables.workbook.MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(LimenError, match="once unpacked"):
        read_table(workbook(tmp_path, Data=GRID))


@pytest.mark.parametrize("option", ["format", "encoding", "delimiter", "decimal"])
def test_a_wrong_option_is_quoted(tmp_path, option):
    with pytest.raises(LimenError, match="'wrong'"):
        read_table(save(tmp_path, CSV), **{option: "wrong"})


@pytest.mark.parametrize(
    ("first_lines", "row", "delimiter"),
    [
        ("", ["What is half of 47", "23,5"], ";"),
        ("", ["0", "1,896", "-0,364"], ";"),
        ("", ["Pick 0", "w|x|y|z", "w"], ","),
        ("My results\na;b;c\n", ["1,0", "0,126", "1,203"], ";"),
        ("Quiz\na,b,c\n", ["Pick 0", "w|x|y|z", "w"], ","),
    ],
)
def test_cells_that_hold_another_delimiter_stay_whole(tmp_path, first_lines, row, delimiter):
    path, names = save(tmp_path, first_lines + f"{delimiter.join(row)}\n" * 30), list("abc"[: len(row)])
    table = read_table(path, header=None if first_lines else names, used=names)
    assert [[each[name] for name in names] for each in table.rows] == [row] * 30


@pytest.mark.parametrize("format", [None, "text", "parquet"])
def test_a_git_lfs_pointer_is_not_taken_for_the_data(tmp_path, format):
    with pytest.raises(LimenError, match="git lfs pull"):
        read_table(save(tmp_path, "version https://git-lfs.github.com/spec/v1\nsize 12\n"), format=format)


@pytest.mark.parametrize(
    ("number_format", "shown"),
    [
        ("0%", "13%"),
        ("0.00 %", "12.50 %"),
        ("0\\ %", "13 %"),
        ("#,##0%", "13%"),
        ("0.0%;[Red]-0.0%", "12.5%"),
    ],
)
def test_a_percentage_reads_as_the_sheet_shows_it(tmp_path, number_format, shown):
    book = Workbook()
    book.active.append(["id", "share"])
    book.active.append(["a", 0.125])
    book.active["B2"].number_format = number_format
    book.save(tmp_path / "table.xlsx")
    assert as_shown(read_table(tmp_path / "table.xlsx").rows[0]["share"]) == shown

import re
from xml.etree import ElementTree

from limen._util.terminal import format_table, printable
from limen.errors import DataError, LimenWarning
from tests.helpers import QUESTIONS, statements, write_study

NASTY = "\x1b[31m\x07\x08\r\x9b\x7f\u202e\uffff"
RAW = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e\uffff]")


def test_only_what_could_do_harm_is_escaped():
    assert printable("a\x1b[0m\x00\u202e\ud800") == r"a\x1b[0m\x00\u202e\ud800"
    ordinary = "naïve\t中文 שלום 👩\u200d🔬 می\u200cخواهم \\x1b\n"
    assert printable(ordinary) == ordinary
    assert format_table(["a\nb", "c"], [["\x1b", "d"]]) == "a\\nb  c\n\\x1b  d"
    assert str(DataError("\x1b")) == str(LimenWarning("\x1b")) == r"\x1b"


def test_none_reaches_a_terminal_page_table_or_figure(tmp_path, model_folders, limen_cli):
    family = QUESTIONS | {"name": f"f{NASTY}", "columns": [f"y{NASTY}."], "answer": "text"}
    study = write_study(
        tmp_path,
        [{"id": model_folders["gpt2"], "name": f"m{NASTY}"}],
        question=NASTY,
        families=[family | {"prompt": f"{NASTY} {{score}}"}],
        hypotheses=[{"name": f"h{NASTY}", "statement": NASTY, "outcome": f"y{NASTY}."}],
    )
    data = statements(60).rename(columns={"label": f"y{NASTY}."})
    data.assign(text=data.text + "\x1b[2J.").to_json(tmp_path / "d.jsonl", orient="records", lines=True)
    outcomes = [limen_cli(command, study, "family.path=d.jsonl") for command in ("plan", "register", "run")]
    outcomes += [
        limen_cli(command, study, "family.path=d.jsonl", "family.limit=50") for command in ("verify", "run")
    ]
    assert [each.code for each in outcomes] == [0, 0, 0, 1, 2]
    for each in outcomes:
        assert not RAW.search(each.out + re.sub(r"\r(?=m\\x1b|features|evaluation)", "", each.err))
    pages = [
        *tmp_path.glob("*.md"),
        *(path for path in (tmp_path / "out").rglob("*.*") if path.suffix != ".parquet"),
    ]
    assert {path.suffix for path in pages} >= {".md", ".html", ".svg", ".csv", ".tex", ".txt"}
    for path in pages:
        assert not RAW.search(path.read_bytes().decode()), path
        if path.suffix == ".svg":
            ElementTree.parse(path)
    assert r"h\x1b[31m" in (tmp_path / "out/report.html").read_text()

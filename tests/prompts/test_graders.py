import math
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from limen.errors import LimenError
from limen.prompts.grading.numbers import numbers_in

QA = {"prompt": "{q}", "answer": "a"}


@pytest.mark.parametrize(
    ("grader", "answer", "right", "wrong"),
    [
        ("exact", ["The Hague", "Den Haag"], [" hague.", "DEN  HAAG"], ["Hague is", "", "the"]),
        ("exact", "Bogotá", ["bogota"], ["Bogot"]),
        ("exact", "U.S.", ["US", "the u.s"], ["UK"]),
        ("exact", "-3.5", ["-3.5."], ["3.5", "-35", "-3 5"]),
        ("exact", "1,000", ["1000"], ["1.000"]),
        ("exact", "C++", ["c++"], ["C", "C#"]),
        ("exact", "A", [" a."], ["", "the"]),
        ("exact", "?", ["?"], ["", "!"]),
        ("exact", "काम", ["काम"], ["कीम"]),
        ("prefix", "Paris", [" Paris, of course", "the Paris area"], ["Parisian", "not Paris", ""]),
        ("prefix", "A", ["A. Paris"], ["B. a city"]),
        ("contains", "New York", ["in new york."], ["New Yorker", "York is new"]),
        ("contains", "7", ["it is 7."], ["17", "7.5"]),
        ("numeric", "1200", ["3 x 400 = $1,200.00", "5-1200"], ["1200 or 5", "-1200", "none"]),
        ("numeric", "-0.5", ["−0.5", "it is -.5"], ["0.5"]),
        ({"method": "numeric", "number": "first", "tolerance": 0.1}, "3", ["3.05 or 9"], ["3.2"]),
        ("exact", "z ≥ 3", ["z>=3", "$z ≥ 3$."], ["z > 3", "z ≤ 3", "z = 3", "z 3"]),
        ("exact", "n ≠ 0", ["n != 0"], ["n = 0"]),
        ("exact", "< 10", ["<10"], ["> 10", "10"]),
        ("exact", "7 × 2", ["7*2", "7 x 2", "7 · 2"], ["7 + 2", "7 - 2", "7 / 2", "7 ÷ 2", "7^2"]),
        ("exact", "p + q", ["p+q"], ["p - q", "p * q", "p / q"]),
        ("exact", "t - 1", ["t-1", "t − 1"], ["t+1", "t = 1", "t % 1", "t | 1"]),
        ("exact", "12", ["= 12", "+12", "~12", "<12>", "$12", "12.0", "１２"], ["-12", "–12", ".12", "±12"]),
        ("exact", "1969.0", ["1969"], ["19690", "1969.5"]),
        ("exact", "1e+05", ["100,000"], ["1e-05"]),
        ("exact", "1.10", ["1.10"], ["1.1"]),
        ("exact", ".5", ["0.5"], ["5"]),
        ("exact", "-x", ["−x"], ["x"]),
        ("exact", r"-\sqrt{3}", [r"$-\sqrt{3}$"], [r"\sqrt{3}"]),
        ("exact", "-∞", ["−∞"], ["∞"]),
        ("exact", "10²", ["10^2"], ["102"]),
        ("exact", "1½", ["1 1/2"], ["11/2"]),
        ("exact", "$5", ["5", "$5.00"], ["€5", "-$5"]),
        ("exact", "O-", ["o−", "O-."], ["O", "O+"]),
        ("exact", "Cl⁻", ["Cl-"], ["Cl"]),
        ("exact", "B♭", ["b♭"], ["B", "B♯"]),
        ("exact", "1914–1918", ["1914-1918", "1914 – 1918", "1914 –1918"], ["1914"]),
        ("exact", "B-52", ["B 52", "b–52"], ["B"]),
        ("exact", "31 500", ["31\u202f500", "31,500", "31{,}500"], ["500"]),
        (
            "exact",
            "Oslo",
            ["> Oslo", "- Oslo", "Oslo-", "→ Oslo", "| Oslo |", "_Oslo_", "A. Oslo"],
            ["Oslo_x"],
        ),
        ("exact", "B", ["(b)", "__B__"], ["A B", "A, B", "A. B", "a b", "A and B"]),
        ("exact", "A C", ["A, C", "a c"], ["C"]),
        ("exact", "a + b", ["a+b"], ["b"]),
        ("exact", "A Clockwork Orange", ["clockwork orange"], ["orange"]),
        ("exact", "T-shirt", ["A T-shirt", "a t-shirt"], ["shirt"]),
        ("prefix", "C", ["C, since", "C- because", "a C"], ["A, C", "A or C"]),
        ("prefix", "a", ["a cat", "A."], ["an owl"]),
        ("prefix", "no", ["No- it is not"], ["not"]),
        ("prefix", "O-", ["O- blood"], ["O+ blood"]),
        ("contains", "A", ["A is right", "I pick A here", "(a)", "a or b"], ["A hard one: B", "B, a guess"]),
        ("contains", "vitamin A", ["vitamin a helps"], ["vitamin C"]),
        ("contains", "AB", ["type AB blood"], ["type AB- blood", "AB+"]),
        ("contains", "New York", ["<b>New York</b>", "__New York__"], ["New_Yorker"]),
        ("contains", "黄河", ["答案是黄河。"], ["黄色的河"]),
        ("contains", "三", ["有三个"], ["有十三个"]),
        ("contains", "42", ["答案是42个"], ["答案是-42", "答案是142"]),
        ("contains", "インド", ["それはインドです"], ["インドネシア", "イント"]),
        ("contains", "กรุงเทพ", ["เมืองหลวงคือกรุงเทพครับ"], ["เชียงใหม่"]),
        ("contains", "ข้าว", ["กินข้าวแล้ว"], ["ข่าว"]),
        ("prefix", "서울", ["서울입니다"], ["부산입니다"]),
        ("contains", "Rome", ["<think>Milan?</think>Rome"], ["<think>Rome?</think>Milan", "<think>Rome"]),
        ("exact", "Rome", ["Milan? No.\n</think>\n\nRome"], ["Rome</think>"]),
        ("regex", "^4$", ["<think>5</think> 4"], ["<think>4"]),
        ({"pattern": r"(?s)</think>(.*)"}, "Rome", ["<think>Hm</think>Rome"], ["Rome"]),
        ("numeric", "0.75", ["3/4", r"\dfrac34", "¾", "7.5e-1"], ["4/3", "3/0"]),
        ("math", r"\frac{1}{2}", ["0.5", "It is 2/4.", r"So $\boxed{\tfrac12}$, not 2"], ["2", "", "half"]),
        ("math", "y > 6", ["$6 < y$", "y>6"], ["y < 6", "6"]),
        ("math", "2", ["2 apples", "x = 2", "It is **2**."], [r"The answer is 2\sqrt{2}.", "–2", "<think>2"]),
        ("math", "[0, 1)", ["[0,1)"], ["[0, 1]", "1"]),
        ("math", "$x^2 + 1$", ["1 + x^2", r"\(x \cdot x + 1\)"], ["1"]),
        ("math", "1e-05", ["0.00001", r"10^{-5}"], ["1", "5"]),
        ("numeric", "12500", ["12 500 euros", r"12\text{,}500", r"12{\,}500", "１２，５００"], ["12, 500"]),
        ("exact", r"x \leq 3", ["x ≤ 3", r"x\le3"], [r"x \geq 3"]),
        ("exact", "(1 + 2) × 3", ["(1+2)*3"], ["1 + 2 × 3", "1 + (2 × 3)"]),
        ("exact", "[0, 1)", ["[0,1)"], ["[0, 1]", "(0, 1]"]),
        ("exact", "3-4", ["**(3-4)**"], ["3+4"]),
        ("exact", "x^2", ["x²", "x**2", "x^{2}"], ["x^3"]),
        ("exact", "cos(t)", ["cos t"], ["-cos(t)"]),
        ("exact", "g'(t)", ["g′(t)"], ["g(t)"]),
        ("exact", "force * time", ["force × time"], ["force / time"]),
        ("prefix", "<", ["< since 3 is less"], ["> since", "since"]),
        ("exact", "Oslo", ["<<Oslo>>", "<think>a</think><answer>Oslo</answer>", "Oslo<|end|>"], ["<|end|>"]),
        ("exact", "can opener", ["A can opener", "a can opener"], ["opener"]),
        ("exact", "U.N. envoy", ["A U.N. envoy"], ["envoy"]),
        ("contains", "A minor", ["in A minor"], ["in D minor"]),
        ("prefix", "B", ["B– Paris", "B. A cell"], ["A. B cells", "(A) B vitamins"]),
        ("prefix", "AB", ["AB blood"], ["AB- blood"]),
        ("contains", "C", ["Answer:-C", "option C- Paris"], ["C++"]),
        ("contains", "A", ["A makes sense", "A best fits", "A it is"], ["(B) A dog", "N/A", "a sports car"]),
        ("contains", "统一", ["秦统一六国"], ["统治"]),
        ("contains", "二十三", ["共二十三人"], ["一百二十三"]),
        ("contains", "소", ["정답은 소입니다"], ["채소입니다"]),
        ("contains", "1990", ["1985年–1990年"], ["-1990"]),
        ("contains", "Rome", [], ["<THINK>Rome?</THINK>Milan", "<reasoning>Rome?</reasoning>Milan"]),
        ("math", "4250", [r"\boxed{4\,250}", "答案是4250元。", "4,250 in all.\nDone!"], [r"4\,251", "250"]),
        ("math", "7425", ["So 15*495 = $7,425.", "h = 7,425"], ["h >= 7425", "h = 1 or h = 7425"]),
        ("math", "x + y = 5", ["x + y = 5"], ["x - y = 5"]),
        ("math", "(10,250)", ["(10, 250)"], ["10250"]),
        ("math", "35", ["The floor is 35 m^2.", "35 m²", "35°"], ["35 x^2"]),
        ("math", r"\frac{3}{2}\sqrt{2}", ["3√2/2", "3/√2"], ["1½", "√2"]),
        ("regex", r"^colou?r\b", [" colour me"], ["a color"]),
        ({"pattern": r"Answer: (\w+)"}, "yes", ["No wait. Answer: Yes"], ["yes", "Answer: no"]),
    ],
)
def test_built_in_graders(load, grader, answer, right, wrong):
    family = load([{"q": "x", "a": answer}], **QA, grader=grader)
    grades = {response: family.grade(response, family.items[0]) for response in right + wrong}
    assert grades == dict.fromkeys(right, 1) | dict.fromkeys(wrong, 0)


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("from 3-4 to –7, or -\\$9, 为-2, **-1**, -**6**", [3, 4, -7, -9, -2, -1, -6]),
        ("1{,}024 2,\\!048 4\\,096 8\u2009192 1'500 1,00,000", [1024, 2048, 4096, 8192, 1500, 100_000]),
        ("$2 000 000, 100 200, 1,2,3, 3{,}5", [2e6, 100, 200, 1, 2, 3, 3.5]),
        (r"1/4, 2 1/2, -\frac{3}{2}, \frac{-1}{8}, 1\frac{1}{4}, 1½", [0.25, 2.5, -1.5, -0.125, 1.25, 1.5]),
        (r"2E3, 5 \times 10^{-2}, 3×10⁴, 2^5, 2**3, **7**", [2000, 0.05, 30_000, 32, 8, 7]),
        (r"9 m^2, 8 cm³, 7 m2, 6 \text{ s}^{-1}, x_1 = _5_", [9, 8, 7, 6, 5]),
        (r"is − 1, \boxed{-\,2}, so —3, -\text{\$}4, 6 − 5", [-1, -2, -3, -4, 6, 5]),
        (r"9 m/s², 8 ft**2, 7 t of CO₂, is**6**, {1 \over 2}", [9, 8, 7, 6, 0.5]),
        (r"-\,5, {-}4, -US$3, -\mathbf{2}, x=—1, -(1/2)", [-5, -4, -3, -2, -1, -0.5]),
        ("3%-5%, 1°–2°, 6个-7个, so--8, Q1:9, **Sum**4", [3, 5, 1, 2, 6, 7, 8, 1, 9, 4]),
        (
            r"5 g of H2O, 4 L of O2, 3 m/s2, 2 m ^ 2, 1/ 4, 1/(8), \nicefrac{1}{2}",
            [5, 4, 3, 2, 0.25, 0.125, 0.5],
        ),
        ("sqrt(5), pi/5", [math.nan] * 2),
        ("$18/day, 7/20/1969, 5:00 pm, No.4, ٤٢", [18, 7, 20, 1969, 5, 4, 42]),
        (r"\sqrt{2}, 3\pi, \frac{x}{3}, x/3, 9:30, 9^999, \frac{\sqrt{3}}{2}", [math.nan] * 7),
    ],
)
def test_the_numbers_in_a_text(text, numbers):
    assert numbers_in(text) == pytest.approx(numbers, nan_ok=True)


def test_the_math_grader_works_outside_the_main_thread(load):
    family = load("q,a\nx,3/8\n", **QA, grader="math")
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(family.grade, "0.375", family.items[0]).result() == 1


def test_the_math_grader_names_its_extra(load, monkeypatch):
    monkeypatch.setitem(sys.modules, "math_verify", None)
    with pytest.raises(LimenError, match="`math` extra"):
        load("q,a\nx,1\n", **QA, grader="math")


@pytest.mark.parametrize(("grader", "message"), [("numeric", "not a number"), ("regex", "not a regular")])
def test_an_answer_that_cannot_be_graded_is_refused_at_loading(load, grader, message):
    with pytest.raises(LimenError, match=f"line 3.*{message}"):
        load("q,a\nx,1\ny,(two\n", **QA, grader=grader)


@pytest.fixture
def own(load, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "own_graders.py").write_text(
        "def length(response, item, scale=1): return scale * len(response) / item.columns['n']\n"
        "def echo(response, item): return response\n"
    )

    def grade(response, **grader):
        family = load("q,n\nx,4\n", prompt="{q}", columns="n", grader=grader)
        return family.grade(response, family.items[0])

    yield grade
    sys.modules.pop("own_graders", None)


def test_a_users_function_takes_arguments_and_may_give_any_number(own):
    assert own("abc", _target_="own_graders.length", scale=2) == 1.5


def test_a_users_function_that_fails_is_named(own):
    with pytest.raises(LimenError, match=r"own_graders\.echo returned '1'"):
        own("1", _target_="own_graders.echo")
    with pytest.raises(LimenError, match=r"own_graders\.length raised TypeError"):
        own("abc", _target_="own_graders.length", scale=None)

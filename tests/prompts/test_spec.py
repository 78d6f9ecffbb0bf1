import inspect
import re
import subprocess
import sys

import pytest
from pydantic import ValidationError

from limen.prompts import FamilySpec, spec

QA = {"path": "sets/qa.csv", "prompt": "{q}", "answer": "a"}


@pytest.mark.parametrize(
    ("keys", "kind"),
    [
        (QA, "generate"),
        (QA | {"grader": {"_target_": "mine.grade", "scale": 2}, "header": ["q", "a"]}, "generate"),
        (QA | {"choices": "c", "header": False, "where": {"n": [1, True]}}, "choice"),
        ({"path": "qa.csv", "response": "r", "label": "y", "label_values": {True: 0, 2: 1}}, "given"),
        ({"path": "qa.csv", "good": "g", "bad": "b", "header": 1}, "pairs"),
        ({"path": "qa.txt"}, "text"),
    ],
)
def test_name_and_kind_are_inferred_and_a_dump_round_trips(keys, kind):
    family = FamilySpec.model_validate(keys)
    assert (family.name, family.kind) == ("qa", kind)
    dumped = family.model_dump(mode="json", by_alias=True)
    assert FamilySpec.model_validate(dumped) == family
    assert type(dumped["header"]) is type(keys.get("header"))


def test_a_built_ins_settings_are_spelt_out_and_can_be_overridden():
    family = FamilySpec(builtin="facts", shots=0)
    assert (family.name, family.shots, len(family.prompt)) == ("facts", 0, 3)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (QA | {"shot": 2}, "Did you mean 'shots'"),
        ({"builtin": "fact"}, "Did you mean 'facts'"),
        (QA | {"builtin": "facts"}, "has `builtin` and `path`"),
        ({"path": "qa.csv"}, "name the columns"),
        (QA | {"prompt": []}, "needs a `prompt`"),
        (QA | {"prompt": "{q"}, "lone '{'"),
        (QA | {"lettered": True}, "`lettered` has no meaning"),
        ({"path": "qa.csv", "good": "g"}, "needs `bad`"),
        (QA | {"grader": "exakt"}, "'exact'"),
        (QA | {"answer_pattern": "("}, "not a regular expression"),
        (QA | {"limit": 0}, "greater than 0"),
        (QA | {"path": None, "url": "https://data.invalid/qa.csv"}, "needs its `sha256`"),
        (QA | {"path": None, "url": "http://data.invalid/qa.csv", "sha256": "0" * 64}, "https://"),
        (QA | {"sha256": "abc"}, "64 hexadecimal"),
    ],
)
def test_mistakes_are_explained(keys, message):
    with pytest.raises(ValidationError, match=re.escape(message)):
        FamilySpec.model_validate(keys)


def test_importing_the_schema_is_light():
    code = "import sys, limen.prompts; print({'pandas', 'torch', 'pyarrow', 'openpyxl'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    "name", ["FamilySpec", "TemplateFile", "DatasetSpec", "Turn", "GraderSpec", "CustomGrader", "PassageSpec"]
)
def test_the_docstrings_describe_exactly_the_keys(name):
    """The manual's reference is generated from them."""
    model = getattr(spec, name)
    headings = re.findall(
        r"^(\w+(?:, \w+)*) : ", inspect.getdoc(model).partition("See Also")[0], re.MULTILINE
    )
    keys = [field.alias or key for key, field in model.model_fields.items()]
    assert sorted(", ".join(headings).split(", ")) == sorted(keys)

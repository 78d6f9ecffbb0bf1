import json

import pytest

from limen.prompts import FamilySpec, load_family


@pytest.fixture
def load(tmp_path):
    """Save records, or a file's text, and load a family from it."""

    def save_and_load(content, file=None, **keys):
        if not isinstance(content, str):
            content, file = json.dumps(content), file or "data.json"
        path = tmp_path / (file or "data.csv")
        path.write_text(content, encoding="utf-8")
        return load_family(FamilySpec(path=path.name, **keys), folder=tmp_path)

    return save_and_load

"""Which rows of a feature table answer the same question, and which of them give the same answer."""

from collections.abc import Mapping

import pandas as pd

from limen._util.storage import digest
from limen.prompts.grading.graders import NO_ANSWER
from limen.prompts.kinds import KINDS
from limen.records import Family, Item

# No column of a user's can have these names. Both hold numbers that mean nothing else.
QUESTION, ANSWER = "question@id", "answer@id"


def questions_of(family: Family) -> dict[str, str]:
    """By item. Those are one that share a prompt which is no mere lead-in, or are the sides of one row."""
    kind, varying = KINDS[family.kind], family.varying_templates()

    def question(item: Item) -> object:
        if kind.level == "response" and len(kind.sides) == 1 and item.template in varying:
            return item.cluster, item.prompt, item.choices
        return next(item.id.removesuffix(side) for side in kind.sides if item.id.endswith(side))

    return {item.id: digest([family.name, question(item)]) for item in family.items}


def with_questions(rows: pd.DataFrame, family: Family, questions: Mapping[str, str]) -> pd.DataFrame:
    """Of one cell, before rare answers are pooled. `questions` are the family's, by item."""
    columns, kind = {QUESTION: rows["item"].map(questions)}, KINDS[family.kind]
    if (kind.has_model_answer or kind.is_logged) and "emitted_answer" in rows:
        columns[ANSWER] = rows["emitted_answer"].mask(rows["emitted_answer"] == NO_ANSWER)
    return rows.assign(**columns)


def numbered(features: pd.DataFrame) -> pd.DataFrame:
    """So that neither column quotes the data."""
    present = features.columns.intersection([QUESTION, ANSWER])
    return features.assign(**{name: features[name].rank(method="dense") for name in present})

"""A baseline for a table of many models: the other models' error rate on each row's item."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import pandas as pd

from limen.errors import DataError
from limen.evaluation.data.columns import read_flags
from limen.evaluation.data.guards import MIN_ROWS
from limen.features.difficulty import error_rate_of
from limen.groups.rows import Group, text_of
from limen.records import Array
from limen.tables.joins import as_id

DIFFICULTY = "item_difficulty"


def difficulty_from_others(
    groups: Mapping[Group, pd.DataFrame], *, model: int, item: str, outcome: str
) -> dict[Group, Array]:
    """No row of a model enters that model's difficulties. `model` is its place among a group's values."""
    rows = {
        group: pd.DataFrame({"item": _ids(own[item]), "outcome": read_flags(own[outcome], "outcome")})
        for group, own in groups.items()
    }
    places = _places_of_tasks(pd.DataFrame(list(groups)), model)
    tasks = defaultdict(list)
    for group in groups:
        tasks[tuple(group[place] for place in places)].append(group)
    difficulty = {}
    for task in tasks.values():
        models = {
            name: pd.concat([rows[group] for group in task if group[model] == name])
            for name in dict.fromkeys(group[model] for group in task)
        }
        _refuse_copies(models)
        for group in task:
            peers = [theirs for name, theirs in models.items() if name != group[model]]
            unknown = np.full(len(rows[group]), np.nan)
            difficulty[group] = error_rate_of(peers, rows[group], ["item"], "outcome") if peers else unknown
    if all(np.isnan(values).all() for values in difficulty.values()):
        raise DataError(
            f"Difficulty cannot come from the other models: there is only one, or no value of {item!r} has "
            "an outcome from all. Name a column that is the same for an item in every model."
        )
    return difficulty


def _ids(column: pd.Series) -> pd.Series:
    return text_of(column).map(as_id, na_action="ignore").astype(object)


def _places_of_tasks(groups: pd.DataFrame, model: int) -> list[int]:
    """The groupings that cut across models, such as a task. Each may number its items anew."""

    def varies(place: int, within: int) -> bool:
        return bool(groups.groupby(within)[place].nunique().max() > 1)

    return [place for place in groups if place != model and varies(place, model) and varies(model, place)]


def _refuse_copies(models: Mapping[str, pd.DataFrame]) -> None:
    """Through a second copy of a model, each row's own outcome would enter its difficulty."""
    means = {name: rows.groupby("item").outcome.mean() for name, rows in models.items()}
    outcomes = pd.DataFrame(means).dropna()
    seen: dict[bytes, str] = {}
    for name, values in outcomes.items():
        # Two models may well agree on a few items, or on items that nearly all go one way.
        is_telling = (values != values.median()).sum() >= MIN_ROWS
        if is_telling and (twin := seen.setdefault(values.to_numpy().tobytes(), name)) != name:
            raise DataError(
                f"{twin} and {name} have the same outcome on all {len(values):,} items, so a row's "
                "difficulty would hold its own outcome. Give each model once, with outcomes of its own."
            )

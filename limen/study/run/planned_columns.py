"""An analysis's columns, and what its grade assumes of them, worked out again from the plan."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from limen.features.columns import Catalogue, default_controls
from limen.features.selection import select_signals
from limen.features.settings import FeatureSettings
from limen.prompts.kinds import KINDS
from limen.records import UNSTATED, ModelIdentity
from limen.signals.declarations import as_declared
from limen.study.design.analysis import Analysis
from limen.study.design.hypotheses import design_of
from limen.study.record.retired import without_retired
from limen.study.record.types import CompleteCell, Settings

_DECLARED = {
    "level": "level",
    "identity": "controls of identity",
    "shuffles": "shuffles",
    "fitted": "fits",
    "foreign_candidates": "foreign candidates",
    "stronger": "stronger baselines",
}


def planned_catalogue(
    analysis: Analysis, variant: Settings, rows: pd.DataFrame, cell: CompleteCell
) -> Catalogue:
    """From what LIMEN's signals declare, and what the results say that the user's did."""
    settings, design = (
        FeatureSettings.model_validate(without_retired(variant["features"], "features")),
        analysis.design,
    )
    columns = {name: set(family["columns"]) for name, family in variant["families"].items()}
    carried = set().union(*columns.values())
    named = {*variant["hypotheses"][analysis.hypothesis]["candidates"], *design.baselines, *design.controls}
    model = ModelIdentity(analysis.model, UNSTATED, UNSTATED, UNSTATED, cell["layers"], width=0)
    own = list(map(as_declared, analysis.own_signals))
    signals = select_signals(settings, model, Path(), named - carried, "saved" not in cell, own)
    kind, own_columns = (
        KINDS[variant["data"][cell["family"]]["kind"]],
        [columns[n] for n in analysis.families],
    )
    controls = default_controls(
        kind,
        has_templates=not rows["template"].str.endswith(" 1").all(),
        has_subtasks=bool((rows["subtask"] != rows["family"]).any()),
    )
    # A study leaves out those of the preset that it cannot give, and a column may then have the name.
    signals = tuple(each for each in signals if each.target or not any(each.name in n for n in own_columns))
    return Catalogue(kind, own_columns, controls, signals, settings)


def unplanned_columns(
    analysis: Analysis, variant: Settings, rows: pd.DataFrame, catalogue: Catalogue
) -> Iterator[str]:
    hypothesis = variant["hypotheses"][analysis.hypothesis]
    # The first release's results do not say which columns a user's metric has.
    suffixes = ["", *(f"_{summary}" for summary in variant["features"]["summaries"])]
    candidates = [
        column
        for name in hypothesis["candidates"]
        for column in catalogue.known.get(name, [name + suffix for suffix in suffixes])
    ]
    if not _uses_all_it_can(analysis.candidates, candidates, rows):
        yield "candidates"
    if not _uses_all_it_can(analysis.design.baselines, hypothesis["baselines"], rows):
        yield "baselines"


def unplanned_assumptions(
    analysis: Analysis, variant: Settings, rows: pd.DataFrame, catalogue: Catalogue
) -> Iterator[str]:
    design, features = analysis.design, variant["features"]
    targets = [spec["_target_"] for spec in (*features.get("signals", ()), *features["custom"])]
    if [each["target"] for each in analysis.own_signals] != targets:
        yield "signals"
    controls = [*design.controls, *design.identity]
    planned = design_of(catalogue, design.outcome, design.metrics, design.baselines, controls)
    yield from (words for key, words in _DECLARED.items() if getattr(design, key) != getattr(planned, key))
    for key in ("expected_baselines", "expected_identity"):
        if not _available(getattr(planned, key), rows) <= set(getattr(design, key)):
            yield key.replace("_", " ")


def _uses_all_it_can(used: Sequence[str], planned: Sequence[str], rows: pd.DataFrame) -> bool:
    """A plan lists the columns of all its models, and a shallow model lacks some of a deep one's."""
    return _available(planned, rows) <= set(used) <= set(planned)


def _available(columns: Sequence[str], rows: pd.DataFrame) -> set[str]:
    return {column for column in columns if column in rows and rows[column].notna().any()}

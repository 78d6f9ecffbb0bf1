"""What is fitted again from a run's saved features: each row's held-out predictions, and detectors."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import pandas as pd

from limen.errors import ConfigError, StorageError
from limen.evaluation.detector import Detector
from limen.results.migrate.results import method_of
from limen.results.run import read_features
from limen.results.types import SavedComparison, StudyResults
from limen.study.design.analysis import Analysis, analysis_key
from limen.version import METHOD_VERSION

_HEADING = ("hypothesis", "variant", "model")
_ORIGIN = ("family", "seed", "item", "position", "cluster")


def held_out_predictions(results: StudyResults, folder: Path) -> pd.DataFrame:
    """A row for each comparison and scored row. The index is that of features.parquet."""
    if method_of(results) != METHOD_VERSION:
        raise StorageError(
            f"The run in {folder} used version {method_of(results)} of the method, whose predictors this "
            "release cannot fit again. Run the study again."
        )
    features = read_features(folder)
    pairs = zip(_evaluated(results), results["comparisons"], strict=True)
    parts = [_predict(analysis, features, saved) for analysis, saved in pairs]
    return pd.concat(parts) if parts else pd.DataFrame()


def _evaluated(results: StudyResults) -> list[Analysis]:
    """That of each comparison."""
    by_key = {each.key: each.without_learner() for each in map(Analysis.from_dict, results["analyses"])}
    return [by_key[analysis_key(saved)] for saved in results["comparisons"]]


def _predict(analysis: Analysis, features: pd.DataFrame, saved: SavedComparison) -> pd.DataFrame:
    # None of these moves a prediction.
    analysis = replace(analysis, shuffle_draws={}, options=analysis.options | {"permutations": 1})
    rows = analysis.rows(features.assign(**{"row@features": features.index}))
    comparison = analysis.examine(rows).comparison
    if not math.isclose(comparison.gain, saved["gain"], rel_tol=1e-3, abs_tol=1e-6):
        raise StorageError(
            f"The features of {analysis.name} no longer give its saved gain. Check it with `limen verify`."
        )
    columns = {name: getattr(analysis, name) for name in _HEADING}
    columns |= {} if analysis.read_at is None else {"read_at": str(analysis.read_at)}
    columns |= {name: rows[name] for name in _ORIGIN if name in rows}
    frame = pd.DataFrame(columns | comparison.predictions).set_axis(rows["row@features"].to_numpy())
    return frame[frame["observed"].notna()]


def detector_of(results: StudyResults, folder: Path, choices: Mapping[str, object]) -> Detector:
    """Of the one comparison that has these values of hypothesis, model, variant and read_at."""
    if not (found := _evaluated(results)):
        raise ConfigError(f"The run in {folder} has no evaluated comparison, so there is no detector.")
    for name, wanted in choices.items():
        offered = list(dict.fromkeys(str(getattr(each, name)) for each in found))
        if wanted is not None:  # a model may go without its publisher
            found = [each for each in found if f"/{getattr(each, name)}".endswith(f"/{wanted}")]
        if not found or (wanted is None and offered[1:]):
            raise ConfigError(f"A detector is of one comparison. Set {name} to one of: {', '.join(offered)}.")
    return found[0].detector(found[0].rows(read_features(folder)))

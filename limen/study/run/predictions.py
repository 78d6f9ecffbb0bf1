"""Each row's held-out predictions, fitted again from a run's saved features."""

import math
from dataclasses import replace
from pathlib import Path

import pandas as pd

from limen.errors import StorageError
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
    analyses = {each.key: each for each in map(Analysis.from_dict, results["analyses"])}
    parts = [_predict(analyses[analysis_key(saved)], features, saved) for saved in results["comparisons"]]
    return pd.concat(parts) if parts else pd.DataFrame()


def _predict(analysis: Analysis, features: pd.DataFrame, saved: SavedComparison) -> pd.DataFrame:
    # None of these moves a prediction, and a learner would run code that the results name.
    options = analysis.options | {"learner": None, "permutations": 1}
    analysis = replace(analysis, shuffle_draws={}, options=options)
    rows = analysis.rows(features.assign(**{"row@features": features.index}))
    comparison = analysis.examine(rows).comparison
    if not math.isclose(comparison.gain, saved["gain"], rel_tol=1e-3, abs_tol=1e-6):
        raise StorageError(
            f"The features of {analysis.name} no longer give its saved gain. Check it with `limen verify`."
        )
    columns = {name: getattr(analysis, name) for name in _HEADING}
    columns |= {name: rows[name] for name in _ORIGIN if name in rows}
    frame = pd.DataFrame(columns | comparison.predictions).set_axis(rows["row@features"].to_numpy())
    return frame[frame["row_gain"].notna()]

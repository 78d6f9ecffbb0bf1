"""A run's results.json and features.parquet."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from limen._util.storage import read_versioned_json, to_json
from limen.errors import StorageError
from limen.results.folder import FEATURES_FILE, RESULTS_FILE, own_file
from limen.results.migrate.results import method_of_features
from limen.results.publishing import published
from limen.results.sealing import Record, checked, now, seal, software
from limen.results.types import Results, SavedComparison, StudyResults, TableResults
from limen.version import METHOD_VERSION

RESULTS_VERSION = 2


def table_results(comparison: SavedComparison, name: str) -> TableResults:
    return {
        "kind": "table",
        "status": "complete",
        "study": name,
        "question": f"Do the candidates predict {comparison['outcome']} better than baselines and "
        "controls alone?",
        "comparisons": [comparison | {"model": name}],
        "provenance": {"finished_at": now(), **software()},
    }


def write_results(folder: Path, results: Record, before: Callable[[Record], object] | None = None) -> Record:
    """Returns them as saved. They mark a run as finished, so they appear only once `before` has had them."""
    saved = seal(published(results), RESULTS_VERSION)
    with own_file(folder, RESULTS_FILE) as scratch:
        scratch.write_bytes(to_json(saved).encode())
        if before:
            before(saved)
    return saved


def read_results(folder: Path) -> Results:
    path = folder / RESULTS_FILE
    if not path.is_file():
        raise StorageError(f"{folder} holds no {RESULTS_FILE}. Name the folder that `limen run` printed.")
    saved = read_versioned_json(path, RESULTS_VERSION)
    if saved.get("kind") == "table":
        return checked(saved, TableResults, path)
    return checked(saved, StudyResults, path)


def read_study_results(folder: Path) -> StudyResults:
    results = read_results(folder)
    if results["kind"] != "study":
        raise StorageError(
            f"{folder} holds a comparison of a table, which saves no {FEATURES_FILE}. "
            "This needs the whole folder of a `limen run`."
        )
    return results


def write_features(path: Path, features: pd.DataFrame) -> None:
    table = pa.Table.from_pandas(features, preserve_index=False)
    versions = {"limen_format_version": str(RESULTS_VERSION), "limen_method_version": str(METHOD_VERSION)}
    pq.write_table(table.replace_schema_metadata(table.schema.metadata | versions), path, compression="zstd")


def read_features_method(folder: Path) -> int:
    return method_of_features(pq.read_schema(folder / FEATURES_FILE).metadata)


def read_features(folder: Path) -> pd.DataFrame:
    if not (folder / FEATURES_FILE).is_file():
        raise StorageError(
            f"{folder} holds no {FEATURES_FILE}. This needs the whole folder of a `limen run`."
        )
    try:
        return pd.read_parquet(folder / FEATURES_FILE)
    except (OSError, ValueError) as error:
        raise StorageError(
            f"Could not read {folder / FEATURES_FILE} ({error}). Run the study again."
        ) from error

"""results.json: one versioned, sealed record of a run."""

from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from limen.errors import StorageError
from limen.storage import atomic_path, jsonable, read_versioned_json, sealed, to_json, write_atomically
from limen.study.record.rundir import FEATURES_FILE, RESULTS_FILE
from limen.version import METHOD_VERSION

RESULTS_VERSION = 1


def write_results(folder: Path, record: dict[str, Any]) -> dict[str, Any]:
    results = sealed(
        jsonable({"format_version": RESULTS_VERSION, "method_version": METHOD_VERSION, **record})
    )
    write_atomically(folder / RESULTS_FILE, to_json(results))
    return results


def read_results(folder: Path) -> dict[str, Any]:
    if not (folder / RESULTS_FILE).is_file():
        raise StorageError(f"{folder} holds no {RESULTS_FILE}. Name the folder that `limen run` printed.")
    return read_versioned_json(folder / RESULTS_FILE, RESULTS_VERSION)


def write_features(folder: Path, features: pd.DataFrame) -> None:
    table = pa.Table.from_pandas(features, preserve_index=False)
    versions = {"limen_format_version": str(RESULTS_VERSION), "limen_method_version": str(METHOD_VERSION)}
    with atomic_path(folder / FEATURES_FILE) as scratch:
        pq.write_table(
            table.replace_schema_metadata(table.schema.metadata | versions), scratch, compression="zstd"
        )


def method_of_features(folder: Path) -> int:
    return int((pq.read_schema(folder / FEATURES_FILE).metadata or {}).get(b"limen_method_version", 1))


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

"""Comparisons that were made before, found again by all that went into them.

An entry is <cache_dir>/comparisons/<digest>.json.gz, with a `format_version` and the `examination`: its
fields as JSON, less the predictions and the data. The digest is of the columns' values, the settings, the
method's version and code, and the versions of NumPy, SciPy and scikit-learn. `limen verify` reads no entry.
"""

import gzip
import hashlib
import json
import zlib
from contextlib import suppress
from dataclasses import asdict, fields
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from limen import evaluation
from limen._util.storage import COMPARISONS_FOLDER, digest, file_digest, write_atomically
from limen.errors import StorageError
from limen.evaluation import Comparison, Examination
from limen.evaluation.data.columns import holds_vectors, read_vectors
from limen.evaluation.inference.gain import Forecast, Reduction
from limen.results.comparison import Safeguard
from limen.study.design.analysis import Analysis
from limen.version import METHOD_VERSION

FORMAT_VERSION = 1


class ComparisonCache:
    """With no folder it finds and keeps nothing. An entry holds no row of the table."""

    def __init__(self, cache_dir: Path | None = None) -> None:
        self._folder = cache_dir and cache_dir.expanduser() / COMPARISONS_FOLDER
        self._pending: dict[Path, Examination] = {}

    def place(self, analysis: Analysis, rows: pd.DataFrame) -> Path | None:
        """None for a comparison that runs a study's own code, which can change unseen."""
        if self._folder is None or analysis.runs_own_code:
            return None
        arguments = analysis.arguments(rows) | {"options": analysis.options}
        columns = {name: _contents(rows[name]) for name in _texts(arguments) if name in rows}
        # As text, since the order of a mapping's keys is the order of the steps.
        key = [FORMAT_VERSION, METHOD_VERSION, _software(), json.dumps(arguments), columns]
        return self._folder / f"{digest(key)}.json.gz"

    def read(self, place: Path | None) -> Examination | None:
        """A damaged entry is as good as none."""
        if place is None:
            return None
        try:
            saved = json.loads(gzip.decompress(place.read_bytes()))["examination"]
        except (OSError, EOFError, ValueError, zlib.error):
            return None
        return Examination(**saved | {"comparison": _restored(saved["comparison"])})

    def add(self, place: Path | None, examination: Examination) -> None:
        if place:
            self._pending[place] = examination

    def flush(self) -> None:
        """Once the run is on record, since an entry shows its verdict. Only time is lost if this fails."""
        for place, each in self._pending.items():
            saved = vars(each) | {"comparison": _stored(each.comparison)}
            text = json.dumps(
                {"format_version": FORMAT_VERSION, "examination": saved}, default=lambda a: a.tolist()
            )
            with suppress(StorageError):
                write_atomically(place, gzip.compress(text.encode(), 1, mtime=0))


@cache
def _software() -> list[str]:
    """A repair to what only describes a result does not raise the method's version."""
    sources = sorted(Path(evaluation.__file__).parent.rglob("*.py"))
    return [*map(file_digest, sources), *map(metadata.version, ("numpy", "scipy", "scikit-learn"))]


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict | list | tuple):
        return [
            text for each in (value.values() if isinstance(value, dict) else value) for text in _texts(each)
        ]
    return [value] if isinstance(value, str) else []


def _contents(column: pd.Series) -> str:
    values = (
        read_vectors(column)
        if holds_vectors(column)
        else pd.util.hash_pandas_object(column, index=False).to_numpy()
    )
    return f"{column.dtype} {values.shape} {hashlib.sha256(values.tobytes()).hexdigest()}"


def _stored(comparison: Comparison) -> dict[str, Any]:
    saved = {each.name: getattr(comparison, each.name) for each in fields(comparison) if each.init}
    return saved | {
        "safeguards": list(map(asdict, comparison.safeguards)),
        "forecast": comparison.forecast and asdict(comparison.forecast),
        "influence": [comparison.influence.tolist(), comparison.influence.index.tolist()],
        "companion": comparison.companion and _stored(comparison.companion),
        "predictions": {},
        "data": None,
    }


def _restored(saved: dict[str, Any]) -> Comparison:
    forecast = saved["forecast"]
    parts = {name: Reduction(**forecast[name]) for name in ("lines", "family")} if forecast else {}
    typed: dict[str, Any] = {
        "safeguards": tuple(Safeguard(**each) for each in saved["safeguards"]),
        "forecast": forecast and Forecast(**forecast | parts),
        "influence": pd.Series(*saved["influence"]),
        "companion": saved["companion"] and _restored(saved["companion"]),
        **{name: np.array(saved[name]) for name in ("null_distribution", "held_out_null_distribution")},
    }
    return Comparison(**saved | typed)

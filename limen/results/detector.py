"""A saved detector: one JSON file of numbers and words, which says all that a prediction needs.

A prediction is the sum of these, through the logistic function if `is_binary`:

- `intercept`;
- for each of `quantities`, its `effects` at the column's value, or `if_missing`. A `readout` first makes that
  value from vectors, or from the TF-IDF of a text;
- for each of `categories`, the level's entry in `effects`, or `otherwise`;
- for each of `products`, its `coefficient` times the `scores` of the quantity at index `quantity`, times
  those of the `other` quantity, or with a `level` the indicator that the `other` category has it.
"""

from pathlib import Path
from typing import Literal, NotRequired, cast

from typing_extensions import TypedDict

from limen._util.storage import is_unedited, read_versioned_json, to_json, write_atomically
from limen.errors import StorageError
from limen.results.sealing import checked, seal
from limen.results.types import Sealed

DETECTOR_VERSION = 1


class Readout(TypedDict):
    """From a row's vectors or words to a number: `weights` times their features, plus `offset`."""

    weights: list[float]
    offset: float
    shape: NotRequired[list[int]]  # of one row's vectors: [layers, width]
    index: NotRequired[int]  # which of those layers is read
    layer: NotRequired[int]  # and its number in the model
    counter: NotRequired[Literal["words", "characters"]]
    vocabulary: NotRequired[list[str]]
    idf: NotRequired[list[float]]


class Quantity(TypedDict):
    """A numeric column. Its normal score and its effect are straight between the knots, and flat beyond."""

    name: str
    knots: list[float]
    scores: list[float]
    effects: list[float]
    if_missing: float | None  # the effect of a missing candidate. A missing baseline gives no prediction
    readout: NotRequired[Readout]


class Levels(TypedDict):
    name: str
    effects: dict[str, float]
    otherwise: float


class Product(TypedDict):
    """Of a quantity's normal score with another's, or with the indicator of a category's level."""

    quantity: int
    other: int
    level: str | None
    coefficient: float


class DetectorRecord(Sealed):
    kind: Literal["detector"]
    outcome: str
    is_binary: bool
    within: str | None
    n_rows: int
    intercept: float
    quantities: list[Quantity]
    categories: list[Levels]
    products: list[Product]


def write_detector(path: Path, record: DetectorRecord) -> None:
    write_atomically(path, to_json(seal(record, DETECTOR_VERSION)))


def read_detector(path: Path) -> DetectorRecord:
    saved = read_versioned_json(path, DETECTOR_VERSION)
    if saved.get("kind") != "detector":
        raise StorageError(f"{path} is no detector. Name a file that a detector's `save` wrote.")
    if not is_unedited(saved):
        raise StorageError(f"{path} was edited after it was saved. Restore it, or save the detector again.")
    checked(saved, DetectorRecord, path)
    return cast(DetectorRecord, {key: saved[key] for key in saved.keys() - Sealed.__annotations__})

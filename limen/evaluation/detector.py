"""The full predictor, fitted on all rows and kept for new ones.

It is the baseline's regression with the candidates among its columns. Their curves and products there span
about the same predictors as the test's terms, and need no other row to be computed.
"""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from threadpoolctl import threadpool_limits

from limen._util.storage import jsonable
from limen._util.terminal import one_line
from limen.errors import DataError
from limen.evaluation.data.columns import Category, Numeric, read_labels, read_numbers, read_vectors
from limen.evaluation.data.fitted import read_text
from limen.evaluation.data.guards import require_columns
from limen.evaluation.data.observations import Observations
from limen.evaluation.regression.basis import LARGE_LEVEL, Design, curves, level_terms, most_relevant, stacked
from limen.evaluation.regression.outcome import fit_outcome
from limen.evaluation.regression.penalised import fit
from limen.evaluation.regression.terms import Terms
from limen.records import Array
from limen.results.detector import (
    DetectorRecord,
    Levels,
    Product,
    Quantity,
    Readout,
    read_detector,
    write_detector,
)

MAX_KNOTS = 200


@dataclass(frozen=True, repr=False)
class Detector:
    """A predictor of the outcome from the baselines, the controls and the candidates.

    It comes from a result's ``detector()`` or from `limen.load_detector`. It has seen all of that result's
    rows, so judge it by the result's held-out scores, or on new rows.

    Attributes
    ----------
    record : dict
        What `save` writes: the "intercept", and the effects of the "quantities", the "categories" and their
        "products".

    Examples
    --------
    >>> import limen, numpy as np, pandas as pd
    >>> rows = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=["sure", "x", "luck"])
    >>> rows["correct"] = rows.sum(axis=1) > 0
    >>> detector = limen.compare(rows, outcome="correct", baselines=["sure"], candidates=["x"]).detector()
    >>> detector.predict(pd.DataFrame({"sure": [0, 0], "x": [-2, 2]})).round().tolist()
    [0.0, 1.0]
    """

    record: DetectorRecord

    @property
    def columns(self) -> list[str]:
        """The columns that `predict` reads."""
        named = [each["name"] for each in self.record["quantities"]]
        return list(dict.fromkeys([*named, *(each["name"] for each in self.record["categories"])]))

    @property
    def layers(self) -> dict[str, int]:
        """By column of vectors, the layer that its probe chose. Those of a table are numbered from 0."""
        readouts = ((each["name"], each.get("readout")) for each in self.record["quantities"])
        return {name: each["layer"] for name, each in readouts if each and "layer" in each}

    def predict(self, frame: pd.DataFrame) -> Array:
        """Predict each row from its own columns alone.

        Parameters
        ----------
        frame : pandas.DataFrame
            With the detector's `columns`. A level that it never saw counts as an average one.

        Returns
        -------
        numpy.ndarray
            The probability of the higher outcome, or a continuous one's mean after any transform. From a
            comparison within questions, it only ranks one question's responses. It is NaN where a baseline,
            a control or a vector is missing.
        """
        record, names = self.record, {str(name): name for name in getattr(frame, "columns", ())}
        require_columns(frame, [names.get(name, name) for name in self.columns])
        linear, scores, labels = np.full(len(frame), record["intercept"]), [], []
        for each in record["quantities"]:
            values = _read(frame[names[each["name"]]], each.get("readout"))
            is_missing = np.isnan(values)
            effect = np.nan if each["if_missing"] is None else each["if_missing"]
            linear += np.where(is_missing, effect, np.interp(values, each["knots"], each["effects"]))
            scores.append(np.where(is_missing, 0, np.interp(values, each["knots"], each["scores"])))
        for category in record["categories"]:
            codes, levels = read_labels(frame[names[category["name"]]])
            effects = [category["effects"].get(level, category["otherwise"]) for level in levels]
            linear += np.array([*effects, np.nan])[codes]
            labels.append(np.array([*levels, None], dtype=object)[codes])
        for term in record["products"]:
            other = scores[term["other"]] if term["level"] is None else labels[term["other"]] == term["level"]
            linear += term["coefficient"] * scores[term["quantity"]] * other
        return expit(linear) if record["is_binary"] else linear

    def save(self, path: str | Path) -> None:
        """Write it as one JSON file. That holds the controls' labels, and the words of any text baseline.

        Parameters
        ----------
        path : str or pathlib.Path
            The file, which `limen.load_detector` opens.
        """
        write_detector(Path(path).expanduser(), self.record)

    def __repr__(self) -> str:
        layers = "".join(f", {name} at layer {layer}" for name, layer in self.layers.items())
        return one_line(f"Detector({self.record['outcome']} from {len(self.columns)} column(s){layers})")


def load_detector(path: str | Path) -> Detector:
    """Open a saved detector. The file is data, and none of it is executed.

    Parameters
    ----------
    path : str or pathlib.Path
        What a detector's `save`, or `limen detector`, wrote.

    Returns
    -------
    Detector
        As it was saved.

    Raises
    ------
    LimenError
        If the file is no detector, or was edited.

    Examples
    --------
    >>> import limen, numpy as np, pandas as pd, tempfile
    >>> rows = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=["sure", "x", "luck"])
    >>> rows["correct"] = rows.sum(axis=1) > 0
    >>> result = limen.compare(rows, outcome="correct", baselines=["sure"], candidates=["x"])
    >>> folder = tempfile.TemporaryDirectory()
    >>> result.detector().save(f"{folder.name}/detector.json")
    >>> limen.load_detector(f"{folder.name}/detector.json").columns
    ['sure', 'x']
    """
    return Detector(read_detector(Path(path).expanduser()))


def with_layer_numbers(detector: Detector, layers: Mapping[str, Sequence[int]]) -> Detector:
    """`layers` has, by probe, the numbers in the model of the layers that it was offered."""
    record = deepcopy(detector.record)
    for each in record["quantities"]:
        if each["name"] in layers and "readout" in each:
            each["readout"]["layer"] = layers[each["name"]][each["readout"]["index"]]
    return Detector(record)


def _read(column: pd.Series, readout: Readout | None) -> Array:
    if readout is None:
        return read_numbers(column, "column")
    if column.isna().all():
        return np.full(len(column), np.nan)
    if "counter" in readout:
        codes, texts = read_labels(column)
        return np.append(read_text(texts, readout), np.nan)[codes]
    vectors = read_vectors(column)
    if list(vectors.shape[1:]) != readout["shape"]:
        raise DataError(
            f"The vectors of {column.name!r} are {list(vectors.shape[1:])} in layers and width, and the "
            f"detector was fitted on {readout['shape']}. Give it the same layers of the same model."
        )
    values = vectors[:, readout["index"]] @ np.array(readout["weights"]) + readout["offset"]
    return np.where(np.isfinite(values), values, np.nan)


@dataclass(frozen=True, eq=False)
class Input:
    """A numeric column, or what a readout gives for rows that it was not fitted on."""

    column: Numeric
    is_candidate: bool
    readout: Readout | None = None

    @property
    def own_terms(self) -> list[Array]:
        """Its line, and then its curves and where it is missing."""
        scores, values = self.column.scores, self.column.values
        is_missing = np.isnan(values)
        filled = np.where(is_missing, np.nanmedian(values), values)
        bends = curves(scores, filled) if self.column.n_distinct > 2 else ()
        return [scores, *bends, *([is_missing] if is_missing.any() else [])]

    def quantity(self, effects: Array) -> Quantity:
        scores, is_missing = self.column.scores, np.isnan(self.column.values)
        seen = np.flatnonzero(~is_missing)
        rows = seen[np.unique(self.column.values[seen], return_index=True)[1]]
        if len(rows) > MAX_KNOTS:
            even = np.linspace(scores[rows[0]], scores[rows[-1]], MAX_KNOTS)
            rows = rows[np.unique(np.searchsorted(scores[rows], even))]
        if_missing = effects[is_missing][0] if is_missing.any() else np.interp(0, scores[rows], effects[rows])
        found: Quantity = {
            "name": str(self.column.name),
            "knots": self.column.values[rows].tolist(),
            "scores": scores[rows].tolist(),
            "effects": effects[rows].tolist(),
            "if_missing": float(if_missing) if self.is_candidate and not self.readout else None,
        }
        return {**found, "readout": self.readout} if self.readout else found


def _inputs(data: Observations) -> Iterator[Input]:
    named, covariates = {*data.baselines, *data.controls}, data.covariates
    yield from (Input(column, False) for column in covariates.numeric if column.name in named)
    for baseline in covariates.fitted:
        readout, scores = baseline.readout()
        yield Input(Numeric(baseline.name, scores), False, readout)
    terms = Terms(data)
    yield from (Input(column, True) for column in terms.columns)
    residual = fit_outcome(data, terms).residual
    for name, probe in terms.probes.items():
        readout, scores = probe.readout(residual)
        yield Input(Numeric(name, scores), True, readout)


def _products(inputs: Sequence[Input], categories: Sequence[Category]) -> list[list[tuple[Product, Array]]]:
    """Those among the covariates, and those with a candidate."""
    scores = [each.column.scores for each in inputs]
    large = [
        (place, label, category.codes == code)
        for place, category in enumerate(categories)
        for code, label in enumerate(category.labels)
        if label is not None and category.counts[code] >= LARGE_LEVEL * len(category.codes)
    ]
    pairs = [(b, a, None, scores[a]) for a, b in combinations(range(len(inputs)), 2)]
    pairs += [(a, *level) for a, level in product(range(len(inputs)), large)]
    candidates = np.column_stack([each.column.scores for each in inputs if each.is_candidate])
    blocks: list[list[tuple[Product, Array]]] = []
    for has_candidate in (False, True):
        own = [pair for pair in pairs if inputs[pair[0]].is_candidate == has_candidate]
        kept = (
            own[place] for place in most_relevant([(scores[a], other) for a, *_, other in own], candidates)
        )
        blocks.append(
            [
                ({"quantity": a, "other": b, "level": level, "coefficient": 0.0}, scores[a] * other)
                for a, b, level, other in kept
            ]
        )
    return blocks


def _levels(category: Category, of_rows: Array) -> Levels:
    """From each row's effect of its level."""
    effects = dict(zip(category.labels, np.bincount(category.codes, of_rows) / category.counts, strict=True))
    otherwise = effects.pop(None, of_rows.mean())
    return {
        "name": str(category.name),
        "effects": {str(k): v for k, v in effects.items()},
        "otherwise": otherwise,
    }


def fit_detector(data: Observations) -> Detector:
    if data.rows.starts is not None:
        raise DataError(
            "The rows of each cluster were averaged, so a detector could not read a single row. Compare a "
            "table with one row for each outcome."
        )
    data = data.only(data.comparable)
    n, outcome = len(data.outcome), data.outcome
    categories = sorted(data.covariates.categories, key=lambda each: -each.n_recurring)  # as in level_terms
    centre, spread = (0.0, 1.0) if data.binary else (outcome.mean(), outcome.std())
    with threadpool_limits(1):
        inputs = [each for each in _inputs(data) if each.column.n_distinct > 1]
        if not any(each.is_candidate for each in inputs):
            raise DataError("No candidate varies among the rows that are compared, so there is no detector.")
        own, products = [each.own_terms for each in inputs], _products(inputs, categories)
        levels, indicators = level_terms(categories, n, data.questions)
        # One penalty a block: all lines, and then the covariates' and the candidates' curves and products.
        terms = [[(place, each[0]) for place, each in enumerate(own)]]
        terms += [
            [
                (place, term)
                for place, each in enumerate(own)
                for term in each[1:]
                if inputs[place].is_candidate == side
            ]
            for side in (False, True)
        ]
        blocks = [stacked([term for _, term in block], n) for block in terms]
        blocks += [stacked([term for _, term in block], n) for block in products]
        design = Design((np.ones((n, 1)),)).with_blocks(*blocks, *indicators)
        fitted = fit(design, levels, (outcome - centre) / spread, data.binary, bool(data.questions))
    # Fixed effects overstate a logistic regression's slopes by this share.
    scale = data.row_share if data.binary else spread
    constant, *rest = scale * fitted.coefficients
    coefficients, effects = iter(rest), np.zeros((len(inputs), n))
    for place, term in (each for block in terms for each in block):
        effects[place] += next(coefficients) * term
    chosen: list[Product] = [
        {**term, "coefficient": next(coefficients)} for block in products for term, _ in block
    ]
    of_levels = [block @ [next(coefficients) for _ in block.T] for block in indicators]
    if data.questions:
        constant = constant - scale * (design @ fitted.coefficients).mean()
    else:
        of_levels.insert(0, scale * fitted.effects[levels])
    record: DetectorRecord = {
        "kind": "detector",
        "outcome": str(data.outcome_name),
        "is_binary": data.binary,
        "within": str(data.questions.name) if data.questions else None,
        "n_rows": n,
        "intercept": centre + constant,
        "quantities": [each.quantity(effect) for each, effect in zip(inputs, effects, strict=True)],
        "categories": list(map(_levels, categories, of_levels)),
        "products": chosen,
    }
    return Detector(jsonable(record))

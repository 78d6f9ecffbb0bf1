"""From a user's frame to checked arrays. Neither the order of its rows nor that of its columns matters."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtr

from limen.errors import DataError
from limen.evaluation.data import guards
from limen.evaluation.data.columns import (
    Category,
    Numeric,
    Vectors,
    fingerprints,
    finite,
    holds_vectors,
    is_category,
    read_flags,
    read_labels,
    read_numbers,
    read_vectors,
    transformed,
)
from limen.evaluation.data.fitted import FittedBaseline, text_views
from limen.evaluation.data.guards import Notes, can_be_compared_within
from limen.evaluation.data.observations import Candidate, Covariates, Observations
from limen.evaluation.data.questions import Questions, note_shared_ids, refuse_leak_within, with_common_levels
from limen.evaluation.data.rows import (
    Rows,
    at_outcome_level,
    cells,
    ends_at_event,
    group_sizes,
    lies_inside,
    outermost,
    renumbered,
    sort_into_clusters,
    sums_by,
)
from limen.evaluation.options import Options, Roles, names_of
from limen.records import ATTACHED, Array

SIGNIFICANT = 0.001
MIN_VALUES_FOR_TREND = 20  # with fewer, no test could show that their order means nothing
_NAMES_AN_ID = re.compile(r"(^|[\W_])(id|ID|Id)$|[a-z](Id|ID)$")


def control_kinds(
    column: pd.Series, candidates: Sequence[Array], cluster: Array | None, notes: Notes
) -> tuple[Array | None, bool]:
    """The control's numbers if it is a quantity, and whether its values are controlled one by one.

    Numbers are labels if they are stored as text, named as ids, or set the candidates' mean in jumps that no
    curve follows. Labels stay a quantity too unless their order is seen to mean nothing.
    """
    is_text = is_category(column)
    numbers = _numbers_in_text(column) if is_text else read_numbers(column, "control")
    if numbers is None:
        return None, True
    is_declared = is_text or bool(_NAMES_AN_ID.search(str(column.name)))
    counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)[1]
    if not can_be_compared_within(counts):
        return numbers, is_declared
    means, noise = _means_by_value(numbers, candidates, cluster)
    if not is_declared:
        if not _jumps(means, noise):
            return numbers, False
        notes.add(
            f"The candidates differ between neighbouring values of the control {column.name!r}, as they "
            "would if its numbers were labels, so its values are controlled one by one.",
            warn=False,
        )
    is_quantity = _has_trend(means) if len(counts) >= MIN_VALUES_FOR_TREND else not is_declared
    return numbers if is_quantity else None, True


def _numbers_in_text(column: pd.Series) -> Array | None:
    if pd.api.types.is_bool_dtype(column) or pd.api.types.infer_dtype(column, skipna=True) == "boolean":
        return None
    try:
        numbers = column.astype(object).where(column.notna()).to_numpy(dtype=float)
    except (TypeError, ValueError):
        return None
    return numbers if np.array_equal(np.isfinite(numbers), column.notna()) else None


def _means_by_value(
    numbers: Array, candidates: Sequence[Array], cluster: Array | None
) -> tuple[Array, Array]:
    """The candidates' means [values, candidates] in the order of the values, and each mean's variance."""
    seen = ~np.isnan(numbers)
    value = renumbered(numbers[seen])
    scores = np.column_stack([Numeric("", values[seen]).scores for values in candidates])
    if cluster is not None:  # the rows of one cluster are alike anyway, and count once
        cell = cells(value, cluster[seen] + 1)
        scores = sums_by(cell, scores) / np.bincount(cell)[:, None]
        value = value[np.unique(cell, return_index=True)[1]]
    counts = np.bincount(value)[:, None]
    means = sums_by(value, scores) / counts
    if (freedom := len(value) - len(counts)) < MIN_VALUES_FOR_TREND:
        return means, np.full(means.shape, np.inf)
    return means, (((scores - means[value]) ** 2).sum(axis=0) / freedom + 1e-3) / counts


def _jumps(means: Array, noise: Array) -> bool:
    """Whether means lie further from those of their two neighbours than their noise explains."""
    if len(means) < 4:
        return False
    squares = np.diff(means, 2, axis=0) ** 2 / (noise[:-2] + 4 * noise[1:-1] + noise[2:])
    # Overlapping differences are correlated and their variance is estimated, which leaves about a third.
    return bool(chdtrc(len(squares) / 3, squares.sum(axis=0).max() / 3) * means.shape[1] < SIGNIFICANT)


def _has_trend(means: Array) -> bool:
    """Whether neighbouring values have like means: von Neumann's test of serial correlation."""
    centred = means - means.mean(axis=0)
    correlation = (centred[1:] * centred[:-1]).sum(axis=0) / ((centred**2).sum(axis=0) + 1e-300)
    return bool(ndtr(-correlation.max() * np.sqrt(len(means))) * means.shape[1] < SIGNIFICANT)


@dataclass(frozen=True, eq=False)
class FrameColumns:
    """The columns that have a role, on all the frame's rows."""

    outcome: Array
    numbers: dict[str, Array]  # baselines and numeric controls
    candidates: dict[str, Array]
    vectors: dict[str, Array]  # of probes; `numbers` or `candidates` holds their fingerprints
    categories: list[str]
    codes: dict[str, Array]  # of categories and groupings, and −1 where missing
    labels: dict[str, tuple[str, ...]]
    confirmation: Array | None


def prepare(
    frame: pd.DataFrame, roles: Roles, options: Options, notes: Notes, pooled: bool = False
) -> Observations:
    """If `pooled`, the questions of `roles.within` only cluster their responses."""
    if (
        isinstance(getattr(frame, "columns", None), pd.MultiIndex)
        and roles.clusters
        and roles.clusters in frame
    ):
        roles = replace(roles, clusters=(roles.clusters,))  # type: ignore[arg-type]  # a tuple names one column there
    if roles.within:
        frame, roles = _with_question(frame, roles)
    read = _read(frame, roles, notes)
    complete, excluded = _complete_rows(read, roles.outcome, notes)
    groupings = outermost({name: read.codes[name] for name in roles.clusters}, complete, notes, roles.within)
    if roles.within:  # a fold holds whole questions
        question = read.codes[roles.within[0]][complete]
        groupings.sort(key=lambda name: not lies_inside(question, read.codes[name][complete]))
    labelled = [read.codes[name] for name in (*read.categories, *_by_name(roles.text))]
    predictors = [*read.numbers.values(), *read.candidates.values(), *labelled]
    named = read.codes[groupings[0]] if groupings else None
    ids, source = sort_into_clusters(complete, predictors, read.outcome, named, notes)

    crossed = {name: read.codes[name] for name in groupings[1:]}
    left_out = None if roles.leave_out is None else read.codes[roles.leave_out]
    sides = [side for side in (left_out, read.confirmation, *crossed.values()) if side is not None]
    measures = [*(read.numbers[name] for name in roles.baselines), *read.candidates.values()]
    responses = _responses(read, roles, ids, source) if roles.within else ids
    rows = at_outcome_level(source, responses, read.outcome, measures, sides, notes)
    cluster = ids[rows.first]
    outcome, binary = _outcome(read.outcome[rows.first], roles.outcome, options.transform, notes)
    guards.require_enough(outcome, cluster, binary, notes)

    questions = _questions(frame, read, rows, roles) if roles.within and not pooled else None
    numeric, candidates = _numeric_columns(read, rows, roles, outcome, binary, questions, notes)
    categories, shares = _categories(read, rows, notes)
    for category in categories if binary else ():
        guards.note_settled_levels(category, outcome, notes)
    if questions:
        for category in categories:
            note_shared_ids(category, questions, notes)
        categories = [with_common_levels(category, questions, notes) for category in categories]
    leave_out = None if roles.leave_out is None else _category(read, roles.leave_out, rows)
    level = None if leave_out is None else leave_out.codes
    fitted = [
        FittedBaseline(name, *views, outcome, binary, cluster, level, name in roles.mass_mean)
        for name, views in _views_of_baselines(read, rows, roles, numeric).items()
    ]
    numeric = [column for column in numeric if column.name not in read.vectors]
    used = {column.name for column in (*numeric, *candidates, *shares)}
    used |= {column.name for column in categories} | {column.name for column in fitted}
    numeric += guards.missingness_indicators(candidates, notes)
    if binary and ends_at_event(cluster, outcome, numeric):
        notes.add(
            "Each cluster ends at its first event, so its size is an outcome, and no control.", warn=False
        )
    else:
        numeric += group_sizes({"cluster": ids} | crossed, complete, rows.first, notes)
    controls = [name for name in roles.controls if name in used]
    if leave_out is not None and leave_out.name not in {category.name for category in categories}:
        categories.append(leave_out)  # a held-out level may lie anywhere on a candidate's scale
        controls += [] if leave_out.name in used else [leave_out.name]
    scores = frame.attrs.get(ATTACHED, ()) if roles.fitted is None else roles.fitted
    names = np.zeros(ids.max() + 1, dtype=int)
    names[ids[source]] = source if named is None else named[source]
    return Observations(
        outcome_name=roles.outcome,
        outcome=outcome,
        binary=binary,
        positive_label=float(read.outcome[rows.first].max()) if binary else None,
        cluster=cluster,
        cluster_names=np.array(read.labels[groupings[0]], dtype=object)[names] if groupings else names,
        crossed=tuple(codes[rows.first] for codes in crossed.values()),
        covariates=Covariates(tuple(numeric), tuple(categories), tuple(shares), tuple(fitted)),
        baselines=tuple(name for name in (*roles.baselines, *roles.text) if name in used),
        controls=tuple(controls),
        candidate_names=tuple(name for name in roles.candidates if name in used),
        candidates=tuple(_candidate(column, read, rows, roles) for column in candidates),
        cross_validated=tuple(
            column.name for column in candidates if column.name in scores and column.name not in read.vectors
        ),
        leave_out=leave_out,
        confirmation=None if read.confirmation is None else read.confirmation[rows.first],
        questions=questions,
        rows=rows,
        excluded=excluded,
    )


def _with_question(frame: pd.DataFrame, roles: Roles) -> tuple[pd.DataFrame, Roles]:
    """With one column of questions, which is a cluster too."""
    name, *others = roles.within
    if others:
        guards.require_columns(frame, roles.within)
        name = " and ".join(map(str, roles.within))
        codes = np.transpose([read_labels(frame[each])[0] for each in roles.within])
        joined = pd.Series(np.unique(codes, axis=0, return_inverse=True)[1].ravel(), frame.index)
        frame = frame.assign(**{name: joined.where((codes >= 0).all(axis=1)).to_numpy()})
    return frame, replace(roles, within=(name,), clusters=names_of([*roles.clusters, name]))


def _responses(read: FrameColumns, roles: Roles, ids: Array, source: Array) -> Array:
    """By frame row, in the order of the clusters. A row is one, unless a finer cluster column joins it."""
    question, responses = read.codes[roles.within[0]][source], np.full(len(ids), -1)
    finer = [read.codes[name][source] for name in roles.clusters]
    finer = [codes for codes in finer if lies_inside(codes, question) and not lies_inside(question, codes)]
    responses[source] = cells(ids[source], max(finer, key=np.max)) if finer else np.arange(len(source))
    return responses


def _questions(frame: pd.DataFrame, read: FrameColumns, rows: Rows, roles: Roles) -> Questions:
    [question], answers = roles.within, None
    if roles.answer is not None:
        answers, labels = read_labels(frame[roles.answer])
        is_blank = np.array([*(not label.strip() for label in labels), True])
        answers = np.where(is_blank[answers], -1, answers)[rows.first]
    questions = Questions(
        str(question), renumbered(read.codes[question][rows.first]), answers, finite(read.outcome[rows.first])
    )
    if questions.sizes.max() == 1:
        raise DataError(
            f"Each {question!r} has one row, so there is nothing to compare within one. Sample several "
            "responses to each question, or name the column that they share."
        )
    left_out = None if roles.leave_out is None else read.codes[roles.leave_out]
    for name, side in ((roles.leave_out, left_out), (roles.confirmation, read.confirmation)):
        if side is not None and not lies_inside(questions.codes, side[rows.first]):
            raise DataError(
                f"Some rows of one {question!r} differ in {name!r}, which would split the question. Give "
                "all its rows one value."
            )
    return questions


def _by_name(names: Iterable[str]) -> list[str]:
    return sorted(names, key=str)


def _read(frame: pd.DataFrame, roles: Roles, notes: Notes) -> FrameColumns:
    guards.require_columns(frame, roles.columns)
    probes = [name for name in (*roles.baselines, *roles.candidates) if holds_vectors(frame[name])]
    if others := [name for name in roles.mass_mean if name not in probes]:
        raise DataError(
            f"mass_mean names {others[0]!r}, which is no candidate or baseline that holds vectors. "
            "Name the column in both places."
        )
    vectors = {name: read_vectors(frame[name]) for name in probes}

    def numbers_of(name: str, role: str) -> Array:
        if name in vectors:
            return fingerprints(vectors[name])
        return _ranking_infinities(read_numbers(frame[name], role), name, notes)

    numbers = {name: numbers_of(name, "baseline") for name in _by_name(roles.baselines)}
    candidates = {name: numbers_of(name, "candidate") for name in _by_name(roles.candidates)}
    labelled = [
        name for name in (*_by_name([*roles.clusters, *roles.text]), roles.leave_out) if name is not None
    ]
    labels = {name: read_labels(frame[name]) for name in labelled}
    cluster = max(
        (labels[name][0] for name in _by_name(roles.clusters)),
        key=lambda codes: codes.max(initial=0),
        default=None,
    )
    categories = []
    for name in _by_name(roles.controls):
        quantity, is_labels = control_kinds(frame[name], list(candidates.values()), cluster, notes)
        if quantity is not None:
            numbers[name] = _ranking_infinities(quantity, name, notes)
        if is_labels:
            categories.append(name)
            labels[name] = read_labels(frame[name])
    if len(categories) > guards.MAX_CATEGORIES:
        raise DataError(
            f"{len(categories)} controls are categories, and the limit is {guards.MAX_CATEGORIES}. "
            "Join indicator columns into one category, or name fewer."
        )
    return FrameColumns(
        numbers=numbers,
        candidates=candidates,
        vectors=vectors,
        outcome=read_flags(frame[roles.outcome], "outcome"),
        categories=categories,
        codes={name: codes for name, (codes, _) in labels.items()},
        labels={name: levels for name, (_, levels) in labels.items()},
        confirmation=None if roles.confirmation is None else _confirmation_flags(frame[roles.confirmation]),
    )


def _ranking_infinities(values: Array, name: str, notes: Notes) -> Array:
    if count := int(np.isinf(values).sum()):
        notes.add(f"{name!r} is infinite in {count} rows, which rank beyond all its others.", warn=False)
        return finite(values)
    return values


def _confirmation_flags(column: pd.Series) -> Array:
    flags = read_flags(column, "confirmation column")
    if not np.isin(flags, (0, 1)).all():
        raise DataError(f"The confirmation column {column.name!r} must be true or false in every row.")
    return flags == 1


def _complete_rows(read: FrameColumns, outcome: str, notes: Notes) -> tuple[Array, dict[str, int]]:
    absent = {name: np.isnan(values) for name, values in ({outcome: read.outcome} | read.numbers).items()}
    absent |= {name: np.isnan(values) for name, values in read.candidates.items() if name in read.vectors}
    absent |= {name: codes < 0 for name, codes in read.codes.items()}
    keep = np.ones(len(read.outcome), dtype=bool)
    excluded = {}
    for name, missing in absent.items():
        if count := int((missing & keep).sum()):
            excluded[f"missing {name}"] = count
            keep &= ~missing
    reasons = "; ".join(f"{count} {reason}" for reason, count in excluded.items())
    if not keep.any():
        raise DataError(
            f"The table has no complete rows ({reasons or 'it is empty'}). "
            "Fill in or leave out the columns that are missing."
        )
    if excluded:
        notes.add(f"Left out {(~keep).sum()} of {len(keep)} rows with a missing value: {reasons}.")
    if np.ptp(read.outcome[keep]) == 0:
        raise DataError(
            f"The outcome {outcome!r} has one class (every row is {read.outcome[keep][0]:g}), so there is "
            "nothing to predict. Use items of a difficulty that gives both outcomes."
        )
    return np.flatnonzero(keep), excluded


def _outcome(values: Array, name: str, transform: str, notes: Notes) -> tuple[Array, bool]:
    """The outcome as it is modelled, and whether it is binary."""
    distinct = np.unique(values)
    if len(distinct) != 2:
        guards.refuse_stray_labels(distinct, values, name)
        values = transformed(values, name, transform)
        guards.note_heavy_tails(values, name, notes)
        return values, False
    if set(distinct) != {0, 1}:
        notes.add(f"The outcome has two values, so it is binary: {distinct[1]:g} counts as 1.", warn=False)
    if transform != "none":
        notes.add(f"The {transform} transform does not apply to a binary outcome.", warn=False)
    return (values == distinct[1]).astype(float), True


def _numeric_columns(
    read: FrameColumns,
    rows: Rows,
    roles: Roles,
    outcome: Array,
    binary: bool,
    questions: Questions | None,
    notes: Notes,
) -> tuple[list[Numeric], list[Numeric]]:
    """The usable numeric baselines and controls, and the usable candidates."""

    def columns(source: Mapping[str, Array], names: Iterable[str]) -> list[Numeric]:
        return [Numeric(name, rows.numbers(values)) for name, values in source.items() if name in names]

    by_role = {
        "baseline": guards.without_constants(columns(read.numbers, roles.baselines), "baseline", notes),
        "control": guards.without_constants(columns(read.numbers, roles.controls), "control", notes),
        "candidate": guards.usable_candidates(columns(read.candidates, roles.candidates), notes),
    }
    if roles.baselines and not by_role["baseline"]:
        raise DataError(
            f"Every baseline ({guards.listed(roles.baselines)}) is constant. Name one that varies."
        )
    target = Numeric(roles.outcome, outcome)
    for role, members in by_role.items():
        for column in (each for each in members if each.name not in read.vectors):
            guards.refuse_leak(column, role, target, binary, notes)
            if questions:
                refuse_leak_within(column, role, outcome, binary, questions, notes)
    # Only for the note. Duplicates stay in the baseline, since a step may remove either.
    guards.without_duplicates([column for members in by_role.values() for column in members], notes)
    return [*by_role["baseline"], *by_role["control"]], by_role["candidate"]


def _layers(read: FrameColumns, name: str, rows: Rows) -> list[Array]:
    return list(rows.numbers(read.vectors[name]).astype(np.float32, copy=False).swapaxes(0, 1))


def _views_of_baselines(
    read: FrameColumns, rows: Rows, roles: Roles, numeric: Iterable[Numeric]
) -> dict[str, tuple[list[Array], list[Array]]]:
    """What each fitted baseline reads: the layers of its vectors, or its text's counts and words."""
    views: dict[str, tuple[list[Array], list[Array]]] = {
        column.name: (_layers(read, column.name, rows), [])
        for column in numeric
        if column.name in read.vectors
    }
    for name in _by_name(roles.text):
        views[name] = text_views([read.labels[name][code] for code in read.codes[name][rows.first]], name)
    return views


def _candidate(column: Numeric, read: FrameColumns, rows: Rows, roles: Roles) -> Candidate:
    """Vectors in place of their fingerprints, and any other column as it is."""
    if column.name not in read.vectors:
        return column
    return Vectors(column.name, _layers(read, column.name, rows), column.name in roles.mass_mean)


def _category(read: FrameColumns, name: str, rows: Rows) -> Category:
    return Category.ranked(name, rows.codes(read.codes[name]), read.labels[name])


def _categories(read: FrameColumns, rows: Rows, notes: Notes) -> tuple[list[Category], list[Numeric]]:
    """The usable categories and, where averaged rows mix a category's levels, each level's share."""
    categories = [_category(read, name, rows) for name in read.categories]
    return (
        [category for category in categories if guards.is_usable_category(category, notes)],
        [Numeric(name, share) for name in read.categories for share in rows.shares(read.codes[name])],
    )

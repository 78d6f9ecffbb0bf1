"""Hypotheses, stated or implied, resolved into the columns and the learner that each comparison uses."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from limen._util.booleans import are_truth_words
from limen._util.plugins import load_target, locate, skips
from limen.errors import ConfigError, DataError, suggest
from limen.evaluation.crossfit.learners import require_suitable
from limen.evaluation.examination import LABELS
from limen.prompts.kinds import KINDS
from limen.prompts.spec import CustomGrader
from limen.records import Family
from limen.results.comparison import OWN_COLUMNS
from limen.signals import Signal
from limen.signals.signal import SHUFFLES
from limen.study.config.schema import Hypothesis, Study
from limen.study.features.columns import IDENTITY_CONTROLS, Catalogue, Level


@dataclass(frozen=True)
class Design:
    """One hypothesis in the columns of one model's table."""

    level: Level
    outcome: str
    metrics: dict[str, list[str]]
    baselines: list[str]
    controls: list[str]
    identity: list[str]
    expected_baselines: list[str]
    expected_identity: list[str]
    foreign_candidates: list[str]  # those that are not read from inside the model
    # The first release's results have none of the following.
    fitted: dict[str, str] = field(default_factory=dict)  # what is fitted to each column of vectors or words
    stronger: dict[str, list[str]] = field(default_factory=dict)  # the baselines beyond confidence, by name
    shuffles: list[str] = field(default_factory=lambda: list(SHUFFLES))  # those that apply to the candidates
    probe_layers: dict[str, list[int]] = field(default_factory=dict)  # by candidate, its vectors' layers
    by_layer: dict[str, list[str]] = field(default_factory=dict)  # the candidates that describe each layer

    @property
    def names(self) -> set[str]:
        """Of all that it predicts from, besides identity."""
        return {*self.metrics, *self.baselines, *self.controls}


def complete_hypotheses(study: Study, families: Mapping[str, Family]) -> tuple[Hypothesis, ...]:
    """The study's hypotheses with their blanks filled in; one for each kind of task if it states none."""
    by_task: dict[str, list[str]] = {}
    for name in sorted(families):
        by_task.setdefault(KINDS[families[name].kind].task, []).append(name)
    implied = [Hypothesis(name=task, families=tuple(names)) for task, names in by_task.items()]
    completed = []
    for hypothesis in study.hypotheses or implied:
        where = f"Hypothesis {hypothesis.name!r}"
        names = sorted(set(hypothesis.families or families))
        if unknown := [name for name in names if name not in families]:
            raise ConfigError(f"{where} names the family {unknown[0]!r}. {suggest(unknown[0], families)}")
        if len({KINDS[families[name].kind].task for name in names}) > 1:
            groups = " or ".join(f"[{', '.join(each)}]" for each in by_task.values())
            raise ConfigError(f"{where} pools different kinds of task. Give it `families:` from {groups}.")
        if hypothesis.split == "leave_family_out" and len(names) < 2:
            raise ConfigError(f"{where} leaves one family out, but has only one. Add one, or use folds.")
        if unread := [point for point in hypothesis.read_at if point not in study.features.read_at]:
            raise ConfigError(f"{where} has the reading point {unread[0]}. Add it to features.read_at.")
        blanks = {
            "families": tuple(names),
            "alpha": hypothesis.alpha or study.evaluation.alpha,
            "min_gain": hypothesis.min_gain or study.evaluation.min_gain,
        }
        completed.append(hypothesis.model_copy(update=blanks))
    used = {point for each in completed for point in each.points(study.features)}
    if unused := [point for point in study.features.points if point not in used]:
        raise ConfigError(
            f"No hypothesis has the reading point {unused[0]}. Take it out of features.read_at."
        )
    return tuple(completed)


def make_design(
    hypothesis: Hypothesis,
    families: Sequence[Family],
    signals: Sequence[Signal],
    study: Study,
    registered: Mapping[str, Sequence[str]],
    tokens: int | None,
) -> Design:
    """`registered` has, by role, the names in a lock. There `default` stands for no more than those.

    `tokens` are those of a reading point before the end.
    """
    where = f"Hypothesis {hypothesis.name!r}"
    catalogue = Catalogue.of(families, signals, study.features, tokens)
    outcome = hypothesis.outcome or catalogue.outcome
    _require_outcome(outcome, catalogue, where)
    if study.features.state == "after" and catalogue.level == "token" and outcome != "label":
        raise ConfigError(
            f"{where} predicts each token's {outcome!r} from states that have read that token, which gives "
            "it away. Leave features.state out."
        )
    _try_learner(study.evaluation.learner, _outcome_is_binary(outcome, families, study, where))

    def resolve(role: str, default: list[str]) -> dict[str, list[str]]:
        kept = [name for name in default if name in registered.get(role, default)]
        return catalogue.resolve(getattr(hypothesis, role), kept or default, where)

    metrics = resolve("candidates", catalogue.default_candidates())
    baselines = flat_columns(resolve("baselines", catalogue.default_baselines(outcome)))
    controls = flat_columns(resolve("controls", catalogue.controls))
    if "default" in hypothesis.candidates:
        metrics = {
            name: columns for name, columns in metrics.items() if not set(columns) & {*baselines, *controls}
        }
    if not metrics:
        raise ConfigError(
            f"{where} has no candidate at {catalogue.level} level. Add a metric under `features`."
        )
    candidates = flat_columns(metrics)
    _require_fair_predictors([*candidates, *baselines, *controls], outcome, catalogue, where)
    _require_numbers(catalogue, candidates, controls, where)
    for name in sorted({*candidates, *baselines} & set(catalogue.own_columns)):
        _require_no_text(name, families, where)
    return design_of(catalogue, outcome, metrics, baselines, controls)


def design_of(
    catalogue: Catalogue,
    outcome: str,
    metrics: dict[str, list[str]],
    baselines: list[str],
    controls: list[str],
) -> Design:
    """These columns, with what follows from their signals' declarations."""
    candidates, internal = flat_columns(metrics), catalogue.internal_columns()
    tried = catalogue.by_signal(candidates)
    return Design(
        level=catalogue.level,
        outcome=outcome,
        metrics=metrics,
        baselines=baselines,
        controls=[name for name in controls if name not in IDENTITY_CONTROLS],
        identity=[name for name in controls if name in IDENTITY_CONTROLS],
        expected_baselines=catalogue.confidence(outcome),
        expected_identity=[
            name for name in catalogue.controls if name in (*IDENTITY_CONTROLS, "template", "subtask")
        ],
        foreign_candidates=[name for name in candidates if name not in internal],
        fitted={
            column: signal.fitted
            for signal, columns in catalogue.by_signal([*candidates, *baselines])
            for column in columns
            if signal.fitted
        },
        stronger=_stronger(catalogue, baselines),
        shuffles=[name for name in catalogue.shuffles if any(name in signal.shuffles for signal, _ in tried)]
        + ([LABELS] if any(signal.fitted for signal, _ in tried) else []),
        probe_layers={
            column: list(signal.layers) for signal, columns in tried for column in columns if signal.layers
        },
        by_layer=catalogue.by_layer(candidates),
    )


def flat_columns(columns: Mapping[str, list[str]]) -> list[str]:
    return list(dict.fromkeys(column for each in columns.values() for column in each))


def _stronger(catalogue: Catalogue, baselines: list[str]) -> dict[str, list[str]]:
    groups = {
        catalogue.name_of(signal, own): own
        for signal, own in catalogue.by_signal(baselines)
        if signal.role != "confidence"
    }
    own_columns = [name for name in baselines if name in catalogue.own_columns]
    return groups | ({OWN_COLUMNS: own_columns} if own_columns else {})


def _require_outcome(outcome: str, catalogue: Catalogue, where: str) -> None:
    outcomes = [catalogue.outcome, *catalogue.own_columns]
    if catalogue.level == "token":
        outcomes.append("log_probability")
    if outcome not in outcomes:
        raise ConfigError(
            f"{where} has the outcome {outcome!r}, which its families lack. {suggest(outcome, outcomes)}"
        )
    if catalogue.level == "token" and outcome in catalogue.own_columns:
        raise ConfigError(
            f"{where} would repeat a passage's {outcome!r} on each of its tokens, which gives false "
            "discoveries. Load the passages as given responses with a label instead."
        )
    if catalogue.level == "step" and outcome in catalogue.own_columns:
        raise ConfigError(
            f"{where} would repeat a trace's {outcome!r} on its steps, and only up to the first error. Load "
            "the traces as given responses with a label, and set features.read_at."
        )


def _outcome_is_binary(outcome: str, families: Sequence[Family], study: Study, where: str) -> bool | None:
    """None where only a user's grader can tell. An outcome that the data already gives is checked too."""
    items = [item for family in families for item in family.items]
    if outcome == "correct" and items[0].label is None:
        names = {family.name for family in families}
        graders = [spec.grader for spec in study.families if spec.name in names]
        return None if any(isinstance(grader, CustomGrader) for grader in graders) else True
    if outcome == "log_probability":
        return False
    if outcome == "label" and items[0].spans is not None:
        if not any(item.spans for item in items):
            raise DataError(f"{where} has no span to predict. Check `spans`, and the family's filters.")
        return True
    values = {item.label if outcome in ("label", "correct") else item.columns[outcome] for item in items}
    values = {value for value in values if not _is_nan(value)}
    if text := sorted(value for value in values if isinstance(value, str)):
        raise DataError(
            f"{where} needs numbers in {outcome!r}, which holds {text[0]!r:.40}. "
            "Map it as a family's `label`, with `label_values`."
        )
    if len(values) < 2:
        raise DataError(
            f"{where} has only one class: {outcome!r} is the same for every item, so there is "
            "nothing to predict. Add items with another outcome, or check the family's filters."
        )
    return len(values) == 2


def _require_fair_predictors(predictors: list[str], outcome: str, catalogue: Catalogue, where: str) -> None:
    if leaks := sorted(catalogue.leaks(outcome) & set(predictors)):
        raise ConfigError(
            f"{where} predicts {outcome!r} from {leaks[0]!r}, which gives it away. Remove that name."
        )
    if twice := [name for name in predictors if predictors.count(name) > 1]:
        raise ConfigError(
            f"{where} uses {twice[0]!r} in two roles. Keep it as one of candidate, baseline or control."
        )


def _require_numbers(catalogue: Catalogue, candidates: list[str], controls: list[str], where: str) -> None:
    misplaced = [signal for signal, _ in catalogue.by_signal(controls) if signal.fitted]
    misplaced += [signal for signal, _ in catalogue.by_signal(candidates) if signal.fitted == "text"]
    if misplaced:
        raise ConfigError(f"{where} cannot use {misplaced[0].name} in that role. Name it under `baselines`.")


def _require_no_text(name: str, families: Sequence[Family], where: str) -> None:
    values = {item.columns[name] for family in families for item in family.items}
    present = [value for value in values if value != "" and not _is_nan(value)]
    if (text := sorted(each for each in present if isinstance(each, str))) and not are_truth_words(present):
        raise DataError(
            f"{where} needs numbers, or true and false alone, in {name!r}, which holds {text[0]!r:.40}. "
            "Convert it, or name it under `controls`, where text is a category."
        )


def _is_nan(value: object) -> bool:
    return isinstance(value, float) and math.isnan(value)


def build_learner(spec: Mapping[str, Any] | None) -> Any:
    """The estimator that evaluation.learner names. None means the default, as where its code is skipped."""
    if spec is None:
        return None
    from sklearn.base import BaseEstimator

    target = spec.get("_target_")
    if isinstance(target, str) and skips(target):
        return None
    found = locate(target) if isinstance(target, str) else None
    if not (isinstance(found, type) and issubclass(found, BaseEstimator)):
        raise ConfigError(
            f"evaluation.learner._target_ is {target!r}. Name an installed scikit-learn estimator class, "
            "such as sklearn.ensemble.RandomForestClassifier."
        )
    return load_target(spec)


def _try_learner(spec: Mapping[str, Any] | None, binary: bool | None) -> None:
    """Fit it on made-up rows, since failing later would spend the confirmation split for nothing."""
    if (learner := build_learner(spec)) is None:
        return
    require_suitable(learner, binary is not False)
    rows = np.random.default_rng(0).normal(size=(200, 10))
    try:
        with warnings.catch_warnings(action="ignore"):
            learner.fit(rows, (rows[:, 0] > 0).astype(float))
    except (TypeError, ValueError) as error:
        raise ConfigError(f"evaluation.learner could not be fitted: {error} Check its arguments.") from error

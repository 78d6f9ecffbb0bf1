"""The shape of results, locks and ledger entries. Each is a plain dict, key for key as on disk.

A key that a later release adds must be `NotRequired`, since older files are checked against these too.

results.json is a `Results`, whose comparisons `results.comparison` defines. A lock is a `Lock`, each line of
a ledger an `Opening`, and .limen.explored.json an `ExposureLog`. So is each file of the user's own exposure
log, with one visit that has all its rows, `any_project` and no `ledger`.

A `SavedRow` is six lists of hashes, with ";" between the lists and a space between their hashes of 12 hex
digits. `study.prereg.fingerprints` says what each list is of, and when two rows match.
"""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import StringConstraints
from typing_extensions import TypedDict

from limen.records import ReadingPoint

# Records that another type defines, by its `to_dict`.
SavedComparison = dict[str, Any]  # read as a results.comparison.ComparisonRecord
AnalysisRecord = dict[str, Any]  # design.analysis.Analysis
Settings = dict[str, Any]  # one variant of a study, as prereg.plan.freeze states it
SavedRow = Annotated[str, StringConstraints(pattern=r"^([^;]*;){5}[^;]*$")]  # a row's fingerprint


class Diagnostics(TypedDict, total=False):
    empty_responses: int
    unfinished_reasoning: int
    cut_off_answers: int
    left_out: int  # of the cell's responses, for those three reasons
    counted_as_wrong: int
    huge_states: int  # tokens that are left out of means for that
    unlike_the_log: int  # responses whose log-probability is not that of their log, within 0.25 plus 5%


class CellCounts(Diagnostics):
    responses: int
    ended: NotRequired[int]  # of them, at or before the reading point
    tokens: int
    first_tokens_left_out: int
    truncated_prompts: int
    hit_token_limit: int
    non_finite: dict[str, int]  # by metric


class Sealed(TypedDict, total=False):
    """Added as a record is saved."""

    format_version: int
    method_version: int  # 1 where it is absent
    digest: str


class SplitSummary(TypedDict):
    exploration_clusters: int
    confirmation_clusters: int
    digest: str


ROLES = ("candidates", "baselines", "controls")  # a hypothesis's three lists of columns


class Plan(TypedDict):
    """All that decides a study's results."""

    variants: dict[str, Settings]
    split: SplitSummary
    code: dict[str, str]  # the digest of each `_target_`
    files: NotRequired[dict[str, str]]  # of each file or folder that this code reads


class EarlierOpening(TypedDict):
    """Another run's opening of some of the tested clusters."""

    study: str
    opened_at: str
    plan_digest: str
    shared_clusters: int


class Lock(Sealed):
    """A registered plan. Read the keys that may be absent through migrate.plans."""

    study: str
    registered_at: str
    limen_version: str
    command: str
    replaces: str | None  # the digest of the lock before it
    comparisons: int
    default_roles: NotRequired[dict[str, dict[str, list[str]]]]  # by variant and hypothesis
    earlier_looks: NotRequired[list[EarlierOpening]]  # as they were on record when it was written
    explored_clusters: NotRequired[int]  # of the tested ones, those that any other run had shown by then
    notes: list[str]
    plan_digest: str
    plan: Plan


class Opening(Sealed):
    """A line of the ledger: a run of a registered study that showed results."""

    opened_at: str
    study: str
    plan_digest: str
    deviates: bool
    registered_at: str | None  # the date of its lock, if known
    earlier_looks: list[EarlierOpening]  # with the next, the prior exposure that it was judged by
    explored_clusters: int
    follows: str | None  # the digest of the line before
    rows: list[SavedRow]  # less those of its plan's earlier lines


class Visit(TypedDict):
    """An entry of an exposure log: a run that showed results, with the rows that no earlier one had."""

    at: str  # empty if unknown, which sorts first
    ledger: NotRequired[str]  # the path to it
    opening: str | None  # the digest of its line there
    rows: list[SavedRow]
    any_project: NotRequired[bool]  # it is in the user's own log, and may be of unrelated data


class ExposureLog(Sealed):
    visits: list[Visit]


class Deviation(TypedDict):
    """A field in which a study differs from its lock."""

    field: str
    registered: Any
    now: Any


class RegistrationStatus(TypedDict):
    """Whether a run is confirmatory, and why not."""

    status: Literal["confirmatory", "exploratory"]
    reasons: list[str]
    notes: list[str]
    registered_at: str | None
    lock_digest: str | None
    plan_digest: str
    reserved_clusters: int
    deviations: list[Deviation]
    second_look: bool  # whether there was prior exposure
    earlier_looks: list[EarlierOpening]
    openings: int


class CellName(TypedDict):
    table: int
    name: str
    model: str
    family: str
    seed: int | None
    read_at: NotRequired[ReadingPoint]


class SavedRecord(TypedDict):
    """What a model's saved files gave for one family."""

    digest: str
    has_logits: bool  # or else the baselines came ready-made
    from_text: list[str]  # controls for which the prompt's text stands in for its tokens
    lacking: list[str]  # controls and baselines that could not be had


class CompleteCell(CellName, CellCounts):
    status: Literal["complete"]
    kind: str
    revision: str
    tokenizer_revision: str
    model_type: str
    layers: int
    location: str
    devices: list[str]
    dtype: str  # as the study asked
    precisions: NotRequired[list[str]]  # as the model ran, with any quantisation or TF32
    outcome_mean: float | None
    saved: NotRequired[SavedRecord]


class FailedCell(CellName):
    status: Literal["failed"]
    error: str
    user_can_fix: bool


CellRecord = CompleteCell | FailedCell


class ModelRecord(TypedDict):
    name: str
    revision: str
    tokenizer_revision: str
    model_type: str
    layers: int
    width: int


class GradedExample(TypedDict):
    model: str
    family: str
    prompt: str
    response: str
    expected: list[str]
    score: float | None


class ControlRecord(TypedDict):
    name: str
    met: bool
    evidence: str
    basis: NotRequired[Literal["stated", "not run"]]


class Claim(TypedDict):
    grade: str
    wording: str
    next_grade: str | None
    missing: list[str]
    controls: list[ControlRecord]  # the eight checks


class Replication(TypedDict):
    hypothesis: str
    variant: str
    read_at: NotRequired[int | str]
    architectures: list[str]
    models_tried: int
    p_value: float | None
    adjusted_p_value: float | None


class Conclusions(TypedDict):
    """The part of a study's results that follows from its feature table alone."""

    status: Literal["complete", "incomplete"]
    comparisons: list[SavedComparison]
    not_evaluated: list[SavedComparison]  # what each is about, and its `error`
    replications: list[Replication]
    comparison_sets: NotRequired[list[dict[str, Any]]]  # each a results.comparison.ComparisonSet


class GitState(TypedDict):
    commit: str
    dirty: bool


class Software(TypedDict):
    limen: str
    python: str
    platform: str
    packages: dict[str, str | None]
    git: GitState | None


class Provenance(Software):
    finished_at: str


class StudyProvenance(Provenance):
    started_at: str
    command: str
    device: str
    device_map: str | None
    batch_size: int | None
    token_budget: int | None


class StudyResults(Sealed, Conclusions):
    kind: Literal["study"]
    study: str
    question: str
    registration: RegistrationStatus
    notes: list[str]
    cells: list[CellRecord]
    models: list[ModelRecord]
    sources: dict[str, dict[str, Any]]  # by family, what was read and left out
    examples: NotRequired[list[GradedExample]]  # shown on a page of their own, and not saved
    caveats: NotRequired[list[dict[str, str]]]  # what each candidate `describes`, and is `no_evidence_of`
    analyses: list[AnalysisRecord]
    config: Plan
    features_sha256: str
    provenance: StudyProvenance


class TableResults(Sealed):
    """Of one comparison on a user's own table."""

    kind: Literal["table"]
    status: Literal["complete"]
    study: str
    question: str
    comparisons: list[SavedComparison]
    provenance: Provenance


Results = StudyResults | TableResults

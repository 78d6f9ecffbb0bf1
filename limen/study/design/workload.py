"""The work that a study comes to: cells to extract, tables to pool them into, analyses to run."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import TypeVar

from limen._util.storage import digest
from limen.errors import ConfigError, DataError, suggest
from limen.evaluation.inference.sign_flips import smallest_p_value
from limen.extraction.models.estimates import count_tokens, tokenise
from limen.prompts.kinds import KINDS
from limen.records import TOKEN_LIMITS, Family, Item, ReadingPoint
from limen.signals import Signal
from limen.signals.signal import declaration_of
from limen.signals.time_path import FEWEST_SEGMENTS
from limen.study.config.schema import HYPOTHESIS_OPTIONS, FeatureSettings, Hypothesis, tokens_at
from limen.study.design.analysis import Analysis
from limen.study.design.cells import Cell, make_cells
from limen.study.design.materials import Materials, Variant
from limen.study.design.models import Model
from limen.study.features.questions import questions_of
from limen.study.features.selection import is_named

_WRITTEN_OUT = ("exact", "prefix", "contains", "numeric", "math")  # graders whose answers are no patterns
_FEW_CLUSTERS = 20
T = TypeVar("T")


@dataclass(frozen=True)
class CellGroup:
    """The cells that pool into one numbered table of features."""

    cells: tuple[Cell, ...]
    signals: tuple[Signal, ...]
    settings: FeatureSettings
    read_at: ReadingPoint | None


@dataclass(frozen=True)
class Workload:
    """What one run does."""

    cells: tuple[Cell, ...]  # model by model, so that a worker loads each once
    tables: tuple[CellGroup, ...]
    analyses: tuple[Analysis, ...]
    confirmation: frozenset[str]  # clusters that this run opens
    notes: tuple[str, ...] = ()

    @property
    def families(self) -> list[Family]:
        return list({id(cell.family): cell.family for cell in self.cells}.values())

    @property
    def cache_dir(self) -> Path:
        return Path(self.cells[0].job.options["cache_dir"])

    @property
    def tested_clusters(self) -> frozenset[str]:
        return self.confirmation or frozenset(item.cluster for each in self.families for item in each.items)

    def peers(self, table: int) -> list[int]:
        """The tables of the other models that are asked what this one's model is."""
        question = next(each.question for each in self.analyses if each.table == table)
        return [each.table for each in self.analyses if each.question == question and each.table != table]

    def cells_of(self, analysis: Analysis) -> list[Cell]:
        return [cell for cell in self.tables[analysis.table].cells if cell.family.name in analysis.families]

    def clusters(self, analysis: Analysis) -> set[str]:
        """Those that the analysis is tested on."""
        clusters = {item.cluster for cell in self.cells_of(analysis) for item in cell.family.items}
        return clusters & self.confirmation if analysis.confirmation else clusters


def make_workload(materials: Materials, *, open_confirmation: bool) -> Workload:
    """Unless `open_confirmation`, without the reserved items. Variants share the cells that are alike."""
    hidden = frozenset() if open_confirmation else materials.reserved
    opened = materials.reserved - hidden
    cells: dict[str, Cell] = {}
    tables: dict[object, CellGroup] = {}
    analyses = []
    for variant in materials.variants:
        families, features = _families_to_run(variant, hidden), variant.study.features
        for model in variant.models:
            own = [cell for family in families for cell in make_cells(model, family, variant)]
            shared = [cells.setdefault(_work(cell), cell) for cell in own]
            for hypothesis in variant.hypotheses:
                first = variant.families_of(hypothesis)[0]
                pooled = tuple(
                    cell for cell in shared if KINDS[cell.family.kind].task == KINDS[first.kind].task
                )
                signals = variant.signals_of(model, first)
                for point in hypothesis.points(features):
                    key = (pooled, features.model_dump_json(), tuple(each.name for each in signals), point)
                    tables.setdefault(key, CellGroup(pooled, signals, features, point))
                    table = list(tables).index(key)
                    analyses.append(_analysis(variant, hypothesis, model, point, table, bool(opened)))
    workload = Workload(
        cells=_grouped(cells.values(), lambda cell: cell.model.name),
        tables=tuple(tables.values()),
        analyses=_grouped(analyses, lambda analysis: analysis.question),
        confirmation=opened,
    )
    return replace(workload, notes=tuple(dict.fromkeys(_notes(materials, workload))))


def _families_to_run(variant: Variant, hidden: frozenset[str]) -> list[Family]:
    families = [
        replace(family, items=tuple(item for item in family.items if item.cluster not in hidden))
        for family in variant.used_families
    ]
    if empty := [family.name for family in families if not family.items]:
        raise DataError(f"The family {empty[0]!r} has no exploration item. Add items, or reserve fewer.")
    return families


def _work(cell: Cell) -> str:
    """Equal for cells of different variants that would give the same rows."""
    # Variants that name one family share its loaded `source`, which also tells graders apart.
    return digest([cell.model.name, id(cell.family.source), cell.job.to_dict() | {"name": None}])


def _analysis(
    variant: Variant,
    hypothesis: Hypothesis,
    model: Model,
    point: ReadingPoint | None,
    table: int,
    confirmation: bool,
) -> Analysis:
    study = variant.study
    return Analysis(
        hypothesis=hypothesis.name,
        statement=hypothesis.statement,
        role=hypothesis.role,
        variant=variant.label,
        model=model.name,
        table=table,
        families=list(hypothesis.families or ()),
        design=variant.designs[hypothesis.name, model.name, point],
        shuffle_draws=study.features.possible_draws(has_model=model.saved is None),
        leave_family_out=hypothesis.split == "leave_family_out",
        confirmation=confirmation,
        correction=study.evaluation.correction,
        options=study.evaluation.model_dump(exclude={"correction"})
        | hypothesis.model_dump(include=HYPOTHESIS_OPTIONS),
        own_signals=[declaration_of(signal) for signal in variant.signals[model.name] if signal.target],
        read_at=point,
        within=hypothesis.within,
        answer=hypothesis.answer,
    )


def _grouped(entries: Iterable[T], key: Callable[[T], Hashable]) -> tuple[T, ...]:
    """Entries with one key next to each other, in the order in which the keys first appear."""
    groups: dict[Hashable, list[T]] = {}
    for entry in entries:
        groups.setdefault(key(entry), []).append(entry)
    return tuple(entry for group in groups.values() for entry in group)


def _notes(materials: Materials, workload: Workload) -> Iterator[str]:
    """Warnings that need no model to run. What would leave nothing to test is refused."""
    for family in materials.families:
        yield from family.notes
    for variant in materials.variants:
        for model in variant.models:
            yield from model.saved.notes if model.saved else ()
        for name in sorted(variant.families.keys() - {family.name for family in variant.used_families}):
            yield f"No hypothesis uses the family {name!r}; it is not run."
        yield from _notes_on_segments(variant)
    for cell in workload.cells:
        if cell.job.is_cut and not cell.model.saved:
            cell.job.require_one_prompt_form()
    yield from filter(None, map(_too_long_answers, workload.cells))
    whole = (cell for table in workload.tables if tokens_at(table.read_at) is None for cell in table.cells)
    yield from filter(None, map(_check_sides_differ, dict.fromkeys(whole)))
    yield from _notes_on_own_columns(workload)
    yield from filter(None, map(_other_writer, workload.cells))
    if len(materials.sweep.settings.seeds) > 1 and all(cell.seed is None for cell in workload.cells):
        yield "Nothing here is sampled, so the seeds give one run, not replications."
    for analysis in {(each.hypothesis, each.variant): each for each in workload.analyses}.values():
        _require_questions(analysis, workload.cells_of(analysis))
    yield from _notes_on_size(workload)


def _require_questions(analysis: Analysis, cells: Sequence[Cell]) -> None:
    where = f"Hypothesis {analysis.hypothesis!r}"
    own = sorted(set.intersection(*(set(cell.family.items[0].columns) for cell in cells)))
    for key, name, known in (
        ("within", analysis.within, ["item", "cluster", *own]),
        ("answer", analysis.answer, own),
    ):
        if name is not None and name not in known:
            raise ConfigError(
                f"{where} has `{key}: {name}`, which its families lack. {suggest(name, known)} A family "
                "carries those of its file's columns that `columns` lists."
            )
    if analysis.within in ("item", "cluster") and analysis.design.level == "step":
        items = [item for cell in cells for item in cell.family.items]
        if analysis.within == "item" or len({item.cluster for item in items}) == len(items):
            raise ConfigError(
                f"{where} compares the steps of one trace, where the wrong one is always the last that has a "
                "label. Remove `within`: the steps of a trace already share a cluster."
            )
    if analysis.within == "item" and analysis.design.level != "token":
        questions = [each for cell in cells for each in questions_of(cell.family).values()]
        if len(set(questions)) == len(questions):
            raise ConfigError(
                f"{where} compares the responses to one item, and each item has one. Sample several, with "
                "`decoding: sampled` and several `seeds`; or give rows that share a prompt; or name the "
                "column of questions as `within`."
            )


def _notes_on_segments(variant: Variant) -> Iterator[str]:
    used = {name for design in variant.designs.values() for name in design.names}
    readers = (each for own in variant.signals.values() for each in own if "segments" in each.needs)
    if variant.study.features.segments and not any(is_named(each, used) for each in readers):
        yield (
            "features.segments is set, but no comparison uses a path through time. `time_path` needs a "
            f"row for each response, and {FEWEST_SEGMENTS} segments before a reading point."
        )


def _notes_on_own_columns(workload: Workload) -> Iterator[str]:
    for analysis in (each for each in workload.analyses if tokens_at(each.read_at) is not None):
        used = {*analysis.candidates, *analysis.design.baselines, *analysis.design.controls}
        if own := sorted(used.intersection(workload.cells_of(analysis)[0].family.items[0].columns)):
            yield (
                f"Hypothesis {analysis.hypothesis!r} uses {', '.join(own)} at every reading point. "
                "LIMEN cannot cut a family's own columns: one that depends on the response sees ahead."
            )


def _too_long_answers(cell: Cell) -> str | None:
    """A warning, if for some items even the shortest accepted answer exceeds `max_new_tokens`."""
    family, limit = cell.family, cell.job.decoding.max_new_tokens or TOKEN_LIMITS[-1]
    if family.grading not in _WRITTEN_OUT:
        return None
    # No token is shorter than a byte, so most families need no tokenizer.
    doubtful = [item for item in family.items if min(len(each.encode()) for each in item.answers) >= limit]
    if not doubtful:
        return None
    texts = sorted({gap + answer for item in doubtful for answer in item.answers for gap in ("", " ")})
    counts = count_tokens(cell.model.source, texts, **cell.model.options)
    length = dict(zip(texts, counts or [len(text.split()) for text in texts], strict=True))
    needed = [min(length[gap + each] for each in item.answers for gap in ("", " ")) for item in doubtful]
    if max(needed) <= limit:
        return None
    return (
        f"{cell.model.name} / {family.name}: for {sum(count > limit for count in needed):,} of "
        f"{len(family.items):,} items every accepted answer is longer than max_new_tokens, {limit}, so no "
        f"response can give it whole. Raise max_new_tokens to {max(needed)} or more."
    )


def _check_sides_differ(cell: Cell) -> str | None:
    """Refuses a family in which most responses have the very states of one with another label, or warns."""
    family, kind = cell.family, KINDS[cell.family.kind]
    is_labelled = (kind.outcome, kind.level) == ("label", "response")
    if not is_labelled or cell.model.saved or cell.job.options["state"] == "after":
        return None

    def text(item: Item) -> str:
        """A chat template sets the response apart from the prompt."""
        return ("" if family.chat or item.messages else item.prompt) + (item.response or "")

    # No token spans two words, so most families need no tokenizer.
    doubtful = _opposed((item, _but_last(text(item).split())) for item in family.items)
    if not doubtful:
        return None
    tokens = tokenise(cell.model.source, list(map(text, doubtful)), **cell.model.options)
    same = _opposed(zip(doubtful, map(_but_last, tokens), strict=True)) if tokens else []
    if not same:
        return None
    problem = (
        f"{cell.model.name} / {family.name}: {len(same):,} of {len(family.items):,} responses, such as "
        f"{same[0].response!r:.60}, differ from one with another label in their last token only. The states "
        "that predict a token have not read it, so both sides have identical states. Set features.state to "
        "after, or end every response with a full stop."
    )
    if 2 * len(same) > len(family.items):
        raise ConfigError(problem)
    return problem


def _but_last(parts: Iterable[Hashable]) -> Hashable:
    return tuple(parts)[:-1]


def _opposed(keyed: Iterable[tuple[Item, Hashable]]) -> list[Item]:
    """The items that share their prompt and key with another response of another label."""
    groups: dict[Hashable, list[Item]] = defaultdict(list)
    for item, key in keyed:
        groups[item.prompt, key].append(item)
    return [
        item
        for group in groups.values()
        if len({each.label for each in group}) > 1 and len({each.response for each in group}) > 1
        for item in group
    ]


def _other_writer(cell: Cell) -> str | None:
    writer, names = cell.family.source.get("logged_model"), (cell.model.name, cell.model.source)
    if (
        not writer
        or cell.model.saved
        or writer.casefold() in [PurePath(name).name.casefold() for name in names]
    ):
        return None
    return (
        f"The log of {cell.family.name!r} was written by {writer}, and {cell.model.name} reads it. Unless "
        "the two are one model, the results are about the reader's states, not the writer's."
    )


def _notes_on_size(workload: Workload) -> list[str]:
    notes = []
    for analysis in workload.analyses:
        clusters, draws = len(workload.clusters(analysis)), analysis.options["permutations"]
        where = f"Hypothesis {analysis.hypothesis!r}"
        if clusters < 2:
            raise DataError(
                f"{where} has {clusters} cluster(s) to test on. Add items, or check `cluster`: "
                "items with identical prompts count as one."
            )
        needed = analysis.options["alpha"] / len(workload.analyses)
        if (floor := smallest_p_value(clusters, draws)) > needed:
            notes.append(
                f"{where} cannot reach the adjusted α of {needed:.2g}: with {clusters} clusters and {draws} "
                f"permutations, p is at least {floor:.2g}. Add items or raise evaluation.permutations."
            )
        elif clusters < _FEW_CLUSTERS:
            notes.append(f"{where} is tested on only {clusters} clusters. Use {_FEW_CLUSTERS} or more.")
    return notes

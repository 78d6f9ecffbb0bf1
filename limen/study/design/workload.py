"""The work that a study comes to: cells to extract, tables to pool them into, analyses to run."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import TypeVar

from limen.errors import DataError
from limen.evaluation import smallest_p_value
from limen.features.settings import FeatureSettings
from limen.prompts.kinds import KINDS
from limen.records import Family
from limen.signals import Signal
from limen.signals.declarations import declaration_of
from limen.storage import digest
from limen.study.config.schema import HYPOTHESIS_OPTIONS, Hypothesis
from limen.study.design.analysis import Analysis
from limen.study.design.answer_lengths import too_long_answers
from limen.study.design.cells import Cell, make_cells
from limen.study.design.identical_states import check_sides_differ
from limen.study.design.materials import Materials, Variant
from limen.study.design.models import Model
from limen.study.design.split import without_clusters

_FEW_CLUSTERS = 20
T = TypeVar("T")


@dataclass(frozen=True)
class CellGroup:
    """The cells that pool into one numbered table of features."""

    cells: tuple[Cell, ...]
    signals: tuple[Signal, ...]
    settings: FeatureSettings


@dataclass(frozen=True)
class Workload:
    cells: tuple[Cell, ...]  # model by model, so that a worker loads each once
    tables: tuple[CellGroup, ...]
    analyses: tuple[Analysis, ...]
    confirmation: frozenset[str]  # clusters that this run opens
    notes: tuple[str, ...] = ()

    @property
    def families(self) -> list[Family]:
        return list({id(cell.family): cell.family for cell in self.cells}.values())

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
    hidden = frozenset() if open_confirmation else materials.reserved
    opened = materials.reserved - hidden
    cells: dict[str, Cell] = {}
    tables: dict[object, CellGroup] = {}
    analyses = []
    for variant in materials.variants:
        families = _families_to_run(variant, hidden)
        for model in variant.models:
            own = [cell for family in families for cell in make_cells(model, family, variant)]
            shared = [cells.setdefault(_work(cell), cell) for cell in own]
            for hypothesis in variant.hypotheses:
                task = KINDS[variant.families_of(hypothesis)[0].kind].task
                pooled = tuple(cell for cell in shared if KINDS[cell.family.kind].task == task)
                signals = variant.signals_of(model, variant.families_of(hypothesis)[0])
                key = (pooled, variant.study.features.model_dump_json(), tuple(each.name for each in signals))
                tables.setdefault(key, CellGroup(pooled, signals, variant.study.features))
                analyses.append(_analysis(variant, hypothesis, model, list(tables).index(key), bool(opened)))
    workload = Workload(
        cells=_grouped(cells.values(), lambda cell: cell.model.name),
        tables=tuple(tables.values()),
        analyses=_grouped(analyses, lambda analysis: analysis.question),
        confirmation=opened,
    )
    return replace(workload, notes=tuple(dict.fromkeys(_notes(materials, workload))))


def _families_to_run(variant: Variant, hidden: frozenset[str]) -> list[Family]:
    families = [without_clusters(family, hidden) for family in variant.used_families]
    if empty := [family.name for family in families if not family.items]:
        raise DataError(f"The family {empty[0]!r} has no exploration item. Add items, or reserve fewer.")
    return families


def _grouped(entries: Iterable[T], key: Callable[[T], Hashable]) -> tuple[T, ...]:
    """Entries with one key next to each other, in the order in which the keys first appear."""
    groups: dict[Hashable, list[T]] = {}
    for entry in entries:
        groups.setdefault(key(entry), []).append(entry)
    return tuple(entry for group in groups.values() for entry in group)


def _notes(materials: Materials, workload: Workload) -> Iterator[str]:
    for family in materials.families:
        yield from family.notes
    for variant in materials.variants:
        yield from variant.notes
        for model in variant.models:
            yield from model.saved.notes if model.saved else ()
        for name in sorted(variant.families.keys() - {family.name for family in variant.used_families}):
            yield f"No hypothesis uses the family {name!r}; it is not run."
    yield from filter(None, map(too_long_answers, workload.cells))
    yield from filter(None, map(check_sides_differ, workload.cells))
    yield from filter(None, map(_other_writer, workload.cells))
    if len(materials.sweep.settings.seeds) > 1 and all(cell.seed is None for cell in workload.cells):
        yield "Nothing here is sampled, so the seeds give one run, not replications."
    yield from _reach_notes(workload)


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


def _work(cell: Cell) -> str:
    """Equal for cells of different variants that would give the same rows."""
    # Variants that name one family share its loaded `source`, which also tells graders apart.
    return digest([cell.model.name, id(cell.family.source), cell.job.to_dict() | {"name": None}])


def _analysis(
    variant: Variant, hypothesis: Hypothesis, model: Model, table: int, confirmation: bool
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
        design=variant.designs[hypothesis.name, model.name],
        shuffle_draws=study.features.possible_draws(has_model=model.saved is None),
        leave_family_out=hypothesis.split == "leave_family_out",
        confirmation=confirmation,
        correction=study.evaluation.correction,
        options=study.evaluation.model_dump(exclude={"correction"})
        | hypothesis.model_dump(include=HYPOTHESIS_OPTIONS),
        own_signals=[declaration_of(signal) for signal in variant.signals[model.name] if signal.target],
    )


def _reach_notes(workload: Workload) -> list[str]:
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

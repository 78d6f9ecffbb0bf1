"""Before any model has run: what extraction will cost, and what gain the items can find and rule out."""

import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.special import entr
from threadpoolctl import threadpool_info

from limen.errors import ConfigError, DataError, StorageError
from limen.evaluation.comparison import forecast_from
from limen.evaluation.data.guards import FEW_CLUSTERS, FEW_MINORITY
from limen.evaluation.inference.gain import MAX_EXTRAPOLATION, Forecast, units_needed
from limen.extraction.cache.entries import empty_rows
from limen.extraction.inputs.sequences import shared_length
from limen.extraction.keep import LAST_ROWS, Keep
from limen.extraction.models.estimates import (
    CHARACTERS_PER_TOKEN,
    estimate_tokens,
    parameter_count,
    vocabulary_size,
)
from limen.extraction.options import OutputSpec
from limen.records import ModelIdentity, Request
from limen.results.run import read_features, read_study_results
from limen.study.design.analysis import Analysis
from limen.study.design.cells import Cell, CellJob
from limen.study.design.follow_ups import FollowUp
from limen.study.design.workload import Workload

_SHARE_OF_PEAK = 0.7  # attention, small batches and geometry take the rest
_CPU_INFO = Path("/proc/cpuinfo")
_USUAL_HEAD_WIDTH = 64
_USUAL_SEGMENT = 20  # tokens between two delimiters
# Of the outcome's entropy, what weak and what strong baselines leave for the test (docs/error-rates.md).
RESIDUAL_SHARES = (0.8, 0.25)


@dataclass(frozen=True)
class Cost:
    """Of one cell, or of one of its follow-ups."""

    name: str
    items: int
    size: int
    cached: int
    seconds: float
    bytes: float  # that it adds to the cache


def estimate_costs(cells: Sequence[Cell]) -> list[Cost]:
    """Of each cell's own passes, and then of each of its follow-ups."""
    rate, dtypes = _SHARE_OF_PEAK * _matrix_multiply_rate(), {cell.job.options["dtype"] for cell in cells}
    rates = {dtype: rate * _gain_over_numpy(dtype) for dtype in dtypes}
    costs = []
    for cell in cells:
        for name, part, operations, size in _parts(cell, cells):
            cached = part.count_cached()
            share = 1 - cached / part.size
            seconds = operations() * share / rates[cell.job.options["dtype"]] if share else 0.0
            costs.append(Cost(name, len(cell.family.items), part.size, cached, seconds, size * share))
    return costs


def require_room(costs: Sequence[Cost], cache_dir: Path) -> None:
    needed, free = sum(cost.bytes for cost in costs), _free_bytes(cache_dir)
    if needed > free:
        raise StorageError(
            f"The cache would grow by about {size_in_words(needed)}, and {cache_dir} has "
            f"{size_in_words(free)} free. Name another `cache_dir`, free some space with "
            "`limen cache prune`, or store less: lower `limit` or max_new_tokens, or do without full states."
        )


def require_room_for_given(cells: Sequence[Cell], cache_dir: Path) -> None:
    """For a run. A generated response may end long before its limit, so only given ones count."""
    given = [cell for cell in cells if cell.job.requests[0].response is not None]
    if sum(map(_own_bytes, given)) > _free_bytes(cache_dir):  # only then is the cache worth reading
        require_room(estimate_costs(given), cache_dir)


def size_in_words(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"


def _free_bytes(folder: Path) -> int:
    folder = folder.expanduser().absolute()
    return shutil.disk_usage(next(each for each in (folder, *folder.parents) if each.exists())).free


def _parts(
    cell: Cell, cells: Sequence[Cell]
) -> Iterator[tuple[str, CellJob | FollowUp, Callable[[], float], float]]:
    job, identity = cell.job, cell.model.identity
    yield job.name, replace(job, further={}), partial(_own_operations, cell), _own_bytes(cell)
    first = next(each for each in cells if each.model is cell.model and each.family is cell.family)
    for each in job.follow_ups:
        if each.is_per_seed or cell.seed == first.seed:
            size = each.rows * _row_bytes(identity, paths=False) + each.size * _row_bytes(identity)
            yield f"{job.name}: {each.name}", each, partial(each.operations, parameter_count(identity)), size


def _row_bytes(identity: ModelIdentity, keep_states: bool = False, paths: bool = True) -> int:
    wanted = OutputSpec(keep_states, keep=Keep(paths=paths))
    return sum(column.nbytes for column in empty_rows(1, identity, wanted).values())


def _response_tokens(job: CellJob) -> float:
    """A response that is still to be written counts at its first token limit."""
    return estimate_tokens([replace(each, prompt="", fixed_prefix=0) for each in job.requests], job.decoding)


def _own_bytes(cell: Cell) -> float:
    job, identity, options = cell.job, cell.model.identity, cell.job.options
    if cell.model.saved:
        return 0
    keep, plain, responses = Keep.of(options.get("keep", {})), _row_bytes(identity), len(job.requests)
    rows = _response_tokens(job)
    per_layer = {"lens": 3, "attention": identity.width // _USUAL_HEAD_WIDTH}
    readings = 4 * (identity.layers + 1) * sum(per_layer.get(name, 0) for name in options["readings"])
    real, scrambled = (
        rows * (_row_bytes(identity, options["keep_states"], paths) + readings) + responses * plain
        for paths in (keep.paths, True)
    )
    parts = sum(len(each.steps) or 1 + len(keep.points) for each in job.requests)
    states = len(keep.layers) * (rows if keep.rows == "every" else min(LAST_ROWS * parts, rows))
    states += keep.has_segments * (responses + rows / (keep.every or _USUAL_SEGMENT))
    first_pass = _is_read_again(job) * rows * _row_bytes(identity, paths=keep.paths)
    return (
        real
        + scrambled * job.scrambles
        + first_pass
        + 4 * states * identity.width
        + keep.means * parts * plain
    )


def _is_read_again(job: CellJob) -> bool:
    """What a server writes is read once, as a given response is."""
    reads_last = "attention" in job.options["readings"] or job.options["state"] == "after"
    return reads_last and job.requests[0].response is None and not job.options["server"]


def _own_operations(cell: Cell) -> float:
    job, identity = cell.job, cell.model.identity
    readings, passes = job.options["readings"], 1 + job.scrambles + _is_read_again(job)
    if "attention" in readings:  # no prefix is shared then
        tokens = passes * estimate_tokens(
            [replace(each, fixed_prefix=0) for each in job.requests], job.decoding
        )
    else:  # scrambled prompts share only their fixed prefix
        tokens = passes * estimate_tokens(job.requests, job.decoding)
        tokens -= (passes - job.scrambles) * _shared_tokens(job.requests)
    # Logits are made only for a response's tokens.
    head = identity.width * vocabulary_size(identity)
    logits = passes * _response_tokens(job) * (1 + identity.layers * ("lens" in readings))
    return 2 * ((parameter_count(identity) - head) * tokens + head * logits)


def _shared_tokens(requests: Sequence[Request]) -> float:
    """What a prefix tree saves beyond the fixed prefixes, such as a chat's opening turns."""

    def text(request: Request) -> str:
        prompt = request.prompt
        whole = prompt if isinstance(prompt, str) else "".join(each.get("content") or "" for each in prompt)
        return whole[request.fixed_prefix :]

    neighbours = pairwise(sorted(map(text, requests)))
    return sum(shared_length(*pair) for pair in neighbours) / CHARACTERS_PER_TOKEN


def _gain_over_numpy(dtype: str) -> int:
    """Of torch, which a plan does not import. Each instruction set that only torch uses doubles the rate."""
    flags = _CPU_INFO.read_text().split() if _CPU_INFO.is_file() else []
    has_avx2_kernels = any(each.get("architecture") in ("Haswell", "Zen") for each in threadpool_info())
    return 2 ** (("avx512f" in flags and has_avx2_kernels) + ("avx512_bf16" in flags and dtype == "bfloat16"))


def _matrix_multiply_rate(size: int = 512) -> float:
    """The best of many short trials, since on a busy machine a long one is always interrupted."""
    matrix = np.ones((size, size), dtype=np.float32)
    times = []
    for _ in range(20):
        start = time.perf_counter()
        np.matmul(matrix, matrix)
        times.append(time.perf_counter() - start)
    return 2 * size**3 / min(times)


@dataclass(frozen=True)
class SampleSizeForecast:
    """Of one comparison. There is a gain for each forecast: one from a pilot, or the best and a poor case."""

    name: str
    clusters: int
    min_gain: float
    findable: list[float]
    excludable: list[float]
    clusters_needed: int | None = None  # to settle `min_gain`; only a pilot can tell
    obstacle: str = ""  # why there is no forecast

    @property
    def is_too_small(self) -> bool:
        """To settle `min_gain`, even in the best case."""
        return not self.obstacle and max(min(self.findable), min(self.excludable)) > self.min_gain


def forecast_sample_size(
    workload: Workload, *, pilot: Path | None = None, accuracy: float = 0.5
) -> list[SampleSizeForecast]:
    """What each comparison can settle, judged by a pilot run or else by the share of right answers."""
    if not 0 < accuracy < 1:
        raise ConfigError(f"--accuracy is a share above 0 and below 1, such as 0.3, not {accuracy:g}.")
    forecasts = partial(_from_accuracy, accuracy) if pilot is None else _from_pilot(pilot)
    found = []
    for analysis in workload.analyses:
        clusters, min_gain = len(workload.clusters(analysis)), analysis.options["min_gain"]
        try:
            cases = forecasts(analysis, clusters)
        except DataError as error:
            found.append(SampleSizeForecast(analysis.name, clusters, min_gain, [], [], obstacle=str(error)))
            continue
        alpha = analysis.options["alpha"] / len(workload.analyses)  # the strictest step of the correction
        findable, excludable = [each.findable(alpha) for each in cases], [each.excludable for each in cases]
        needed = None
        if pilot is not None and (coarser := max(*findable, *excludable)) > min_gain:
            needed = units_needed(clusters, coarser, min_gain)
        found.append(SampleSizeForecast(analysis.name, clusters, min_gain, findable, excludable, needed))
    return found


def _from_accuracy(accuracy: float, analysis: Analysis, clusters: int) -> list[Forecast]:
    """Each cluster counts as one row, which is cautious where it has several."""
    if analysis.design.level == "token":
        raise DataError("How much the tokens of one text tell cannot be known without a pilot.")
    is_binary = analysis.design.outcome in ("correct", "label")
    if clusters < FEW_CLUSTERS or (is_binary and clusters * min(accuracy, 1 - accuracy) < FEW_MINORITY):
        raise DataError(f"It has too few items: a forecast needs {FEW_MINORITY} of each outcome.")
    deviance = clusters * (2 * float(entr(accuracy) + entr(1 - accuracy)) if is_binary else 1)
    probes = sum(name in analysis.design.fitted for name in analysis.candidates)
    return [
        Forecast.assuming(clusters, share * deviance, len(analysis.candidates) - probes, probes)
        for share in RESIDUAL_SHARES
    ]


def _from_pilot(folder: Path) -> Callable[[Analysis, int], list[Forecast]]:
    """The forecast reads how much the pilot's rows could tell, and not what they told."""
    saved = [Analysis.from_dict(each) for each in read_study_results(folder)["analyses"]]
    by_key, features = {each.key: each for each in saved}, read_features(folder)

    def forecasts(analysis: Analysis, clusters: int) -> list[Forecast]:
        earlier = by_key.get(analysis.key)
        if earlier is None or (_columns(earlier), earlier.within) != (_columns(analysis), analysis.within):
            raise DataError("The pilot has no comparison of this name with the same columns.")
        earlier = earlier.without_learner()
        rows = earlier.rows(features)
        forecast = forecast_from(rows, **earlier.predictors())
        if forecast and earlier.within:  # only questions with both outcomes count
            clusters = round(clusters * forecast.units / rows["cluster"].nunique())
        if forecast is None or clusters > MAX_EXTRAPOLATION * forecast.units:
            raise DataError(
                f"The pilot needs at least {FEW_MINORITY} rows of each outcome, and a tenth of the items."
            )
        return [forecast.for_units(clusters)]

    return forecasts


def _columns(analysis: Analysis) -> set[str]:
    design = analysis.design
    return {design.outcome, *analysis.candidates, *design.baselines, *design.controls, *design.identity}

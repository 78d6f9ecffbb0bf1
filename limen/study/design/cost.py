"""A rough cost of extraction, from sizes alone."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from limen.extraction import estimate_tokens, parameter_count, vocabulary_size
from limen.study.design.cells import Cell, CellJob
from limen.study.design.follow_ups import FollowUp

_SHARE_OF_PEAK = 0.7  # attention, small batches and geometry take the rest


@dataclass(frozen=True)
class Cost:
    name: str
    items: int
    size: int
    cached: int
    seconds: float


def estimate_costs(cells: Sequence[Cell]) -> list[Cost]:
    """Of each cell's own passes, and then of each of its follow-ups."""
    rate = _SHARE_OF_PEAK * _matrix_multiply_rate()
    costs = []
    for cell in cells:
        for name, part, operations in _parts(cell, cells):
            cached = part.count_cached()
            seconds = 0.0 if cached == part.size else operations() * (1 - cached / part.size) / rate
            costs.append(Cost(name, len(cell.family.items), part.size, cached, seconds))
    return costs


def _parts(
    cell: Cell, cells: Sequence[Cell]
) -> Iterator[tuple[str, CellJob | FollowUp, Callable[[], float]]]:
    job = cell.job
    yield job.name, replace(job, further={}), partial(_own_operations, cell)
    first = next(each for each in cells if each.model is cell.model and each.family is cell.family)
    for each in job.follow_ups:
        if each.is_per_seed or cell.seed == first.seed:
            yield (
                f"{job.name}: {each.name}",
                each,
                partial(each.operations, parameter_count(cell.model.identity)),
            )


def _own_operations(cell: Cell) -> float:
    job, identity = cell.job, cell.model.identity
    readings, generates = job.options["readings"], job.requests[0].response is None
    is_read_again = generates and ("attention" in readings or job.options["state"] == "after")
    requests = job.requests
    if "attention" in readings:  # no prefix is shared then
        requests = [replace(each, fixed_prefix=0) for each in requests]
    products = parameter_count(identity) * estimate_tokens(requests, job.decoding)
    if "lens" in readings:
        rows = estimate_tokens([replace(each, prompt="", fixed_prefix=0) for each in requests], job.decoding)
        products += rows * identity.layers * identity.width * vocabulary_size(identity)
    return 2 * products * (1 + job.scrambles + is_read_again)


def _matrix_multiply_rate(size: int = 1024) -> float:
    matrix = np.ones((size, size), dtype=np.float32)
    times = []
    for _ in range(4):
        start = time.perf_counter()
        np.matmul(matrix, matrix)
        times.append(time.perf_counter() - start)
    return 2 * size**3 / min(times)

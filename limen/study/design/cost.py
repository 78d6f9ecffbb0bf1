"""A rough cost of extraction, from sizes alone."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from limen.extraction import parameter_count
from limen.study.design.cells import Cell

_CHARACTERS_PER_TOKEN = 4
_SHARE_OF_PEAK = 0.7  # attention, small batches and geometry take the rest


@dataclass(frozen=True)
class Cost:
    cached: int
    seconds: float


def estimate_costs(cells: Sequence[Cell]) -> list[Cost]:
    rate = _SHARE_OF_PEAK * _matrix_multiply_rate()
    costs = []
    for cell in cells:
        job, cached = cell.job, cell.job.count_cached()
        tokens = sum(
            (each.prompt_characters - each.fixed_prefix + len(each.response or "")) / _CHARACTERS_PER_TOKEN
            + (job.decoding.max_new_tokens if each.response is None else 0)
            for each in job.requests
        )
        operations = (
            2 * parameter_count(cell.model.identity) * tokens * (job.size - cached) / len(job.requests)
        )
        costs.append(Cost(cached, operations / rate))
    return costs


def _matrix_multiply_rate(size: int = 1024) -> float:
    matrix = np.ones((size, size), dtype=np.float32)
    times = []
    for _ in range(4):
        start = time.perf_counter()
        np.matmul(matrix, matrix)
        times.append(time.perf_counter() - start)
    return 2 * size**3 / min(times)

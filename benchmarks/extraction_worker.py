"""Times LIMEN on one model, in a process of its own so that its peak memory is its own."""

import json
import sys
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import torch
from torch.profiler import profile

from benchmarks.extraction_workloads import extract_to_empty_cache, peak_bytes, seconds

OPERATORS = {
    "matrix products, the head's included": ("aten::mm", "aten::addmm", "mkldnn::_linear_pointwise"),
    "attention": ("aten::_scaled_dot_product_flash_attention_for_cpu",),
    "copies and indexing": ("aten::copy_", "aten::cat", "aten::index", "aten::index_select"),
}


def product_rates() -> dict[str, float]:
    """Operations a second of each float32 product that torch has, on the shape that suits it best."""
    rates: dict[str, float] = {}
    for rows, size in ((512, 1024), (2048, 2048)):
        x, weight, result = torch.randn(rows, size), torch.randn(size, size), torch.zeros(rows, size)
        products = [("default", partial(torch.mm, x, weight.T, out=result))]
        if torch.backends.mkldnn.is_available():
            for form in (weight, torch.ops.mkldnn._reorder_linear_weight(weight, rows)):
                linear = partial(torch.ops.mkldnn._linear_pointwise, x, form, None, "none", [], "")
                products.append(("oneDNN", linear))
        for name, product in products:
            rate = 2 * rows * size**2 / median(seconds(product)[0] for _ in range(3))
            rates[name] = max(rate, rates.get(name, 0))
    return rates


def time_shares(work: Callable[[], Any]) -> dict[str, float]:
    with profile() as recorded:
        took = seconds(work)[0]
    each = {event.key: event.self_cpu_time_total / 1e6 / took for event in recorded.key_averages()}
    shares = {kind: sum(each.get(name, 0) for name in names) for kind, names in OPERATORS.items()}
    shares["other operators"] = sum(each.values()) - sum(shares.values())
    return shares | {"outside torch: Python, tokenising, metrics, cache writes": 1 - sum(each.values())}


def main(request: dict[str, Any]) -> dict[str, Any]:
    extract = partial(extract_to_empty_cache, request["model"], location="normed")
    extract(["Warm up"] * 2, max_new_tokens=2)
    answer: dict[str, Any] = {}
    for name, task in request["tasks"].items():
        work, times, rates = partial(extract, **task["arguments"]), [], []
        for _ in range(task["rounds"]):
            took, frame = seconds(work)
            times.append(took)
            if task.get("explain"):
                rates.append(product_rates())
        answer[name] = {"seconds": median(times), "frame": frame.to_dict("list")}
        answer["peak"] = peak_bytes()
        if rates:
            answer["rates"] = {kind: median(each[kind] for each in rates) for kind in rates[0]}
            answer["profile"] = time_shares(work)
    return answer


if __name__ == "__main__":
    print(json.dumps(main(json.load(sys.stdin))))

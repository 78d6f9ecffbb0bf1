"""Run a model on requests, and cache the trajectories.

A request passes through the parts in this order: `cache` answers what it can, `models` finds and loads the
model, `inputs` turns the rest into tokens, and `forward` runs them. `extractor` leads it through them.
torch and transformers are imported on the first cache miss.
"""

from limen.extraction.api import Extraction, extract
from limen.extraction.cache.maintenance import cache_summary, check_cache, prune_cache
from limen.extraction.extractor import Extractor

__all__ = ["Extraction", "Extractor", "cache_summary", "check_cache", "extract", "prune_cache"]

"""Model → trajectories, and their cache. torch and transformers are imported on the first cache miss."""

from limen.extraction.api import Extraction, extract
from limen.extraction.extractor import Extractor
from limen.extraction.identity import parameter_count, resolve_model
from limen.extraction.upkeep import cache_summary, check_cache, prune_cache

__all__ = [
    "Extraction",
    "Extractor",
    "cache_summary",
    "check_cache",
    "extract",
    "parameter_count",
    "prune_cache",
    "resolve_model",
]

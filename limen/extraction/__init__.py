"""Model → trajectories, and their cache. torch and transformers are imported on the first cache miss."""

from limen.extraction.api import Extraction, extract
from limen.extraction.cache.upkeep import cache_summary, check_cache, prune_cache
from limen.extraction.entailment import Meanings
from limen.extraction.extractor import Extractor
from limen.extraction.models.identity import (
    count_tokens,
    estimate_tokens,
    parameter_count,
    resolve_model,
    tokenise,
    vocabulary_size,
)

__all__ = [
    "Extraction",
    "Extractor",
    "Meanings",
    "cache_summary",
    "check_cache",
    "count_tokens",
    "estimate_tokens",
    "extract",
    "parameter_count",
    "prune_cache",
    "resolve_model",
    "tokenise",
    "vocabulary_size",
]

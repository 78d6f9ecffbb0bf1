"""From a table to a verdict. Knows nothing of language models."""

from limen.evaluation.comparison import compare
from limen.evaluation.examination import Examination, examine
from limen.evaluation.options import Options
from limen.evaluation.result import Comparison, adjust, replication

__all__ = [
    "Comparison",
    "Examination",
    "Options",
    "adjust",
    "compare",
    "examine",
    "replication",
]

"""One comparison for each group of a table's rows, and one corrected answer over all of them."""

from limen.groups.comparison import compare_groups
from limen.groups.result import GroupedComparison

__all__ = ["GroupedComparison", "compare_groups"]

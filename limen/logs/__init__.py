"""The logs of evaluation harnesses: lm-eval and Inspect."""

from limen.logs.log import Log, LoggedSample
from limen.logs.read import is_log, open_log, read_log

__all__ = ["Log", "LoggedSample", "is_log", "open_log", "read_log"]

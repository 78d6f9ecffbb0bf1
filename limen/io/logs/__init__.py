"""The logs of evaluation harnesses: lm-eval and Inspect."""

from limen.io.logs.log import Log, LoggedSample
from limen.io.logs.read import is_log, open_log, read_log

__all__ = ["Log", "LoggedSample", "is_log", "open_log", "read_log"]

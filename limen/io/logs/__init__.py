"""The logs of lm-eval and Inspect, and the output of batch jobs."""

from limen.io.logs.log import Log, LoggedSample
from limen.io.logs.read import is_log, open_log

__all__ = ["Log", "LoggedSample", "is_log", "open_log"]

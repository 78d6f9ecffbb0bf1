"""Users' regular expressions, which can take for ever on a short text."""

import re
import signal
import threading
from types import FrameType

from limen.errors import ConfigError

MAX_SEARCH_SECONDS = 2.0


def search(pattern: str, text: str) -> re.Match[str] | None:
    """As `re.search`, within a limit on processor time wherever Python can set a timer."""
    compiled = re.compile(pattern)
    if not hasattr(signal, "SIGVTALRM") or threading.current_thread() is not threading.main_thread():
        return compiled.search(text)

    def give_up(number: int, frame: FrameType | None) -> None:
        raise ConfigError(
            f"The regular expression {pattern!r} takes over {MAX_SEARCH_SECONDS:g} seconds on a text of "
            f"{len(text):,} characters. Rewrite it with no repetition inside a repetition, as (\\w+ ?)+ has."
        )

    earlier = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, MAX_SEARCH_SECONDS)
    try:
        return compiled.search(text)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, earlier)


def find(pattern: str, text: str) -> str | None:
    """What the pattern's first group matches, or the whole pattern if it has none."""
    match = search(pattern, text)
    return match and match[1 if match.re.groups else 0]


def pattern_problem(pattern: str) -> str | None:
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        return f"{pattern!r} is not a regular expression ({error})"
    return None

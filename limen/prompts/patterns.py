"""Users' regular expressions, which can take for ever on a short text."""

from functools import lru_cache

import regex

from limen.errors import ConfigError

MAX_SEARCH_SECONDS = 2.0
_PLAIN_BRACE = regex.compile(r"(?:\\[pPN]\{|\\.)(*SKIP)(*FAIL)|\{(?![\d,]*\})")


@lru_cache
def _compiled(pattern: str) -> regex.Pattern[str]:
    """As in `re`, a brace that starts no count is a brace. `regex` would take {e} for a fuzzy match."""
    return regex.compile(_PLAIN_BRACE.sub(r"\\{", pattern))


def search(pattern: str, text: str) -> regex.Match[str] | None:
    """As `re.search`, within a time limit."""
    try:
        return _compiled(pattern).search(text, timeout=MAX_SEARCH_SECONDS)
    except TimeoutError as error:
        raise ConfigError(
            f"The regular expression {pattern!r} takes over {MAX_SEARCH_SECONDS:g} seconds on a text of "
            f"{len(text):,} characters. Rewrite it with no repetition inside a repetition, as (\\w+ ?)+ has."
        ) from error


def find(pattern: str, text: str) -> str | None:
    """What the pattern's first group matches, or the whole pattern if it has none."""
    match = search(pattern, text)
    return match and match[1 if match.re.groups else 0]


def pattern_problem(pattern: str) -> str | None:
    try:
        _compiled(pattern)
    except (regex.error, OverflowError, RecursionError) as error:
        return f"{pattern!r} is not a regular expression ({error})"
    return None

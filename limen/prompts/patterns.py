"""Users' regular expressions, which can take for ever on a short text."""

import regex

from limen.errors import ConfigError

MAX_SEARCH_SECONDS = 2.0


def search(pattern: str, text: str) -> regex.Match[str] | None:
    """As `re.search`, within a time limit."""
    try:
        return regex.search(pattern, text, timeout=MAX_SEARCH_SECONDS)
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
        regex.compile(pattern)
    except (regex.error, OverflowError, RecursionError) as error:
        return f"{pattern!r} is not a regular expression ({error})"
    return None

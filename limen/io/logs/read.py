"""Open a log, and tell which harness or server wrote it."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, get_args

from limen.errors import ConfigError, DataError, require_one_of
from limen.io.logs.batch import is_batch_output, read_batch, read_requests
from limen.io.logs.inspect_ai import read_archive, read_inspect
from limen.io.logs.lm_eval import SAMPLE_KEYS, read_lm_eval
from limen.io.logs.log import Log, choose, with_decisions
from limen.io.tables.files import decode, format_suffix, read_bytes
from limen.io.tables.records import json_documents
from limen.io.tables.table import column_key
from limen.records import Unanswered

_LOG_NAMES = ("samples_*.jsonl", "samples_*.jsonl.gz", "*.eval", "????-??-??T*.json")
_JSON_SUFFIXES = (".json", ".jsonl")
_NO_RECORD: tuple[int, Any] = 0, None
_MARKS = (b'"filtered_resps"', b'"epoch"', b'"custom_id"', b'"chat.completion"', b'"text_completion"')
_NOT_A_LOG = (
    "is neither a file of lm-eval's samples, a log of Inspect, nor a batch job's output. For a table of your "
    "own, give a family `path`, `response` and `label`."
)
_NOT_REQUESTS = "is no JSON. Give the batch job's input file as `requests`."


def open_log(
    path: Path,
    *,
    filter: object = None,
    scorer: object = None,
    metric: object = None,
    unanswered: Unanswered = "leave_out",
    requests: Path | None = None,
) -> Log:
    """With the scores that the log has itself. `requests` is the input file of a batch job."""
    require_one_of("unanswered", unanswered, get_args(Unanswered))
    log = _read(path, {"filter": filter, "scorer": scorer, "metric": metric}, requests)
    samples = (replace(sample, unanswered=unanswered) for sample in with_decisions(log.samples))
    return replace(log, samples=tuple(samples))


def is_log(path: Path, used: Collection[str]) -> bool:
    """Whether to read a file as a log. One whose own keys name all of `used` serves as a plain table."""
    if path.is_dir() or format_suffix(path.name) == ".eval":
        return True
    if format_suffix(path.name) not in _JSON_SUFFIXES or not path.is_file():
        return False
    data = read_bytes(path).replace(b"\0", b"")  # as UTF-16 has between letters
    if not any(mark in data for mark in _MARKS):
        return False
    try:
        _, first = next(_records(path), _NO_RECORD)
    except DataError:
        if any(mark in data for mark in _MARKS[:2]):
            raise
        return False  # a table may have such a column, and more encodings
    if not (_is_lm_eval(first) or is_batch_output(first)):
        return _is_inspect(first)
    return not {column_key(name.partition(".")[0]) for name in used} <= set(map(column_key, first))


def _read(path: Path, choices: Mapping[str, object], requests: Path | None) -> Log:
    path = _only_log_in(path) if (path := path.expanduser()).is_dir() else path
    name, lines = str(path), _records(path)
    number, first = next(lines, _NO_RECORD)
    if is_batch_output(first):
        for what, chosen in choices.items():
            choose(what, chosen, (), name)
        asked = (
            read_requests(_records(requests.expanduser(), _NOT_REQUESTS), str(requests)) if requests else None
        )
        return read_batch(chain([(number, first)], lines), name, asked)
    if requests and (_is_inspect(first) or _is_lm_eval(first)):
        raise ConfigError(f"{name} has its own prompts. Leave `requests` out.")
    records = [first, *(record for _, record in lines)]
    if _is_inspect(first) and len(records) == 1:
        choose("filter", choices["filter"], (), name)
        return read_inspect(first, name, choices["scorer"], choices["metric"])
    if not _is_lm_eval(first):
        keys = first.keys() if isinstance(first, Mapping) else set()
        if "results" in keys:
            raise DataError(
                f"{name} holds lm-eval's totals. Name a samples_….jsonl beside it, which "
                "--log_samples writes."
            )
        if keys >= {"custom_id", "body"}:
            raise DataError(f"{name} is a batch job's input. Name its output, and this file as `requests`.")
        raise DataError(f"{name} {_NOT_A_LOG}")
    for number, record in enumerate(records, 1):
        if not _is_lm_eval(record):
            raise DataError(
                f"{name}: record {number} is no sample of lm-eval. Use the file as it was written."
            )
    choose("scorer", choices["scorer"], (), name)
    return read_lm_eval(records, path, choices["filter"], choices["metric"])


def _only_log_in(folder: Path) -> Path:
    """Both harnesses put the time in a file's name, which a study file cannot know beforehand."""
    found = sorted(path for pattern in _LOG_NAMES for path in folder.rglob(pattern))
    if not found:
        raise DataError(
            f"{folder} holds no log of Inspect, and no samples_….jsonl of lm-eval's --log_samples."
        )
    if len(found) > 1:
        names = ", ".join(str(path.relative_to(folder)) for path in found[:10])
        raise DataError(f"{folder} holds {len(found)} logs. Name one: {names}{', …' * (len(found) > 10)}.")
    return found[0]


def _records(path: Path, no_json: str = _NOT_A_LOG) -> Iterator[tuple[int, Any]]:
    """With their lines, one at a time: log-probabilities take far more room once they are parsed."""
    try:
        with path.open("rb") as file:
            is_archive = file.read(2) == b"PK"
    except OSError as error:
        raise DataError(f"Could not read {path}: {error.strerror}. Check the path.") from error
    if is_archive:
        yield 1, read_archive(path)
        return
    text, encoding = decode(read_bytes(path), str(path), None)
    if not encoding.startswith(("ascii", "utf")):
        raise DataError(f"{path} is not UTF-8, so its text has been changed. Use the file as it was written.")
    if not re.match(r"\s*[\[{]", text):
        raise DataError(f"{path} {no_json}")
    for line, document in json_documents(text, str(path)):
        yield from enumerate(document, line) if isinstance(document, list) else [(line, document)]


def _is_lm_eval(record: Any) -> bool:
    return isinstance(record, Mapping) and record.keys() >= SAMPLE_KEYS


def _is_inspect(record: Any) -> bool:
    return isinstance(record, Mapping) and record.keys() >= {"eval", "plan"}

"""Open a log, and tell which harness wrote it."""

import os
import re
import warnings
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from limen.errors import DataError, LimenWarning, require_one_of
from limen.io.logs.inspect_ai import read_archive, read_inspect
from limen.io.logs.lm_eval import SAMPLE_KEYS, read_lm_eval
from limen.io.logs.log import Log, choose, with_decisions
from limen.io.tables.files import decode, format_suffix, read_bytes
from limen.io.tables.records import json_documents
from limen.io.tables.table import column_key
from limen.records import Unanswered

if TYPE_CHECKING:
    import pandas as pd

_LOG_NAMES = ("samples_*.jsonl", "samples_*.jsonl.gz", "*.eval", "????-??-??T*.json")
_JSON_SUFFIXES = (".json", ".jsonl")


def read_log(
    path: str | os.PathLike[str],
    *,
    filter: str | int | None = None,
    scorer: str | None = None,
    metric: str | int | None = None,
    unanswered: Unanswered = "leave_out",
) -> "pd.DataFrame":
    """Read a log of lm-eval or Inspect as a table, with a row for each response.

    Neither harness needs to be installed. docs/logs.md has the detail.

    Parameters
    ----------
    path : str or path
        A `samples_….jsonl` of lm-eval's `--log_samples`, an `.eval` or `.json` log of Inspect, or a folder
        that holds one such log.
    filter : str or int, optional
        Which of lm-eval's filters to read. Unnamed ones count from 1. Required if the log has several.
    scorer : str, optional
        Which of Inspect's scorers to read. Required if the log has several.
    metric : str or int, optional
        Which of lm-eval's metrics, or which part of an Inspect score. Required if the log has several.
    unanswered : {"leave_out", "wrong"}, default "leave_out"
        Whether responses that are empty or cut off have no score, or keep the one that the harness gave.

    Returns
    -------
    pandas.DataFrame
        `attrs` names the `harness`, the `model`, and the filter or scorer and the metric. The columns are:

        - `item`, `repeat`: the item's id, and its repeat or epoch from 1.
        - `prompt`, `messages`: the model's input as text, and as a conversation or None.
        - `response`: the model's text. In multiple choice, the option that the metric picks.
        - `score`: the harness's score, or NaN.
        - `status`: "scored", or why not: "unscored", "failed", "invalidated", "cut_off", "empty" or
          "contradictory".
        - `answer`, `target`: what the harness took for the model's answer, and the right one.
        - `error`: the message of a run that failed.
        - Measures of confidence, such as `log_probability_sum`, where the log has probabilities.
        - `doc.…` or `metadata.…`: the task's own fields.

    Raises
    ------
    LimenError
        If the file is no log or is damaged, or if it has several scores and none is named.

    Warns
    -----
    LimenWarning
        If some responses have no score, or the run did not finish.

    Examples
    --------
    >>> import json, tempfile
    >>> from pathlib import Path
    >>> import limen
    >>> sample = {
    ...     "doc_id": 0, "doc": {"word": "hot"}, "target": "cold", "arguments": [["Not hot but", {}]],
    ...     "resps": [[" cold"]], "filtered_resps": ["cold"], "exact_match": 1.0,
    ... }
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "samples_opposites.jsonl").write_text(json.dumps(sample))
    ...     log = limen.read_log(folder)
    >>> log[["item", "answer", "score", "status", "doc.word"]]
       item answer  score  status doc.word
    0     0   cold    1.0  scored      hot
    """
    import pandas as pd

    log = open_log(Path(path), filter=filter, scorer=scorer, metric=metric, unanswered=unanswered)
    for note in log.notes:
        warnings.warn(f"{log.name}: {note}", LimenWarning, stacklevel=2)
    frame = pd.json_normalize([sample.record() for sample in log.samples])
    messages = [None if isinstance(each.prompt, str) else list(each.prompt) for each in log.samples]
    frame.insert(3, "messages", pd.Series(messages, dtype=object))
    frame.attrs.update(harness=log.harness, model=log.model, **log.chosen)
    return frame


def open_log(
    path: Path,
    *,
    filter: object = None,
    scorer: object = None,
    metric: object = None,
    unanswered: Unanswered = "leave_out",
) -> Log:
    """As `read_log`, for callers that need more than the table."""
    require_one_of("unanswered", unanswered, get_args(Unanswered))
    log = _read(path, filter, scorer, metric)
    samples = (replace(sample, unanswered=unanswered) for sample in with_decisions(log.samples))
    return replace(log, samples=tuple(samples))


def is_log(path: Path, used: Collection[str]) -> bool:
    """Whether to read a file as a log. One whose own keys name all of `used` serves as a plain table."""
    if path.is_dir() or format_suffix(path.name) == ".eval":
        return True
    if format_suffix(path.name) not in _JSON_SUFFIXES or not path.is_file():
        return False
    data = read_bytes(path).replace(b"\0", b"")  # as UTF-16 has between letters
    if b'"filtered_resps"' not in data and b'"epoch"' not in data:
        return False
    records = _records(path)
    if not _is_lm_eval(records):
        return _is_inspect(records)
    return not {column_key(name.partition(".")[0]) for name in used} <= set(map(column_key, records[0]))


def _read(path: Path, filter: object, scorer: object, metric: object) -> Log:
    path = _only_log_in(path) if (path := path.expanduser()).is_dir() else path
    name, records = str(path), _records(path)
    if _is_inspect(records):
        choose("filter", filter, (), name)
        return read_inspect(records[0], name, scorer, metric)
    if not _is_lm_eval(records):
        is_summary = bool(records) and isinstance(records[0], Mapping) and "results" in records[0]
        raise DataError(
            f"{name} holds lm-eval's totals. Name a samples_….jsonl beside it, which --log_samples writes."
            if is_summary
            else _not_a_log(name)
        )
    for number, record in enumerate(records, 1):
        if not _is_lm_eval([record]):
            raise DataError(
                f"{name}: record {number} is no sample of lm-eval. Use the file as it was written."
            )
    choose("scorer", scorer, (), name)
    return read_lm_eval(records, path, filter, metric)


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


def _records(path: Path) -> list[Any]:
    try:
        with path.open("rb") as file:
            is_archive = file.read(2) == b"PK"
    except OSError as error:
        raise DataError(f"Could not read {path}: {error.strerror}. Check the path.") from error
    if is_archive:
        return [read_archive(path)]
    text, encoding = decode(read_bytes(path), str(path), None)
    if not encoding.startswith(("ascii", "utf")):
        raise DataError(f"{path} is not UTF-8, so its text has been changed. Use the file as it was written.")
    if not re.match(r"\s*[\[{]", text):
        raise DataError(_not_a_log(str(path)))
    documents = [document for _, document in json_documents(text, str(path))]
    return documents[0] if len(documents) == 1 and isinstance(documents[0], list) else documents


def _is_lm_eval(records: list[Any]) -> bool:
    return bool(records) and isinstance(records[0], Mapping) and records[0].keys() >= SAMPLE_KEYS


def _is_inspect(records: list[Any]) -> bool:
    return len(records) == 1 and isinstance(records[0], Mapping) and records[0].keys() >= {"eval", "plan"}


def _not_a_log(name: str) -> str:
    return (
        f"{name} is neither a file of lm-eval's samples nor a log of Inspect. For a table of your own, give "
        "a family `path`, `response` and `label`."
    )

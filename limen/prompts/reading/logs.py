"""A log with its scores: its own, labels from another file, or grades against the answers there."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from limen._util.reasoning import ends_in_reasoning
from limen.errors import ConfigError, DataError, LimenWarning
from limen.io.logs import Log, LoggedSample, open_log
from limen.io.logs.log import JOINED
from limen.io.tables import Cell, Table, read_table
from limen.io.tables.joins import joined_rows, key_pairs
from limen.io.tables.table import column_key
from limen.io.tables.values import is_missing
from limen.prompts.grading.equivalence import are_few, make_answer_namer, make_closed_namer
from limen.prompts.grading.graders import graded_text, make_decider, make_grader
from limen.prompts.reading.answers import accepted_answers, labels
from limen.prompts.spec import FamilySpec
from limen.records import Item, Unanswered

if TYPE_CHECKING:
    import pandas as pd


def read_log(
    path: str | os.PathLike[str],
    *,
    filter: str | int | None = None,
    scorer: str | None = None,
    metric: str | int | None = None,
    unanswered: Unanswered = "leave_out",
    requests: str | os.PathLike[str] | None = None,
    join: str | os.PathLike[str] | None = None,
    join_on: str | Sequence[str] = (),
    label: str | None = None,
    answer: str | None = None,
    grader: str | Mapping[str, Any] | None = None,
) -> "pd.DataFrame":
    """Read a log of lm-eval or Inspect, or a batch job's output, as a table with a row for each response.

    No harness or client needs to be installed. It is tested on logs of lm-eval 0.4.2, 0.4.5 and 0.4.13, which
    are its three layouts, and of Inspect 0.3.298. For batch jobs it is tested on files that were written
    after OpenAI's and vLLM's documentation and source.

    Parameters
    ----------
    path : str or path
        A `samples_….jsonl` of lm-eval's `--log_samples`, an `.eval` or `.json` log of Inspect, or a folder
        that holds one such log at any depth; or the output file of a batch job of OpenAI or vLLM. JSON Lines
        may be gzipped. Leave lm-eval's `results_….json` beside its samples: it names the model, and before
        0.4.7 the filters.
    filter : str or int, optional
        Which of lm-eval's ways to take an answer from a response, such as "strict-match". Unnamed ones count
        from 1. Required if the log has several.
    scorer : str, optional
        Which of Inspect's scorers to read. Required if the log has several.
    metric : str or int, optional
        Which of lm-eval's metrics, such as "acc", or which part of an Inspect score. Required if the log has
        several. F1, BLEU and perplexity by word score no single item, and are not offered.
    unanswered : {"leave_out", "wrong"}, default "leave_out"
        Whether responses that are empty or cut off have no score, or keep the one that the harness gave.
    requests : str or path, optional
        A batch job's input file, which has its prompts, temperature and `chat_template_kwargs`. A request
        with no output has failed. One with `echo` or several prompts is refused.
    join : str or path, optional
        A table with a row for each item, or for each response. It is refused if it lacks a scored response,
        has a row twice, or has one that the log lacks.
    join_on : str or list of str, optional
        What its rows are matched by, such as "item=id". By default its columns `item` or `custom_id`, and
        `repeat` if it has one.
    label : str, optional
        The column of `join` that scores a batch job's responses. Each of a request's choices needs a label
        of its own, and one that met a limit is cut off whatever its label.
    answer : str, optional
        In place of `label`, its column of right answers, against which the responses are graded.
    grader : str or mapping, default "exact"
        A built-in grader, as a family names it.

    Returns
    -------
    pandas.DataFrame
        `attrs` names the `harness`, the `model`, and the filter or scorer and the metric. The columns are:

        - `item`, `repeat`: lm-eval's `doc_id`, Inspect's `id` or a request's `custom_id`; and the repeat,
          epoch or choice, from 1.
        - `prompt`, `messages`: the model's input as text, and as a conversation for `limen.extract` or None.
          As text, several messages are ``role: content`` lines.
        - `response`: the model's text. In multiple choice, the option that the metric picks. Reasoning that
          the log keeps apart goes between ``<think>`` and ``</think>``.
        - `score`: the harness's score, the label or the grade; or NaN.
        - `status`: "scored", or why not, as below.
        - `answer`, `target`: what the harness took for the model's answer, and the right one.
        - `error`: the message of a run that failed.
        - Measures of confidence, as below, where the log has probabilities.
        - `doc.…` or `metadata.…`: the task's own fields.
        - `joined.…`: the columns of `join`.

    Raises
    ------
    LimenError
        If the file is no log or is damaged, or if it has several scores and none is named.

    Warns
    -----
    LimenWarning
        If some responses have no score, or the run did not finish.

    Notes
    -----
    A response with one of these statuses has no score, and is never taken for a wrong one:

    - "unscored": the harness did not score it, or its label is blank.
    - "failed": its run failed, or its request was lost, refused, or turned down for its length or content.
    - "invalidated": it was marked with Inspect's `invalidate_samples`.
    - "cut_off": it met a limit or ends inside its reasoning, and neither has the log's top score nor is a
      bare answer, such as another option's letter.
    - "empty": it has no text outside its reasoning.
    - "contradictory": its `acc_norm` or `acc_bytes` fits no reading of its options.

    If over a quarter are "failed", "invalidated", "cut_off" or "empty", a study and `limen compare` give no
    verdict. lm-eval does not log how a response ended. A study counts its tokens, and takes one that fills
    `max_gen_toks` and scored 0 for cut off, unless `exact_match` had already judged its opening. This
    function and `limen compare` cannot tell.

    The measures of confidence depend on the log:

    - lm-eval's multiple choice: `log_probability_sum` of the picked option; and `choice_probability`,
      `choice_margin` and `choice_entropy`, from the scores by which the metric ranks the options.
    - Inspect with `--logprobs`, or a batch job with `logprobs`: `log_probability_mean`,
      `log_probability_sum`, `log_probability_min`, and `response_length` in tokens.
    - The same with each token's top k: also `top1_probability_mean`, and `margin_mean` if k is 2 or more.
      They do not determine the entropy. vLLM's chat counts a sampled token among its k, so ask it for 3.

    A placeholder such as −9999 makes the columns that need it NaN. Inspect's `hf` and `nnterp` providers log
    the likeliest token in place of the sampled one, so their sampled runs have no `log_probability` columns.

    lm-eval gives one score to all `repeats` of a document. It goes with the first, and the others are
    "unscored". lm-eval logs neither the option that it picked nor whether `target` is an index, so the
    reading that agrees with its scores is taken.

    Inspect's C is 1, P is 0.5, and I and N are 0. Yes, no, true, false and numbers are read too. Any other
    score is an error, where Inspect would count it as 0. Inspect averages an item's epochs first, so where
    some are missing, its accuracy is ``log.groupby("item").score.mean().mean()``. A solver may rewrite a
    conversation after the model's call, as ``multiple_choice(shuffle=…)`` does. So prompt and response come
    from the call's event, and the letters of `answer` and `target` are those that the model saw.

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

    asked = Path(requests) if requests else None
    log = open_log(
        Path(path), filter=filter, scorer=scorer, metric=metric, unanswered=unanswered, requests=asked
    )
    spec = scoring_spec(
        join=join and os.fspath(join), join_on=join_on, label=label, answer=answer, grader=grader
    )
    log = with_joined(log, Path(join), spec) if join else log
    for note in log.notes:
        warnings.warn(f"{log.name}: {note}", LimenWarning, stacklevel=2)
    frame = pd.json_normalize([sample.record() for sample in log.samples])
    messages = [None if isinstance(each.prompt, str) else list(each.prompt) for each in log.samples]
    frame.insert(3, "messages", pd.Series(messages, dtype=object))
    if log.joined is not None:
        frame = frame.assign(**{JOINED + name: _typed(log.joined, name) for name in log.joined.columns})
    frame.attrs.update(harness=log.harness, model=log.model, **log.chosen)
    return frame


def _typed(table: Table, name: str) -> Sequence[Any]:
    try:
        return table.numbers_or_categories(name)
    except DataError:  # lists, or numbers among words
        return [row[name] for row in table.rows]


def scoring_spec(**keys: Any) -> FamilySpec:
    """The keys that score a log, checked as a family's are."""
    try:
        return FamilySpec.model_validate({"log": "log", **keys})
    except ValidationError as error:
        first = error.errors()[0]
        where = "".join(f"{part}: " for part in first["loc"])
        raise ConfigError(f"{where}{first['msg'].removeprefix('Value error, ')}.") from None


def with_joined(
    log: Log, path: Path, spec: FamilySpec, decimal: str | None = None, option: str = "join_on"
) -> Log:
    """With the columns of another file, and any scores that `spec` takes from them."""
    scored_by = spec.label or spec.answer
    if scored_by and not log.awaits_scores:
        raise ConfigError(f"{log.name} has its own scores, so it takes no labels or answers. Leave them out.")
    keys = key_pairs(spec.join_on)
    used = [*(theirs for _, theirs in keys), *filter(None, [scored_by])]
    other, table = read_table(path, used=used, decimal=decimal), log.table()
    keys = keys or _default_keys(other)
    usable = "unscored" if log.awaits_scores else "scored"
    needed = [row for row in table.rows if row["status"] == usable]
    shared = [tuple(row[table.column(own)] for own, _ in keys) for row in table.rows if row["response"]]
    if spec.label and len(set(shared)) < len(shared):
        raise DataError(
            f"{log.name} has several responses to a request, and each needs a label of its own. Give "
            f"{other.name} a column `repeat`, which counts a request's choices from 1, or set {option}."
        )
    joined = joined_rows(table, needed, other, keys, option, for_all=True)
    log = replace(
        log, joined=joined, remarks=(*log.remarks, *(f"{other.name}: {each}" for each in other.notes))
    )
    if not scored_by:
        return log
    column = joined.column(scored_by)
    places = [
        place
        for place, (sample, row) in enumerate(zip(log.samples, joined.rows, strict=True))
        if sample.response is not None and not _is_blank(row[column], spec)
    ]
    score = _labelled if spec.label else _graded
    given = joined.with_rows([joined.rows[place] for place in places])
    scored = dict(zip(places, score([log.samples[place] for place in places], given, spec), strict=True))
    return replace(log, samples=tuple(scored.get(place, each) for place, each in enumerate(log.samples)))


def _default_keys(other: Table) -> list[tuple[str, str]]:
    """The log's columns that tell which row of `other` is a response's, each with its name there."""
    present = set(map(column_key, other.columns))
    item = "custom_id" if column_key("custom_id") in present else "item"
    return [("item", item), *([("repeat", "repeat")] if "repeat" in present else [])]


def _is_blank(cell: Cell, spec: FamilySpec) -> bool:
    """As an answer, or as a word of `label_values`, "none" means something."""
    return not cell or bool(spec.label and not spec.label_values and is_missing(str(cell)))


def _labelled(samples: Sequence[LoggedSample], table: Table, spec: FamilySpec) -> list[LoggedSample]:
    """No label decides a cut response: the higher one may mean "wrong", and only its rows would stay."""
    return [replace(each, score=label) for each, label in zip(samples, labels(table, spec), strict=True)]


def _graded(samples: Sequence[LoggedSample], table: Table, spec: FamilySpec) -> list[LoggedSample]:
    """As a study grades the responses that it generates."""
    accepted = accepted_answers(table, spec)
    items = [Item("", "", "", answers=answers) for _, answers in accepted]
    grade = make_grader(spec.grader, Path())
    is_decided = make_decider(spec.grader, grade)
    closed = are_few([answers[0] for _, answers in accepted], len({sample.item for sample in samples}))
    name = make_closed_namer(spec.grader, items) if closed else make_answer_namer(spec.grader, items, closed)
    graded = []
    for sample, item in zip(samples, items, strict=True):
        text = sample.response or ""
        score, answer = grade(text, item), name(graded_text(spec.grader, text))
        decided = sample.flaw == "cut_off" and not ends_in_reasoning(text) and is_decided(text, item)
        target = " | ".join(item.answers)
        graded.append(replace(sample, score=score, answer=answer, target=target, is_decided=decided))
    return graded

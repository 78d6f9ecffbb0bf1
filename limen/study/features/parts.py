"""Parts of responses as runs of their own: all that is known at a reading point, or each labelled step.

A part holds nothing that follows it, so no signal that is computed from it can see ahead.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from limen._util.rows import copied
from limen.errors import ConfigError, DataError
from limen.prompts.kinds import KINDS
from limen.records import ROW_READINGS, Array, Family, Stretches, Trajectories, rows_known
from limen.study.config.schema import Study

Decode = Callable[[Sequence[Array]], Sequence[str]]  # each response's tokens to its text
STEP_CONTROLS = ("step_position", "step_length", "position")
UNREAD = -2  # in place of a token that the model has predicted, and not yet written


@dataclass(frozen=True)
class Parts:
    run: Trajectories  # each part is one of its responses
    items: Array  # [parts] the item that each is of
    columns: dict[str, Array] = field(default_factory=dict)


def require_cuttable(study: Study, family: Family) -> None:
    """Refuse reading points and steps where a part would be empty, or would depend on what follows it."""
    kind, points, where = KINDS[family.kind], study.features.early_points, f"The family {family.name!r}"
    if not points and kind.level != "step":
        return
    cut = "features.read_at" if points else f"The steps of {family.name!r}"
    limit = study.decoding.max_new_tokens or family.max_new_tokens
    if study.truncate:
        raise ConfigError(
            f"{cut} cannot go with `truncate`: how much of a prompt is cut depends on how long its response "
            "turns out. Remove `truncate`, and leave out or shorten the long items."
        )
    if study.features.span != "response":
        raise ConfigError(
            f"{cut} cannot go with features.span: where the reasoning ends shows only later. Remove `span`."
        )
    if points and kind.level != "response":
        raise ConfigError(
            f"{where} has a row for each {kind.level}, and reading points need one for each response. "
            "Remove features.read_at, or give the family a study of its own."
        )
    if any(points) and kind.has_options:
        raise ConfigError(
            f"{where} is multiple choice, and which option is read depends on all its tokens. "
            "Keep only prompt and end in features.read_at."
        )
    runs = any(not model.states for model in study.models)
    if 0 in points and runs and not all(item.prompt.strip() for item in family.items):
        raise ConfigError(
            f"{where} has no prompt to read. Give it one, or take prompt out of features.read_at."
        )
    if kind.generates and limit and points and points[-1] >= limit:
        raise ConfigError(
            f"{where} writes at most {limit:,} tokens, so every response has ended at the reading point "
            f"{points[-1]:,}. Lower that, or raise max_new_tokens."
        )


def at_point(run: Trajectories, responses: Array, tokens: int, decode: Decode | None) -> Parts:
    """Of the `responses` that go on beyond this many tokens. Without `decode`, the parts have no text."""
    items = np.flatnonzero(run.lengths[responses] > tokens)
    if not len(items):
        raise DataError(
            f"Every response ends by token {tokens:,}: the longest has {run.lengths[responses].max():,}. "
            "Lower that reading point in features.read_at."
        )
    if tokens == 0 and run.state == "after":
        assert run.opening
        run = run.opening
    shift, starts = int(run.state == "after"), run.offsets[responses[items]]
    written = [run.token_id[start : start + tokens] for start in starts]
    texts = decode(written) if decode and tokens else [""] * len(items)
    part = _cut(run, responses[items], starts, starts + rows_known(tokens, shift), texts, unread=1 - shift)
    return Parts(part, items)


def labelled_steps(family: Family, run: Trajectories) -> Parts:
    """The steps of each item up to its first error, which are right, and that one, which is not."""
    found = []
    for index, (item, first) in enumerate(zip(family.items, run.offsets, strict=False)):
        of_rows = run.readings["step"][first : run.offsets[index + 1]]
        rows, characters = np.searchsorted(of_rows, range(len(item.steps) + 1)), (0, *item.steps)
        for step in range(len(item.steps) if item.first_error is None else item.first_error + 1):
            if rows[step] == rows[step + 1]:
                raise DataError(
                    f"Step {step} of {item.origin.place if item.origin else item.id} has no token of its own "
                    f"for {run.model.name}. Join it to the step before."
                )
            text = (item.response or "")[characters[step] : characters[step + 1]]
            found.append((index, step, rows[step], rows[step + 1], step != item.first_error, text))
    *numbers, texts = zip(*found, strict=True)
    items, steps, starts, stops, is_right = map(np.array, numbers)
    columns = dict(zip(STEP_CONTROLS, (steps, stops - starts, starts), strict=True)) | {"correct": is_right}
    part = _cut(run, items, run.offsets[items] + starts, run.offsets[items] + stops, texts, unread=0)
    return Parts(part, items, {name: values.astype(float) for name, values in columns.items()})


def block_of(run: Trajectories, first: int, last: int) -> Trajectories:
    """These whole responses, in memory. Which states are huge is still judged from all of `run`."""
    responses, (start, stop) = slice(first, last), run.offsets[[first, last]]

    def own(values: Any) -> Any:
        """Where rows and responses are as many, they are the same."""
        if isinstance(values, np.ndarray):
            return copied(values, responses if len(values) == len(run) else slice(start, stop))
        return values and values[responses]

    arrays = [each.name for each in fields(run) if isinstance(getattr(run, each.name), np.ndarray)]
    return replace(
        run,
        **{name: own(getattr(run, name)) for name in (*arrays, "texts", "answers") if name != "offsets"},
        offsets=run.offsets[first : last + 1] - start,
        baselines={name: own(values) for name, values in run.baselines.items()},
        readings={name: own(values) for name, values in run.readings.items()},
        stretches={name: each.within(start, stop) for name, each in run.stretches.items()},
        opening=None,
        unmasked=None,
        known_huge=run.is_huge[start:stop],
    )


def _cut(
    run: Trajectories, responses: Array, starts: Array, stops: Array, texts: Sequence[str], unread: int
) -> Trajectories:
    """These rows of these responses. The tokens of each part's last `unread` rows are not known yet.

    Every field is built anew, so one that is added to `Trajectories` stays out until it is cut here.
    """
    run = run.unmasked or run  # which states are huge is judged from the parts alone
    offsets = np.cumsum([0, *(stops - starts)])
    rows = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], stops - starts)
    is_unread = rows >= np.repeat(stops - unread, stops - starts)
    baselines = {name: values[rows] for name, values in run.baselines.items()}
    if "log_probability" in baselines:
        baselines["log_probability"][is_unread] = np.nan

    def within(name: str, ends: Array) -> list[Stretches]:
        return [run.stretches[name].within(start, stop) for start, stop in zip(starts, ends, strict=True)]

    mean_paths = np.full((len(starts), *run.mean_paths.shape[1:]), np.nan, np.float32)
    for index, own in enumerate(within("mean_paths", stops) if "mean_paths" in run.stretches else ()):
        if len(own.bounds) and own.bounds[-1, 1] == stops[index] - starts[index]:
            mean_paths[index] = own.values[-1]
    part = Trajectories(
        model=run.model,
        location=run.location,
        offsets=offsets,
        texts=tuple(texts),
        answers=("",) * len(starts),
        prompt_tokens=run.prompt_tokens[responses],
        truncated_tokens=np.zeros(len(starts), np.int64),
        hit_token_limit=np.zeros(len(starts), bool),
        mean_paths=mean_paths,
        token_id=np.where(is_unread, UNREAD, run.token_id[rows]),
        input_token_id=run.input_token_id[rows],
        top1_token_id=run.top1_token_id[rows],
        is_sink=run.is_sink[rows],
        baselines=baselines,
        paths=run.paths[rows],
        states=None if run.states is None else run.states[rows],
        state=run.state,
        readings={name: values[rows] for name, values in run.readings.items() if name in ROW_READINGS},
        # A segment that ends with an unread row would tell what that row's token is.
        stretches={
            name: Stretches.joined(within(name, ends), offsets)
            for name, ends in (("probed", stops), ("segments", stops - unread))
            if name in run.stretches
        },
    )
    return part.without_huge_means()

"""Read a column of chat messages."""

import ast
import json
import re
from collections import Counter
from contextlib import suppress
from typing import Any

from limen.errors import DataError, suggest
from limen.io.tables import Row, Table
from limen.io.tables.records import table_from_records
from limen.io.tables.table import column_key
from limen.prompts.reading.cells import QUOTED, blank_error
from limen.prompts.spec import FamilySpec
from limen.records import Message

_LAYOUTS = (("role", "content"), ("from", "value"))  # the second is ShareGPT's
_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "bot": "assistant"}
_OTHER_KEYS = ("name", "reasoning_content", "thinking", "tool_call_id", "tool_calls")  # that templates read


def with_messages_unpacked(table: Table, name: str) -> Table:
    """A flat file holds a conversation as text. Give it the columns that JSON would: `messages.role`, …"""
    column = next((column for column in table.columns if column_key(column) == column_key(name)), None)
    if column is None:
        return table
    records = [(row.number, {column: _parsed(table, row, column)}) for row in table.rows]
    unpacked = table_from_records(records, table.name, table.unit)
    rows = [
        Row(row.number, {**row.cells, **new.cells})
        for row, new in zip(table.rows, unpacked.rows, strict=True)
    ]
    return table.with_rows(rows, more_columns=unpacked.columns)


def _parsed(table: Table, row: Row, column: str) -> list[Any]:
    if not row[column]:
        return []
    for parse in (json.loads, _printed_list):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            found = parse(str(row[column]))
            if isinstance(found, list) and all(isinstance(one, dict) for one in found):
                return found
    raise DataError(
        f"{table.where(row)}: column {column!r} is no list of messages. Write it as "
        '[{"role": "user", "content": "…"}], or name a column of plain text in `prompt`.'
    )


def _printed_list(text: str) -> Any:
    """As Python prints a list, or NumPy, which puts no commas between its entries."""
    return ast.literal_eval(re.sub(rf"({QUOTED})|}}\s+{{", lambda match: match[1] or "},{", text))


def read_conversations(table: Table, spec: FamilySpec, counts: Counter[str]) -> list[tuple[Message, ...]]:
    """Each row's messages. A last one from the assistant is kept only to be scored, or to be replied to."""
    keys = _message_columns(table, str(spec.messages))
    conversations = []
    for row in table.rows:
        if not row[keys["role"]]:
            raise blank_error(table, row, keys["role"])
        if not isinstance(row[keys["role"]], tuple):
            raise DataError(f"{table.where(row)}: `messages` names one message. Put it in a list.")
        messages = [_message(table, row, keys, place) for place in range(len(row[keys["role"]]))]
        is_answered = messages[-1]["role"] == "assistant"
        if spec.scores_last_message and not is_answered:
            raise DataError(
                f"{table.where(row)}: the last message is not the assistant's, so there is nothing to "
                "score. Add its reply, or name the column that holds it as `response`."
            )
        if is_answered and not spec.scores_last_message and not (spec.prompt or spec.templates):
            counts["replies_left_out"] += 1
            messages.pop()
        if not any(message["role"] == "user" for message in messages) and not (spec.prompt or spec.templates):
            raise DataError(f"{table.where(row)} has no message from the user. Add one, or give a `prompt`.")
        if spec.system and messages[0]["role"] == "system":
            raise DataError(f"{table.where(row)} has a system message, and `system` is another. Remove one.")
        conversations.append(tuple(messages))
    return conversations


def _message_columns(table: Table, name: str) -> dict[str, str]:
    """The column for each key of a message."""
    found = {column_key(column): column for column in table.columns}
    for role, content in _LAYOUTS:
        written = {"role": role, "content": content} | {key: key for key in _OTHER_KEYS}
        columns = {key: found.get(column_key(f"{name}.{inner}"), "") for key, inner in written.items()}
        if columns["role"] and columns["content"]:
            return {key: column for key, column in columns.items() if column}
    advice = suggest(name, dict.fromkeys(column.partition(".")[0] for column in table.columns))
    is_there = any(key.partition(".")[0] == column_key(name) for key in found)
    raise DataError(
        f"{table.name} has no column {name!r} of messages. "
        + ("Give each message a `role` and a `content`." if is_there else advice)
    )


def _message(table: Table, row: Row, columns: dict[str, str], place: int) -> Message:
    message: dict[str, Any] = {
        key: str(row[column][place]) for key, column in columns.items() if row[column] and row[column][place]
    }
    where = f"{table.where(row)}: message {place + 1}"
    may_be_empty = "tool_calls" in message or message.get("role") == "system"
    if "role" not in message or not ("content" in message or may_be_empty):
        raise DataError(f"{where} needs a role and some content. Fill them in.")
    role, content = message["role"].strip().lower(), _joined_parts(message.get("content", ""), where)
    if "tool_calls" in message:
        with suppress(ValueError):
            message["tool_calls"] = json.loads(message["tool_calls"])
    return message | {"role": _ROLES.get(role, role), "content": content}


def _joined_parts(content: str, where: str) -> str:
    """Content may be a list of parts, which a table holds as JSON."""
    try:
        parts = json.loads(content) if content.startswith('[{"') else []
    except ValueError:
        return content
    kinds = [part.get("type") if isinstance(part, dict) else None for part in parts]
    if any(str(kind).startswith(("image", "audio", "video", "input_audio")) for kind in kinds):
        raise DataError(f"{where} has a part that is not text. LIMEN reads no images or audio.")
    if kinds and all(kind == "text" for kind in kinds):
        return "".join(str(part.get("text") or "") for part in parts)
    return content

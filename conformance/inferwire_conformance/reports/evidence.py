"""Truncates traces and their frames to a bounded size for reports."""

import itertools
import json
import math
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import attrs

from inferwire.traces.records import Party, Record

STRING_LIMIT = 300
VALUE_LIMIT = 120  # Per message, at any depth.
DEPTH_LIMIT = 8
EDGE_RECORD_COUNT = 12  # Records kept from each end of a trace.
CONTEXT_RECORD_COUNT = 3  # Records kept on each side of an offending one.

# The suffix with which the harness marks a value that it has already truncated.
_LENGTH_SUFFIX = re.compile(r"… \([\d,]{1,30} (?:characters|bytes)\)\Z")


@attrs.frozen
class Step:
    """One record of a trace, truncated."""

    index: int  # In the complete trace. Omitted records leave a gap.
    time: float
    sender: Party
    receiver: Party
    summary: str
    message: dict[str, Any] | None = None


def truncate_text(text: str, limit: int = STRING_LIMIT) -> str:
    """Keep the first and last of `limit` characters, and escape lone surrogates."""
    if len(text) > limit:
        if suffix := _LENGTH_SUFFIX.search(text[-50:]):
            text = text.removesuffix(suffix[0])[:limit] + suffix[0]
        else:
            tail = limit // 4
            text = f"{text[: limit - tail]}...[{len(text) - limit:,} more]...{text[-tail:]}"
    return text.encode("utf-8", "backslashreplace").decode("utf-8")


def make_step(index: int, record: Record) -> Step:
    message = None
    summary = [truncate_text(record.note)] if record.note else []
    if record.message is not None:
        message = _truncate_json(record.message, itertools.count(), 0)
        summary.insert(0, _summarize_message(record.message))
    time = round(record.time, 4)
    return Step(index, time, record.sender, record.receiver, " ".join(summary), message)


def select_steps(trace: Sequence[Record], offending: Collection[int]) -> tuple[Step, ...]:
    """Return the first and last records of `trace`, and those around each index in `offending`."""
    indexes = {*range(EDGE_RECORD_COUNT), *range(len(trace) - EDGE_RECORD_COUNT, len(trace))}
    for index in offending:
        indexes.update(range(index - CONTEXT_RECORD_COUNT, index + CONTEXT_RECORD_COUNT + 1))
    return tuple(
        make_step(index, trace[index]) for index in sorted(indexes) if 0 <= index < len(trace)
    )


def insert_gaps(steps: Sequence[Step], length: int) -> Iterator[Step | int]:
    """Yield `steps` and, for each gap in a trace of `length` records, the size of the gap."""
    next_index = 0
    for step in steps:
        if step.index > next_index:
            yield step.index - next_index
        yield step
        next_index = step.index + 1
    if length > next_index:
        yield length - next_index


def _truncate_json(value: Any, counter: Iterator[int], depth: int) -> Any:
    if isinstance(value, str):
        return truncate_text(value)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if not isinstance(value, dict | list):
        return value
    kept: dict[str, Any] = {}
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if depth == DEPTH_LIMIT or next(counter) >= VALUE_LIMIT:
            kept["..."] = f"[{len(value) - len(kept):,} more]"
            break
        kept[truncate_text(str(key))] = _truncate_json(item, counter, depth + 1)
    return kept if isinstance(value, dict) else list(kept.values())


def _summarize_message(message: dict[str, Any]) -> str:
    words = [f"#{_format_short_value(message['id'])}"] if "id" in message else []
    if "method" in message:
        words.append(truncate_text(str(message["method"]).removeprefix("llmInference."), 60))
        fields = message.get("params", {})
    elif "error" in message:
        words.append("error")
        fields = message["error"]
    elif "result" in message:
        words.append("reply")
        fields = message["result"]
    else:
        fields = message
    if not isinstance(fields, dict):
        return " ".join([*words, _format_short_value(fields)])
    for name, value in itertools.islice(fields.items(), 12):
        unset = value is None or (value is False and "method" in message)
        if name != "headers" and not unset:
            words.append(f"{truncate_text(name, 30)}={_format_short_value(value)}")
    return " ".join(words)


def _format_short_value(value: Any) -> str:
    if isinstance(value, str):
        return json.dumps(truncate_text(value, 64), ensure_ascii=False)
    return truncate_text(
        json.dumps(_truncate_json(value, itertools.count(), 0), ensure_ascii=False), 100
    )

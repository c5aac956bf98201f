"""Short descriptions of values that can be huge."""

from collections.abc import Sequence
from typing import Any

_MAX_SHOWN_LENGTH = 160
MAX_TRACE_STRING_LENGTH = 1000


def format_value(value: object) -> str:
    if isinstance(value, bytearray):
        value = bytes(value)
    if isinstance(value, bytes | str) and len(value) > _MAX_SHOWN_LENGTH:
        unit = "bytes" if isinstance(value, bytes) else "characters"
        return f"{value[:_MAX_SHOWN_LENGTH]!r}… ({len(value):,} {unit})"
    text = repr(value)
    return text if len(text) <= 5 * _MAX_SHOWN_LENGTH else text[: 5 * _MAX_SHOWN_LENGTH] + "…"


def format_difference(expected: object, actual: object) -> tuple[str, str]:
    """Format two unequal values. Long ones are shown from just before their first difference."""
    if not (isinstance(expected, bytes | str | list) and isinstance(actual, bytes | str | list)):
        return format_value(expected), format_value(actual)
    offset = 0
    for step in 1 << 16, 1 << 8, 1:
        while (
            offset < len(expected)
            and expected[offset : offset + step] == actual[offset : offset + step]
        ):
            offset += step
    if isinstance(expected, list) and max(len(expected), len(actual)) > 5:
        return _format_items(expected, offset), _format_items(actual, offset)
    if offset < _MAX_SHOWN_LENGTH // 2:
        return format_value(expected), format_value(actual)
    offset -= 20
    return (
        f"from offset {offset:,}, {format_value(expected[offset:])}",
        f"from offset {offset:,}, {format_value(actual[offset:])}",
    )


def _format_items(items: Sequence[object], index: int) -> str:
    return f"{len(items)} items, and from index {index} {format_value(items[index : index + 3])}"


def truncate_json(value: Any, depth: int = 8) -> Any:
    """Copy a JSON value for a trace, truncating long strings and nesting beyond `depth`."""
    if isinstance(value, str) and len(value) > MAX_TRACE_STRING_LENGTH:
        return f"{value[:MAX_TRACE_STRING_LENGTH]}… ({len(value):,} characters)"
    if isinstance(value, dict | list) and not depth:
        return "…"
    if isinstance(value, dict):
        return {name: truncate_json(item, depth - 1) for name, item in value.items()}
    if isinstance(value, list):
        return [truncate_json(item, depth - 1) for item in value]
    return value

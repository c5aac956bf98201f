"""Anthropic's Messages API."""

from collections.abc import Iterator
from typing import Any, Literal

from ._types import (
    Delta,
    EventInfo,
    JsonObject,
    Message,
    Part,
    Usage,
    get_count,
    get_index,
    get_object,
    get_objects,
    get_role,
    get_string,
    iter_system_message,
    parse_block,
    parse_content,
    parse_tool_call,
)

NAME = "messages"

_OWN_BLOCK_TYPES = ("tool_use", "tool_result", "thinking", "redacted_thinking", "image", "document")
_DELTA_KINDS: dict[str, Literal["text", "reasoning", "tool_call"]] = {
    "text": "text",
    "thinking": "reasoning",
    "partial_json": "tool_call",
}


def is_request(body: JsonObject) -> bool:
    """A request with only plain text and no `system` is also valid Chat Completions."""
    return isinstance(body.get("messages"), list) and (
        "system" in body
        or any("input_schema" in tool for tool in get_objects(body, "tools"))
        or any(
            block.get("type") in _OWN_BLOCK_TYPES
            for message in get_objects(body, "messages")
            for block in get_objects(message, "content")
        )
    )


def iter_messages(body: JsonObject) -> Iterator[Message]:
    yield from iter_system_message(body, "system")
    for index, message in enumerate(get_objects(body, "messages")):
        yield Message(get_role(message), _parse_message(message), f"messages[{index}]")


def _parse_message(message: JsonObject) -> list[Part]:
    if not isinstance(blocks := message.get("content"), list):
        return parse_content(message, "content")
    return [part for index in range(len(blocks)) for part in _parse_block(blocks, index)]


def _parse_block(blocks: list[Any], index: int) -> list[Part]:
    if not isinstance(block := blocks[index], dict):
        return []
    block_type = get_string(block, "type") or ""
    if block_type.endswith("tool_use"):
        return [parse_tool_call(block, "input", get_string(block, "id"))]
    if block_type.endswith("tool_result"):
        return parse_content(block, "content", "tool_result", get_string(block, "tool_use_id"))
    if block_type.endswith("thinking"):
        return parse_content(block, "thinking", "reasoning")
    return [parse_block(blocks, index)]


def is_event(event: JsonObject) -> bool:
    event_type = get_string(event, "type") or ""
    return event_type.startswith(("message", "content_block_")) or bool(
        get_object(event, "message")
    )


def iter_deltas(event: JsonObject) -> Iterator[Delta]:
    holder = get_object(event, "delta") or get_object(event, "content_block")
    for key, kind in _DELTA_KINDS.items():
        if get_string(holder, key):
            yield Delta((get_index(event, "index"), kind), kind, holder, key)


def parse_event(event: JsonObject) -> EventInfo:
    if block := get_object(event, "content_block"):
        index = get_index(event, "index")
        return EventInfo(
            {}, parts=[((index, part.kind), part) for part in _parse_block([block], 0)]
        )
    message = get_object(event, "message") or event
    return EventInfo(
        message,
        message.get("usage"),
        is_final=event.get("type") == "message_stop",
        output=_parse_message(message),
    )


def parse_usage(usage: JsonObject) -> Usage | None:
    """Unlike the other formats, `input_tokens` excludes cache reads and writes."""
    counts = _parse_counts(usage)
    # The tokens of a server-side compaction are reported only in this list.
    compactions = [
        _parse_counts(iteration)
        for iteration in get_objects(usage, "iterations")
        if iteration.get("type") == "compaction"
    ]
    is_own = counts.cached or counts.cache_write or counts.reasoning or compactions
    return sum(compactions, counts) if is_own and "input_tokens_details" not in usage else None


def _parse_counts(usage: JsonObject) -> Usage:
    cached = get_count(usage, "cache_read_input_tokens")
    cache_write = get_count(usage, "cache_creation_input_tokens")
    return Usage(
        input=get_count(usage, "input_tokens") + cached + cache_write,
        output=get_count(usage, "output_tokens"),
        cached=cached,
        reasoning=get_count(usage, "output_tokens_details.thinking_tokens"),
        cache_write=cache_write,
    )

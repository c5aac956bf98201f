"""OpenAI's Responses API, over HTTP and WebSocket."""

from collections.abc import Iterator
from typing import Literal

from ._types import (
    Delta,
    EventInfo,
    JsonObject,
    Message,
    Part,
    Role,
    StreamKey,
    Usage,
    get_count,
    get_index,
    get_object,
    get_objects,
    get_role,
    get_string,
    iter_system_message,
    parse_content,
    parse_tool_call,
)

NAME = "responses"

_FINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_DELTA_KINDS: dict[str | None, Literal["text", "reasoning", "tool_call"]] = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.audio.transcript.delta": "text",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.function_call_arguments.delta": "tool_call",
    "response.custom_tool_call_input.delta": "tool_call",
    "response.mcp_call_arguments.delta": "tool_call",
    "response.code_interpreter_call_code.delta": "tool_call",
    "response.shell_call_command.delta": "tool_call",
}
_ARGUMENT_KEYS = ("arguments", "input", "code", "action", "operation")


def is_request(body: JsonObject) -> bool:
    return isinstance(body.get("input"), list | str) or body.get("type") == "response.create"


def iter_messages(body: JsonObject) -> Iterator[Message]:
    yield from iter_system_message(body, "instructions")
    if get_string(body, "input"):
        yield Message("user", parse_content(body, "input"), "input")
    for index, item in enumerate(get_objects(body, "input")):
        yield Message(*_parse_item(item), f"input[{index}]")


def _parse_item(item: JsonObject) -> tuple[Role, list[Part]]:
    item_type, call_id = get_string(item, "type") or "message", get_string(item, "call_id")
    if item_type == "message":
        return get_role(item), parse_content(item, "content")
    if item_type == "reasoning":
        parts = parse_content(item, "summary", "reasoning")
        return "assistant", parts + parse_content(item, "content", "reasoning")
    if item_type.endswith("_output"):
        return "tool", parse_content(item, "output", "tool_result", call_id)
    if item_type.endswith("_call"):
        key = next((key for key in _ARGUMENT_KEYS if key in item), "arguments")
        call = parse_tool_call(item, key, call_id)
        call.name = call.name or item_type.removesuffix("_call")
        return "assistant", [call]
    return "assistant", [Part("attachment", [item], 0, item_type)]


def is_event(event: JsonObject) -> bool:
    event_type = get_string(event, "type") or ""
    return event_type.startswith("response.") or "response" in event or "output" in event


def _make_stream_key(event: JsonObject, kind: str, part_index: int) -> StreamKey:
    # `item_id` is only a fallback, because some servers change it with every event.
    item_id = get_string(event, "item_id") or get_string(get_object(event, "item"), "id")
    item = get_index(event, "output_index") if "output_index" in event else item_id
    return item, kind, part_index


def iter_deltas(event: JsonObject) -> Iterator[Delta]:
    if (kind := _DELTA_KINDS.get(get_string(event, "type"))) and get_string(event, "delta"):
        part_index = get_index(event, "content_index", get_index(event, "summary_index"))
        yield Delta(_make_stream_key(event, kind, part_index), kind, event, "delta")


def parse_event(event: JsonObject) -> EventInfo:
    if item := get_object(event, "item"):
        parts = enumerate(_parse_item(item)[1])
        return EventInfo({}, parts=[(_make_stream_key(event, p.kind, n), p) for n, p in parts])
    response = get_object(event, "response") or event
    failed = event.get("type") == "response.failed" or response.get("status") == "failed"
    return EventInfo(
        response,
        response.get("usage"),
        response.get("error") or ("the response failed" if failed else None),
        is_final=event.get("type") in _FINAL_EVENTS,
        output=[part for item in get_objects(response, "output") for part in _parse_item(item)[1]],
    )


def parse_usage(usage: JsonObject) -> Usage | None:
    if "input_tokens" not in usage and "output_tokens" not in usage:
        return None
    return Usage(
        input=get_count(usage, "input_tokens"),
        output=get_count(usage, "output_tokens"),
        cached=get_count(usage, "input_tokens_details.cached_tokens"),
        reasoning=get_count(usage, "output_tokens_details.reasoning_tokens"),
        cache_write=get_count(usage, "input_tokens_details.cache_write_tokens"),
    ).reconcile_total(get_count(usage, "total_tokens"))

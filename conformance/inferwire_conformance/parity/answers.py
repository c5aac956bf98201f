"""The events of a short answer in each model API's format, and the first-party documents."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

TOKENS = ("Hello, ", "wörld 日本 😀")
FIRST_PARTY_MODEL = "gpt-5.4"

Event = dict[str, Any]


def make_events(path: str, tokens: Sequence[str]) -> list[Event]:
    """Return the events that stream `tokens`, in the format of the API at `path`."""
    if "/responses" in path:
        return _make_responses_events(tokens)
    if "/messages" in path:
        return _make_messages_events(tokens)
    if "/interactions" in path:
        return _make_google_events(tokens)
    return _make_chat_events(tokens)


def encode_event(event: Event) -> str:
    return json.dumps(event, ensure_ascii=False)


def encode_sse(events: Sequence[Event]) -> list[bytes]:
    """Return each of `events` as a server-sent event, and the terminator of a chat stream."""
    texts = [
        (f"event: {event['type']}\n" if "type" in event else "") + f"data: {encode_event(event)}"
        for event in events
    ]
    if "choices" in events[0]:
        texts.append("data: [DONE]")
    return [f"{text}\n\n".encode() for text in texts]


def make_chat_completion(tokens: Sequence[str]) -> Event:
    """Return the answer to a chat request that does not ask for a stream."""
    message = {"role": "assistant", "content": "".join(tokens)}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return {"id": "1", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice]}


def make_user_document(origin: str) -> Event:
    """Return the response to `GET /copilot_internal/user`, which names the API's `origin`."""
    return {"login": "user", "copilot_plan": "individual", "endpoints": {"api": origin}}


def make_model_catalog(endpoints: Iterable[str]) -> Event:
    """Return the response to `GET /models`. The model's `endpoints` select its API."""
    limits = {"max_prompt_tokens": 128_000, "max_context_window_tokens": 128_000}
    supports = {"streaming": True, "tool_calls": True}
    name = FIRST_PARTY_MODEL
    model = {
        "id": name,
        "name": name,
        "model_picker_enabled": True,
        "policy": {"state": "enabled"},
        "supported_endpoints": list(endpoints),
        "capabilities": {"type": "chat", "family": name, "limits": limits, "supports": supports},
    }
    return {"data": [model]}


def _make_chat_events(tokens: Sequence[str]) -> list[Event]:
    choices: list[Event] = [{"delta": {"role": "assistant", "content": token}} for token in tokens]
    base = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    choices.append({"delta": {}, "finish_reason": "stop"})
    return [{**base, "choices": [{"index": 0, **choice}]} for choice in choices]


def _make_responses_events(tokens: Sequence[str]) -> list[Event]:
    response = {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "output": []}
    item = {"id": "msg_1", "type": "message", "role": "assistant", "content": []}
    part = {"type": "output_text", "text": "", "annotations": []}
    position = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    final_item = {**item, "status": "completed", "content": [{**part, "text": "".join(tokens)}]}
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    final_response = {**response, "status": "completed", "output": [final_item], "usage": usage}
    return [
        {"type": "response.created", "response": {**response, "status": "in_progress"}},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        {"type": "response.content_part.added", **position, "part": part},
        *({"type": "response.output_text.delta", **position, "delta": token} for token in tokens),
        {"type": "response.output_item.done", "output_index": 0, "item": final_item},
        {"type": "response.completed", "response": final_response},
    ]


def _make_messages_events(tokens: Sequence[str]) -> list[Event]:
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": []}
    deltas = [{"type": "text_delta", "text": token} for token in tokens]
    return [
        {"type": "message_start", "message": {**message, "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def _make_google_events(tokens: Sequence[str]) -> list[Event]:
    deltas = [{"type": "text", "text": token} for token in tokens]
    return [
        {"event_type": "interaction.created", "interaction": {"id": "1", "status": "in_progress"}},
        {"event_type": "step.start", "index": 0, "step": {"type": "model_output"}},
        *({"event_type": "step.delta", "index": 0, "delta": delta} for delta in deltas),
        {"event_type": "step.stop", "index": 0},
        {"event_type": "interaction.completed", "interaction": {"id": "1", "status": "completed"}},
    ]

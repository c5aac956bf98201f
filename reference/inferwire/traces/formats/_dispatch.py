"""Selects the format of a request or an event by its shape, since a URL can be anything."""

from collections.abc import Iterator
from typing import Protocol

from . import chat, google, messages, responses
from ._types import (
    Delta,
    EventInfo,
    JsonObject,
    Message,
    ModelRequest,
    Usage,
    get_objects,
    get_string,
)


class _Format(Protocol):
    """The interface of a format's module."""

    NAME: str

    def is_request(self, body: JsonObject) -> bool: ...
    def iter_messages(self, body: JsonObject) -> Iterator[Message]: ...
    def iter_deltas(self, event: JsonObject) -> Iterator[Delta]: ...
    def parse_event(self, event: JsonObject) -> EventInfo: ...
    def parse_usage(self, usage: JsonObject) -> Usage | None: ...


# A format precedes those that its requests or usage objects could be mistaken for.
_REQUEST_FORMATS: tuple[_Format, ...] = (messages, chat, google, responses)
_USAGE_FORMATS: tuple[_Format, ...] = (chat, google, messages, responses)


def parse_request(body: JsonObject) -> ModelRequest | None:
    """Parse a decoded request body. Return None if it is not a model call in a known format."""
    for api_format in _REQUEST_FORMATS:
        if api_format.is_request(body):
            return ModelRequest(
                api_format.NAME,
                get_string(body, "model"),
                get_objects(body, "tools"),
                list(api_format.iter_messages(body)),
                get_string(body, "previous_response_id")
                or get_string(body, "previous_interaction_id"),
            )
    return None


def _get_event_format(event: JsonObject) -> _Format:
    if "choices" in event:
        return chat
    if google.is_event(event):
        return google
    if responses.is_event(event):
        return responses
    return messages if messages.is_event(event) else chat


def iter_deltas(event: JsonObject) -> Iterator[Delta]:
    """Yield the non-empty text fragments of a decoded SSE event or WebSocket message."""
    return _get_event_format(event).iter_deltas(event)


def parse_event(event: JsonObject) -> EventInfo:
    """Parse a decoded SSE event, WebSocket message or JSON response."""
    info = _get_event_format(event).parse_event(event)
    if "error" in (event.get("type"), event.get("event_type")):
        info.error = event.get("error") or event
    info.is_final = info.is_final or bool(info.error)
    return info


def is_final_event(event: JsonObject) -> bool:
    """Return True if `event` ends a response, successfully or with an error."""
    return parse_event(event).is_final


def parse_usage(usage: JsonObject) -> Usage | None:
    return next(
        filter(None, (api_format.parse_usage(usage) for api_format in _USAGE_FORMATS)), None
    )

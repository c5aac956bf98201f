"""A recorded response, and its conversion to this run's variables and transport."""

import functools
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import attrs

from ...core import Headers
from ...credentials import REDACTED, filter_allowlisted_headers
from ...traces.exchanges import RecordedExchange, Turn
from ...traces.files import decode_json
from ...traces.formats import ResponseReader, iter_deltas
from ._variables import RunVariables, Substitution, build_substitution

WebSocketMessage = tuple[bytes, bool]  # The data, and whether it is binary.

_SSE_DATA = re.compile(rb"(?m)(?<=^data:)([^\r\n]*)")


@attrs.define(eq=False, slots=False)
class RecordedResponse:
    """It can be served on either transport, whichever it was recorded on."""

    exchange: RecordedExchange
    turn: Turn
    variables: RunVariables  # Of the recorded run.
    start_time: float  # Of the first attempt.
    summary: str  # Identifies the request in a report.
    index: int  # Of the first attempt, among all the requests of the trace.

    @property
    def end_time(self) -> float:
        return self.turn.response[-1].time if self.turn.response else self.turn.started

    @property
    def is_websocket(self) -> bool:
        return self.exchange.transport == "websocket"

    @property
    def is_catalog(self) -> bool:
        """The runtime caches the model catalog, so how often it asks depends on timing."""
        path = self.exchange.url.partition("?")[0]
        return self.exchange.method == "GET" and path.endswith(("/meta", "/models"))

    @property
    def is_complete(self) -> bool:
        if self.turn is not self.exchange.turns[-1]:
            return True
        # The runtime does not wait for the end of the body after the final event.
        has_ended = self.exchange.ending == "end" and not self.is_websocket
        return has_ended or self._outcome[0]

    @property
    def has_failed(self) -> bool:
        return (self.exchange.status or 0) >= 400 or not self.is_complete or self._outcome[1]

    def replace_attempt(self, exchange: RecordedExchange, turn: Turn) -> None:
        """Serve the response to a retry in place of this failed one."""
        self.exchange, self.turn = exchange, turn
        self.__dict__.pop("_outcome", None)

    def get_http_head(self) -> tuple[int, Headers] | None:
        if self.is_websocket:
            return 200, {"content-type": ["text/event-stream"]}
        if self.exchange.status is None:
            return None
        headers = filter_response_headers(self.exchange.response_headers)
        if self.exchange.status >= 400:
            headers["x-should-retry"] = ["false"]  # This was already the last attempt.
        return self.exchange.status, headers

    def render_body(self, variables: RunVariables) -> bytes:
        if self.is_websocket:
            messages = [data.replace(b"\n", b" ") for data, _ in self.render_messages(variables)]
            return b"".join(b"data: %b\n\n" % message for message in messages)
        parts = _SSE_DATA.split(self._join_chunks())
        if len(parts) == 1:
            return self._substitute_variables(parts, variables)[0]
        parts[1::2] = self._substitute_variables(parts[1::2], variables)
        return b"".join(parts)

    def render_messages(self, variables: RunVariables) -> list[WebSocketMessage]:
        if self.is_websocket:
            chunks = self.turn.response
            messages = self._substitute_variables([chunk.data for chunk in chunks], variables)
            return list(zip(messages, [chunk.binary for chunk in chunks], strict=True))
        events = [x for x in _SSE_DATA.findall(self._join_chunks()) if x.strip() != b"[DONE]"]
        return [(data.strip(), False) for data in self._substitute_variables(events, variables)]

    @functools.cached_property
    def _outcome(self) -> tuple[bool, bool]:
        """Whether the body has a final event, and whether it has an error."""
        reader = ResponseReader()
        for chunk in self.turn.response:
            (reader.feed_message if self.is_websocket else reader.feed)(chunk.data)
        reader.finish()
        return reader.is_complete, reader.error is not None

    def _join_chunks(self) -> bytes:
        return b"".join(chunk.data for chunk in self.turn.response)

    def _substitute_variables(
        self, events: Sequence[bytes], variables: RunVariables
    ) -> list[bytes]:
        substitution = build_substitution(self.variables, variables)
        return _substitute_in_events(events, substitution) if substitution else list(events)


def filter_response_headers(headers: Headers) -> Headers:
    """Return the recorded headers that can be served. Substitution changes a body's length."""
    return {
        name: values
        for name, values in filter_allowlisted_headers(headers).items()
        if name != "content-length" and REDACTED not in str(values)
    }


def _substitute_in_events(events: Sequence[bytes], substitution: Substitution) -> list[bytes]:
    """A path may be split over many deltas, so each stream of deltas is treated as one text."""
    decoded = {}
    texts: defaultdict[tuple[object, bool], list[tuple[int, Any, Any]]] = defaultdict(list)
    for number, data in enumerate(events):
        try:
            event = decoded[number] = decode_json(data)
        except ValueError:
            continue
        deltas = iter_deltas(event) if isinstance(event, dict) else ()
        streams = {(id(delta.holder), delta.key): delta for delta in deltas}
        for holder, key in _iter_strings(event):
            if delta := streams.get((id(holder), key)):
                is_json = delta.kind == "tool_call" and "custom" not in str(event.get("type"))
                texts[delta.stream, is_json].append((number, holder, key))
            elif not holder[key].replace("_", "").replace(".", "").isalnum():  # No path and no id.
                texts[(id(holder), key), key == "arguments"].append((number, holder, key))
    results, changed = list(events), set()
    json_substitution = functools.cache(substitution.escape_for_json)
    for (_, is_json), slots in texts.items():
        fragments = [holder[key] for _, holder, key in slots]
        replaced = (json_substitution() if is_json else substitution).apply_across(fragments)
        for (number, holder, key), text in zip(slots, replaced, strict=True):
            if text != holder[key]:
                holder[key] = text
                changed.add(number)
    for number in changed:
        space = b" " if events[number].startswith(b" ") else b""
        results[number] = space + json.dumps(decoded[number], separators=(",", ":")).encode()
    return results


def _iter_strings(value: Any) -> Iterator[tuple[Any, Any]]:
    """Yield the container and the key of each string in a decoded JSON value."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(item, str):
                yield value, key
            else:
                yield from _iter_strings(item)

"""Groups the records of a trace into exchanges, and a WebSocket's messages into turns.

Malformed records are skipped. Checking them against the specification is the monitor's job.
"""

from collections.abc import Iterable
from typing import Any, Literal

import attrs
import pybase64

from .records import REQUEST_CHUNK, REQUEST_START, RESPONSE_CHUNK, RESPONSE_START, Record

# "dropped": the runtime replied `accepted: false`, which is normal after the final event.
Ending = Literal["end", "error", "cancelled", "dropped"]

_MAX_EARLY_BYTES = 1 << 27


@attrs.frozen
class Chunk:
    """A range of an HTTP body, or one WebSocket message."""

    time: float
    data: bytes
    binary: bool


@attrs.define
class Turn:
    """One HTTP request and its response, or one WebSocket message and the messages after it."""

    invocation_id: str | None
    started: float
    request: list[Chunk] = attrs.Factory(list)
    response: list[Chunk] = attrs.Factory(list)
    request_bytes: int = 0
    response_bytes: int = 0
    first_byte: float | None = None
    last_byte: float | None = None


@attrs.define
class RecordedExchange:
    request_id: str
    started: float
    method: str
    url: str
    headers: dict[str, list[str]]
    transport: str
    session_id: str | None
    agent_id: str | None
    parent_agent_id: str | None
    agent_invocation_id: str | None
    interaction_type: str | None
    runtime: int  # See `Record.runtime`.
    turns: list[Turn] = attrs.Factory(list)  # Exactly one on HTTP.
    initial_messages: list[Chunk] = attrs.Factory(list)  # WebSocket messages before any turn.
    request_complete: bool = False
    head_time: float | None = None  # When the response head was sent.
    status: int | None = None
    reason: str | None = None
    response_headers: dict[str, list[str]] = attrs.Factory(dict)
    # The first terminal condition. The runtime discards frames that arrive after it.
    ending: Ending | None = None
    ended: float | None = None
    error: str | None = None
    error_code: str | None = None
    cancel_reason: str | None = None


class Grouper:
    """Builds `exchanges` incrementally. A caller may empty the lists of chunks as they fill."""

    def __init__(self) -> None:
        self.exchanges: list[RecordedExchange] = []  # In the order of their starts.
        self._runtime = 1  # Of the current record. It is part of every key below.
        self._latest: dict[tuple[int, str], RecordedExchange] = {}
        self._pending_calls: dict[tuple[int, str], RecordedExchange] = {}
        self._early: dict[tuple[int, str], list[tuple[float, dict[str, Any]]]] = {}
        self._early_bytes = 0

    def observe(self, record: Record) -> RecordedExchange | None:
        """Apply `record`, and return the exchange that it belongs to, if any."""
        message, time, self._runtime = record.message, record.time, record.runtime
        if message is None:
            if record.metadata and record.metadata.get("gap"):
                self._fail_open_exchanges(time)
            return None
        method, params = message.get("method"), message.get("params")
        if method is None and record.sender == "runtime":
            return self._on_acknowledgement(time, message)
        if not isinstance(params, dict) or (request_id := _get_string(params, "requestId")) is None:
            return None
        exchange = self._latest.get((self._runtime, request_id))
        if exchange is None or exchange.ending:
            if method == REQUEST_START:
                return self._on_request_start(time, request_id, params)
            if method == REQUEST_CHUNK and exchange is None:
                self._early_bytes += len(_get_string(params, "data") or "")
                if self._early_bytes <= _MAX_EARLY_BYTES:
                    self._early.setdefault((self._runtime, request_id), []).append((time, params))
        elif method == REQUEST_CHUNK:
            self._on_request_chunk(time, exchange, params)
        elif method == RESPONSE_START and exchange.head_time is None:
            self._pending_calls[self._runtime, repr(message.get("id"))] = exchange
            exchange.head_time = time
            exchange.status = status if type(status := params.get("status")) is int else None
            exchange.reason = _get_string(params, "statusText")
            exchange.response_headers = _parse_headers(params)
        elif method == RESPONSE_CHUNK:
            self._pending_calls[self._runtime, repr(message.get("id"))] = exchange
            self._on_response_chunk(time, exchange, params)
        return exchange

    def _fail_open_exchanges(self, time: float) -> None:
        """Records are missing, so any open exchange may have lost a chunk."""
        for exchange in self._latest.values():
            if exchange.runtime == self._runtime and not exchange.ending:
                exchange.error = "records are missing from the trace"
                _set_ending(time, exchange, "error")

    def _on_request_start(
        self, time: float, request_id: str, params: dict[str, Any]
    ) -> RecordedExchange:
        exchange = RecordedExchange(
            request_id=request_id,
            started=time,
            method=_get_string(params, "method") or "",
            url=_get_string(params, "url") or "",
            headers=_parse_headers(params),
            transport=_get_string(params, "transport") or "http",
            session_id=_get_string(params, "sessionId"),
            agent_id=_get_string(params, "agentId"),
            parent_agent_id=_get_string(params, "parentAgentId"),
            agent_invocation_id=_get_string(params, "agentInvocationId"),
            interaction_type=_get_string(params, "interactionType"),
            runtime=self._runtime,
        )
        if exchange.transport != "websocket":
            exchange.turns.append(Turn(exchange.agent_invocation_id, time))
        self.exchanges.append(exchange)
        self._latest[self._runtime, request_id] = exchange
        for _, chunk in self._early.pop((self._runtime, request_id), ()):
            self._early_bytes -= len(_get_string(chunk, "data") or "")
            self._on_request_chunk(time, exchange, chunk)
        return exchange

    def _on_request_chunk(
        self, time: float, exchange: RecordedExchange, params: dict[str, Any]
    ) -> None:
        if params.get("cancel"):
            exchange.cancel_reason = _get_string(params, "cancelReason")
            _set_ending(time, exchange, "cancelled")
        if exchange.request_complete or exchange.ending:
            return
        exchange.request_complete = bool(params.get("end"))
        if (chunk := _decode_chunk(time, exchange, params)) is None:
            return
        if exchange.transport == "websocket":
            invocation_id = _get_string(params, "agentInvocationId") or exchange.agent_invocation_id
            exchange.turns.append(Turn(invocation_id, time))
        turn = exchange.turns[-1]
        turn.request_bytes += len(chunk.data)
        turn.request.append(chunk)

    def _on_response_chunk(
        self, time: float, exchange: RecordedExchange, params: dict[str, Any]
    ) -> None:
        if (error := params.get("error")) is not None:  # The runtime discards this frame's data.
            if isinstance(error, dict):
                exchange.error, exchange.error_code = (
                    _get_string(error, "message"),
                    _get_string(error, "code"),
                )
            _set_ending(time, exchange, "error")
            return
        if (chunk := _decode_chunk(time, exchange, params)) is not None:
            (exchange.turns[-1].response if exchange.turns else exchange.initial_messages).append(
                chunk
            )
            if exchange.turns:
                _update_statistics(exchange.turns[-1], chunk)
        if params.get("end"):
            _set_ending(time, exchange, "end")

    def _on_acknowledgement(self, time: float, message: dict[str, Any]) -> RecordedExchange | None:
        exchange = self._pending_calls.pop((self._runtime, repr(message.get("id"))), None)
        if exchange is None or exchange.ending:
            return exchange
        result, error = message.get("result"), message.get("error")
        if isinstance(error, dict):
            exchange.error = _get_string(error, "message")
            _set_ending(time, exchange, "error")
        elif isinstance(result, dict) and result.get("accepted") is False:
            _set_ending(time, exchange, "dropped")
        return exchange


def group(records: Iterable[Record]) -> list[RecordedExchange]:
    """Return every exchange in `records`, with its bodies, in start order."""
    grouper = Grouper()
    for record in records:
        grouper.observe(record)
    return grouper.exchanges


def _set_ending(time: float, exchange: RecordedExchange, ending: Ending) -> None:
    exchange.ending, exchange.ended = ending, time


def _get_string(fields: dict[str, Any], name: str) -> str | None:
    value = fields.get(name)
    return value if isinstance(value, str) else None


def _decode_chunk(time: float, exchange: RecordedExchange, params: dict[str, Any]) -> Chunk | None:
    text, binary = _get_string(params, "data") or "", bool(params.get("binary"))
    if not text and (params.get("end") or exchange.transport != "websocket"):
        return None
    try:
        data = pybase64.b64decode(text, validate=True) if binary else text.encode()
    except ValueError:
        return None
    return Chunk(time, data, binary)


def _update_statistics(turn: Turn, chunk: Chunk) -> None:
    turn.response_bytes += len(chunk.data)
    if turn.first_byte is None:
        turn.first_byte = chunk.time
    turn.last_byte = chunk.time


def _parse_headers(params: dict[str, Any]) -> dict[str, list[str]]:
    headers = params.get("headers")
    if not isinstance(headers, dict):
        return {}
    return {
        name.lower(): [value for value in values if isinstance(value, str)]
        for name, values in headers.items()
        if isinstance(values, list)
    }

"""Checks both sides' frames on a link against SPEC.md.

Deliberately shares no logic with the reference provider. A trace shows the order of each direction
but not when a frame arrived, so only violations that crossing frames cannot explain are reported.
"""

import binascii
import collections
from collections.abc import Iterator, Mapping
from typing import Any

import attrs

from inferwire.traces.records import (
    IDENTITY,
    REQUEST_CHUNK,
    REQUEST_START,
    RESPONSE_CHUNK,
    RESPONSE_START,
    Party,
    Record,
)

from .results import Finding
from .rules import RULES

# A trace can be cut off at any moment, so a reply is missing only after this long.
OVERDUE_SECONDS = 60
_MAX_ENDED_EXCHANGES = 10_000
_MAX_OPEN_CALLS = 100_000

_DATA = {"requestId": str, "data": str, "binary": bool, "end": bool}
_FIELDS: dict[str, dict[str, type]] = {
    REQUEST_START: dict.fromkeys(("requestId", "method", "url", "transport", *IDENTITY), str)
    | {"headers": dict},
    REQUEST_CHUNK: _DATA | {"cancel": bool, "cancelReason": str, "agentInvocationId": str},
    RESPONSE_START: {"requestId": str, "status": int, "statusText": str, "headers": dict},
    RESPONSE_CHUNK: _DATA | {"error": dict},
    "error": {"message": str, "code": str},
}
_REQUIRED = {
    REQUEST_START: ("requestId", "method", "url", "headers"),
    REQUEST_CHUNK: ("requestId", "data"),
    RESPONSE_START: ("requestId", "status"),
    RESPONSE_CHUNK: ("requestId",),
    "error": (),
}
# The schema requires these too, but the runtime does without them.
_EXPECTED = {RESPONSE_START: "headers", RESPONSE_CHUNK: "data", "error": "message"}
_TYPE_NAMES = {str: "a string", bool: "a boolean", int: "an integer", dict: "an object"}


@attrs.define
class _ExchangeState:
    """The trace index of each event of an exchange, or None if it has not happened."""

    start: int | None = None
    started_at: float = 0.0
    websocket: bool = False
    request_end: int | None = None
    cancel: int | None = None
    head: int | None = None
    terminal: int | None = None
    refusal: int | None = None
    refusal_rule: str = "FLOW-3"
    in_flight: int | None = None
    replies_since_cancel: int = 0
    skip_order_checks: bool = False  # Set when the runtime breaks a MUST in this exchange.
    reported: set[str] = attrs.field(factory=set)

    @property
    def is_over(self) -> bool:
        return (self.terminal, self.cancel, self.refusal) != (None, None, None)


@attrs.frozen
class _PendingCall:
    index: int
    time: float
    exchange: _ExchangeState | None


class Monitor:
    """Call `observe` with each record of a trace in order. `Finding.records` holds their indexes.

    A rule is reported once per exchange. No body is kept.
    """

    def __init__(self) -> None:
        self._index = -1
        self._time = 0.0
        self._exchanges: dict[str, _ExchangeState] = {}
        self._ended: collections.OrderedDict[str, None] = collections.OrderedDict()
        self._calls: dict[Party, collections.OrderedDict[str, _PendingCall]] = {
            "runtime": collections.OrderedDict(),
            "provider": collections.OrderedDict(),
        }
        self._evicted_calls = False
        self._link = _ExchangeState()  # For findings that concern no exchange.
        self._findings: list[Finding] = []

    def observe(self, record: Record, index: int | None = None) -> list[Finding]:
        """Return the findings for `record`. They refer to it by `index`, by default its ordinal."""
        self._index = self._index + 1 if index is None else index
        self._time = record.time
        if record.message is not None and record.sender in self._calls:
            self._observe_message(record.sender, record.message)
        return self._take_findings()

    def finish(self) -> list[Finding]:
        """Return the findings for replies and request ends that are overdue."""
        limit = self._time - OVERDUE_SECONDS
        missing = [
            ("LINK-5" if caller == "runtime" else "RUNTIME-5", "a reply to this call", call.index)
            for caller, calls in self._calls.items()
            for call in calls.values()
            if call.time < limit and (caller == "runtime" or call.exchange)
        ] + [
            ("RUNTIME-6", "a chunk that ends this request", exchange.start)
            for exchange in self._exchanges.values()
            if exchange.start is not None
            and exchange.started_at < limit
            and exchange.request_end is None
            and not (exchange.websocket or exchange.is_over)
        ]
        first = {rule: (expected, index) for rule, expected, index in reversed(missing)}
        return [
            Finding(rule, expected, f"none in over {OVERDUE_SECONDS} s", (index,))
            for rule, (expected, index) in sorted(first.items())
        ]

    def _take_findings(self) -> list[Finding]:
        findings, self._findings = self._findings, []
        return findings

    def _report_finding(
        self,
        exchange: _ExchangeState,
        rule: str,
        expected: str,
        observed: str,
        since: int | None = None,
    ) -> None:
        if rule not in exchange.reported:
            exchange.reported.add(rule)
            records = (self._index,) if since is None else (since, self._index)
            self._findings.append(Finding(rule, expected, observed, records))
        if RULES[rule].side == "runtime" and RULES[rule].level == "MUST":
            exchange.skip_order_checks = True

    def _observe_message(self, sender: Party, message: Mapping[str, Any]) -> None:
        is_reply = "method" not in message and ("result" in message or "error" in message)
        if sender == "provider" and (fault := _find_envelope_error(message, is_reply)):
            self._report_finding(self._link, "LINK-1", "a JSON-RPC 2.0 message", fault)
        if is_reply:
            self._observe_reply(sender, message)
            return
        method, is_call = message.get("method"), message.get("id") is not None
        exchange = None
        if sender == "runtime" and method in (REQUEST_START, REQUEST_CHUNK):
            self._observe_request_frame(method, _get_params(message))
        elif sender == "provider" and method in (RESPONSE_START, RESPONSE_CHUNK):
            exchange = self._observe_response_frame(method, _get_params(message), is_call)
        if is_call:
            self._observe_call(sender, repr(message["id"]), exchange)

    def _observe_call(self, sender: Party, call_id: str, exchange: _ExchangeState | None) -> None:
        calls = self._calls[sender]
        if sender == "provider" and (earlier := calls.get(call_id)):
            observed = f"the id {call_id[:80]} again, before its reply"
            self._report_finding(self._link, "FLOW-6", "a new call id", observed, earlier.index)
        calls[call_id] = _PendingCall(self._index, self._time, exchange)
        if len(calls) > _MAX_OPEN_CALLS:
            calls.popitem(last=False)
            self._evicted_calls = True

    def _observe_reply(self, sender: Party, message: Mapping[str, Any]) -> None:
        if message.get("id") is None and "result" not in message:
            return  # JSON-RPC's answer to a message that could not be read.
        call_id = repr(message.get("id"))
        call = self._calls["runtime" if sender == "provider" else "provider"].pop(call_id, None)
        if call is None:
            # If the provider reused a call id, the second reply is not the runtime's fault.
            if not self._evicted_calls and "FLOW-6" not in self._link.reported:
                rule = "LINK-5" if sender == "provider" else "RUNTIME-5"
                observed = f"a reply with the id {call_id[:80]}, which no open call has"
                self._report_finding(self._link, rule, "one reply to each call", observed)
        elif call.exchange is not None:
            self._observe_acknowledgement(call.exchange, call, message)

    def _observe_acknowledgement(
        self, exchange: _ExchangeState, call: _PendingCall, reply: Mapping[str, Any]
    ) -> None:
        if exchange.in_flight == call.index:
            exchange.in_flight = None
        if exchange.cancel is not None:
            exchange.replies_since_cancel += 1
        failed = reply.get("error") is not None
        result = reply.get("result")
        accepted = result.get("accepted") if isinstance(result, dict) else None
        if not failed and not isinstance(accepted, bool):
            expected = "a result with a boolean `accepted`"
            self._report_finding(
                exchange, "RUNTIME-5", expected, "a result without one", call.index
            )
        # The runtime refuses a second head and then goes on listening.
        elif not accepted and exchange.refusal is None and "RESP-3" not in exchange.reported:
            exchange.refusal = self._index
            exchange.refusal_rule = "FLOW-4" if failed else "FLOW-3"

    def _observe_request_frame(self, method: str, params: Mapping[str, Any]) -> None:
        request_id = params.get("requestId")
        exchange = self._link
        if isinstance(request_id, str):
            if method == REQUEST_START:
                exchange = self._observe_start(request_id, params)
            else:
                exchange = self._observe_request_chunk(request_id, params)
        if fault := next(_find_frame_errors(method, params), None):
            self._report_finding(exchange, "RUNTIME-1", "a frame that matches the schema", fault)

    def _observe_start(self, request_id: str, params: Mapping[str, Any]) -> _ExchangeState:
        exchange = self._exchanges.get(request_id) or _ExchangeState()
        if exchange.start is not None:
            if not exchange.is_over:
                observed = "a second start for an exchange in flight"
                self._report_finding(
                    exchange, "RUNTIME-2", "a new request id", observed, exchange.start
                )
                return exchange
            # Frames of an exchange that was only cancelled or refused may still be on their way.
            exchange = _ExchangeState(skip_order_checks=exchange.terminal is None)
        self._ended.pop(request_id, None)
        self._exchanges[request_id] = exchange
        exchange.start, exchange.started_at = self._index, self._time
        exchange.websocket = params.get("transport") == "websocket"
        return exchange

    def _observe_request_chunk(self, request_id: str, params: Mapping[str, Any]) -> _ExchangeState:
        exchange = self._exchanges.get(request_id)
        if exchange is None:
            exchange = self._exchanges[request_id] = _ExchangeState()
            self._report_finding(
                exchange, "RUNTIME-3", "a start first", "a chunk for an unknown id"
            )
            self._mark_ended(request_id)
        if params.get("cancel") is True:
            if exchange.cancel is None:
                exchange.cancel = self._index
                self._mark_ended(request_id)
        elif exchange.request_end is not None:
            expected, observed = "nothing but a cancel after the request's end", "another chunk"
            self._report_finding(exchange, "RUNTIME-4", expected, observed, exchange.request_end)
        elif exchange.websocket and exchange.head is None and params.get("data"):
            expected, observed = "no message before the head", "a message"
            self._report_finding(exchange, "RUNTIME-7", expected, observed, exchange.start)
        if exchange.request_end is None and True in (params.get("end"), params.get("cancel")):
            exchange.request_end = self._index
        return exchange

    def _mark_ended(self, request_id: str) -> None:
        """Mark an exchange as ended, and evict the oldest beyond _MAX_ENDED_EXCHANGES."""
        self._ended[request_id] = None
        if len(self._ended) > _MAX_ENDED_EXCHANGES:
            del self._exchanges[self._ended.popitem(last=False)[0]]

    def _observe_response_frame(
        self, method: str, params: Mapping[str, Any], is_call: bool
    ) -> _ExchangeState:
        request_id = params.get("requestId")
        exchange = self._link
        if not isinstance(request_id, str) and exchange.skip_order_checks:
            return exchange  # The runtime had itself sent a frame with no usable id.
        if isinstance(request_id, str):
            exchange = self._exchanges.get(request_id, self._link)
            if exchange.start is None:
                observed = f"a frame for {request_id[:80]!r}"
                self._report_finding(
                    exchange, "RESP-6", "frames only for started exchanges", observed
                )
            else:
                if not exchange.skip_order_checks:
                    self._check_order(exchange, method, params)
                self._update_response_state(exchange, method, params)
                exchange.in_flight = self._index if is_call else None
                if exchange.is_over:
                    self._mark_ended(request_id)
        if not is_call:
            self._report_finding(exchange, "RESP-1", "a call, with an id", "a notification")
        if fault := next(_find_frame_errors(method, params), None):
            self._report_finding(exchange, "RESP-7", "a frame that the runtime can read", fault)
        elif fault := next(_find_schema_deviations(method, params), None):
            self._report_finding(exchange, "RESP-8", "a frame that matches the schema", fault)
        if params.get("error") is not None and params.get("data"):
            self._report_finding(
                exchange, "RESP-9", "empty data beside an error", "data, which is lost"
            )
        return exchange

    def _update_response_state(
        self, exchange: _ExchangeState, method: str, params: Mapping[str, Any]
    ) -> None:
        if method == RESPONSE_START and exchange.head is None:
            exchange.head = self._index
        elif method == RESPONSE_CHUNK and exchange.terminal is None and is_terminal(params):
            exchange.terminal = self._index

    def _check_order(
        self, exchange: _ExchangeState, method: str, params: Mapping[str, Any]
    ) -> None:
        def report_finding(rule: str, expected: str, observed: str, since: int | None) -> None:
            self._report_finding(exchange, rule, expected, observed, since)

        has_data = bool(params.get("data"))
        is_active = exchange.cancel is None and exchange.refusal is None
        if exchange.terminal is not None:
            if has_data and is_active:
                report_finding(
                    "RESP-5", "no data after the terminal frame", "data", exchange.terminal
                )
            else:
                report_finding(
                    "RESP-6", "nothing after the terminal frame", "a frame", exchange.terminal
                )
            return

        if exchange.in_flight is not None and is_active:
            expected = "no frame until the previous one is acknowledged"
            if params.get("error") is None:
                report_finding("FLOW-1", expected, "a second frame in flight", exchange.in_flight)
            elif exchange.in_flight != exchange.head:
                report_finding(
                    "FAIL-3", expected, "an error that can overtake data", exchange.in_flight
                )

        if method == RESPONSE_START:
            if exchange.head is not None:
                report_finding("RESP-3", "one head", "a second head", exchange.head)
        elif exchange.head is None:
            is_clean_end = params.get("end") is True and params.get("error") is None
            if is_active and is_clean_end and not exchange.websocket:
                report_finding("RESP-2", "a head", "a clean end with no head", exchange.start)
            else:
                report_finding("RESP-3", "a head before any chunk", "none", exchange.start)

        # Without FLOW-1 there is no telling how many frames crossed the cancel or the refusal.
        if has_data and not is_active and "FLOW-1" not in exchange.reported:
            if exchange.cancel is None:
                expected = "no data once a frame was not accepted"
                report_finding(exchange.refusal_rule, expected, "more data", exchange.refusal)
            elif exchange.replies_since_cancel >= 2:
                report_finding("CANCEL-4", "no data after a cancel", "more data", exchange.cancel)


def is_terminal(chunk: Mapping[str, Any]) -> bool:
    return chunk.get("end") is True or chunk.get("error") is not None


def _get_params(message: Mapping[str, Any]) -> Mapping[str, Any]:
    params = message.get("params")
    return params if isinstance(params, dict) else {}


def _find_envelope_error(message: Mapping[str, Any], is_reply: bool) -> str | None:
    if message.get("jsonrpc") != "2.0":
        return '`jsonrpc` is not "2.0"'
    if not is_reply and not isinstance(message.get("method"), str):
        return "neither a `method`, a `result` nor an `error`"
    if isinstance(message.get("id"), bool | list | dict):
        return "an id that is neither a number nor a string"
    return None


def _find_frame_errors(kind: str, fields: Mapping[str, Any]) -> Iterator[str]:
    """Yield the errors that make a frame unusable to its receiver."""
    yield from (f"no `{name}`" for name in _REQUIRED[kind] if fields.get(name) is None)
    for name, expected in _FIELDS[kind].items():
        value = fields.get(name)
        if value is None:
            continue
        if type(fields[name]) is not expected:
            yield f"`{name}` is not {_TYPE_NAMES[expected]}"
        elif name == "error":
            yield from (f"in `error`, {fault}" for fault in _find_frame_errors("error", value))
        elif name == "headers" and not all(map(_is_header_value, value.values())):
            yield "a header whose value is not a list of strings"
        elif name == "transport" and value not in ("http", "websocket"):
            yield "an unknown `transport`"
        elif name == "data" and fields.get("cancel") is not True:
            try:
                decode_data(fields)
            except UnicodeError:
                yield "`data` has an unpaired surrogate"
            except ValueError:
                yield "`data` is not valid base64"


def _find_schema_deviations(kind: str, fields: Mapping[str, Any]) -> Iterator[str]:
    """Yield the schema deviations that the runtime tolerates."""
    for name, value in fields.items():
        if name not in _FIELDS[kind]:
            yield f"the unknown field {name[:80]!r}"
        elif value is None:
            yield f"`{name}` is null"
        elif name == "error":
            yield from (f"in `error`, {fault}" for fault in _find_schema_deviations("error", value))
        elif name == "headers":
            yield from (f"the header name {key[:80]!r}" for key in value if key != key.lower())
            if any(isinstance(values, str) for values in value.values()):
                yield "a header whose value is a string, not a list"
    if _EXPECTED[kind] not in fields:
        yield f"no `{_EXPECTED[kind]}`"


def _is_header_value(value: object) -> bool:
    return isinstance(value, list | str) and all(isinstance(item, str) for item in value)


def decode_data(chunk: Mapping[str, Any]) -> bytes:
    """Return the bytes of a chunk's `data`. Raise ValueError if it is invalid."""
    data = chunk.get("data") or ""
    if not isinstance(data, str):
        raise ValueError("not a string")
    if chunk.get("binary") is True:
        return binascii.a2b_base64(data, strict_mode=True)
    return data.encode()

"""Replaces the credentials in a link's messages with placeholders. It copies what it changes."""

import contextlib
import itertools
import re
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import msgspec
import pybase64

from ..credentials import (
    REDACTED,
    Secrets,
    is_allowlisted_header,
    is_credential,
    is_credential_name,
    replace_url_values,
)
from .body_redaction import BodyRedactor, Chunk
from .files import Line, encode_line
from .formats.raw import is_final_message
from .placeholders import PlaceholderCodec
from .records import IDENTITY, REQUEST_CHUNK, REQUEST_START, RESPONSE_CHUNK, RESPONSE_START

Message = dict[str, Any]

_MAX_OPEN_EXCHANGES = 20_000
_SUCCESS_STATUSES = range(100, 300)
_CREDENTIAL_RESPONSE_HEADERS = ("set-cookie", "location")
_PLAIN_CHUNK_FIELDS = frozenset({"requestId", "data", "binary", "end"})
_PLAIN_MESSAGE_FIELDS = frozenset({"jsonrpc", "id", "method", "params"})
_PLAIN_RESULTS: tuple[Message, ...] = ({}, {"accepted": True})


class _WebSocketRequest(msgspec.Struct):
    headers: dict[str, str]  # A first-party session sends each turn's headers in the message.


@attrs.define
class _ExchangeState:
    is_websocket: bool = False
    is_error: bool = False
    is_compressed: bool = False
    start_time: float | None = None  # Until the response starts, a handler may add credentials.
    bodies: dict[str, BodyRedactor] = attrs.Factory(dict)  # By method.


class Redactor:
    """Redacts the lines of one recording, in order.

    With `heads=False` the lines have been redacted before, and only their content is searched.
    `is_appending` means that the trace already has the bodies of another provider.
    """

    def __init__(
        self,
        secrets: Secrets,
        codec: PlaceholderCodec,
        *,
        heads: bool = True,
        is_appending: bool = False,
    ) -> None:
        self.has_late_secrets = False  # A credential became known after a body was redacted.
        self._secrets = secrets
        self._codec = codec
        self._heads = heads
        self._has_seen_body = is_appending
        self._discovered_count = secrets.discovered_count
        self._last_headers: dict[str, tuple[Any, Any]] = {}  # By method: as sent, and redacted.
        self._exchanges: OrderedDict[str, _ExchangeState] = OrderedDict()

    def add_request_secrets(self, url: str, headers: Mapping[str, Sequence[str]]) -> None:
        count = self._secrets.credential_count
        self._secrets.add_request_secrets(url, headers)
        self.has_late_secrets |= self._has_seen_body and self._secrets.credential_count > count

    def has_unsettled_chunks(self) -> bool:
        """Return True if a later chunk could cause a line to be rewritten from its original."""
        bodies = (body for state in self._exchanges.values() for body in state.bodies.values())
        return any(body.get_oldest_time() is not None for body in bodies)

    def get_oldest_unsettled_time(self) -> float:
        """Return the time of the oldest line that is likely to be redacted again, or infinity."""
        times = (
            time
            for state in self._exchanges.values()
            for time in (state.start_time, *(b.get_oldest_time() for b in state.bodies.values()))
        )
        return min((time for time in times if time is not None), default=float("inf"))

    def redact_line(self, line: Line) -> list[Line]:
        """Redact `line.message`. Return the lines whose data changed, which may be earlier ones."""
        message = line.message
        assert isinstance(message, dict)
        params = message.get("params")
        if params is None and len(message) <= 3 and message.get("result") in _PLAIN_RESULTS:
            return []
        if not message.keys() <= _PLAIN_MESSAGE_FIELDS:
            line.message = message = self._redact_fields(message, _PLAIN_MESSAGE_FIELDS)
        if not isinstance(params, dict):
            if params is not None:
                line.message = {**message, "params": _blank_values(params)}
            return []
        request_id, method = str(params.get("requestId")), message.get("method")
        if state := self._exchanges.get(request_id):
            self._exchanges.move_to_end(request_id)
        else:
            state = self._exchanges[request_id] = _ExchangeState()
            if len(self._exchanges) > _MAX_OPEN_EXCHANGES:
                self._exchanges.popitem(last=False)
        if method not in (REQUEST_CHUNK, RESPONSE_CHUNK):
            line.message = {
                **message,
                "params": self._redact_head(method, params, state, line.time),
            }
            return []
        is_text = isinstance(params.get("data"), str)
        if not (is_text and params.keys() <= _PLAIN_CHUNK_FIELDS):
            redacted = self._redact_fields(params, _PLAIN_CHUNK_FIELDS if is_text else frozenset())
            line.message = message if redacted == params else {**message, "params": redacted}
        changed = self._redact_data(line, method, params, state) if is_text else []
        if (
            params.get("cancel")
            or params.get("error")
            or (method == RESPONSE_CHUNK and params.get("end"))
        ):
            del self._exchanges[request_id]
        return changed

    def redact_strings(self, value: Any, *, content: bool = False) -> Any:
        """Redact every string and key in a decoded JSON value."""
        if isinstance(value, str):
            return self._secrets.redact(value, content=content, replace=self._codec.hide_match)
        if isinstance(value, list):
            return [self.redact_strings(item, content=content) for item in value]
        if isinstance(value, dict):
            return {
                self.redact_strings(name, content=True): self.redact_strings(item, content=content)
                for name, item in value.items()
            }
        return value

    def _redact_fields(self, fields: Message, skipped: frozenset[str]) -> Message:
        others = {name: fields[name] for name in fields.keys() - skipped} if skipped else fields
        if self._secrets.may_contain_value(encode_line(others).decode()):
            kept = {name: fields[name] for name in fields if name in skipped}
            fields = kept | self.redact_strings(others, content=True)
        errors = fields.keys() & {"error", "cancelReason", "statusText"}
        if not errors or (len(errors) == 1 and fields.get("statusText") == "OK"):
            return fields
        return fields | {name: self.redact_strings(fields[name]) for name in errors}

    def _redact_head(
        self, method: Any, params: Message, state: _ExchangeState, time: float
    ) -> Message:
        headers, url = params.get("headers"), params.get("url")
        if method == REQUEST_START:
            state.is_websocket, state.start_time = params.get("transport") == "websocket", time
            self._secrets.add_public_values(
                [value for value in map(params.get, IDENTITY) if isinstance(value, str)]
            )
        elif method == RESPONSE_START:
            state.start_time = None
            state.bodies.pop(RESPONSE_CHUNK, None)  # From an earlier use of the request id.
            state.is_error = params.get("status") not in _SUCCESS_STATUSES
            if state.is_error and isinstance(headers, dict):
                state.is_compressed = "content-encoding" in map(str.lower, headers)
        if self._heads:
            params = params.copy()
            if headers is not None:
                if headers != self._last_headers.get(method, (None,))[0]:
                    redacted = self._redact_headers(headers, method == RESPONSE_START)
                    self._last_headers[method] = headers, redacted
                params["headers"] = self._last_headers[method][1]
            if isinstance(url, str):
                params["url"] = replace_url_values(url, self._hide_value)
                if params["url"] != url:
                    self.add_request_secrets(url, {})
            elif url is not None:
                params["url"] = _blank_values(url)
        return self._redact_fields(params, frozenset())

    def _redact_headers(self, headers: Any, is_response: bool) -> Any:
        if not isinstance(headers, dict):
            return _blank_values(headers)
        redacted, sensitive = headers.copy(), {}
        for name in itertools.filterfalse(is_allowlisted_header, headers):
            values = headers[name]
            strings = values if isinstance(values, list) else [values]
            sensitive[name] = strings = [value for value in strings if isinstance(value, str)]
            if is_response or strings != values:
                redacted[name] = _blank_values(values)
            else:
                redacted[name] = [
                    value and self._hide_value(name.lower(), value) for value in values
                ]
        if not is_response:
            self.add_request_secrets("", sensitive)
            return redacted
        # Most other response headers are ids, which the body legitimately repeats.
        for name, values in sensitive.items():
            if name.lower() in _CREDENTIAL_RESPONSE_HEADERS or is_credential_name(name):
                for value in values:
                    self._secrets.add_header_secrets(name, value)
        return redacted

    def _hide_value(self, name: str, value: str) -> str:
        return self._codec.hide_value(name, value, is_credential(name, value))

    def _redact_data(
        self, line: Line, method: str, params: Message, state: _ExchangeState
    ) -> list[Line]:
        is_response, is_last = method == RESPONSE_CHUNK, bool(params.get("end"))
        chunk = Chunk(line, params["data"], binary=params.get("binary") is True)
        if chunk.binary:
            try:
                chunk.text = pybase64.b64decode(chunk.text, validate=True).decode("latin-1")
            except ValueError:
                # A lenient reader could decode it. It stays invalid, for the monitor to report.
                Chunk(line, "", binary=False).set_data(f"{REDACTED}!")
                return []
            if (
                is_response
                and state.is_compressed
                and re.search(r"[\x00-\x08\x0e-\x1f]", chunk.text)
            ):
                chunk.set_data(self._codec.make_opaque_placeholder())  # It cannot be searched.
                return []
        if is_last and not chunk.text and method not in state.bodies:
            return []
        if state.is_websocket and not is_response:
            state.bodies.clear()  # A new turn.
            if self._heads and '"headers"' in chunk.text:
                with contextlib.suppress(ValueError, RecursionError):
                    headers = msgspec.json.decode(chunk.text, type=_WebSocketRequest).headers
                    self.add_request_secrets("", {name: [headers[name]] for name in headers})
        if (body := state.bodies.get(method)) is None:
            body = state.bodies[method] = BodyRedactor(
                self._secrets,
                self._codec,
                is_response=is_response,
                is_websocket=state.is_websocket and not state.is_error,
                is_error=is_response and state.is_error,
            )
        changed = body.add_chunk(chunk, is_last)
        if not is_response and self._discovered_count < self._secrets.discovered_count:
            # Earlier bodies may have this key without the context that identifies it.
            self._discovered_count = self._secrets.discovered_count
            self.has_late_secrets |= self._has_seen_body
        self._has_seen_body = True
        if is_last or (state.is_websocket and is_final_message(chunk.text)):
            del state.bodies[method]
        return changed


def _blank_values(value: Any) -> Any:
    """Return the same structure without its text, so that a malformed frame stays malformed."""
    if isinstance(value, str):
        return value and REDACTED
    if isinstance(value, list):
        return [_blank_values(item) for item in value]
    if isinstance(value, dict):
        return {name: _blank_values(item) for name, item in value.items()}
    return type(value)()

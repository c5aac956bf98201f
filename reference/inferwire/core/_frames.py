"""The protocol's four frames: parsers for the runtime's two, serializers for the provider's."""

import enum
import re
from collections.abc import Mapping
from typing import Any, TypeVar

import attrs

from ._codec import Codec
from ._errors import RemoteProtocolError
from ._headers import Headers, is_token, normalize_headers
from ._limits import CHUNK_OVERHEAD, Limits

REQUEST_START = "llmInference.httpRequestStart"
REQUEST_CHUNK = "llmInference.httpRequestChunk"
RESPONSE_START = "llmInference.httpResponseStart"
RESPONSE_CHUNK = "llmInference.httpResponseChunk"

_T = TypeVar("_T")
_JSON_TYPES = {str: "a string", bool: "a boolean", dict: "an object"}
_is_absolute_url = re.compile(
    r"(?ai:https?|wss?)://(?![/?#]|$)[^\0-\x1f\x7f\ud800-\udfff]+"
).fullmatch


def get_required_field(params: Mapping[str, Any], name: str, expected_type: type[_T]) -> _T:
    """Return `params[name]`. Raise RemoteProtocolError if it is not of `expected_type`."""
    value = params.get(name)
    if not isinstance(value, expected_type):
        raise RemoteProtocolError(f"{name} must be {_JSON_TYPES[expected_type]}")
    return value


def _get_optional_field(params: Mapping[str, Any], name: str, expected_type: type[_T]) -> _T | None:
    # Null counts as absent (EXTEND-2).
    return None if params.get(name) is None else get_required_field(params, name, expected_type)


class Transport(enum.StrEnum):
    """How to serve a request. The URL and the headers do not decide it (START-1).

    Attributes:
        HTTP: Plain HTTP or server-sent events. Chunks are arbitrary ranges of a body.
        WEBSOCKET: After a 101 head, each chunk in either direction is one message.
    """

    HTTP = "http"
    WEBSOCKET = "websocket"


@attrs.frozen
class RequestStart:
    """The head of a request: the validated parameters of `httpRequestStart`.

    The last five attributes are the identity fields, each None if the runtime omitted it. `repr`
    omits `url` and `headers`, which can hold credentials.

    Attributes:
        request_id: The opaque id of the exchange.
        method: The HTTP method.
        url: An absolute http, https, ws or wss URL.
        headers: Each lower-case header name, with its values.
        transport: Whether to serve it over HTTP or WebSocket.
        session_id: The session that caused the request.
        agent_id: The agent that issued it.
        parent_agent_id: That agent's parent.
        agent_invocation_id: The agent's invocation. On a WebSocket, the one that opened it.
        interaction_type: The kind of interaction. A newer runtime may add values.
    """

    request_id: str
    method: str
    url: str = attrs.field(repr=False)
    headers: Headers = attrs.field(repr=False)
    transport: Transport = Transport.HTTP
    session_id: str | None = None
    agent_id: str | None = None
    parent_agent_id: str | None = None
    agent_invocation_id: str | None = None
    interaction_type: str | None = None

    @classmethod
    def from_params(cls, params: Mapping[str, Any], limits: Limits) -> "RequestStart":
        """Parse `params`. Raise RemoteProtocolError if they are invalid or exceed `limits`."""
        method = get_required_field(params, "method", str)
        if not is_token(method):
            raise RemoteProtocolError("method must be an HTTP token")
        url = get_required_field(params, "url", str)
        if not _is_absolute_url(url):
            raise RemoteProtocolError("url must be an absolute http, https, ws or wss URL")
        transport = _get_optional_field(params, "transport", str)
        if transport not in (None, "http", "websocket"):
            raise RemoteProtocolError("transport must be http or websocket")
        return cls(
            params["requestId"],
            method,
            url,
            _parse_headers(get_required_field(params, "headers", dict), len(url), limits),
            Transport.WEBSOCKET if transport == "websocket" else Transport.HTTP,
            _get_optional_field(params, "sessionId", str),
            _get_optional_field(params, "agentId", str),
            _get_optional_field(params, "parentAgentId", str),
            _get_optional_field(params, "agentInvocationId", str),
            _get_optional_field(params, "interactionType", str),
        )


def _parse_headers(raw_headers: dict[str, Any], size: int, limits: Limits) -> Headers:
    if not all(isinstance(values, list) for values in raw_headers.values()):
        raise RemoteProtocolError("headers must map each name to a list")
    try:
        headers = normalize_headers(raw_headers)
    except ValueError as error:
        raise RemoteProtocolError(str(error)) from None
    for name, values in headers.items():
        for value in values:
            size += len(name) + len(value)
    if size > limits.head_bytes:
        raise RemoteProtocolError(f"the request's head {limits.format_limit_message('head_bytes')}")
    return headers


@attrs.frozen
class RequestChunk:
    """A range of an HTTP request body, or one WebSocket message.

    Attributes:
        data: The content, already decoded from base64 if it was binary.
        binary: True for a binary chunk or message. If False, `data` is valid UTF-8.
        agent_invocation_id: On a WebSocket, the turn that this message belongs to (WS-12).
        end: True if the frame had `end`. A last frame without data is not delivered, so detect
            the end by `Exchange.read` returning COMPLETE.
        cancel: True for a cancel, which `Exchange.read` never returns.
        cancel_reason: The `cancelReason` of a cancel.
    """

    data: bytes = attrs.field(default=b"", repr=False)
    binary: bool = False
    agent_invocation_id: str | None = None
    end: bool = False
    cancel: bool = False
    cancel_reason: str | None = None

    @property
    def accounted_size(self) -> int:
        """The number of bytes that this chunk counts against the limits while it is buffered."""
        metadata = self.agent_invocation_id or self.cancel_reason or ""
        return len(self.data) + len(metadata) + CHUNK_OVERHEAD

    @classmethod
    def from_params(cls, params: Mapping[str, Any], codec: Codec) -> "RequestChunk":
        """Parse `params`, with `codec` for base64. Raise RemoteProtocolError if invalid."""
        if _get_optional_field(params, "cancel", bool):
            # A cancel takes effect even if its other fields are invalid (CANCEL-2).
            reason = params.get("cancelReason")
            return cls(cancel=True, cancel_reason=reason if isinstance(reason, str) else None)
        text = get_required_field(params, "data", str)
        binary = bool(_get_optional_field(params, "binary", bool))
        try:
            data = codec.decode_base64(text) if binary else text.encode()
        except ValueError:
            problem = "is not valid base64" if binary else "has an unpaired surrogate"
            raise RemoteProtocolError(f"data {problem}") from None
        invocation_id = _get_optional_field(params, "agentInvocationId", str)
        return cls(data, binary, invocation_id, bool(_get_optional_field(params, "end", bool)))


@attrs.frozen
class ResponseStart:
    """The head of a response, sent as `httpResponseStart`."""

    status: int
    headers: Headers = attrs.field(repr=False)
    status_text: str | None = None

    def to_call(self, request_id: str, codec: Codec) -> tuple[str, dict[str, Any]]:
        """Return the JSON-RPC method and parameters, without unset optional fields (RESP-8)."""
        params = {"requestId": request_id, "status": self.status, "headers": self.headers}
        if self.status_text:
            params["statusText"] = self.status_text
        return RESPONSE_START, params


@attrs.define  # Not frozen, which would triple the cost of creating one.
class ResponseChunk:
    """Response data, a clean end or an error, sent as `httpResponseChunk`."""

    data: str | bytes = attrs.field(default="", repr=False)  # `bytes` is sent as base64.
    end: bool = False
    error: str | None = None
    error_code: str | None = None

    def to_call(self, request_id: str, codec: Codec) -> tuple[str, dict[str, Any]]:
        """Return the JSON-RPC method and parameters, without unset optional fields (RESP-8)."""
        params: dict[str, Any] = {"requestId": request_id, "data": self.data}
        if isinstance(self.data, bytes):
            params.update(data=codec.b64encode(self.data), binary=True)
        if self.end:
            params["end"] = True
        if self.error is not None:
            params["error"] = {"message": self.error}
            if self.error_code is not None:
                params["error"]["code"] = self.error_code
        return RESPONSE_CHUNK, params

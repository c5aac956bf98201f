"""The scripted runtime. It acknowledges every frame immediately."""

import asyncio
import time
from collections.abc import Mapping
from typing import Protocol

import msgspec
import pybase64

from inferwire.core import (
    REQUEST_CHUNK,
    REQUEST_START,
    RESPONSE_CHUNK,
    RESPONSE_START,
    encode_frame,
)
from inferwire.runtime.install import RUNTIME_VERSION

from .payloads import Request
from .peers import RpcPeer
from .watchdog import ProviderFailure, Watchdog

_CALL = b'{"jsonrpc":"2.0","id":%%d,"method":"%b","params":{"requestId":"%%d",'
# Modelled on the headers and identity fields that the real runtime sends.
_START = (
    _CALL
    % REQUEST_START.encode()
    + b'"method":"%b","url":"%b","transport":"%b","headers":{"accept":["application/json"],'
    b'"authorization":["Bearer made-up-4fQ9zLx27TbWm3Kd8RvY1cHp6NsJ0uGe5AoX"],'
    b'"content-type":["application/json"],'
    b'"user-agent":["inferwire-bench"],"x-initiator":["user"]},"sessionId":"session-1",'
    b'"agentId":"session-1","agentInvocationId":"turn-1","interactionType":"conversation-agent"}}'
)
_CHUNK = _CALL % REQUEST_CHUNK.encode() + b'"end":%b,"cancel":false,'
_ACCEPTED = b'"result":{"accepted":true}'
_REPLIES = {
    "connect": b'"result":{"ok":true,"protocolVersion":3,"version":"%b"}'
    % RUNTIME_VERSION.encode(),
    "llmInference.setProvider": b'"result":{"success":true}',
}
_NO_SUCH_METHOD = b'"error":{"code":-32601,"message":"no such method"}'


class _Error(msgspec.Struct, gc=False):
    message: str = ""


class _Params(msgspec.Struct, rename="camel", gc=False):
    request_id: str = ""
    status: int = 0
    data: str = ""
    binary: bool | None = None
    end: bool | None = None
    error: _Error | None = None


class _Message(msgspec.Struct, gc=False):
    id: msgspec.Raw = msgspec.Raw(b"null")
    method: str | None = None
    params: _Params | None = None


_decode = msgspec.json.Decoder(_Message).decode


class ResponseListener(Protocol):
    """Checks the response frames of one exchange."""

    last_read: int  # `Watchdog.read_count` when its previous frame arrived.

    def receive_head(self, status: int) -> None: ...
    def receive_data(self, data: bytes, binary: bool, end: bool) -> None: ...


class ScriptedRuntime(RpcPeer):
    def __init__(
        self, watchdog: Watchdog, listeners: Mapping[str, ResponseListener], *, quickack: bool
    ) -> None:
        super().__init__(watchdog, quickack=quickack)
        self.registered: asyncio.Future[float] = asyncio.Future()
        self._listeners = listeners
        self._call_count = 0
        self._output: list[bytes | memoryview] = []
        self._reading = False

    def send_request_start(
        self, request_id: int, method: bytes, url: bytes, transport: bytes
    ) -> None:
        self._call_count += 1
        self._output.append(
            encode_frame(_START % (self._call_count, request_id, method, url, transport))
        )

    def send_request_chunk(self, request_id: int, request: Request, *, end: bool) -> None:
        self._call_count += 1
        prefix = _CHUNK % (self._call_count, request_id, b"true" if end else b"false")
        length = len(prefix) + sum(map(len, request.members)) + 2
        self._output.append(b"Content-Length: %d\r\n\r\n%b" % (length, prefix))
        if len(request.members) == 1:
            self._output += request.members
        else:
            self._write_output()
            self.send(request.members)
        self._output.append(b"}}")
        self.flush()

    def flush(self) -> None:
        if not self._reading:  # All output caused by one read is sent in one write.
            self._write_output()

    def handle_data(self, data: bytes) -> None:
        self._reading = True
        super().handle_data(data)
        self._reading = False
        self._write_output()

    def handle_message(self, body: bytes) -> None:
        message = _decode(body)
        method, params = message.method, message.params
        if method is None:
            return
        if params is not None and method in (RESPONSE_CHUNK, RESPONSE_START):
            self._queue_reply(message.id, _ACCEPTED)
            self._deliver_frame(method, params)
        else:
            self._queue_reply(message.id, _REPLIES.get(method, _NO_SUCH_METHOD))
        if method == "llmInference.setProvider" and not self.registered.done():
            self.registered.set_result(time.perf_counter())

    def _deliver_frame(self, method: str, params: _Params) -> None:
        if params.error:
            raise ProviderFailure(f"ended an exchange with an error: {params.error.message[:200]}")
        listener = self._listeners.get(params.request_id)
        if listener is None:
            raise ProviderFailure("sent a frame for an exchange that is not open")
        # Pipelining would be faster, but the real runtime would reorder the frames.
        if listener.last_read == self.watchdog.read_count:
            raise ProviderFailure("sent a frame before the previous one was acknowledged")
        listener.last_read = self.watchdog.read_count
        if method == RESPONSE_START:
            listener.receive_head(params.status)
        elif params.binary:
            listener.receive_data(
                pybase64.b64decode(params.data, validate=True), True, bool(params.end)
            )
        else:
            listener.receive_data(params.data.encode(), False, bool(params.end))

    def _queue_reply(self, call_id: msgspec.Raw, outcome: bytes) -> None:
        self._output.append(encode_frame(b'{"jsonrpc":"2.0","id":%b,%b}' % (call_id, outcome)))

    def _write_output(self) -> None:
        if self._output:
            self.send([b"".join(self._output)])
            self._output.clear()

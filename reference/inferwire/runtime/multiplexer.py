"""Multiplexes the provider and an unmodified application onto one link to the runtime."""

import contextlib
import functools
import json
import sys
from collections.abc import Callable
from typing import Any

import msgspec
import trio

from ..core import REQUEST_CHUNK, REQUEST_START, FrameDecoder, FramingError, encode_frame
from ..errors import CallError, InferwireError
from ..http_client.network import NetworkCallbacks
from ..streams.sockets import READ_BYTES
from ..streams.writer import QueuedWriter
from .process import Child

# Above any sequential id of an application, and exactly representable as a double.
FIRST_CALL_ID = 2**52

_ALREADY_REGISTERED_ERROR = {
    "code": -32603,
    "message": "inferwire-runtime is already the model provider: remove the application's "
    "request handler, or use `inferwire tap` to watch it",
}


class _Envelope(msgspec.Struct):
    id: object = None
    method: object = None

    @property
    def is_reply_to_provider(self) -> bool:
        # Bounded above too, since an application may pick its ids at random.
        return self.method is None and type(self.id) is int and 0 <= self.id - FIRST_CALL_ID < 2**40


_decode_envelope = msgspec.json.Decoder(_Envelope).decode


def _parse_envelope(frame: bytes) -> _Envelope:
    try:
        return _decode_envelope(frame)
    except (ValueError, RecursionError):
        return _Envelope()  # Relay the invalid frame: its receiver reports the error.


def _parse_message(frame: bytes) -> dict[str, Any]:
    try:
        message: dict[str, Any] = json.loads(frame)
    except (ValueError, RecursionError):
        return {}
    return message


def _encode_message(**fields: object) -> bytes:
    return encode_frame(json.dumps({"jsonrpc": "2.0", **fields}).encode())


class MultiplexedStream:
    """The provider's view of the shared link, which carries only the provider's frames.

    This is not a general byte stream: each write must hold whole frames, and call ids must start at
    FIRST_CALL_ID. The application's frames are relayed as bytes, as re-encoding could alter them.
    """

    def __init__(self, runtime: Child) -> None:
        self.writer = QueuedWriter(runtime.stdio)  # The owner runs and stops it.
        # Called when the runtime accepts the application's `network.setProvider`.
        self.on_network_callbacks: Callable[[NetworkCallbacks], object] = lambda _: None
        self._runtime = runtime
        self._decoder = FrameDecoder(sys.maxsize)  # `frame_bytes` limits only the provider.
        self._next_call_id = FIRST_CALL_ID
        self._pending_calls: dict[object, trio.MemorySendChannel[bytes]] = {}
        self._pending_registrations: dict[str, object] = {}  # Params, by the repr of the call id.

    async def relay_application(self, application: trio.abc.ReceiveStream) -> None:
        """Relay the frames from `application` to the runtime, and then its EOF."""
        decoder = FrameDecoder(sys.maxsize)
        try:
            with contextlib.suppress(trio.BrokenResourceError):
                while data := await application.receive_some(READ_BYTES):
                    for frame in decoder.feed(bytes(data)):
                        assert isinstance(frame, bytes)
                        await self._route_application_frame(frame)
                    await self.writer.drain()
        except FramingError as error:
            raise InferwireError(f"the standard input is not framed JSON-RPC: {error}") from None
        await self.writer.drain()
        await self._runtime.stdio.send_eof()

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        """Return whole frames, ignoring `max_bytes`. Relay other frames to the application."""
        while data := await self._runtime.stdio.receive_some():
            try:
                frames = self._decoder.feed(bytes(data))
            except FramingError as error:
                await self._route_runtime_frames(error.frames)
                raise
            if provider_data := await self._route_runtime_frames(frames):
                return provider_data
        return b""

    def send_nowait(self, data: bytes) -> int:
        if self.writer.backlog:
            return 0  # The caller falls back to `send_all`, which applies backpressure.
        self.writer.write(data)
        return len(data)

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        self.writer.write(bytes(data))
        await self.writer.drain()

    async def aclose(self) -> None:
        """Close nothing: the caller owns both streams."""

    async def _route_runtime_frames(self, frames: list[Any]) -> bytes:
        """Relay the application's frames, and return the provider's."""
        provider_frames, application_frames = [], []
        for frame in frames:
            envelope = _parse_envelope(frame)
            if envelope.is_reply_to_provider or envelope.method in (REQUEST_START, REQUEST_CHUNK):
                provider_frames.append(encode_frame(frame))
            else:
                application_frames.append(encode_frame(frame))
                if self._pending_registrations and envelope.method is None:
                    self._complete_registration(envelope.id, frame)
        if application_frames:
            await self._runtime.write_output(b"".join(application_frames))
        return b"".join(provider_frames)

    async def _route_application_frame(self, frame: bytes) -> None:
        envelope = _parse_envelope(frame)
        if envelope.method == "llmInference.setProvider":
            # The runtime sees one client, so it would accept a second registration.
            reply = _encode_message(id=envelope.id, error=_ALREADY_REGISTERED_ERROR)
            await self._runtime.write_output(reply)
        elif envelope.is_reply_to_provider:
            if waiter := self._pending_calls.pop(envelope.id, None):
                waiter.send_nowait(frame)
        else:
            if envelope.method == "network.setProvider":
                self._pending_registrations[repr(envelope.id)] = _parse_message(frame).get("params")
            self.writer.write(encode_frame(frame))

    def _complete_registration(self, call_id: object, reply: bytes) -> None:
        params = self._pending_registrations.pop(repr(call_id), None)
        if isinstance(params, dict) and _parse_message(reply).get("error") is None:
            resolve_proxy, authenticate_basic = (
                None if params.get(name) is None else functools.partial(self._call_network, name)
                for name in ("resolveProxy", "authenticateBasic")
            )
            self.on_network_callbacks(
                NetworkCallbacks(resolve_proxy=resolve_proxy, authenticate_basic=authenticate_basic)
            )

    async def _call_network(self, name: str, params: dict[str, Any]) -> Any:
        """Call `network.<name>` on the application, in place of the runtime."""
        call_id = self._next_call_id = self._next_call_id + 1
        self._pending_calls[call_id], replies = trio.open_memory_channel[bytes](1)
        try:
            call = _encode_message(id=call_id, method=f"network.{name}", params=params)
            await self._runtime.write_output(call)
            reply = _parse_message(await replies.receive())
        finally:
            self._pending_calls.pop(call_id, None)
        if isinstance(error := reply.get("error"), dict):
            raise CallError(error)
        return reply.get("result")

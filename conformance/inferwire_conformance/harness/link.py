"""The link to one provider process, which outlives the cases that run over it."""

import contextlib
import itertools
import json
import socket
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, NoReturn

import attrs
import trio

from inferwire.core import FrameDecoder, FramingError, encode_frame
from inferwire.errors import InferwireError
from inferwire.tasks import open_background_nursery
from inferwire.text import escape_unprintable
from inferwire.traces.records import RESPONSE_CHUNK, RESPONSE_START

from ..providers import Provider
from ..rules import RUNTIME_VERSION
from .deadline import BUSY_START_SECONDS, START_SECONDS, Deadline
from .formatting import format_value
from .process import ProviderProcess, spawn_provider
from .resources import EnvironmentFactory, ProcessResources
from .write_queue import WriteQueue, open_listener

Message = dict[str, Any]

REGISTER = "llmInference.setProvider"
_RESULTS: dict[str, Message] = {
    "connect": {"ok": True, "protocolVersion": 3, "version": RUNTIME_VERSION},
    "ping": {"message": "pong", "timestamp": "2026-01-01T00:00:00Z", "protocolVersion": 3},
    REGISTER: {"success": True},
    RESPONSE_START: {"accepted": False},
    RESPONSE_CHUNK: {"accepted": False},
}
_MAX_FRAME_BYTES = 64 << 20


def make_default_reply(call: Message) -> Message:
    """Return the reply of a runtime that has no open exchange."""
    reply = {"jsonrpc": "2.0", "id": call["id"]}
    if result := _RESULTS.get(str(call["method"])):
        return reply | {"result": result}
    return reply | {"error": {"code": -32601, "message": f"Unhandled method {call['method']}"}}


def is_call(message: Message) -> bool:
    return "method" in message and message.get("id") is not None


def encode_json(message: object) -> bytes:
    # A lone surrogate can only be inside a string, where `backslashreplace` gives JSON's escape.
    text = json.dumps(message, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace")


class ProviderLink:
    write_queue: WriteQueue  # Set when the provider connects.

    def __init__(self, process: ProviderProcess, resources: ProcessResources) -> None:
        self.process = process
        self.resources = resources
        self.registration_calls: list[str] = []  # Every `connect` and REGISTER call, in order.
        self.closed = False
        self.framing_error: str | None = None
        self.bytes_received = 0
        self.largest_frame_bytes = 0  # Among the frames of the latest read.
        self.partial_frame_since: float | None = None  # When an incomplete frame began to arrive.
        self.frame_delays: list[float] = []  # How long such frames took to finish.
        # TCP_QUICKACK avoids the delayed-ACK stalls of LINK-9, which would slow down every case.
        self.quickack_enabled = True
        self.sends_acknowledgements = True
        self.id_counter = itertools.count(1)
        # Ids from previous cases, whose late frames must not count against the current case.
        self.previous_request_ids: set[str] = set()
        self.previous_call_ids: set[str] = set()
        self.receiver: Callable[[list[Message]], None] = self._handle_registration
        self._registration_ended = trio.Event()
        self._reading = trio.Event()
        self._reading.set()

    @property
    def is_broken(self) -> bool:
        return self.closed or self.framing_error is not None

    @contextlib.contextmanager
    def pause_reading(self) -> Iterator[None]:
        """Stop reading after the current read, so that the provider's writes eventually block."""
        self._reading = trio.Event()
        try:
            yield
        finally:
            self._reading.set()

    def send_default_replies(self, messages: list[Message]) -> None:
        for message in filter(is_call, messages):
            self.write_queue.write(encode_frame(encode_json(make_default_reply(message))))

    def _handle_registration(self, messages: list[Message]) -> None:
        self.send_default_replies(messages)
        if REGISTER in self.registration_calls or self.is_broken:
            self._registration_ended.set()

    async def serve(self, listener: trio.SocketListener) -> None:
        async with await listener.accept() as stream, open_background_nursery() as nursery:
            self.write_queue = WriteQueue(stream, stream)
            nursery.start_soon(self.write_queue.run)
            decoder = FrameDecoder(_MAX_FRAME_BYTES)
            with contextlib.suppress(trio.BrokenResourceError, trio.ClosedResourceError, OSError):
                while self.framing_error is None and (data := await stream.receive_some(1 << 18)):
                    if self.quickack_enabled and sys.platform == "linux":
                        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, True)
                    messages = self._decode_messages(decoder, bytes(data))
                    methods = (call["method"] for call in filter(is_call, messages))
                    self.registration_calls += [
                        name for name in methods if name in ("connect", REGISTER)
                    ]
                    self.receiver(messages)
                    if not self._reading.is_set():
                        await self._reading.wait()
            self.closed = True
            self.receiver([])

    def _decode_messages(self, decoder: FrameDecoder, data: bytes) -> list[Message]:
        self.bytes_received += len(data)
        try:
            frames = decoder.feed(data)
        except FramingError as error:
            frames, self.framing_error = error.frames, f"{error}, at or before {format_value(data)}"
        messages, self.largest_frame_bytes = [], 0
        for frame in frames:
            if not isinstance(frame, bytes):
                self.framing_error = f"a frame of {frame.length:,} bytes"
                break
            self.largest_frame_bytes = max(self.largest_frame_bytes, len(frame))
            try:
                messages.append(_parse_message(frame))
            except (ValueError, RecursionError) as error:
                self.framing_error = (
                    f"a body that is not a JSON object in UTF-8 ({error}): {format_value(frame)}"
                )
                break
        else:
            last = frames[-1] if frames and isinstance(frames[-1], bytes) else b""
            self._time_frames(bool(frames), finished=bool(last) and _have_same_suffix(data, last))
        return messages

    def _time_frames(self, completed_any: bool, *, finished: bool) -> None:
        now = trio.current_time()
        if completed_any and self.partial_frame_since is not None:
            self.frame_delays.append(now - self.partial_frame_since)
            self.partial_frame_since = None
        if not finished and self.partial_frame_since is None:
            self.partial_frame_since = now

    async def wait_for_registration(self, time_scale: float) -> str | None:
        def is_busy() -> bool:
            self.process.tree.refresh()
            return self.process.is_busy()

        deadline = Deadline(START_SECONDS * time_scale, BUSY_START_SECONDS * time_scale, is_busy)
        while not (
            self._registration_ended.is_set()
            or self.process.exit_description
            or deadline.has_expired()
        ):
            with trio.move_on_at(deadline.next_tick):
                await self._registration_ended.wait()
        self.process.tree.refresh()
        if REGISTER in self.registration_calls:
            return None
        if self.framing_error:
            return f"wrote something other than a frame (LINK-1): {self.framing_error}"
        if self.closed or self.process.exit_description:
            await self.process.wait_for_final_output()
            return (
                f"{self.process.exit_description or 'closed the link'} before it called {REGISTER}"
            )
        missing = f"call {REGISTER}" if hasattr(self, "write_queue") else "connect"
        return f"did not {missing}: {deadline.format_timeout()}"


def _have_same_suffix(one: bytes, other: bytes) -> bool:
    return one.endswith(other) or other.endswith(one)


def _parse_message(body: bytes) -> Message:
    def reject_constant(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not JSON")

    message = json.loads(body.decode(), parse_constant=reject_constant)
    if not isinstance(message, dict):
        raise ValueError("not an object")
    return message


@contextlib.asynccontextmanager
async def open_link(
    provider: Provider, time_scale: float, make_environment: EnvironmentFactory | None
) -> AsyncIterator[ProviderLink]:
    """Start the provider and wait until it has registered. Raises InferwireError if it does not."""
    listener, port = await open_listener()
    with listener.socket, ProcessResources() as resources:
        if make_environment is None and "ca-file" in provider.features:
            make_environment = ProcessResources.make_trust_environment
        if make_environment:
            environment = {**provider.environment, **make_environment(resources)}
            provider = attrs.evolve(provider, environment=environment)
        async with spawn_provider(provider, port) as process, open_background_nursery() as nursery:
            link = ProviderLink(process, resources)
            nursery.start_soon(link.serve, listener)
            if reason := await link.wait_for_registration(time_scale):
                variable = "INFERWIRE_RUNTIME" + ("" if provider.attach == "tcp" else "_PATH")
                lines = [f"{provider.name} {reason}; it is given the runtime in ${variable}"]
                lines += process.output.strip().splitlines()[-20:]
                raise InferwireError("\n  ".join(map(escape_unprintable, lines)))
            yield link

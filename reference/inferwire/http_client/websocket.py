"""A WebSocket client: trio-websocket on an `HttpConnection`.

trio-websocket makes and checks the handshake, assembles messages, and answers pings and close
frames. `_Transport`, the object that it reads and writes, supplies what it lacks:

- It treats a 1xx response as a rejection, buffers the body of a rejection without a limit, and
  hangs if the server closes during the handshake. So h11 reads the handshake's response first.
- It stops reading while a write blocks, which deadlocks with a server that does the same. So
  writes are queued.
- Its `aclose` discards the messages that arrive before the server's close frame. So our close frame
  bypasses it, as do our messages, to stay in order with that frame.
- It does not yield between the fragments of a message. So it gets each read in slices.
"""

import contextlib
import math
from collections.abc import AsyncIterator
from typing import Any, cast

import h11
import trio
import wsproto.utilities
from trio_websocket import ConnectionClosed, WebSocketConnection, wrap_client_stream
from wsproto.frame_protocol import CloseReason, FrameProtocol

from ..errors import UpstreamError, unwrap_exception_group
from ..forwarding import Url
from ..limits import Limits
from ..streams.sockets import READ_BYTES
from ..streams.writer import QueuedWriter
from .connection import HttpConnection, ResponseHead

_CLOSE_FRAME, _PONG_FRAME = 0x88, 0x8A  # The first byte of such a frame.
_MAX_QUEUED_PONGS = 1000
# The library parses all its input without yielding, and keeps the last while it waits.
_SLICE_BYTES = 8192
_CLOSE_FLUSH_TIMEOUT = 0.05
_PARSE_ERROR_CODES = (CloseReason.PROTOCOL_ERROR, CloseReason.INVALID_FRAME_PAYLOAD_DATA)


class HandshakeRejected(Exception):
    """The server's response is not a 101. Its body can still be read from the connection."""

    def __init__(self, head: ResponseHead) -> None:
        self.head = head


class WebSocketClosed(Exception):
    """The server closed the WebSocket. `code` is 1006 if it sent no close frame."""

    def __init__(self, code: int, reason: str | None) -> None:
        self.code, self.reason = code, reason


class _Transport:
    """The three stream methods that trio-websocket calls."""

    def __init__(self, connection: HttpConnection, limits: Limits) -> None:
        self.writer = QueuedWriter(connection.stream)
        self.head: ResponseHead | None = None  # The 101.
        self.error: UpstreamError | None = None  # Reported in place of the close that follows it.
        self.pending_bytes = 0  # An upper bound on the bytes that have completed no message yet.
        self.last_read_bytes = 0
        self.framer = FrameProtocol(client=True, extensions=[])
        self._connection = connection
        self._limits = limits
        self._unread = bytearray()
        self._close_sent = False
        self._queued_pongs = 0
        self._read_timeout = math.inf
        self._read_scope = trio.CancelScope()

    def write_frame(self, frame: bytes) -> None:
        if not self._close_sent:
            self._close_sent = frame[0] == _CLOSE_FRAME
            self.writer.write(frame)

    def send_close(self, code: int) -> None:
        self.write_frame(bytes(self.framer.close(code)))
        self._read_timeout = self._limits.close_seconds
        self._read_scope.deadline = trio.current_time() + self._read_timeout

    def close_for_oversized_message(self) -> UpstreamError:
        self.send_close(CloseReason.MESSAGE_TOO_BIG)
        limit = self._limits.format_limit_message("message_bytes")
        self.error = self._connection.make_error(f"a message {limit}", "1009")
        return self.error

    async def send_all(self, data: bytes) -> None:
        # The library overwrites its own 1009 if the server's close frame is in the same read.
        is_oversized = self.pending_bytes > self._limits.message_bytes
        if is_oversized and _get_close_code(data) == CloseReason.MESSAGE_TOO_BIG:
            self.close_for_oversized_message()
        self.write_frame(bytes(data))
        if data[0] == _PONG_FRAME:
            self._queued_pongs = self._queued_pongs + 1 if self.writer.backlog else 0
            if self._queued_pongs > _MAX_QUEUED_PONGS:
                await self.writer.drain()

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        if self.head is None:
            return await self._receive_handshake()
        # The library's limit counts only payload, so empty fragments would accumulate forever.
        if self.pending_bytes > 2 * (self._limits.message_bytes + READ_BYTES):
            self.close_for_oversized_message()
            return b""
        if self._unread:
            await trio.lowlevel.checkpoint()
        else:
            with trio.move_on_after(self._read_timeout) as self._read_scope:
                self._unread += await self._connection.stream.receive_some(max_bytes)
            if self._read_scope.cancelled_caught:
                timeout = self._limits.format_timeout_message("close_seconds")
                self.error = self._connection.make_error(f"the closing handshake {timeout}", "1006")
        data = bytes(self._unread[:_SLICE_BYTES])
        del self._unread[:_SLICE_BYTES]
        self.last_read_bytes = len(data)
        self.pending_bytes += len(data)
        return data

    async def aclose(self) -> None:
        await trio.lowlevel.checkpoint()  # The owner of the HttpConnection closes the socket.

    async def _receive_handshake(self) -> bytes:
        # The library has sent the request. h11 needs to see one before it accepts a 101.
        protocol = self._connection.protocol
        fields = [("host", "-"), ("upgrade", "websocket")]
        protocol.send(h11.Request(method="GET", target="/", headers=fields))
        protocol.send(h11.EndOfMessage())
        head = await self._connection.receive_head()
        if head.status_code != 101:
            raise HandshakeRejected(head)
        self.head = head
        lines = b"".join(b"%b: %b\r\n" % field for field in head.headers)
        self._unread += self._connection.unparsed
        self._connection.unparsed = b""
        return b"HTTP/1.1 101 \r\n%b\r\n" % lines


def _get_close_code(frame: bytes) -> int | None:
    """Return the code of a client's close frame: two header bytes, the mask, and the payload."""
    if frame[0] != _CLOSE_FRAME:
        return None
    return int.from_bytes(frame[6:8]) ^ int.from_bytes(frame[2:4])


class WebSocket:
    """An open WebSocket. `head` is the server's 101."""

    def __init__(
        self, websocket: WebSocketConnection, transport: _Transport, limits: Limits
    ) -> None:
        assert transport.head
        self.head = transport.head
        self._websocket = websocket
        self._transport = transport
        self._max_message_bytes = limits.message_bytes

    async def send_message(self, message: bytes | str) -> None:
        self._transport.write_frame(bytes(self._transport.framer.send_data(message)))
        await self._transport.writer.drain()

    def send_close(self) -> None:
        """Start the closing handshake. Messages can be received until the server completes it."""
        self._transport.send_close(CloseReason.NORMAL_CLOSURE)

    async def receive_message(self) -> bytes | str:
        """Raises WebSocketClosed, or UpstreamError for a limit or a timeout."""
        transport, limit = self._transport, self._max_message_bytes
        try:
            message = await self._websocket.get_message()
        except ConnectionClosed as closed:
            if transport.error:
                raise transport.error from None
            if closed.reason is None:
                raise WebSocketClosed(CloseReason.ABNORMAL_CLOSURE, None) from None
            if closed.reason.code in _PARSE_ERROR_CODES:
                transport.send_close(closed.reason.code)  # The library sends no close frame here.
            raise WebSocketClosed(closed.reason.code, closed.reason.reason) from None
        transport.pending_bytes = transport.last_read_bytes
        # The library measures text in characters.
        if isinstance(message, str) and len(message) * 4 > limit < len(message.encode()):
            raise transport.close_for_oversized_message()
        return message


@contextlib.asynccontextmanager
async def open_websocket(
    connection: HttpConnection,
    url: Url,
    fields: list[tuple[bytes, bytes]],
    limits: Limits,
) -> AsyncIterator[WebSocket]:
    """Make the handshake with `fields`, `host` first, and send a close frame after the block.

    Raises:
        HandshakeRejected: The response is not a 101.
        UpstreamError: The handshake is invalid or timed out.
    """
    transport = _Transport(connection, limits)
    target = connection.address_request(url, fields)
    (_, host), *other_fields = fields
    try:
        with unwrap_exception_group():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(transport.writer.run)
                try:
                    with trio.move_on_after(limits.handshake_seconds) as handshake_scope:
                        websocket = await wrap_client_stream(
                            nursery,
                            cast(Any, transport),
                            host.decode(),
                            target,
                            extra_headers=other_fields,
                            message_queue_size=0,  # The core has the queue, and bounds its bytes.
                            max_message_size=limits.message_bytes,
                            receive_buffer_size=READ_BYTES,
                        )
                    if handshake_scope.cancelled_caught:
                        timeout = limits.format_timeout_message("handshake_seconds")
                        raise connection.make_error(f"the WebSocket handshake {timeout}")
                    yield WebSocket(websocket, transport, limits)
                finally:
                    if transport.head:
                        transport.send_close(CloseReason.NORMAL_CLOSURE)
                    transport.writer.stop(trio.current_time() + _CLOSE_FLUSH_TIMEOUT)
                    nursery.cancel_scope.cancel()  # The writer is shielded from this.
    except (h11.ProtocolError, wsproto.utilities.ProtocolError, UnicodeError):
        raise connection.make_error("it violates the WebSocket protocol") from None

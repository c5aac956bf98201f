"""A socket stream that also has non-blocking operations."""

import contextlib
import operator
import socket
import threading

import trio
from trio.lowlevel import checkpoint, wait_readable, wait_writable

READ_BYTES = 256 * 1024


class _ReadBuffer(threading.local):
    """A reusable buffer: allocating READ_BYTES per read costs more than copying a short result."""

    def __init__(self) -> None:
        self.view = memoryview(bytearray(READ_BYTES))


_read_buffer = _ReadBuffer()


class SocketStream(trio.abc.Stream):
    """Like `trio.SocketStream`, with `send_nowait` and a synchronous `close`.

    It takes over the file descriptor of `stream`.
    """

    def __init__(self, stream: trio.SocketStream) -> None:
        self.nonblocking_reads = False  # If true, `receive_some` raises WouldBlock, not waits.
        self._sending = False
        self._socket = socket.socket(fileno=stream.socket.detach())
        self._socket.setblocking(False)
        self.set_option(socket.IPPROTO_TCP, "TCP_NOTSENT_LOWAT", 0)  # trio's 16 KiB slows uploads.

    def set_option(self, level: int, name: str, value: int) -> None:
        """Set the tuning option `name`, if this system and this kind of socket have it."""
        if hasattr(socket, name):
            with contextlib.suppress(OSError):
                self._socket.setsockopt(level, getattr(socket, name), value)

    def send_nowait(self, data: bytes | memoryview) -> int:
        """Send as much of `data` as the kernel accepts now, and return the byte count."""
        try:
            return self._socket.send(data)
        except BlockingIOError:
            return 0
        except OSError as error:
            self._check_open()
            raise trio.BrokenResourceError from error

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        if self._sending:
            raise trio.BusyResourceError("another task is sending on this stream")
        self._sending = True
        try:
            await checkpoint()
            remaining = memoryview(data)
            while remaining := remaining[self.send_nowait(remaining) :]:
                await wait_writable(self._socket)
        finally:
            self._sending = False

    async def wait_send_all_might_not_block(self) -> None:
        self._check_open()
        await wait_writable(self._socket)

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        if max_bytes is not None and operator.index(max_bytes) < 1:
            raise ValueError(f"max_bytes must be at least 1, got {max_bytes}")
        buffer = _read_buffer.view[:max_bytes]
        while True:
            self._check_open()
            if not self.nonblocking_reads:
                await wait_readable(self._socket)
            try:
                return buffer[: self._socket.recv_into(buffer)].tobytes()
            except BlockingIOError:
                if self.nonblocking_reads:
                    raise trio.WouldBlock from None
            except OSError as error:
                self._check_open()
                raise trio.BrokenResourceError from error

    def close(self) -> None:
        if self._socket.fileno() >= 0:
            trio.lowlevel.notify_closing(self._socket)
            self._socket.close()

    async def aclose(self) -> None:
        self.close()
        await checkpoint()

    def _check_open(self) -> None:
        if self._socket.fileno() < 0:
            raise trio.ClosedResourceError("the stream is closed")

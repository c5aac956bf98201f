"""A non-blocking write queue for the sending half of a connection."""

import collections
import contextlib
import socket
import struct
import sys
from collections.abc import Awaitable, Callable, Iterable

import trio

_Step = Callable[[], Awaitable[object]]
_PACKET_GAP_SECONDS = 0.001
_NO_LINGER = struct.pack("hh" if sys.platform == "win32" else "ii", 1, 0)


async def open_listener(host: str = "127.0.0.1") -> tuple[trio.SocketListener, int]:
    """Return a listener on loopback and its port."""
    [listener] = await trio.open_tcp_listeners(0, host=host)
    return listener, listener.socket.getsockname()[1]


def split_bytes(data: bytes, size: int) -> Iterable[bytes]:
    return (data[start : start + size] for start in range(0, len(data), size))


class WriteQueue:
    """Runs queued writes and steps in order. Stops when the peer disconnects."""

    def __init__(self, stream: trio.abc.SendStream, transport: trio.SocketStream) -> None:
        self._stream = stream
        self._transport = transport  # Differs from `stream` under TLS.
        self._queue: collections.deque[bytes | _Step] = collections.deque()
        self._queued = trio.Event()
        self.pause_count = 0  # While this grows, the harness is the one delaying data.

    def write(self, data: bytes, packet_bytes: int | None = None) -> None:
        if packet_bytes is None:
            self.enqueue(data)
        else:
            self.write_packets(split_bytes(data, packet_bytes))

    def write_packets(self, packets: Iterable[bytes]) -> None:
        """Pause after each, so that the peer most likely reads them one by one."""
        for packet in packets:
            self.enqueue(packet)
            self.enqueue(self._pause_between_packets)

    async def _pause_between_packets(self) -> None:
        await trio.sleep(_PACKET_GAP_SECONDS)
        self.pause_count += 1

    def close(self) -> None:
        # Only this half: closing a socket that has unread input would send a reset.
        self.enqueue(self._transport.send_eof)

    def reset(self) -> None:
        self.enqueue(self._abort_connection)

    def enqueue(self, step: bytes | _Step) -> None:
        self._queue.append(step)
        self._queued.set()

    async def drain(self) -> None:
        """Wait until the kernel has accepted all queued data. Hangs if the peer disconnected."""
        drained = trio.Event()

        async def set_drained() -> None:
            drained.set()

        self.enqueue(set_drained)
        await drained.wait()

    async def run(self) -> None:
        with contextlib.suppress(trio.BrokenResourceError, trio.ClosedResourceError, OSError):
            while True:
                await self._queued.wait()
                self._queued = trio.Event()
                while self._queue:
                    await self._run_next_step()

    async def _run_next_step(self) -> None:
        batch = []
        while self._queue and isinstance(data := self._queue[0], bytes):
            batch.append(data)
            self._queue.popleft()
        if batch:
            await self._stream.send_all(b"".join(batch))
        elif callable(step := self._queue.popleft()):
            await step()

    async def _abort_connection(self) -> None:
        self._transport.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _NO_LINGER)
        await self._transport.aclose()

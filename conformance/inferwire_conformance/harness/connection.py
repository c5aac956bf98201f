"""One connection from the provider to a scripted upstream."""

import contextlib
import ssl
from collections.abc import Callable

import trio

from inferwire.tasks import open_background_nursery

from .recorder import Recorder
from .write_queue import WriteQueue

_INITIAL_BYTES = 4096


class UpstreamConnection:
    def __init__(
        self, transport: trio.SocketStream, tls: ssl.SSLContext | None, recorder: Recorder
    ) -> None:
        self._transport = transport
        self._stream: trio.abc.Stream = transport
        if tls is not None:
            self._stream = trio.SSLStream(transport, tls, server_side=True, https_compatible=True)
        self._recorder = recorder
        self._reading = trio.Event()
        self._reading.set()
        self.write_queue = WriteQueue(self._stream, transport)
        recorder.write_queues.append(self.write_queue)
        self.reader: Callable[[bytes], None] = lambda data: None
        self._closed = trio.Event()
        self.peer_port: int | None = None
        with contextlib.suppress(OSError):  # The peer may already have reset the connection.
            self.peer_port = transport.socket.getpeername()[1]
        self.bytes_received = 0
        self.initial_bytes = b""  # The first bytes received, unparsed.

    @property
    def closed(self) -> bool:
        return self._closed.is_set()

    async def wait_closed(self) -> None:
        await self._closed.wait()

    def close(self) -> None:
        self._recorder.note("upstream", "provider", "closes the connection")
        self.write_queue.close()

    def reset(self) -> None:
        """Send a TCP reset. The provider's kernel may then discard its unread data."""
        self._recorder.note("upstream", "provider", "resets the connection")
        self.write_queue.reset()

    def ignore_input(self) -> None:
        self.reader = lambda data: None

    def stop_reading(self) -> None:
        self._reading = trio.Event()

    def resume_reading(self) -> None:
        self._reading.set()

    async def expect_closed(self, *, rule: str | None = None) -> None:
        expected = "the provider closes its connection to the upstream"
        await self._recorder.wait_until(lambda: self.closed, expected, rule=rule)

    async def run(self) -> None:
        async with self._transport, open_background_nursery() as nursery:
            nursery.start_soon(self.write_queue.run)
            with contextlib.suppress(trio.ClosedResourceError):
                with contextlib.suppress(trio.BrokenResourceError):
                    await self._reading.wait()
                    while data := await self._stream.receive_some(1 << 18):
                        self.bytes_received += len(data)
                        self.initial_bytes += data[: _INITIAL_BYTES - len(self.initial_bytes)]
                        self.reader(bytes(data))
                        await self._reading.wait()
                self._recorder.note("provider", "upstream", "closes the connection")
            self._closed.set()
            self._recorder.notify_waiters()

"""Base protocols for the benchmark's connections: buffered reads and JSON-RPC framing."""

import asyncio
import collections
import contextlib
import socket
import sys
from collections.abc import Iterable
from typing import cast

import msgspec

from inferwire.core import FrameDecoder, FramingError

from .watchdog import ProviderFailure, Watchdog

QUICKACK = socket.TCP_QUICKACK if sys.platform == "linux" else None

# Shared by all connections: there is one thread, and each read is copied out immediately.
_READ_BUFFER = memoryview(bytearray(1 << 20))


class Peer(asyncio.BufferedProtocol):
    def __init__(self, watchdog: Watchdog, *, quickack: bool = True) -> None:
        self.watchdog = watchdog
        self._quickack = QUICKACK if quickack else None
        self._unsent: collections.deque[bytes | memoryview] = collections.deque()
        self._paused = False

    def handle_data(self, data: bytes) -> None:
        raise NotImplementedError

    def send(self, chunks: Iterable[bytes | memoryview]) -> None:
        """Write `chunks` with flow control, so that asyncio never buffers a whole large body."""
        self._unsent.extend(chunks)
        while self._unsent and not self._paused and not self.transport.is_closing():
            self.transport.write(self._unsent.popleft())

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._socket = transport.get_extra_info("socket")
        self.watchdog.connections.add(self.transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.watchdog.connections.discard(self.transport)

    def get_buffer(self, sizehint: int) -> memoryview:
        return _READ_BUFFER

    def buffer_updated(self, nbytes: int) -> None:
        self.watchdog.read_count += 1
        try:
            self.handle_data(bytes(_READ_BUFFER[:nbytes]))
        except ProviderFailure as failure:
            self.watchdog.record_failure(failure)
            self.transport.abort()
        if self._quickack is not None:
            # An immediate ACK releases data that Nagle's algorithm holds in the provider's socket.
            # Linux resets TCP_QUICKACK, so it is set after every read.
            with contextlib.suppress(OSError):
                self._socket.setsockopt(socket.IPPROTO_TCP, self._quickack, 1)

    def pause_writing(self) -> None:
        self._paused = True

    def resume_writing(self) -> None:
        self._paused = False
        self.send(())


class RpcPeer(Peer):
    def __init__(self, watchdog: Watchdog, *, quickack: bool = True) -> None:
        super().__init__(watchdog, quickack=quickack)
        self._decoder = FrameDecoder()

    def handle_message(self, body: bytes) -> None:
        raise NotImplementedError

    def handle_data(self, data: bytes) -> None:
        try:
            for body in self._decoder.feed(data):
                if not isinstance(body, bytes):
                    raise ProviderFailure(f"sent a frame of {body.length:,} bytes")
                self.handle_message(body)
        except (FramingError, msgspec.DecodeError, ValueError) as error:
            raise ProviderFailure(f"sent a malformed frame: {error}") from None

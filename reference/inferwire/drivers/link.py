"""The link to the runtime: feeds the core from a stream, and gives each exchange a task."""

import contextlib
import functools
import math
import os
import socket
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any

import trio

from .. import core
from ..errors import CallError, LinkError, unwrap_exception_group
from ..http_client.dialer import Dialer, ProxyResolver
from ..http_client.pool import ConnectionPool
from ..limits import Limits
from ..streams import ByteStream
from ..streams.sockets import READ_BYTES, SocketStream
from ..streams.writer import QueuedWriter
from ..text import escape_unprintable
from .async_exchange import AsyncExchange, RecorderProtocol
from .codec import FAST_CODEC
from .exchange import Handler
from .notifications import NotificationQueue
from .supervision import log_abort, logger, run_handler

_REGISTRATION = "registration"


@functools.cache
def _raise_mmap_threshold() -> None:
    """Allocate and free one large block, which touches no page.

    glibc returns a freed block to the system unless it has seen a larger one (mallopt(3)).
    Faulting those pages in again is two thirds of the cost of a 4 MB request.
    """
    bytes(31 * 1024 * 1024)


class Link:
    """The provider's connection to a runtime, as `attach`, `connect` and `spawn` yield it.

    Attributes:
        runtime_version: The version that the runtime reported at registration, or None.
    """

    def __init__(
        self,
        stream: ByteStream,
        handler: Handler,
        *,
        limits: Limits | None = None,
        recorder: RecorderProtocol | None = None,
        first_call_id: int = 1,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.runtime_version: str | None = None
        self._stream = SocketStream(stream) if isinstance(stream, trio.SocketStream) else stream
        self._handler = handler
        self._limits = limits or Limits()
        self._recorder = recorder
        self._connection = core.Connection(
            self._limits,
            FAST_CODEC,
            observer=recorder.observe if recorder else None,
            first_call_id=first_call_id,
        )
        if recorder:
            recorder.set_caller(self._connection.call)
        self._dialer = Dialer(self._limits, os.environ if environment is None else environment)
        self._pool = ConnectionPool(self._limits, self._dialer)
        self._writer = QueuedWriter(self._stream)
        self._drivers: dict[core.Exchange, AsyncExchange] = {}
        self._pending_replies: dict[object, trio.MemorySendChannel[Any]] = {}
        self._subscribers: list[NotificationQueue] = []
        # Shielded, so that the last frames are still sent when the caller is cancelled.
        self._io_scope = trio.CancelScope(shield=True)
        self._idle: trio.Event | None = None
        self._closed = trio.Event()
        self._close_reason = "the runtime closed the link"
        self._has_framing_error = False

    @property
    def proxy_resolver(self) -> ProxyResolver | None:
        """Chooses the proxies of `forward` and authenticates to them. None uses the environment."""
        return self._dialer.proxy_resolver

    @proxy_resolver.setter
    def proxy_resolver(self, resolver: ProxyResolver | None) -> None:
        self._dialer.proxy_resolver = resolver

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator["Link"]:
        """Serve exchanges during the block, and then close the stream. `attach` calls this."""
        _raise_mmap_threshold()
        try:
            with unwrap_exception_group():
                async with trio.open_nursery() as self._nursery:
                    self._nursery.start_soon(self._run_io)
                    try:
                        yield self
                    finally:
                        await self._shut_down()
        finally:
            self._pool.close()
            with trio.move_on_after(0):  # As in trio.aclose_forcefully.
                await self._stream.aclose()

    async def register(self, token: str | None = None, *, connect: bool = True) -> None:
        """Register as the runtime's provider.

        Args:
            token: The runtime's connection token, if it has one.
            connect: False to leave the `connect` call to an application that shares the link.

        Raises:
            LinkError: The runtime rejected the registration, closed the link, or did not reply
                within `connect_seconds` or `handshake_seconds`.
        """
        self._connection.register(token, connect=connect)
        seconds, timeout = self._limits.select_registration_timeout()
        with trio.move_on_after(seconds):
            outcome = await self._wait_for_reply(_REGISTRATION)
            if isinstance(outcome, core.RegistrationFailed):
                raise LinkError(escape_unprintable(outcome.message))
            self.runtime_version = outcome.runtime_version
            logger.info("registered with runtime %s", escape_unprintable(str(self.runtime_version)))
            return
        raise LinkError(f"registration {timeout}: check that the peer is a Copilot runtime")

    async def call(self, method: str, params: object = None) -> Any:
        """Call the JSON-RPC `method` of the runtime with `params`, and return its result.

        Raises:
            CallError: The runtime replied with an error.
            LinkError: The link closed before the reply, or the call would bypass a proxy.
        """
        if method == "network.setProvider" and params and self.proxy_resolver is None:
            # The runtime would accept it, and then never ask, so requests would go direct.
            raise LinkError("network.setProvider does not apply to a provider: set proxy_resolver")
        reply = await self._wait_for_reply(self._connection.call(method, params))
        if reply.error is not None:
            raise CallError(reply.error)
        return reply.result

    @contextlib.contextmanager
    def notifications(self) -> Iterator[trio.MemoryReceiveChannel[core.Notification]]:
        """Yield a channel of the notifications that arrive in the block. It ends with the link.

        Past the limit `notifications`, the oldest unread ones are dropped, and a warning is logged.
        """
        self._subscribers.append(queue := NotificationQueue(self._limits))
        if self._closed.is_set():
            queue.sender.close()
        try:
            yield queue.receiver
        finally:
            self._subscribers.remove(queue)
            queue.log_dropped_count()

    async def end_exchanges(self) -> None:
        """End every open exchange in failure, and refuse new ones. The link stays open.

        It waits up to `shutdown_seconds` for the last acknowledgements, even if it is cancelled.
        """
        self._idle = trio.Event() if self._idle is None else self._idle
        self._connection.shut_down()
        self._flush()
        with trio.move_on_after(self._limits.shutdown_seconds, shield=True):
            await self._idle.wait()
            await self._writer.drain()

    async def wait_closed(self) -> None:
        """Wait until the link closes. Raises LinkError if a framing error closed it."""
        await self._closed.wait()
        if self._has_framing_error:
            raise LinkError(self._close_reason)

    async def _wait_for_reply(self, key: object) -> Any:
        if self._closed.is_set():
            raise LinkError(self._close_reason)
        self._pending_replies[key], replies = trio.open_memory_channel[Any](1)
        try:
            self._flush()
            return await replies.receive()
        except trio.EndOfChannel:
            raise LinkError(f"{self._close_reason} before it replied") from None
        finally:
            del self._pending_replies[key]

    # KeyboardInterrupt goes to the main task, which then ends every exchange with a frame.
    @trio.lowlevel.enable_ki_protection
    async def _run_io(self) -> None:
        try:
            with self._io_scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._pool.close_expired_forever)
                    nursery.start_soon(self._write_frames)
                    try:
                        await self._read_frames()
                    finally:
                        self._writer.stop(-math.inf)
                    self._io_scope.cancel()
        finally:
            self._connection.close()
            self._closed.set()
            self._flush()
            senders = [queue.sender for queue in self._subscribers]
            for sender in (*self._pending_replies.values(), *senders):
                sender.close()

    @trio.lowlevel.enable_ki_protection
    async def _write_frames(self) -> None:
        await self._writer.run()
        # The stream broke, but frames that the runtime wrote earlier may still be unread.
        self._io_scope.deadline = trio.current_time() + self._limits.shutdown_seconds

    async def _read_frames(self) -> None:
        try:
            while data := await self._stream.receive_some(READ_BYTES):
                self._connection.receive_data(bytes(data))
                if not self._flush() and isinstance(self._stream, SocketStream):
                    # No write carries the ACK, and the runtime, which leaves Nagle's algorithm
                    # on, would hold its next frame for 40 ms to wait for one.
                    self._stream.set_option(socket.IPPROTO_TCP, "TCP_QUICKACK", 1)
                if self._writer.backlog > self._limits.total_request_bytes:
                    await self._writer.drain()  # Otherwise unread replies would grow without bound.
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            pass
        except core.FramingError as error:
            self._has_framing_error = True
            self._close_reason = f"the link is not framed JSON-RPC: {error}"

    @trio.lowlevel.enable_ki_protection
    async def _serve_exchange(self, driver: AsyncExchange) -> None:
        try:
            await run_handler(self._handler, driver)
        finally:
            del self._drivers[driver.core]
            self._signal_if_idle()

    async def _shut_down(self) -> None:
        try:
            await self.end_exchanges()
        finally:
            self._io_scope.cancel()
            for driver in self._drivers.values():
                driver.cancel_scope.cancel()

    def _signal_if_idle(self) -> None:
        if self._idle is not None and self._connection.idle and not self._drivers:
            self._idle.set()

    def _flush(self) -> bool:
        """Write the core's output and dispatch its events. Returns True if there was output."""
        data = self._connection.data_to_send()
        if self._recorder:
            self._recorder.flush()  # First, so that no crash loses what the runtime has seen.
            data += self._connection.data_to_send()  # The recorder's own calls.
        if data:
            self._writer.write(data)
        for event in self._connection.events():
            self._dispatch_event(event)
        self._signal_if_idle()
        return bool(data)

    def _dispatch_event(self, event: core.Event) -> None:
        match event:
            case core.Opened():
                driver = self._drivers[event.exchange] = AsyncExchange(
                    event.exchange, self, self._flush, self._pool, self._limits, self._recorder
                )
                self._nursery.start_soon(self._serve_exchange, driver)
            case core.Writable() if event.exchange in self._drivers:
                self._drivers[event.exchange].writable.unpark_all()
            case core.Readable() if event.exchange in self._drivers:
                self._drivers[event.exchange].readable.unpark_all()
            case core.Aborted() if event.exchange in self._drivers:
                self._drivers[event.exchange].cancel_handler(event.cause)
                log_abort(self._drivers[event.exchange], event)
            case core.Reply() if event.call_id in self._pending_replies:
                self._pending_replies[event.call_id].send_nowait(event)
            case core.Registered() | core.RegistrationFailed() if (
                _REGISTRATION in self._pending_replies
            ):
                self._pending_replies[_REGISTRATION].send_nowait(event)
            case core.Notification():
                for queue in self._subscribers:
                    queue.add_notification(event)
            case core.Violation():
                logger.warning("rejected a frame: %s", escape_unprintable(event.message))

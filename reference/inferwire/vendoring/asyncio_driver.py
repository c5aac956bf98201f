"""Runs the core on asyncio: one task per exchange, with awaitable reads and writes.

Use `Provider` if you have a JSON-RPC connection, and `StreamProvider` if you have only a socket.
Both only move data: every lifecycle decision is the core's. Call them from the event
loop's thread.
"""

import asyncio
import contextlib
import logging
import traceback
from collections.abc import Awaitable, Callable
from typing import Any

from ..core import (
    Aborted,
    Call,
    Cause,
    Codec,
    Connection,
    Event,
    Exchange,
    HeadersLike,
    Lifecycle,
    Limits,
    LocalProtocolError,
    Opened,
    Readable,
    Registered,
    RegistrationFailed,
    RequestChunk,
    RequestState,
    ResponseState,
    Transport,
    Violation,
    Writable,
)

__all__ = ["AsyncExchange", "Handler", "Provider", "StreamProvider"]

_logger = logging.getLogger(__name__)
_READ_BYTES = 256 * 1024


class AsyncExchange:
    """What a handler gets: the core's `Exchange`, whose methods have the details, made awaitable.

    When the core aborts the exchange, the handler's task is cancelled. From then on each awaitable
    method raises CancelledError, in any task, and the other methods do nothing. A handler that
    has ended its response is not cancelled, so it must close its upstream itself.

    Attributes:
        request: The `RequestStart`, with the method, URL, headers, transport and identity.
        aborted: An `asyncio.Event` that is set when the core aborts the exchange.
    """

    def __init__(self, exchange: Exchange, flush: Callable[[], None]) -> None:
        self.request = exchange.request
        self.aborted = asyncio.Event()
        self._exchange = exchange
        self._flush = flush
        self._changed = asyncio.Event()  # Set by `Readable` and `Writable`.
        self._body: list[bytes] = []

    @property
    def started(self) -> bool:
        """True once the response has a head or was aborted."""
        return self._exchange.started

    @property
    def finished(self) -> bool:
        """True once the response was ended or aborted."""
        return self._exchange.finished

    @property
    def cancel_reason(self) -> str | None:
        """The runtime's reason for cancelling the request, or None."""
        return self._exchange.cancel_reason

    async def read(self) -> bytes:
        """Return the whole body of an http request. It can be read again.

        Raises:
            LocalProtocolError: The transport is websocket, or the handler has ended the response.
        """
        while chunk := await self._read_chunk(Transport.HTTP, "read"):
            self._body.append(chunk.data)
        self._body = [b"".join(self._body)]
        return self._body[0]

    async def receive(self) -> RequestChunk | None:
        """Return the next WebSocket message, or None once the runtime has closed its side.

        Raises:
            LocalProtocolError: The transport is http, or the handler has ended the response.
        """
        return await self._read_chunk(Transport.WEBSOCKET, "receive")

    def start(self, status: int, headers: HeadersLike = (), reason: str | None = None) -> None:
        """Send the head: `status`, `headers` and the `reason` phrase. 101 opens a WebSocket."""
        self._exchange.start(status, headers, reason)
        self._flush()

    async def send(self, data: bytes | str) -> None:
        """Send `data` as part of the body or as one message, and wait if the runtime is behind."""
        self._exchange.send(data)
        await self._drain()

    def accept_websocket(self) -> None:
        """Send a 101 head, unless the response has started."""
        self._exchange.accept_websocket()
        self._flush()

    async def send_message(self, data: bytes | str) -> None:
        """Like `send`, but send a 101 first if needed, and drop `data` after the response's end."""
        self._exchange.send_message(data)
        await self._drain()

    def end(self) -> None:
        """End the response cleanly, as `Exchange.ensure_ended` does. It is safe to repeat."""
        self._exchange.ensure_ended()
        self._flush()

    def fail(self, message: str, code: str | None = None, *, retryable: bool = True) -> None:
        """End an unfinished response in failure, as `Exchange.finalize` does.

        Args:
            message: What went wrong. The user sees it, so it must hold no credential.
            code: The `code` of the error frame.
            retryable: False if the request itself is at fault, so that a retry cannot help.
        """
        self._exchange.finalize(message, code, retryable=retryable)
        self._flush()

    async def _read_chunk(self, transport: Transport, method_name: str) -> RequestChunk | None:
        if self.request.transport is not transport:
            raise LocalProtocolError(f"{method_name}() is for the {transport} transport")
        await asyncio.sleep(0)  # A long queue of messages must not block other exchanges.
        while (item := self._exchange.read(keep=transport is Transport.HTTP)) is RequestState.OPEN:
            await self._wait_for_change()
        if item is RequestState.ABORTED:
            self._raise_if_aborted()
            raise LocalProtocolError("the request cannot be read once the response has ended")
        return item if isinstance(item, RequestChunk) else None

    async def _drain(self) -> None:
        self._flush()
        await asyncio.sleep(0)  # A handler that awaits nothing else must not block the link.
        while self._exchange.full:
            await self._wait_for_change()
        self._raise_if_aborted()

    async def _wait_for_change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _raise_if_aborted(self) -> None:
        # asyncio delivers a cancellation once, and a library that the handler calls can lose it.
        if self._exchange.response_state is ResponseState.ABANDONED:
            raise asyncio.CancelledError


Handler = Callable[[AsyncExchange], Awaitable[None]]


class _BaseProvider:
    """Runs the handlers. A subclass sends the core's output."""

    def __init__(self, handler: Handler, core: Lifecycle | Connection) -> None:
        self._handler = handler
        self._core = core
        self._running: dict[Exchange, tuple[AsyncExchange, asyncio.Task[None]]] = {}
        self._idle = asyncio.Event()

    async def shut_down(self, timeout: float = 2.0) -> None:
        """Fail every open exchange, and close. Call this before you close the connection.

        Args:
            timeout: How many seconds to wait for the runtime's acknowledgements and for the
                handlers. Those that are still running are then cancelled.
        """
        self._core.shut_down()
        self._idle.clear()
        self._flush()
        try:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._idle.wait(), timeout)
        finally:
            self.close()
            for _, task in self._running.values():
                task.cancel()

    def close(self) -> None:
        """Abort every exchange. Call this when the connection is lost. It is safe to repeat."""
        self._core.close()
        self._flush()

    def _send_output(self) -> None:
        raise NotImplementedError

    def _flush(self) -> None:
        self._send_output()
        for event in self._core.events():
            self._handle_event(event)
        if self._core.idle and not self._running:
            self._idle.set()

    def _handle_event(self, event: Event) -> None:
        match event:
            case Opened(exchange):
                async_exchange = AsyncExchange(exchange, self._flush)
                task = asyncio.create_task(self._run_handler(async_exchange))
                # Not a `finally` block, which a task that is cancelled before it starts skips.
                task.add_done_callback(lambda _: self._finalize_exchange(exchange))
                self._running[exchange] = async_exchange, task
            case Readable(exchange) | Writable(exchange) if exchange in self._running:
                self._running[exchange][0]._changed.set()
            case Aborted(exchange, cause, reason):
                level = logging.WARNING if cause is Cause.FAULT else logging.INFO
                _logger.log(level, "request %r: %s: %r", exchange.request.request_id, cause, reason)
                async_exchange, task = self._running[exchange]
                async_exchange.aborted.set()
                task.cancel()

    async def _run_handler(self, exchange: AsyncExchange) -> None:
        try:
            await self._handler(exchange)
        except (Exception, SystemExit) as error:
            # The exception's text is left out, because HTTP libraries quote headers and URLs.
            message = f"the provider's handler raised {type(error).__name__}"
            stack = "".join(traceback.format_tb(error.__traceback__))
            _logger.error("request %r: %s\n%s", exchange.request.request_id, message, stack)
            exchange.fail(message)

    def _finalize_exchange(self, exchange: Exchange) -> None:
        del self._running[exchange]
        exchange.finalize()
        self._flush()


class Provider(_BaseProvider):
    """Serves the runtime's requests over your own JSON-RPC connection.

    Route the methods REQUEST_START and REQUEST_CHUNK to `receive`, and then call `connect` and
    `llmInference.setProvider` yourself.

    Args:
        handler: An async function that serves one `AsyncExchange`. If it raises, or returns
            without ending the response, that exchange fails and the others go on.
        send_request: An async function `(method, params)` that makes a JSON-RPC call. It returns
            the decoded `result`, and raises for an error. It must have no timeout.
        limits: The link's limits. The default is `Limits()`.
        codec: The base64 functions. The default is `Codec()`.
    """

    _core: Lifecycle

    def __init__(
        self,
        handler: Handler,
        send_request: Callable[[str, dict[str, Any]], Awaitable[object]],
        limits: Limits | None = None,
        codec: Codec | None = None,
    ) -> None:
        super().__init__(handler, Lifecycle(limits, codec))
        self._send_request = send_request
        self._call_tasks: set[asyncio.Task[None]] = set()

    def receive(self, method: str, params: object) -> dict[str, Any]:
        """Process the runtime's call of `method` with `params`, and return the result to send.

        Calls must get here in the order of their arrival, with `params` as a plain dict.

        Raises:
            RemoteProtocolError: Reply with a JSON-RPC error that has its `code`.
        """
        try:
            return self._core.receive(method, params)
        finally:
            self._flush()

    def close(self) -> None:
        """Abort every exchange. Call this when the connection is lost. It is safe to repeat."""
        super().close()
        for task in self._call_tasks:
            task.cancel()

    def _send_output(self) -> None:
        for call in self._core.calls():
            task = asyncio.create_task(self._make_call(call))
            self._call_tasks.add(task)  # The event loop keeps only a weak reference.
            task.add_done_callback(self._call_tasks.discard)

    async def _make_call(self, call: Call) -> None:
        try:
            self._core.acknowledge(call, await self._send_request(call.method, call.params))
        except (Exception, asyncio.CancelledError) as error:  # Some libraries cancel a lost call.
            self._core.call_failed(call, str(error) or type(error).__name__)
        self._flush()


class StreamProvider(_BaseProvider):
    """Serves the runtime's requests over a socket, with the core's own JSON-RPC.

    Args:
        handler: As for `Provider`.
        reader: The stream from the runtime.
        writer: The stream to the runtime. `close` closes it.
        limits: The link's limits. The default is `Limits()`.
        codec: The JSON and base64 functions. The default is `Codec()`.
    """

    _core: Connection

    def __init__(
        self,
        handler: Handler,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        limits: Limits | None = None,
        codec: Codec | None = None,
    ) -> None:
        super().__init__(handler, Connection(limits, codec))
        self._reader, self._writer = reader, writer
        self._max_backlog = (limits or Limits()).total_request_bytes
        self._registration: Registered | RegistrationFailed | None = None

    async def register(self, token: str | None = None) -> None:
        """Become the runtime's provider. Call `serve` next.

        Args:
            token: The runtime's `COPILOT_CONNECTION_TOKEN`, if it was started with one.

        Raises:
            ConnectionError: The runtime rejected this provider or closed the link.
            FramingError: The runtime's output is not framed JSON-RPC.
        """
        self._core.register(token)
        self._flush()
        while self._registration is None:
            if not await self._receive_data():
                raise ConnectionError("the runtime closed the link before it replied")
        if isinstance(self._registration, RegistrationFailed):
            raise ConnectionError(self._registration.message)

    async def serve(self) -> None:
        """Serve until the link ends or `shut_down` has finished, and then close.

        Raises:
            FramingError: The runtime's output is not framed JSON-RPC.
        """
        try:
            with contextlib.suppress(OSError):
                while await self._receive_data():
                    if self._writer.transport.get_write_buffer_size() > self._max_backlog:
                        await self._writer.drain()  # Or replies would pile up without bound.
        finally:
            self.close()

    def close(self) -> None:
        """Abort every exchange, and close the link. It is safe to repeat."""
        super().close()
        self._writer.transport.abort()

    async def _receive_data(self) -> bool:
        """Process the next bytes from the runtime. Return False at the end of the stream."""
        data = await self._reader.read(_READ_BYTES)
        self._core.receive_data(data)
        self._flush()
        return bool(data)

    def _send_output(self) -> None:
        if (data := self._core.data_to_send()) and not self._writer.is_closing():
            self._writer.write(data)

    def _handle_event(self, event: Event) -> None:
        match event:
            case Registered() | RegistrationFailed():
                self._registration = event
            case Violation(message):
                _logger.warning("rejected a frame: %r", message)
            case _:
                super()._handle_event(event)

"""Exchanges that check both directions: each byte received is compared with the byte sent."""

import asyncio
import collections
import time
from collections.abc import Callable

from .context import BenchContext
from .payloads import LAST_CHUNK, Messages, Request, Response, encode_http_chunk
from .upstream import UpstreamConnection
from .watchdog import ProviderFailure

CompletionCallback = Callable[[], object]


def _check_request(body: bytes, request: Request) -> None:
    if body != request.body:
        raise ProviderFailure(
            f"altered a request: {len(request.body):,} bytes arrived as {len(body):,}"
        )


class HttpExchange:
    last_read = -1

    def __init__(
        self,
        context: BenchContext,
        request: Request,
        response: Response,
        on_complete: CompletionCallback,
    ) -> None:
        self._context = context
        self._request = request
        self._response = response
        self._on_complete = on_complete
        self._connection: UpstreamConnection | None = None
        self._status = 0
        self.received = 0
        self._request_id = context.open_exchange(self, websocket=False)
        context.runtime.send_request_chunk(self._request_id, request, end=True)

    def handle_request(self, connection: UpstreamConnection, body: bytes) -> None:
        _check_request(body, self._request)
        if self._connection:
            raise ProviderFailure("sent a request to the upstream twice")
        self._connection = connection
        connection.send(self._response.wire)

    def receive_head(self, status: int) -> None:
        if status == 200 and not self._connection:
            raise ProviderFailure("responded to a request that the upstream did not receive")
        self._status = status  # Checked with the next frame, whose data explains an error status.

    def receive_data(self, data: bytes, binary: bool, end: bool) -> None:
        expected = self._response.body
        if not self._status:
            raise ProviderFailure("sent data before the head")
        if self._status != 200:
            raise ProviderFailure(
                f"responded with {self._status} {data[:200].decode(errors='replace')}"
            )
        if not expected.startswith(data, self.received):
            if data.startswith(b"\x1f") and not self.received:
                raise ProviderFailure("delivered the response still compressed")
            raise ProviderFailure(f"altered a response, at or after byte {self.received:,}")
        self.received += len(data)
        if end:
            if self.received < len(expected):
                raise ProviderFailure(
                    f"ended a response of {len(expected):,} bytes at {self.received:,}"
                )
            self._context.remove_exchange(self._request_id)
            self._on_complete()


class PacedExchange(HttpExchange):
    """The upstream writes the head, then one event per `send_event` call."""

    def __init__(
        self,
        context: BenchContext,
        request: Request,
        response: Response,
        on_complete: CompletionCallback,
    ) -> None:
        super().__init__(context, request, response, on_complete)
        self.opened: asyncio.Future[None] = asyncio.Future()
        self.delays: list[float] = []
        self._sent = 0
        self._in_flight: collections.deque[tuple[int, float]] = collections.deque()

    def handle_request(self, connection: UpstreamConnection, body: bytes) -> None:
        super().handle_request(connection, body)
        self.opened.set_result(None)

    def send_event(self, size: int) -> None:
        assert self._connection
        wire = encode_http_chunk(self._response.body[self._sent : self._sent + size])
        self._sent += size
        if self._sent == len(self._response.body):
            wire += LAST_CHUNK
        self._in_flight.append((self._sent, time.perf_counter()))
        self._connection.send([wire])

    def receive_data(self, data: bytes, binary: bool, end: bool) -> None:
        now = time.perf_counter()
        while self._in_flight and self._in_flight[0][0] <= self.received + len(data):
            self.delays.append(now - self._in_flight.popleft()[1])
        super().receive_data(data, binary, end)


class WebSocketExchange:
    """A WebSocket whose upstream replies to each request with the same messages."""

    last_read = -1

    def __init__(self, context: BenchContext, request: Request, response: Messages) -> None:
        self._context = context
        self._request = request
        self._response = response
        self._awaiting_upstream = False
        self._received = len(response.texts)
        self.opened: asyncio.Future[None] = asyncio.Future()
        self._request_id = context.open_exchange(self, websocket=True)
        context.runtime.flush()

    def send_request(self, on_complete: CompletionCallback) -> None:
        self._on_complete = on_complete
        self._awaiting_upstream = True
        self._received = 0
        self._context.runtime.send_request_chunk(self._request_id, self._request, end=False)

    def handle_request(self, connection: UpstreamConnection, body: bytes) -> None:
        _check_request(body, self._request)
        if not self._awaiting_upstream:
            raise ProviderFailure("sent a message to the upstream twice")
        self._awaiting_upstream = False
        connection.send(self._response.wire)

    def receive_head(self, status: int) -> None:
        if status != 101 or self.opened.done():
            raise ProviderFailure(f"responded to a WebSocket handshake with status {status}")
        self.opened.set_result(None)

    def receive_data(self, data: bytes, binary: bool, end: bool) -> None:
        texts = self._response.texts
        if end:
            raise ProviderFailure("closed the WebSocket")
        if self._awaiting_upstream or self._received == len(texts):
            raise ProviderFailure("delivered a message that the upstream never sent")
        if binary or data != texts[self._received]:
            raise ProviderFailure(f"altered or reordered message {self._received + 1:,}")
        self._received += 1
        if self._received == len(texts):
            self._on_complete()

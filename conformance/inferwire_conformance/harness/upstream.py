"""The scripted upstream. It parses requests strictly, and writes whatever a script tells it to."""

import base64
import functools
import hashlib
import http
import ssl
from collections.abc import Callable, Sequence

import h11
import trio

from .connection import UpstreamConnection
from .formatting import format_value, truncate_json
from .recorder import Recorder
from .websocket import UpstreamWebSocket
from .write_queue import split_bytes

Headers = Sequence[tuple[str, str]]

_WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_REASONS = {status.value: status.phrase for status in http.HTTPStatus}


def compute_websocket_accept(key: str) -> str:
    digest = hashlib.sha1((key + _WEBSOCKET_GUID).encode(), usedforsecurity=False).digest()
    return base64.b64encode(digest).decode()


class UpstreamRequest:
    """One request that reached the upstream, with methods to respond. Sending never blocks."""

    def __init__(
        self,
        request: h11.Request,
        origin: str,
        connection: UpstreamConnection,
        recorder: Recorder,
    ) -> None:
        self.origin = origin
        self.method = request.method.decode("latin-1")
        self.target = request.target.decode("latin-1")
        self.headers: dict[str, list[str]] = {}
        for name, value in request.headers:
            self.headers.setdefault(name.decode(), []).append(value.decode("latin-1"))
        self.body = bytearray()
        self.complete = False
        self.connection = connection
        lines = [f"{name}: {self.get_header(name)}" for name in self.headers]
        note = "; ".join([f"{self.method} {self.target}", *lines])
        self.index = recorder.note("provider", "upstream", truncate_json(note))
        self.end_index: int | None = None
        self._recorder = recorder
        self._chunked = False

    def get_header(self, name: str) -> str | None:
        """Return the header's values joined with commas, or None if it is absent."""
        return ", ".join(self.headers[name]) if name in self.headers else None

    async def expect_complete(self, body: bytes | None = None, *, rule: str | None = None) -> None:
        """Wait for the complete request, and check its body unless `body` is None."""
        expected = "the upstream gets the whole request"
        await self._recorder.wait_until(
            lambda: self.complete or self.connection.closed,
            expected,
            progress=lambda: len(self.body),
            rule=rule,
        )
        if not self.complete:
            observed = f"the connection closed after {len(self.body):,} bytes of the body"
            self._recorder.fail(expected, observed, rule=rule)
        if body is not None:
            what = "the request body at the upstream"
            if body and self.body:
                rule = self._recorder.select_rule(rule, "BODY-1")
            self._recorder.expect_equal(what, bytes(self.body), body, rule=rule, at=self.end_index)

    def respond(self, body: bytes = b"", *, status: int = 200, headers: Headers = ()) -> None:
        """Send a whole response, with a `content-length`."""
        self.send_head(status, [*headers, ("Content-Length", str(len(body)))])
        if body:
            self.send(body)

    def start_chunked_response(self, *, status: int = 200, headers: Headers = ()) -> None:
        """Begin a chunked response, to be continued with `send` and `finish`."""
        self.send_head(status, [*headers, ("Transfer-Encoding", "chunked")])

    def send_head(self, status: int, headers: Headers = (), reason: str | None = None) -> None:
        """Send a head with exactly these headers."""
        self._chunked = ("Transfer-Encoding", "chunked") in headers
        line = f"HTTP/1.1 {status} {_REASONS.get(status, 'Other') if reason is None else reason}"
        lines = [line, *(f"{name}: {value}" for name, value in headers)]
        self._recorder.note("upstream", "provider", truncate_json("; ".join(lines)))
        self.connection.write_queue.write("\r\n".join([*lines, "", ""]).encode("latin-1"))

    def send(self, data: bytes, *, packet_bytes: int | None = None) -> None:
        """Send part of the body: at once, or in packets with a pause after each."""
        self._recorder.note("upstream", "provider", f"body {format_value(data)}")
        if packet_bytes is None:
            self.connection.write_queue.write(self.encode_chunk(data))
        else:
            self.connection.write_queue.write_packets(
                map(self.encode_chunk, split_bytes(data, packet_bytes))
            )

    def encode_chunk(self, data: bytes) -> bytes:
        return b"%x\r\n%b\r\n" % (len(data), data) if self._chunked and data else data

    def finish(self, last_data: bytes = b"") -> None:
        if last_data:
            self.send(last_data)
        self._recorder.note("upstream", "provider", "end of the body")
        self.connection.write_queue.write(b"0\r\n\r\n")

    def write(self, data: bytes, *, packet_bytes: int | None = None) -> None:
        """Write raw bytes to the connection."""
        self._recorder.note("upstream", "provider", format_value(data))
        self.connection.write_queue.write(data, packet_bytes)

    def write_and_close(self, data: bytes) -> None:
        self.write(data)
        self.connection.close()

    def accept_websocket(self, headers: Headers = ()) -> UpstreamWebSocket:
        """Complete a WebSocket handshake."""
        key = self.get_header("sec-websocket-key")
        if self.method != "GET" or key is None or self.get_header("sec-websocket-version") != "13":
            observed = f"{self.method} with the headers {format_value(self.headers)}"
            self._recorder.fail("a WebSocket handshake", observed, at=self.index)
        accept_header = ("Sec-WebSocket-Accept", compute_websocket_accept(key))
        self.send_head(
            101, [("Upgrade", "websocket"), ("Connection", "Upgrade"), accept_header, *headers]
        )
        return UpstreamWebSocket(self.connection, self._recorder)


class ScriptedUpstream:
    """One origin, on its own port, so that cases never share pooled connections."""

    def __init__(
        self,
        port: int,
        tls: ssl.SSLContext | None,
        recorder: Recorder,
        on_request: Callable[[UpstreamRequest], None],
    ) -> None:
        self.authority = f"127.0.0.1:{port}"
        self.connections: list[UpstreamConnection] = []
        self.reads_immediately = True  # If False, new connections wait for `resume_reading`.
        self._tls = tls
        self._recorder = recorder
        self._on_request = on_request

    def get_url(self, target: str = "", *, websocket: bool = False) -> str:
        scheme = ("ws" if websocket else "http") + ("s" if self._tls else "")
        return f"{scheme}://{self.authority}{target}"

    def resume_reading(self) -> None:
        self.reads_immediately = True
        for connection in self.connections:
            connection.resume_reading()

    async def serve(self, listener: trio.SocketListener, nursery: trio.Nursery) -> None:
        while True:
            connection = UpstreamConnection(await listener.accept(), self._tls, self._recorder)
            request = functools.partial(
                UpstreamRequest,
                origin=self.get_url(),
                connection=connection,
                recorder=self._recorder,
            )
            connection.reader = _RequestParser(
                connection, self._recorder, request, self._on_request
            ).feed
            if not self.reads_immediately:
                connection.stop_reading()
            self.connections.append(connection)
            self._recorder.notify_waiters()
            nursery.start_soon(connection.run)


class _RequestParser:
    """Parses a connection's bytes into UpstreamRequest objects."""

    def __init__(
        self,
        connection: UpstreamConnection,
        recorder: Recorder,
        make_request: Callable[[h11.Request], UpstreamRequest],
        on_request: Callable[[UpstreamRequest], None],
    ) -> None:
        self._connection = connection
        self._recorder = recorder
        self._make_request = make_request
        self._on_request = on_request
        self._http = self._make_parser()
        self._request: UpstreamRequest  # Set by the first request.

    @staticmethod
    def _make_parser() -> h11.Connection:
        return h11.Connection(h11.SERVER, max_incomplete_event_size=1 << 20)

    def feed(self, data: bytes) -> None:
        self._http.receive_data(data)
        try:
            while (event := self._http.next_event()) is not h11.NEED_DATA:
                self._handle_event(event)
        except h11.RemoteProtocolError as error:
            self._recorder.note(
                "provider", "upstream", f"not HTTP/1.1 ({error}): {format_value(data)}"
            )
            self._connection.ignore_input()
            self._connection.close()

    def _handle_event(self, event: object) -> None:
        if isinstance(event, h11.Request):
            self._request = self._make_request(event)
            self._on_request(self._request)
            if self._http.they_are_waiting_for_100_continue:
                self._request.send_head(100)
        elif isinstance(event, h11.Data):
            self._request.body += event.data
        else:
            self._request.complete = True
            body = (
                f"the body {format_value(self._request.body)}" if self._request.body else "no body"
            )
            self._request.end_index = self._recorder.note(
                "provider", "upstream", f"ends with {body}"
            )
            # Responses bypass h11, so each request needs a new parser.
            rest, self._http = self._http.trailing_data[0], self._make_parser()
            if rest:
                self._http.receive_data(rest)

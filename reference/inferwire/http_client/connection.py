"""One HTTP/1.1 connection to an upstream or a proxy, on h11."""

import re
from collections.abc import Iterable

import h11
import trio

from ..errors import UpstreamError, format_root_cause
from ..forwarding import Origin, Url
from ..limits import Limits
from ..streams.sockets import READ_BYTES, SocketStream
from .framing import (
    BodyFramingError,
    BodyParser,
    ChunkedParser,
    CloseDelimitedParser,
    ContentLengthParser,
)

ResponseHead = h11.Response | h11.InformationalResponse

_SLOW_READ_BYTES = 8192
_find_head_end = re.compile(rb"\n\r?\n").search
_find_transfer_codings = re.compile(rb"(?i)\ntransfer-encoding:(.*)").findall
_remove_framing_fields = re.compile(rb"(?i)\n(?:transfer-encoding|content-length):.*").sub


class HttpConnection:
    def __init__(self, origin: Origin, socket: SocketStream, limits: Limits) -> None:
        self.origin = origin
        self.peer_name = f"the upstream {origin.address}"  # For error messages.
        self.stream: trio.abc.Stream = socket  # The dialer wraps it in TLS.
        self.is_proxied = False  # True if a proxy parses the requests, so not for a tunnel.
        self.proxy_authorization: bytes | None = None
        self.unparsed = b""  # What has been received after the last head.
        self._socket = socket
        self._limits = limits
        self.reset_protocol()

    def reset_protocol(self) -> None:
        self.protocol = h11.Connection(h11.CLIENT, self._limits.head_bytes)
        self._body_parser: BodyParser = CloseDelimitedParser()
        self._body_error: UpstreamError | None = None

    def close(self) -> None:
        self._socket.close()

    def address_request(self, url: Url, fields: list[tuple[bytes, bytes]]) -> str:
        """Return the request target for `url`, and add the proxy's credentials to `fields`."""
        if self.proxy_authorization and b"proxy-authorization" not in dict(fields):
            fields.append((b"proxy-authorization", self.proxy_authorization))
        return url.http_url if self.is_proxied else url.target

    def prepare_for_reuse(self) -> bool:
        """Start the next cycle and return True, if both messages are complete with no surplus."""
        if self.is_proxied:
            return False  # Some, such as tinyproxy, close after each response without notice.
        # After `connection: close` from either side, h11's state is MUST_CLOSE.
        is_done = self.protocol.our_state is h11.DONE and self._body_parser.complete
        if not is_done or self._body_parser.has_surplus or self.unparsed:
            return False
        self.reset_protocol()
        return True

    async def is_stale(self) -> bool:
        """Return True if a non-blocking read on this idle connection yields data, EOF or an error.

        The read goes through TLS, so it also finds records that are already buffered.
        """
        self._socket.nonblocking_reads = True
        try:
            await self.stream.receive_some(1)
        except trio.WouldBlock:
            return False
        except trio.BrokenResourceError:
            return True
        finally:
            self._socket.nonblocking_reads = False
        return True

    async def send_events(self, events: Iterable[h11.Event]) -> bool:
        """Return False if the connection broke. The response may still be there to read."""
        encode = self.protocol.send_with_data_passthrough
        parts = [part for event in events for part in encode(event) or ()]
        if sum(map(len, parts)) <= READ_BYTES:
            parts = [b"".join(parts)]  # Above this size, the copy costs more than an extra write.
        try:
            for part in parts:
                sent = self._socket.send_nowait(part) if self.stream is self._socket else 0
                if sent < len(part):
                    await self.stream.send_all(memoryview(part)[sent:])
        except BaseException as error:
            self.protocol.send_failed()  # Otherwise a partial request would count as complete.
            if isinstance(error, trio.BrokenResourceError):
                return False
            raise
        return True

    async def receive_head(self, method: str = "GET") -> ResponseHead:
        """Return the head of the final response to a request of `method`, or of a 101."""
        while True:
            data = await self._receive_head_bytes()
            # h11 accepts only a single `chunked`. The runtime looks at the last coding alone.
            if codings := _find_transfer_codings(data):
                data = _remove_framing_fields(b"", data)
            try:
                self.protocol.receive_data(data)
                head = self.protocol.next_event()
            except h11.RemoteProtocolError as error:
                raise self.make_error(f"its response is not valid HTTP: {error!s:.200}") from None
            assert isinstance(head, ResponseHead)
            if head.status_code >= 200 or head.status_code == 101:
                break
        if method == "HEAD" or head.status_code in (204, 304):
            self._body_parser = ContentLengthParser(0)
        elif codings and head.http_version == b"1.0":
            raise self.make_error("its response is not valid HTTP: 1.0 has no transfer-encoding")
        elif codings and codings[-1].rpartition(b",")[2].strip().lower() == b"chunked":
            self._body_parser = ChunkedParser()
        elif length := dict(head.headers).get(b"content-length"):
            self._body_parser = ContentLengthParser(int(length))
        return head

    def read_buffered_body(self) -> bytes:
        """Return the content that arrived with the head."""
        data, self.unparsed = self.unparsed, b""
        return self._parse_body(data) if data else b""

    async def receive_body(self) -> bytes:
        """Wait for more of the body, and return its content, which may be empty.

        Raises:
            UpstreamError: The body failed after the content that has been returned.
        """
        if self._body_error:
            raise self._body_error
        max_bytes = _SLOW_READ_BYTES if self._body_parser.is_slow else READ_BYTES
        return self._parse_body(await self._receive_bytes(max_bytes))

    @property
    def body_complete(self) -> bool:
        return self._body_parser.complete

    def _parse_body(self, data: bytes) -> bytes:
        output: list[bytes] = []
        try:
            if data:
                self._body_parser.parse_data(data, output)
            else:
                self._body_parser.parse_eof()
        except BodyFramingError as error:
            self._body_error = self.make_error(f"its body is incomplete: {error}")
        return b"".join(output)

    async def _receive_head_bytes(self) -> bytes:
        buffer, searched_bytes, limit = bytearray(self.unparsed), 0, self._limits.head_bytes
        while True:
            if buffer[:1] in b"\r\n":
                buffer, searched_bytes = buffer.lstrip(b"\r\n"), 0  # RFC 9112, section 2.2.
            if not b"HTTP/".startswith(buffer[:5]):
                raise self.make_error("its response is not valid HTTP: it has no status line")
            if end := _find_head_end(buffer, max(0, searched_bytes - 2), limit):
                self.unparsed = bytes(memoryview(buffer)[end.end() :])
                return bytes(buffer[: end.end()])
            if (searched_bytes := len(buffer)) >= limit:
                message = self._limits.format_limit_message("head_bytes")
                raise self.make_error(f"its response head {message}")
            if not (data := await self._receive_bytes()):
                raise self.make_error("it closed the connection before it responded")
            buffer += data

    async def _receive_bytes(self, max_bytes: int = READ_BYTES) -> bytes:
        try:
            return bytes(await self.stream.receive_some(max_bytes))
        except trio.BrokenResourceError as error:
            raise self.make_error(format_root_cause(error)) from None

    def make_error(self, cause: str, code: str | None = None) -> UpstreamError:
        return UpstreamError(f"{self.peer_name} failed: {cause}", code)

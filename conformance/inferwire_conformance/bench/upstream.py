"""The benchmark's upstream: a minimal, fast HTTP/1.1 and WebSocket server."""

import base64
import hashlib
import re
from collections.abc import Callable, Generator
from typing import Protocol

from .payloads import encode_websocket_frame
from .peers import Peer
from .watchdog import ProviderFailure, Watchdog

_WEBSOCKET_GUID = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_TEXT, _CLOSE, _PING, _PONG = 1, 8, 9, 10

_HEADER_PATTERN = re.compile(
    rb"(?i)\r\n(content-length|transfer-encoding|sec-websocket-key): *([^\r]*)"
)

# A parser that yields whenever it needs more bytes.
_Parser = Generator[None, None, bytes]


class Route(Protocol):
    def handle_request(self, connection: "UpstreamConnection", body: bytes) -> None:
        """Respond to one HTTP request or one WebSocket message."""


class UpstreamConnection(Peer):
    def __init__(
        self, watchdog: Watchdog, route: Callable[[str], Route], *, quickack: bool
    ) -> None:
        super().__init__(watchdog, quickack=quickack)
        self.is_websocket = False
        self._find_route = route
        self._data = b""
        self._offset = 0
        self._parser = self._serve_requests()

    def handle_data(self, data: bytes) -> None:
        self._data, self._offset = self._data[self._offset :] + data, 0
        try:
            next(self._parser, None)
        except (ValueError, IndexError):
            raise ProviderFailure("sent the upstream a malformed request") from None

    def _serve_requests(self) -> Generator[None]:
        while True:
            head = yield from self._read_until(b"\r\n\r\n")
            route = self._find_route(head.split(b" ", 2)[1].decode())
            headers = {name.lower(): value for name, value in _HEADER_PATTERN.findall(head)}
            if key := headers.get(b"sec-websocket-key"):
                yield from self._serve_websocket(route, key)
                return
            if b"transfer-encoding" in headers:
                body = yield from self._read_chunks()
            else:
                body = yield from self._read_exactly(int(headers.get(b"content-length", 0)))
            route.handle_request(self, body)

    def _serve_websocket(self, route: Route, key: bytes) -> Generator[None]:
        accept = base64.b64encode(hashlib.sha1(key + _WEBSOCKET_GUID).digest())
        head = b"HTTP/1.1 101 Switching Protocols\r\nupgrade: websocket\r\nconnection: Upgrade\r\n"
        self.send([b"%bsec-websocket-accept: %b\r\n\r\n" % (head, accept)])
        self.is_websocket = True
        fragments = []
        while True:
            first, second = yield from self._read_exactly(2)
            opcode, size = first & 0x0F, second & 0x7F
            if size >= 126:
                size = int.from_bytes((yield from self._read_exactly(2 if size == 126 else 8)))
            mask = (yield from self._read_exactly(4)) * (size // 4 + 1)
            masked = yield from self._read_exactly(size)
            data = (int.from_bytes(masked) ^ int.from_bytes(mask[:size])).to_bytes(size)
            if opcode == _CLOSE:
                self.send([encode_websocket_frame(data, _CLOSE)])
                self.transport.close()
                return
            if opcode == _PING:
                self.send([encode_websocket_frame(data, _PONG)])
            elif opcode <= _TEXT:
                fragments.append(data)
                if first & 0x80:
                    route.handle_request(self, b"".join(fragments))
                    fragments.clear()
            elif opcode != _PONG:
                raise ProviderFailure("sent the upstream a text message as binary")

    def _read_chunks(self) -> _Parser:
        parts = []
        while size := int((yield from self._read_until(b"\r\n")), 16):
            parts.append((yield from self._read_exactly(size)))
            yield from self._read_exactly(2)
        yield from self._read_exactly(2)
        return b"".join(parts)

    def _read_until(self, delimiter: bytes) -> _Parser:
        while (end := self._data.find(delimiter, self._offset)) < 0:
            yield
        line, self._offset = self._data[self._offset : end], end + len(delimiter)
        return line

    def _read_exactly(self, size: int) -> _Parser:
        parts = []
        while True:
            part = self._data[self._offset : self._offset + size]
            parts.append(part)
            self._offset += len(part)
            size -= len(part)
            if not size:
                return b"".join(parts)
            yield

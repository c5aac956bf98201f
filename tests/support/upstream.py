"""The scripted upstream of the driver tests and the soak: a byte-level server on loopback."""

import base64
import contextlib
import hashlib
import socket
import ssl
import struct

import attrs
import trio

CHUNKED = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"
CONTINUATION, TEXT, BINARY, CLOSE, PING, PONG = 0, 1, 2, 8, 9, 10


def encode_response(body=b"", status=200, **headers):
    lines = [f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items()]
    head = f"HTTP/1.1 {status} X\r\ncontent-length: {len(body)}\r\n{''.join(lines)}\r\n"
    return head.encode() + body


def encode_chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def encode_frame(opcode, payload=b"", *, final=True):
    size = len(payload)
    if size < 126:
        length = bytes([size])
    else:
        length = struct.pack("!BH", 126, size) if size < 2**16 else struct.pack("!BQ", 127, size)
    return bytes([final << 7 | opcode]) + length + payload


def encode_upgrade(request, extra=b""):
    key = request.headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
    return (
        b"HTTP/1.1 101 X\r\nupgrade: websocket\r\nconnection: upgrade\r\n"
        b"sec-websocket-accept: %b\r\n%b\r\n"
        % (base64.b64encode(hashlib.sha1(key.encode()).digest()), extra)
    )


def make_tls_context(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate.configure_cert(context)
    return context


@attrs.define
class ReceivedRequest:
    line: str
    headers: dict
    body: bytes = b""


class ServerConnection:
    def __init__(self, sock):
        self.socket = sock
        self.stream = trio.SocketStream(trio.socket.from_stdlib_socket(sock))
        self._buffer = bytearray()

    async def start_tls(self, context):
        self.stream = trio.SSLStream(self.stream, context, server_side=True)
        with contextlib.suppress(trio.BrokenResourceError):  # The provider may reject it.
            await self.stream.do_handshake()

    async def send(self, data):
        await self.stream.send_all(data)

    async def read(self, size):
        while len(self._buffer) < size:
            await self._receive_more()
        data = bytes(self._buffer[:size])
        del self._buffer[:size]
        return data

    async def read_head(self):
        line, *fields = (await self._read_until(b"\r\n\r\n")).decode().split("\r\n")
        pairs = (field.split(":", 1) for field in fields)
        return ReceivedRequest(line, {name.lower(): value.strip() for name, value in pairs})

    async def read_chunk(self):
        size = int(await self._read_until(b"\r\n"), 16)
        return (await self.read(size + 2))[:-2]

    async def iterate_body(self, request):
        """Yield the body of `request` as it arrives."""
        chunked = "transfer-encoding" in request.headers
        size = int(request.headers.get("content-length", 0))
        while size := int(await self._read_until(b"\r\n"), 16) if chunked else size:
            while size:
                data = await self.read(min(size, len(self._buffer)) or 1)
                size -= len(data)
                yield data
            if chunked:
                await self.read(2)
        if chunked:
            await self.read(2)

    async def read_request(self):
        request = await self.read_head()
        request.body = b"".join([data async for data in self.iterate_body(request)])
        return request

    async def accept_websocket(self, extra=b""):
        request = await self.read_head()
        await self.send(encode_upgrade(request, extra))
        return request

    async def read_frame(self):
        """The opcode and payload of the next WebSocket frame."""
        first, second = await self.read(2)
        size = second & 127
        if size >= 126:
            size = int.from_bytes(await self.read(2 if size == 126 else 8))
        mask = (await self.read(4) * (size // 4 + 1))[:size]
        payload = int.from_bytes(await self.read(size)) ^ int.from_bytes(mask)
        return first & 15, payload.to_bytes(size)

    async def read_until_closed(self):
        """Waits for the provider to close, and returns what was not read."""
        with contextlib.suppress(EOFError, trio.BrokenResourceError):
            while True:
                await self._receive_more()
        return bytes(self._buffer)

    def close(self):
        """Close without a TLS close_notify."""
        self.socket.close()

    def reset(self):
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()

    async def _read_until(self, mark):
        while mark not in self._buffer:
            await self._receive_more()
        return (await self.read(self._buffer.index(mark) + len(mark)))[: -len(mark)]

    async def _receive_more(self):
        data = await self.stream.receive_some()
        if not data:
            raise EOFError
        self._buffer += data


class ScriptedServer:
    def __init__(self, certificate=None, host="127.0.0.1"):
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._listener = socket.create_server((host, 0), family=family, backlog=4096)
        self._listener.setblocking(False)
        self.connections = set()  # Closed with the server, unless the caller removes them.
        self.tls = certificate and make_tls_context(certificate)
        self.host, self.port = self._listener.getsockname()[:2]
        self.address = f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"
        self.url = f"{'https' if certificate else 'http'}://{self.address}/"
        self.websocket_url = self.url.replace("http", "ws")

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for each in (self._listener, *self.connections):
            each.close()

    async def accept_tcp(self):
        await trio.lowlevel.wait_readable(self._listener)
        connection = ServerConnection(self._listener.accept()[0])
        self.connections.add(connection)
        return connection

    async def accept(self):
        connection = await self.accept_tcp()
        if self.tls:
            await connection.start_tls(self.tls)
        return connection

    @property
    def has_pending_connection(self):
        """True if a connection was waiting to be accepted. This closes it."""
        try:
            self._listener.accept()[0].close()
        except BlockingIOError:
            return False
        return True

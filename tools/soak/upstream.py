"""The upstream's side of every exchange."""

import contextlib
import gzip
import itertools
import socket
from collections.abc import Mapping

import trio
import trustme

from tests.support.upstream import (
    BINARY,
    CLOSE,
    CONTINUATION,
    PING,
    TEXT,
    ReceivedRequest,
    ScriptedServer,
    ServerConnection,
    encode_chunk,
    encode_frame,
    encode_upgrade,
)

from .exchange import SoakExchange
from .link import SoakFailure, require
from .plan import Chunk, Fault, Plan, encode_text, join_chunks

_INTERRUPTIONS = (Fault.PAUSE, Fault.STALL, Fault.RESET, Fault.EARLY_CLOSE)


class SoakUpstream:
    def __init__(self, exchanges: Mapping[str, SoakExchange], authority: trustme.CA) -> None:
        self.connection_count = 0
        self.open_connection_count = 0
        self._exchanges = exchanges
        self._authority = authority
        self._ports: dict[object, int] = {}

    async def serve_forever(self, task_status: trio.TaskStatus[None]) -> None:
        certificates = {
            "plain": None,
            "tls": self._authority.issue_cert("127.0.0.1"),
            Fault.UNTRUSTED: trustme.CA().issue_cert("127.0.0.1"),
            Fault.NOT_TLS: None,
        }
        with socket.socket() as refusing_socket:
            refusing_socket.bind(("127.0.0.1", 0))  # Bound, and never listening.
            self._ports[Fault.UNREACHABLE] = refusing_socket.getsockname()[1]
            async with trio.open_nursery() as nursery:
                for kind, certificate in certificates.items():
                    server = ScriptedServer(certificate)
                    self._ports[kind] = server.port
                    nursery.start_soon(self._accept_forever, kind, server, nursery)
                task_status.started()

    def get_address(self, plan: Plan) -> str:
        port = self._ports.get(plan.fault) or self._ports["tls" if plan.tls else "plain"]
        return f"127.0.0.1:{port}"

    async def _accept_forever(
        self, kind: str, server: ScriptedServer, nursery: trio.Nursery
    ) -> None:
        with server:
            while True:
                nursery.start_soon(self._serve_connection, kind, server, await server.accept_tcp())

    async def _serve_connection(
        self, kind: str, server: ScriptedServer, connection: ServerConnection
    ) -> None:
        self.connection_count += 1
        self.open_connection_count += 1
        try:
            with contextlib.suppress(EOFError, trio.BrokenResourceError):
                if server.tls:
                    await connection.start_tls(server.tls)
                if kind == Fault.NOT_TLS:
                    await connection.send(b"This is not TLS.\r\n")
                    await _wait_closed(connection)
                while True:
                    await self._serve_request(connection, await connection.read_head())
        finally:
            server.connections.remove(connection)
            with contextlib.suppress(OSError):  # trio's TLS closes the socket after some errors.
                connection.reset()  # A close would leave it in TIME_WAIT, and exhaust the ports.
            self.open_connection_count -= 1

    async def _serve_request(self, connection: ServerConnection, request: ReceivedRequest) -> None:
        name = request.line.split()[1].removeprefix("/")
        exchange = self._exchanges.get(name)
        if exchange is None:
            raise SoakFailure(f"{name}: a request came long after its exchange had ended")
        try:
            require(not exchange.served, "the request came twice")
            require(exchange.plan.fault is not Fault.BAD_START, "a bad start was served")
            exchange.served = True
            key = request.headers.get("authorization")
            require(key == f"Bearer key-of-{name}", "the request lost its credential")
            if exchange.plan.websocket and exchange.plan.fault is not Fault.REFUSAL:
                await _serve_websocket(connection, request, exchange)
            else:
                await _serve_http(connection, request, exchange)
        except SoakFailure as error:
            raise SoakFailure(f"{name} ({exchange.plan.fault}): {error}") from None


async def _serve_http(
    connection: ServerConnection, request: ReceivedRequest, exchange: SoakExchange
) -> None:
    plan = exchange.plan
    body: list[Chunk] = []
    try:
        async for data in connection.iterate_body(request):
            body.append(data)
    finally:
        exchange.check_data(body, exchange.sent, "part of the request", whole=False)
    if not plan.websocket:
        require(exchange.ended, "the request was complete without its end")
        exchange.check_data(body, plan.request, "the request", whole=True)

    status = 429 if plan.fault is Fault.REFUSAL else 200
    head = f"HTTP/1.1 {status} X\r\nx-name: {plan.name}\r\n"
    parts = [data for part in plan.response if (data := encode_text(part))]
    if plan.random.random() < 0.1:
        head += "content-encoding: gzip\r\n"
        parts = [gzip.compress(data, 1) for data in parts]
    [framing] = plan.random.choices(("chunked", "length", "close"), (7, 2, 1))
    if framing == "length" and plan.fault is not Fault.GARBAGE:
        head += f"content-length: {len(join_chunks([*parts]))}\r\n"
    elif framing == "close" and plan.fault is Fault.NONE:
        await _send_response(connection, exchange, [f"{head}\r\n".encode(), *parts], b"")
        await _half_close(connection)
    else:
        head += "transfer-encoding: chunked\r\n"
        parts = [encode_chunk(data) for data in (*parts, b"")]
    await _send_response(connection, exchange, [f"{head}\r\n".encode(), *parts], b"zz\r\n")


async def _serve_websocket(
    connection: ServerConnection, request: ReceivedRequest, exchange: SoakExchange
) -> None:
    plan = exchange.plan
    parts = [encode_upgrade(request, f"x-name: {plan.name}\r\n".encode())]
    for message in plan.response:
        data = encode_text(message)
        middle = plan.random.randint(0, len(data))
        parts.append(
            encode_frame(TEXT if isinstance(message, str) else BINARY, data[:middle], final=False)
        )
        if plan.random.random() < 0.1:
            parts.append(encode_frame(PING, b"?"))
        parts.append(encode_frame(CONTINUATION, data[middle:]))
    await _send_response(connection, exchange, parts, b"\x83\x00")

    messages: list[Chunk] = []
    while exchange.runtime_closes or len(messages) < len(plan.request):
        opcode, payload = await connection.read_frame()
        if opcode in (TEXT, BINARY):
            messages.append(payload.decode() if opcode == TEXT else payload)
            require(messages == exchange.sent[: len(messages)], "a message is not what was sent")
        elif opcode == CLOSE:
            code = int.from_bytes(payload[:2])
            require(code in (1000, 1001), f"the WebSocket closed with code {code}")
            exchange.lost_message_count = len(plan.request) - len(messages)
            break
    await connection.send(encode_frame(CLOSE, (1000).to_bytes(2)))
    await _wait_closed(connection)


async def _send_response(
    connection: ServerConnection, exchange: SoakExchange, parts: list[bytes], garbage: bytes
) -> None:
    """Send `parts` in a few writes, split at random offsets, with the fault at a random byte."""
    source, fault = exchange.plan.random, exchange.plan.fault
    if fault is Fault.GARBAGE:
        parts.insert(source.randrange(1, len(parts)), garbage)
    data = b"".join(parts)
    offset = source.randrange(len(data)) if fault in _INTERRUPTIONS else len(data)
    splits = sorted({0, offset, *(source.randint(0, offset) for _ in range(source.randrange(4)))})
    for start, end in itertools.pairwise(splits):
        await connection.send(data[start:end])
    if fault in (Fault.PAUSE, Fault.STALL):
        await trio.sleep(exchange.delay)
    if fault is Fault.PAUSE:
        await connection.send(data[offset:])
    elif fault is Fault.RESET:
        raise EOFError
    elif fault is Fault.EARLY_CLOSE:
        await _half_close(connection)
    elif fault in (Fault.STALL, Fault.GARBAGE):
        if fault is Fault.STALL:
            exchange.send_cancel()
        await _wait_closed(connection)


async def _half_close(connection: ServerConnection) -> None:
    with contextlib.suppress(OSError):
        connection.socket.shutdown(socket.SHUT_WR)
    await _wait_closed(connection)


async def _wait_closed(connection: ServerConnection) -> None:
    """Raise EOFError once the provider has closed the connection."""
    await connection.read_until_closed()
    raise EOFError

"""Executes the runtime's and the upstream's steps of one exchange."""

import itertools
import random
from collections.abc import Iterable

import trio

from ..harness import ABSENT, CaseContext, UpstreamRequest, UpstreamWebSocket
from ..harness.formatting import format_value
from ..harness.websocket import encode_websocket_frame, encode_websocket_message
from .oracle import LABEL_HEADER, ExchangeOracle
from .payloads import PayloadGenerator, to_bytes
from .steps import HTTP_HEADS, Step

_EARLY_ARRIVAL_SECONDS = 0.02
_LAST_BYTES = b"\n\n"  # A sized body is short of these until `finish`.
_CONTINUATION, _TEXT, _BINARY, _RESERVED = 0, 1, 2, 3


class WriteOptions:
    """How bytes are written, on the link and on every upstream connection."""

    def __init__(self) -> None:
        self.cut_count = 0
        self.omits_false_flags = False  # Leave out flags that are false.

    def split(self, data: bytes) -> list[bytes]:
        """Half of the cuts fall near the start, where the framing is."""
        rng = random.Random(len(data))
        reaches = itertools.islice(itertools.cycle((len(data), min(len(data), 24))), self.cut_count)
        bounds = sorted({0, len(data), *(rng.randint(0, reach) for reach in reaches)})
        return [data[start:end] for start, end in itertools.pairwise(bounds)]


class StepExecutor:
    def __init__(
        self,
        context: CaseContext,
        write_options: WriteOptions,
        oracle: ExchangeOracle,
        steps: Iterable[Step],
    ) -> None:
        self._context = context
        self._write_options = write_options
        self._oracle = oracle
        self._exchange = oracle.exchange
        self._state = oracle.state
        self._request = PayloadGenerator(oracle.name)
        self._response = PayloadGenerator(oracle.name)
        self._body_bytes = sum(int(step.arguments[1]) for step in steps if step.verb == "data")

    async def execute_step(self, step: Step) -> None:
        exchange, oracle = self._exchange, self._oracle
        oracle.check_invariants()
        match step.verb, *step.arguments:
            case ["http" | "websocket" | "unreachable"]:
                exchange.start()
            case ["send" | "end", str(kind), int(size)]:
                await self._send_chunk(
                    self._request.generate_message(kind, size), end=step.verb == "end"
                )
            case ["cancel"]:
                exchange.cancel()
            case ["hold"]:
                exchange.hold_acknowledgements()
            case ["ack"]:
                exchange.acknowledge_held_frames()
            case ["release"]:
                exchange.release_acknowledgements()
            case ["refuse"]:
                oracle.note_refusal()
                exchange.refuse_frames()
            case ["reject"]:
                oracle.note_refusal()
                exchange.reply_with({"error": {"code": -32603, "message": "Internal error"}})
            case ["wait"]:
                await oracle.wait_for_effects()
            case ["drop" | "reset"] if not (self._state.head or self._state.head_due):
                await self._disconnect_early(step.verb)
            case _:
                self._execute_upstream_step(await oracle.wait_for_request(), step)
        self._state.apply_verb(step.verb)

    async def _send_chunk(self, data: bytes | str, *, end: bool) -> None:
        if self._state.websocket and not await self._oracle.wait_for_open_socket():
            return
        flags = {"binary": isinstance(data, bytes), "end": end, "cancel": False}
        absent = {
            name: ABSENT
            for name, value in flags.items()
            if self._write_options.omits_false_flags and not value
        }
        self._exchange.send(data, **{"end": end} | absent)
        if data or not end:
            self._oracle.sent_to_upstream.append(data)

    async def _disconnect_early(self, verb: str) -> None:
        """Disconnect now or on arrival: the provider may not connect until the body ends."""
        self._oracle.disconnect_verb = verb
        with trio.move_on_after(_EARLY_ARRIVAL_SECONDS):
            await self._context.try_wait_until(self._oracle.poll_requests)

    def _execute_upstream_step(self, request: UpstreamRequest, step: Step) -> None:
        oracle, socket = self._oracle, self._oracle.socket
        match step.verb, *step.arguments:
            case [verb, int(status)] if verb in HTTP_HEADS:
                self._send_head(request, verb, status)
            case ["accept"]:
                oracle.socket = request.accept_websocket()
            case ["deny"]:
                request.respond(b'{"error":"no"}', status=401)
            case ["data" | "fragments", str(kind), int(size)] if socket:
                message = self._response.generate_message(kind, size)
                oracle.sent_to_runtime.append(message)
                framed = (
                    encode_websocket_message(message)
                    if step.verb == "data"
                    else _encode_fragments(message)
                )
                self._write_bytes(request, framed, f"message {format_value(message)}")
            case ["data", str(kind), int(size)]:
                # HTTP-6 lets a provider replace invalid UTF-8 in an error page.
                kind = "ascii" if (oracle.status or 0) >= 400 else kind
                self._send_body(request, self._response.generate_bytes(kind, size))
            case ["ping"] if socket:
                oracle.last_ping = b"%d" % len(oracle.sent_to_runtime)
                socket.ping(oracle.last_ping)
            case ["finish" | "crash"]:
                self._finish_response(request, socket, step.verb)
            case ["babble"]:
                invalid = (
                    encode_websocket_frame(_RESERVED, b"?")
                    if socket
                    else b"this is not HTTP\r\n\r\n"
                )
                self._write_bytes(request, invalid, f"invalid data: {format_value(invalid)}")
                request.connection.close()
            case _:
                oracle.disconnect_verb = step.verb
                oracle.poll_requests()

    def _send_head(self, request: UpstreamRequest, framing: str, status: int) -> None:
        self._oracle.status = status
        header = {
            "chunked": "Transfer-Encoding: chunked",
            "sized": f"Content-Length: {self._body_bytes + len(_LAST_BYTES)}",
            "unsized": "Connection: close",
        }[framing]
        head = (
            f"HTTP/1.1 {status} Status\r\nContent-Type: text/event-stream\r\n"
            f"{LABEL_HEADER}: {self._oracle.name}\r\n{header}\r\n\r\n"
        ).encode()
        self._write_bytes(request, head, format_value(head))

    def _send_body(self, request: UpstreamRequest, data: bytes) -> None:
        if data:
            self._oracle.sent_to_runtime.append(data)
            framed = b"%x\r\n%b\r\n" % (len(data), data) if self._state.head == "chunked" else data
            self._write_bytes(request, framed, f"body {format_value(data)}")

    def _finish_response(
        self, request: UpstreamRequest, socket: UpstreamWebSocket | None, verb: str
    ) -> None:
        if socket:
            socket.close(1000 if verb == "finish" else 1011)
        elif self._state.head == "chunked":
            self._write_bytes(request, b"0\r\n\r\n", "end of the body")
        elif self._state.head == "sized":
            self._send_body(request, _LAST_BYTES)
        else:
            request.connection.close()

    def _write_bytes(self, request: UpstreamRequest, data: bytes, note: str) -> None:
        self._context.note("upstream", "provider", note)
        if self._write_options.cut_count:
            request.connection.write_queue.write_packets(self._write_options.split(data))
        else:
            request.connection.write_queue.write(data)


def _encode_fragments(message: bytes | str) -> bytes:
    data = to_bytes(message)
    third = len(data) // 3
    return (
        encode_websocket_frame(
            _TEXT if isinstance(message, str) else _BINARY, data[:third], final=False
        )
        + encode_websocket_frame(_CONTINUATION, data[third : 2 * third], final=False)
        + encode_websocket_frame(_CONTINUATION, data[2 * third :])
    )

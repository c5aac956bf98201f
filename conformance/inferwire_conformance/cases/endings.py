"""Each way in which an exchange can end, as a function that runs one such exchange.

They check only that the provider serves the exchange, and ends it where RESP-4 requires that.
Other cases check the details of each ending.
"""

from collections.abc import Awaitable, Callable

import trio

from ..harness import ANSWER, EVENT, CaseContext, ScriptedExchange, UpstreamRequest

Ending = Callable[[CaseContext], Awaitable[object]]

_NO_REUSE = [("Connection", "close")]
_MAX_HANDSHAKE_ATTEMPTS = 5  # Some clients repeat a handshake, which RFC 9110 allows for a GET.


async def _start_stream(context: CaseContext) -> tuple[ScriptedExchange, UpstreamRequest]:
    exchange, request = await context.start_forwarded_exchange()
    request.start_chunked_response(headers=_NO_REUSE)
    request.send(EVENT)
    await context.wait_until(lambda: exchange.body or exchange.ended, "the first event")
    return exchange, request


def _respond_with(response: bytes) -> Ending:
    async def run_exchange(context: CaseContext) -> None:
        exchange, request = await context.start_forwarded_exchange()
        request.write_and_close(response)
        await exchange.wait_for_end()

    return run_exchange


def _fail_request(url: str | None = None, **start: object) -> Ending:
    """`url` may have `{}` for an address that refuses connections."""

    async def run_exchange(context: CaseContext) -> None:
        fields = {"url": url.format(context.refusing_address)} if url else {}
        exchange = context.start_exchange(**start | fields)
        if "transport" not in start:
            exchange.end()
        if request := await context.wait_for_upstream_request_or_end(exchange):
            request.connection.close()
        await exchange.wait_for_end()

    return run_exchange


async def _complete(context: CaseContext) -> None:
    await context.assert_round_trip(context.send_request())


async def _cancel_late(context: CaseContext) -> None:
    exchange = context.send_request()
    await context.assert_round_trip(exchange)
    exchange.cancel()


async def _redirect(context: CaseContext) -> None:
    exchange, request = await context.start_forwarded_exchange()
    request.respond(ANSWER, status=307, headers=[("Location", exchange.target)])
    if moved := await context.wait_for_upstream_request_or_end(exchange):
        await moved.expect_complete()
        moved.respond(ANSWER)
    await exchange.wait_for_end()


async def _cancel_in_body(context: CaseContext) -> None:
    exchange = context.send_request("half", end=False)
    await context.pause(0.002)
    exchange.cancel()


async def _cancel_before_head(context: CaseContext) -> None:
    (await context.start_forwarded_exchange())[0].cancel()


async def _cancel_in_stream(context: CaseContext) -> None:
    (await _start_stream(context))[0].cancel()


def _refuse(frame: str, reply: dict[str, object]) -> Ending:
    """The upstream then finishes, so a provider that ignores refusals (FLOW-3) holds nothing."""

    async def run_exchange(context: CaseContext) -> None:
        start = context.start_forwarded_exchange() if frame == "head" else _start_stream(context)
        exchange, request = await start
        frame_count = exchange.frame_count
        exchange.reply_with(reply)
        if frame == "head":
            request.start_chunked_response(headers=_NO_REUSE)
        request.finish() if frame == "end" else request.send(EVENT)
        await context.wait_until(lambda: exchange.frame_count > frame_count, "a response frame")
        if frame != "end":
            # Let the provider see the refusal before the end of the response.
            with trio.move_on_after(0.1):
                await request.connection.wait_closed()
            request.finish()

    return run_exchange


async def _reset_stream(context: CaseContext) -> None:
    exchange, request = await _start_stream(context)
    request.connection.reset()
    await exchange.wait_for_end()


def _answer_handshake(response: bytes) -> Ending:
    async def run_exchange(context: CaseContext) -> None:
        exchange = context.start_exchange(transport="websocket")
        request: UpstreamRequest | None = await context.wait_for_upstream_request(exchange)
        for _ in range(_MAX_HANDSHAKE_ATTEMPTS):
            if request:
                request.write_and_close(response)
                request = await context.wait_for_upstream_request_or_end(exchange)
        await exchange.wait_for_end()

    return run_exchange


async def _cancel_handshake(context: CaseContext) -> None:
    exchange = context.start_exchange(transport="websocket")
    await context.wait_for_upstream_request(exchange)
    exchange.cancel()


def _end_websocket(how: str) -> Ending:
    async def run_exchange(context: CaseContext) -> None:
        exchange = context.start_exchange(transport="websocket")
        socket = (await context.wait_for_upstream_request(exchange)).accept_websocket()
        await exchange.wait_for_head(101)
        match how:
            case "cancel":
                exchange.cancel()
                return
            case "refuse":
                exchange.refuse_frames()
                socket.send("refused")
                await context.wait_until(lambda: exchange.frame_count > 1, "a response frame")
                socket.close()
                return
            case "end":
                exchange.end()
            case "reset":
                socket.connection.reset()
            case _:
                socket.close(int(how))
        await exchange.wait_for_end()

    return run_exchange


_OK = b"HTTP/1.1 200 OK\r\nConnection: close\r\n"
_REFUSAL: dict[str, object] = {"result": {"accepted": False}}
_RPC_ERROR: dict[str, object] = {"error": {"code": -32603, "message": "Internal error"}}

HTTP_ENDINGS: dict[str, tuple[str, Ending]] = {
    "complete": ("completed", _complete),
    "late-cancel": ("were cancelled after their end", _cancel_late),
    "error-status": (
        "got a 500",
        _respond_with(b"HTTP/1.1 500 No\r\nConnection: close\r\nContent-Length: 2\r\n\r\nno"),
    ),
    "no-content": ("got a 204", _respond_with(b"HTTP/1.1 204 OK\r\nConnection: close\r\n\r\n")),
    "until-close": ("ended with their connection", _respond_with(_OK + b"\r\nhello")),
    "redirected": ("were redirected", _redirect),
    "cancelled-in-body": ("were cancelled within the request body", _cancel_in_body),
    "cancelled-before-head": ("were cancelled before their head", _cancel_before_head),
    "cancelled-in-stream": ("were cancelled within their stream", _cancel_in_stream),
    "refused-head": ("had their head refused", _refuse("head", _REFUSAL)),
    "refused-chunk": ("had a chunk refused", _refuse("chunk", _REFUSAL)),
    "refused-end": ("had their terminal frame refused", _refuse("end", _REFUSAL)),
    "failed-call": ("got a JSON-RPC error for a chunk", _refuse("chunk", _RPC_ERROR)),
    "no-response": ("got no response", _respond_with(b"")),
    "truncated": ("got a truncated body", _respond_with(_OK + b"Content-Length: 9\r\n\r\nhalf")),
    "reset": ("were reset within their stream", _reset_stream),
    "bad-coding": ("got invalid gzip", _respond_with(_OK + b"Content-Encoding: gzip\r\n\r\nplain")),
    "bad-location": (
        "were redirected to an invalid URL",
        _respond_with(
            b"HTTP/1.1 307 Moved\r\nConnection: close\r\nContent-Length: 0\r\n"
            b"Location: http://[\r\n\r\n"
        ),
    ),
    "unreachable": ("found their port closed", _fail_request("http://{}/")),
    "bad-url": ("had an invalid URL", _fail_request("http://[::1/")),
    "bad-header": ("had an invalid header", _fail_request(headers={"x-note": ["a\nb"]})),
}
WEBSOCKET_ENDINGS: dict[str, tuple[str, Ending]] = {
    "ws-closed": ("were closed by the upstream", _end_websocket("1000")),
    "ws-failed": ("were closed with 1011", _end_websocket("1011")),
    "ws-reset": ("were reset", _end_websocket("reset")),
    "ws-ended": ("were closed by the runtime", _end_websocket("end")),
    "ws-cancelled": ("were cancelled", _end_websocket("cancel")),
    "ws-refused": ("had a message refused", _end_websocket("refuse")),
    "ws-cancelled-in-handshake": ("were cancelled in their handshake", _cancel_handshake),
    "ws-rejected": (
        "got a 401",
        _answer_handshake(b"HTTP/1.1 401 No\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"),
    ),
    "ws-no-response": ("got no handshake response", _answer_handshake(b"")),
    "ws-unreachable": ("could not connect", _fail_request("ws://{}/", transport="websocket")),
}
raise_in_handler = _fail_request(headers={"x-inferwire-raise": ["1"]})

"""Upstreams that fail, and requests that cannot be sent."""

import gzip
from collections.abc import Callable
from typing import Any

from ..harness import EVENT, CaseContext, ScriptedExchange
from .common import MIB, SECRET
from .group import CaseGroup
from .transports import send_on_transport

group = CaseGroup()

_OK = b"HTTP/1.1 200 OK\r\n"
_CHUNKED = _OK + b"Transfer-Encoding: chunked\r\n\r\n"
_BAD_KEY = {"authorization": [f"Bearer {SECRET}\nx"]}
_INJECTED_HEADER = {"x-note": ["a\r\nx-admin: yes"]}


@group.case("fail.refused", "FAIL-1", "A refused connection ends in failure")
async def check_refused(context: CaseContext) -> None:
    await context.send_request(
        url=f"http://{context.reserve_refusing_address()}/v1"
    ).expect_failure()


@group.case("fail.refused-websocket", "FAIL-1", "A WebSocket that cannot connect ends in failure")
async def check_refused_websocket(context: CaseContext) -> None:
    await context.start_exchange(
        transport="websocket", url=f"ws://{context.reserve_refusing_address()}/v1"
    ).expect_failure()


@group.case("fail.not-tls", "FAIL-1", "An https upstream that does not speak TLS ends in failure")
async def check_not_tls(context: CaseContext) -> None:
    await context.expect_rejection(
        context.send_request(url=f"https://{context.upstream.authority}/v1")
    )


@group.parametrize(
    "fail.no-head",
    "FAIL-1",
    "An upstream that {} ends in failure",
    {
        "hangs-up": ("hangs up without a word", b""),
        "half-status": ("hangs up within its status line", b"HTTP/1.1 20"),
        "half-head": ("hangs up within its headers", _OK + b"Content-Type: text/pl"),
        "only-interim": ("hangs up after an interim response", b"HTTP/1.1 103 Early Hints\r\n\r\n"),
        "not-http": ("does not speak HTTP", b"SSH-2.0-OpenSSH_9.6\r\n\r\n"),
    },
)
async def check_no_head(context: CaseContext, sent: bytes) -> None:
    exchange, request = await context.start_forwarded_exchange()
    request.write_and_close(sent)
    await exchange.expect_failure()


@group.case("fail.reset-before-head", "FAIL-1", "A reset before the head ends in failure")
async def check_reset_before_head(context: CaseContext) -> None:
    exchange, request = await context.start_forwarded_exchange()
    request.connection.reset()
    await exchange.expect_failure()


@group.case("fail.reset-in-upload", "FAIL-1", "A reset during a large upload ends in failure")
async def check_reset_in_upload(context: CaseContext) -> None:
    context.upstream.reads_immediately = False
    exchange = context.send_request("x" * 8 * MIB)
    await context.wait_until(lambda: context.upstream.connections, "a connection", rule="BODY-1")
    await context.wait_for_quiescence()
    context.upstream.connections[0].reset()
    await exchange.expect_failure()


@group.parametrize(
    "fail.handshake",
    "FAIL-1 WS-2",
    "A WebSocket handshake {} ends in failure",
    {
        "hangs-up": ("on which the upstream hangs up", b""),
        "not-http": ("that is not answered in HTTP", b"SSH-2.0-OpenSSH_9.6\r\n\r\n"),
        "wrong-proof": (
            "whose answer has the wrong accept key",
            b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            b"Sec-WebSocket-Accept: AAAAAAAAAAAAAAAAAAAAAAAAAAA=\r\n\r\n",
        ),
    },
    needs="websocket",
)
async def check_handshake(context: CaseContext, sent: bytes) -> None:
    exchange = context.start_exchange(transport="websocket")
    # Some clients try a handshake twice, which RFC 9110 allows for a GET.
    for _ in range(5):
        if request := await context.wait_for_upstream_request_or_end(exchange):
            request.write_and_close(sent)
    await exchange.expect_failure()
    exchange.require(not exchange.head or exchange.head.status != 101, "no 101 head", rule="WS-2")


@group.parametrize(
    "fail.stream",
    "FAIL-2",
    "A stream that is {} ends in an error",
    {
        "closed": ("closed between events", lambda connection: connection.close()),
        "reset": ("reset between events", lambda connection: connection.reset()),
    },
)
async def check_stream(context: CaseContext, end: Callable[..., None]) -> None:
    exchange, request = await context.start_streaming_exchange()
    end(request.connection)
    await exchange.expect_failure()


@group.parametrize(
    "fail.broken-body",
    "FAIL-2",
    "A body that {} ends in failure",
    {
        "short": ("is shorter than its length", _OK + b"Content-Length: 10\r\n\r\nhalf"),
        "missing": ("never begins", _OK + b"Content-Length: 10\r\n\r\n"),
        "half-chunk": ("stops within a chunk", _CHUNKED + b"a\r\nhalf"),
        "bad-chunk-size": ("has a bad chunk size", _CHUNKED + b"2\r\nok\r\nzz\r\nno\r\n0\r\n\r\n"),
        "two-lengths": (
            "has two different lengths",
            _OK + b"Content-Length: 2\r\nContent-Length: 4\r\n\r\nhalf",
        ),
    },
)
async def check_broken_body(context: CaseContext, sent: bytes) -> None:
    exchange, request = await context.start_forwarded_exchange()
    request.write_and_close(sent)
    await exchange.expect_failure()


@group.case(
    "fail.reset-until-close",
    "FAIL-7",
    "A reset is not the end of a body that runs until the connection closes",
)
async def check_reset_until_close(context: CaseContext) -> None:
    exchange, request = await context.start_forwarded_exchange()
    request.send_head(200)
    request.send(EVENT)
    await exchange.expect_body(EVENT, rule="FLOW-2")
    request.connection.reset()
    await exchange.expect_failure()


@group.case(
    "fail.broken-error-response",
    "FAIL-2",
    "An error response that is cut short ends in an error too",
)
async def check_broken_error_response(context: CaseContext) -> None:
    exchange, request = await context.start_forwarded_exchange()
    request.start_chunked_response(status=400)
    request.send(b'{"error":')
    await exchange.expect_body(b'{"error":', rule="FLOW-2")
    request.connection.close()
    await exchange.wait_for_end()
    exchange.require(exchange.error is not None, "an error")


@group.case(
    "fail.data-before-error",
    "FAIL-3",
    "Data that is queued when the stream breaks is delivered first",
)
async def check_data_before_error(context: CaseContext) -> None:
    exchange, request = await context.start_unacknowledged_exchange()
    request.send(b"data: last words\n\n")
    await context.wait_for_quiescence()
    request.connection.close()
    await context.release_when_quiescent(exchange)
    await exchange.expect_failure(rule="FAIL-2")
    await exchange.expect_body(EVENT * 2 + b"data: last words\n\n")


@group.case(
    "fail.messages-before-error",
    "FAIL-3",
    "Messages that are queued when a socket fails come first",
    needs="websocket",
)
async def check_messages_before_error(context: CaseContext) -> None:
    exchange, socket = await context.start_websocket_exchange(hold=True)
    socket.send("one", "two", "last words")
    await context.wait_for_quiescence()
    socket.close(1011)
    await context.release_when_quiescent(exchange)
    await exchange.expect_messages(["one", "two", "last words"])


async def _expect_no_secret(context: CaseContext, exchange: ScriptedExchange) -> None:
    await context.wait_until(
        lambda: exchange.ended or context.upstream_requests, "a failure", rule="FAIL-1"
    )
    response_text = f"{exchange.head} {exchange.error} {bytes(exchange.body)!r}"
    exchange.require(SECRET not in response_text, f"no {SECRET} in the response")


@group.case(
    "fail.secret-in-bad-header", "FAIL-4", "The error about a malformed key does not quote it"
)
async def check_secret_in_bad_header(context: CaseContext) -> None:
    await _expect_no_secret(context, context.send_request(headers=_BAD_KEY))


@group.case(
    "fail.secret-in-bad-handshake",
    "FAIL-4",
    "The error about a WebSocket's malformed key does not quote it",
    needs="websocket",
)
async def check_secret_in_bad_handshake(context: CaseContext) -> None:
    await _expect_no_secret(
        context, context.start_exchange(transport="websocket", headers=_BAD_KEY)
    )


@group.parametrize(
    "fail.secret-in",
    "FAIL-4",
    "The error about an unreachable upstream does not quote a key in {}",
    {
        "header": ("a header", "http://{}/v1", {"authorization": [f"Bearer {SECRET}"]}),
        "query": ("the query", f"http://{{}}/v1?key={SECRET}", {}),
        "password": ("the URL's password", f"http://user:{SECRET}@{{}}/v1", {}),
    },
)
async def check_secret_in(context: CaseContext, url: str, headers: dict[str, list[str]]) -> None:
    await _expect_no_secret(
        context,
        context.send_request(url=url.format(context.reserve_refusing_address()), headers=headers),
    )


async def _assert_error_has_no_secret(
    context: CaseContext, raw_response: bytes, transport: str
) -> None:
    """Send `raw_response` to every request, and check that the final error has no secret."""
    headers = {"authorization": [f"Bearer {SECRET}"]}
    exchange = context.start_exchange(
        target=f"/v1?key={SECRET}", headers=headers, transport=transport
    )
    if transport == "http":
        exchange.end()
    for _ in range(101):
        if request := await context.wait_for_upstream_request_or_end(exchange, rule="RESP-4"):
            await request.expect_complete(rule="BODY-1")
            request.write_and_close(raw_response)
    # The head is left out: it may be the upstream's own, with the key in its location.
    response_text = f"{exchange.error} {bytes(exchange.body)!r}"
    exchange.require(SECRET not in response_text, f"no {SECRET} in the response")


_MOVED = b"HTTP/1.1 307 Moved\r\nConnection: close\r\nContent-Length: 0\r\nLocation: %b\r\n\r\n"


@group.parametrize(
    "fail.secret-after",
    "FAIL-4",
    "The error about {} quotes no key of the request",
    {
        "hang-up": ("an upstream that hangs up", b""),
        "broken-body": ("a body that is cut short", _CHUNKED + b"a\r\nhalf"),
        "bad-coding": (
            "a body that cannot be decoded",
            _OK + b"Content-Encoding: gzip\r\n\r\nplain",
        ),
        "redirect-loop": ("endless redirects", _MOVED % f"/v1?key={SECRET}".encode()),
        "bad-location": ("a location that is no URL", _MOVED % b"http://[::1/"),
    },
)
async def check_secret_after(context: CaseContext, raw_response: bytes) -> None:
    await _assert_error_has_no_secret(context, raw_response, "http")


@group.case(
    "fail.secret-after-handshake",
    "FAIL-4",
    "The error about a failed handshake quotes no key of the request",
    needs="websocket",
)
async def check_secret_after_handshake(context: CaseContext) -> None:
    await _assert_error_has_no_secret(context, b"", "websocket")


async def _expect_not_sent(
    context: CaseContext, exchange: ScriptedExchange, forbidden: bytes
) -> None:
    def find_forbidden_requests() -> list[bytes]:
        return [
            each.initial_bytes
            for each in context.upstream.connections
            if forbidden in each.initial_bytes
        ]

    await context.wait_until(
        lambda: (
            exchange.ended
            or find_forbidden_requests()
            or any(request.complete for request in context.upstream_requests)
        ),
        "a response that ends in failure",
        rule="RESP-4",
    )
    context.expect_equal(
        f"requests at the upstream that hold {forbidden!r}", find_forbidden_requests(), []
    )
    context.expect_no_complete_request(rule="FAIL-9")
    await exchange.expect_failure(rule="FAIL-1")


@group.parametrize(
    "fail.bad-header",
    "FAIL-5 FAIL-9",
    "A request with {} is not sent",
    {
        "line-feed": ("a line feed in a key", _BAD_KEY, SECRET.encode() + b"\n"),
        "second-header": ("a header hidden in a value", _INJECTED_HEADER, b"\nx-admin"),
        "null": ("a null character in a value", {"x-note": ["a\0b"]}, b"a\0b"),
        "name": ("a line break in a header's name", {"x-a: b\r\nx-admin": ["yes"]}, b"\nx-admin"),
    },
)
async def check_bad_header(
    context: CaseContext, headers: dict[str, list[str]], forbidden: bytes
) -> None:
    await _expect_not_sent(context, context.send_request(headers=headers), forbidden)


@group.case(
    "fail.bad-handshake-header",
    "FAIL-5 FAIL-9",
    "A handshake with a header hidden in a value is not sent",
    needs="websocket",
)
async def check_bad_handshake_header(context: CaseContext) -> None:
    exchange = context.start_exchange(transport="websocket", headers=_INJECTED_HEADER)
    await _expect_not_sent(context, exchange, b"\nx-admin")


@group.case("fail.line-break-in-url", "FAIL-5", "A line break in the URL adds no header")
async def check_line_break_in_url(context: CaseContext) -> None:
    exchange = context.send_request(
        url=context.upstream.get_url("/v1 HTTP/1.1\r\nx-admin: yes\r\nx-rest: ")
    )
    if request := await context.wait_for_upstream_request_or_end(exchange):
        context.expect_equal("x-admin", request.get_header("x-admin"), None, at=request.index)


_DONE = b"e\r\ndata: [DONE]\n\n\r\n"
_EVENT_STREAM = _OK + b"Content-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
_GZIP = gzip.compress(b"whole", mtime=0)


@group.parametrize(
    "fail.incomplete",
    "FAIL-2",
    "A body ends in failure if it {}",
    {
        "last-byte": (
            "lacks only the last byte of 1 MiB",
            _OK + b"Content-Length: %d\r\n\r\n%b" % (MIB, b"x" * (MIB - 1)),
        ),
        "whole-json": (
            "is whole JSON but short of its length",
            _OK + b"Content-Type: application/json\r\nContent-Length: 3\r\n\r\n{}",
        ),
        "after-done": ("has [DONE] but no last chunk", _EVENT_STREAM + _DONE),
        "no-chunks": ("is chunked and has no chunk at all", _CHUNKED),
        "in-chunk-size": ("stops within a chunk's size", _CHUNKED + b"2\r\nok\r\n1"),
        "long-chunk": ("has a chunk longer than its size", _CHUNKED + b"2\r\nlong\r\n0\r\n\r\n"),
        "whole-gzip": (
            "has whole gzip data but no last chunk",
            _OK
            + b"Content-Encoding: gzip\r\nTransfer-Encoding: chunked\r\n\r\n"
            + b"%x\r\n%b\r\n" % (len(_GZIP), _GZIP),
        ),
        "announced-close": (
            "is short of its length on a connection that was to close",
            _OK + b"Connection: close\r\nContent-Length: 10\r\n\r\nhalf",
        ),
        "half-character": ("stops within a character", _CHUNKED + b"3\r\na\xf0\x9f\r\n"),
    },
    since="0.2",
)
async def check_incomplete(context: CaseContext, response: bytes) -> None:
    await check_broken_body(context, response)


@group.parametrize(
    "fail.reused-connection",
    "FAIL-2 FAIL-1",
    "On a reused connection, {} ends in failure",
    {
        "truncated": ("a truncated body", _OK + b"Content-Length: 10\r\n\r\nhalf"),
        "no-response": ("a missing response", b""),
    },
    since="0.2",
)
async def check_reused_connection(context: CaseContext, response: bytes) -> None:
    await context.assert_round_trip(context.send_request(), rule="HTTP-6")
    exchange, request = await context.start_forwarded_exchange()
    request.write_and_close(response)
    if await context.wait_for_upstream_request_or_end(exchange):
        context.fail("one POST", "a second one", rule="HTTP-8")
    await exchange.expect_failure(rule="FAIL-2" if response else "FAIL-1")


@group.parametrize(
    "fail.last-data",
    "FAIL-3",
    "Data is delivered ahead of the error when {}",
    {
        "same-packet": ("invalid framing follows in the same packet", b"last", b"zz\r\n"),
        "half-character": ("it ends in half a character", b"last \xf0\x9f", b""),
        "large": ("it is 2 MiB", b"x" * 2 * MIB, b""),
    },
    since="0.2",
)
async def check_last_data(context: CaseContext, data: bytes, invalid: bytes) -> None:
    exchange, request = await context.start_streaming_exchange()
    request.write_and_close(request.encode_chunk(data) + invalid)
    await exchange.expect_failure(rule="FAIL-2")
    await exchange.expect_body(EVENT + data, rule="FAIL-3")


_INJECTIONS: dict[str, tuple[str, dict[str, Any], bytes]] = {
    "carriage-return": ("a carriage return in a value", {"headers": {"x-a": ["a\rb"]}}, b"a\rb"),
    "trailing-line-feed": (
        "a line feed that ends a value",
        {"headers": {"x-a": ["value\n"]}},
        b"value\n",
    ),
    "folded": ("a folded value", {"headers": {"x-a": ["a\r\n folded"]}}, b"\n folded"),
    "second-value": (
        "a line break in a header's second value",
        {"headers": {"x-a": ["ok", "a\r\nx-admin: yes"]}},
        b"\nx-admin",
    ),
    "name-line-feed": ("a line feed that ends a name", {"headers": {"x-a\n": ["a"]}}, b"x-a\n"),
    "name-null": ("a null character in a name", {"headers": {"x-a\0": ["a"]}}, b"x-a\0"),
    "host": ("a line break in host", {"headers": {"host": ["a\r\nx-admin: yes"]}}, b"\nx-admin"),
    "query": ("a line break in the query", {"target": "/v1?a\r\nx-admin:yes"}, b"\nx-admin"),
    "url-null": ("a null character in the URL", {"target": "/v1/a\0b"}, b"a\0b"),
}
_METHOD_INJECTIONS = {
    "method": (
        "a line break in the method",
        {"method": "GET / HTTP/1.1\r\nx-admin: yes\r\n\r\nPOST"},
        b"\nx-admin",
    ),
    "method-line-feed": ("a line feed that ends the method", {"method": "POST\n"}, b"POST\n"),
}


@group.parametrize(
    "fail.injection",
    "FAIL-5",
    "The upstream never gets {}",
    _INJECTIONS | _METHOD_INJECTIONS,
    since="0.2",
)
async def check_injection(
    context: CaseContext, fields: dict[str, Any], forbidden: bytes, transport: str = "http"
) -> None:
    context.ignore_should_rules()
    exchange = send_on_transport(context, transport, **fields)
    await context.wait_until(
        lambda: exchange.ended or context.upstream_requests,
        "the request is repaired, or its response ends",
        rule="RESP-4",
    )
    sent = [each.initial_bytes for each in context.upstream.connections]
    leaks = [data for data in sent if forbidden in data]
    context.expect_equal(f"requests at the upstream that hold {forbidden!r}", leaks, [])


@group.parametrize(
    "fail.injection-ws",
    "FAIL-5",
    "A handshake never has {}",
    _INJECTIONS,
    needs="websocket",
    since="0.2",
)
async def check_handshake_injection(
    context: CaseContext, fields: dict[str, Any], forbidden: bytes
) -> None:
    await check_injection(context, fields, forbidden, "websocket")

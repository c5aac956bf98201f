"""HTTP: what the upstream gets, and what comes back."""

from collections.abc import Callable

from ..harness import ANSWER, EVENT, EVENT_STREAM, PROMPT, CaseContext, UpstreamRequest
from ..harness.connection import UpstreamConnection
from .common import (
    EVERY_BYTE,
    KIB,
    MIB,
    MULTIBYTE,
    SECRET,
    make_random_bytes,
    make_text,
    split_header_values,
)
from .group import CaseGroup
from .transports import parametrize_transports, send_on_transport

group = CaseGroup()

Pairs = list[tuple[str, str]]


@group.parametrize(
    "http.method",
    "HTTP-1 BODY-1",
    "The upstream gets {}",
    {
        "get": ("a GET with no body", "GET", ""),
        "put": ("a PUT with its body", "PUT", PROMPT),
        "patch": ("a PATCH with its body", "PATCH", PROMPT),
        "delete": ("a DELETE with its body", "DELETE", PROMPT),
        "unlisted": ("a method that is in no usual list", "QUERY", PROMPT),
    },
)
async def check_method(context: CaseContext, method: str, body: str) -> None:
    request = await context.assert_round_trip(context.send_request(body, method=method), body)
    context.expect_equal("the method", request.method, method, at=request.index)


@group.parametrize(
    "http.target",
    "HTTP-1",
    "The upstream gets {} unchanged",
    {
        "query": ("a query's order and repeated names", "/v1?b=2&a=1&b=1"),
        "bare-query": ("query parameters with no value", "/v1?flag&empty=&=x"),
        "encoded-query": ("a query's percent-encoding", "/v1?q=a%20b+c%2B%26%3d&u=%C3%A9%FF"),
        "encoded-path": ("a path's percent-encoding", "/v1/org%2Fmodel/a%20b/100%25"),
        "punctuation": ("the punctuation in a path", "/v1/models/a.b:stream;v=1,2@x"),
        "slashes": ("doubled and trailing slashes", "//v1//models/"),
        "letter-case": ("a path's letter case", "/V1/Models?Key=Value"),
        "long": ("a URL of 4,000 characters", "/v1?q=" + "long" * 1000),
    },
)
async def check_target(context: CaseContext, target: str) -> None:
    request = await context.wait_for_upstream_request(context.send_request(target=target))
    context.expect_equal("the path and query", request.target, target, at=request.index)


@group.parametrize(
    "http.url",
    "HTTP-1",
    "A URL with {} is sent as HTTP requires",
    {
        "no-path": ("no path", "", "/"),
        "query-only": ("a query but no path", "?a=1", "/?a=1"),
        "fragment": ("a fragment", "/v1?a=1#part", "/v1?a=1"),
    },
)
async def check_url(context: CaseContext, suffix: str, target: str) -> None:
    request = await context.wait_for_upstream_request(
        context.send_request(url=context.upstream.get_url(suffix), target=target)
    )
    context.expect_equal("the path and query", request.target, target, at=request.index)


@group.case(
    "http.host", "HTTP-1", "Each request goes to its own port, and names it in the host header"
)
async def check_host(context: CaseContext) -> None:
    for upstream in context.upstream, await context.open_upstream():
        exchange = context.start_exchange(upstream)
        exchange.send(PROMPT, end=True)
        request = await context.assert_round_trip(exchange)
        context.expect_equal("the origin", request.origin, upstream.get_url(), at=request.index)
        context.expect_equal(
            "host", request.get_header("host"), upstream.authority, at=request.index
        )


@group.parametrize(
    "http.request-header",
    "HTTP-2",
    "The upstream gets {}",
    {
        "credentials": (
            "the request's credentials",
            {"authorization": [f"Bearer {SECRET}"], "x-api-key": [SECRET], "cookie": ["a=1; b=2"]},
        ),
        "several-values": ("all the values of a header, in order", {"x-tag": ["b", "a", "b"]}),
        "empty-value": ("a header with an empty value", {"x-empty": [""]}),
        "punctuation": ("a value's case and punctuation", {"x-note": ['A: "b"; c=\\d  {E}']}),
        "odd-name": ("a name with unusual characters", {"x_odd.name~1": ["yes"]}),
        "defaults": (
            "the request's own headers in place of a client's defaults",
            {"user-agent": ["copilot/1.0"], "accept": ["text/event-stream"]},
        ),
        "content-type": ("the content type as it was", {"content-type": ["text/x-odd;Version=1"]}),
        "long-value": ("a value of 8,000 characters", {"x-token": ["t0ken" * 1600]}),
        "many": ("each of 80 headers", {f"x-h{number}": [str(number)] for number in range(80)}),
    },
)
async def check_request_header(context: CaseContext, headers: dict[str, list[str]]) -> None:
    request = await context.wait_for_upstream_request(context.send_request(headers=headers))
    for name, values in headers.items():
        context.expect_equal(
            name,
            split_header_values(request.headers.get(name, [])),
            split_header_values(values),
            at=request.index,
        )


@group.case(
    "http.no-request-headers",
    "HTTP-2",
    "A request with no headers, or no values for one, is served",
)
async def check_no_request_headers(context: CaseContext) -> None:
    await context.assert_round_trip(context.send_request(headers={}))
    await context.assert_round_trip(context.send_request(headers={"x-none": []}))


@group.parametrize(
    "http.status",
    "HTTP-4",
    "{} is relayed with its body and a clean end",
    {
        "201": ("A 201", 201),
        "400": ("A 400", 400),
        "401": ("A 401", 401),
        "404": ("A 404", 404),
        "429": ("A 429", 429),
        "500": ("A 500", 500),
        "502": ("The upstream's own 502", 502),
        "529": ("A status that no standard lists", 529),
    },
)
async def check_status(context: CaseContext, status: int) -> None:
    body = b'{"error":{"message":"from the upstream"}}'
    exchange, request = await context.start_forwarded_exchange()
    challenge = [("WWW-Authenticate", "Bearer")] if status == 401 else []
    request.respond(body, status=status, headers=challenge)
    await exchange.expect_clean_end(body, status=status)


@group.case("http.odd-reason", "HTTP-4", "A reason phrase that is not ASCII does no harm")
async def check_odd_reason(context: CaseContext) -> None:
    exchange, request = await context.start_forwarded_exchange()
    request.send_head(200, [("Content-Length", "0")], reason="Tr\xe8s bien")
    await exchange.expect_clean_end(b"")


@group.case(
    "http.response-in-packets", "HTTP-4 HTTP-6", "A response is read however its packets fall"
)
async def check_response_in_packets(context: CaseContext) -> None:
    exchange, request = await context.start_forwarded_exchange()
    response = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n"
    request.write(response, packet_bytes=1)
    await exchange.expect_clean_end(b"hello")


@group.parametrize(
    "http.response-header",
    "HTTP-5",
    "The head has {}",
    {
        "retry": (
            "the headers that steer the runtime's retries",
            [("Retry-After", "7"), ("X-Should-Retry", "false"), ("X-Request-Id", "r-1")],
        ),
        "content-type": ("the content type as it was", [("Content-Type", "text/X-Odd;Version=1")]),
        "several-values": (
            "all the values of a header, in order, whatever the case of its name",
            [("X-Tag", "b"), ("X-Other", "1"), ("x-tag", "a"), ("X-TAG", "b")],
        ),
        "empty-value": ("a header with an empty value", [("X-Empty", "")]),
        "colons": ("a value that holds colons", [("Link", "<http://a.invalid:1/>; rel=next")]),
        "prototype": ("a header named like a JavaScript property", [("Constructor", "yes")]),
        "long-value": ("a value of 8,000 characters", [("X-Token", "t0ken" * 1600)]),
        "many": ("each of 80 headers", [(f"X-H{number}", str(number)) for number in range(80)]),
    },
)
async def check_response_header(context: CaseContext, headers: Pairs) -> None:
    exchange, request = await context.start_forwarded_exchange()
    request.respond(ANSWER, headers=headers)
    head = await exchange.wait_for_head(200)
    for name in dict.fromkeys(name.lower() for name, _ in headers):
        values = [value for other, value in headers if other.lower() == name]
        context.expect_equal(
            name,
            split_header_values(head.headers.get(name, [])),
            split_header_values(values),
            at=head.index,
        )


@group.case("http.set-cookie", "HTTP-5", "Each set-cookie stays one value, in order")
async def check_set_cookie(context: CaseContext) -> None:
    cookies = ["b=2; Expires=Thu, 01 Jan 2099 00:00:00 GMT", "a=1"]
    exchange, request = await context.start_forwarded_exchange()
    request.respond(ANSWER, headers=[("Set-Cookie", cookie) for cookie in cookies])
    head = await exchange.wait_for_head(200)
    context.expect_equal("set-cookie", head.headers.get("set-cookie"), cookies, at=head.index)


@group.case("http.error-headers", "HTTP-5", "The headers of an error response are relayed too")
async def check_error_headers(context: CaseContext) -> None:
    exchange, request = await context.start_forwarded_exchange()
    request.respond(ANSWER, status=429, headers=[("Retry-After", "7")])
    head = await exchange.wait_for_head(429, rule="HTTP-4")
    context.expect_equal("retry-after", head.headers.get("retry-after"), ["7"], at=head.index)


@group.case(
    "http.opaque-header-value", "HTTP-5 RESP-7", "A header value that is not UTF-8 does no harm"
)
async def check_opaque_header_value(context: CaseContext) -> None:
    exchange, request = await context.start_forwarded_exchange()
    request.respond(ANSWER, headers=[("X-City", "Z\xfcrich")])
    await exchange.expect_clean_end(ANSWER)


@group.parametrize(
    "http.body",
    "HTTP-6",
    "The runtime gets exactly {}",
    {
        "multibyte": ("text beyond ASCII", "application/json", MULTIBYTE.encode()),
        "binary": ("every byte value", "application/octet-stream", EVERY_BYTE),
        "invalid-text": ("text that is not valid UTF-8", "text/event-stream", b"a\xff\xc0\xafb"),
        "surrogate": ("an encoded surrogate", "text/event-stream", b"a\xed\xa0\xbdb"),
        "latin1": ("text in another charset", "text/plain; charset=iso-8859-1", b"caf\xe9"),
        "byte-order-mark": ("a byte order mark", "text/event-stream", b"\xef\xbb\xbfdata: 1\n\n"),
        "line-endings": ("each kind of line ending", "text/event-stream", b"a\r\n\r\nb\r\rc\n\n"),
        "event-syntax": (
            "an event stream's comments, ids and unfinished last line",
            "text/event-stream",
            b": ping\n\n\nid: 1\nretry: 5\nevent:x\ndata:  two\ndata\n\ndata: last",
        ),
        "after-done": ("what follows [DONE]", "text/event-stream", b"data: [DONE]\n\ndata: 1\n\n"),
        "unparsed-json": ("JSON as it was spelled", "application/json", b' {"b":1.0, "a":1e400}\n'),
        "gzip-file": ("a body that merely looks compressed", "application/gzip", b"\x1f\x8b\x08\0"),
    },
)
async def check_body(context: CaseContext, content_type: str, body: bytes) -> None:
    exchange, request = await context.start_forwarded_exchange()
    request.respond(body, headers=[("Content-Type", content_type)])
    await exchange.expect_clean_end(body)


@group.parametrize(
    "http.bytewise",
    "HTTP-6",
    "Text that comes one byte at a time {}",
    {
        "whole": ("keeps its characters", "a😀é".encode()),
        "half-character": ("can end in half a character", "a😀é".encode() + b"\xf0\x9f"),
        "turns-binary": ("can turn invalid after a valid beginning", b"a\xf0\x9fb\xc3\xa9"),
        "inner-mark": ("keeps a U+FEFF and a split line ending", "a\ufeff\r\n".encode()),
    },
)
async def check_bytewise(context: CaseContext, body: bytes) -> None:
    exchange, request = await context.start_forwarded_exchange()
    request.start_chunked_response(headers=EVENT_STREAM)
    for index in range(len(body)):
        request.send(body[index : index + 1])
        await context.pause(0.005)
    request.finish()
    await exchange.expect_clean_end(body)


@group.parametrize(
    "http.framing",
    "HTTP-6",
    "The body is found when it {}",
    {
        "until-close": ("runs until the connection closes", b"HTTP/1.1 200 OK\r\n\r\nhello"),
        "http-1-0": ("comes from an HTTP/1.0 server", b"HTTP/1.0 200 OK\r\n\r\nhello"),
        "extensions": (
            "has chunk extensions",
            b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n05;a=b\r\nhello\r\n0\r\n\r\n",
        ),
        "trailers": (
            "has trailers",
            b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
            b"5\r\nhello\r\n0\r\nX-Cost: 1\r\n\r\n",
        ),
    },
)
async def check_framing(context: CaseContext, response: bytes) -> None:
    exchange, request = await context.start_forwarded_exchange()
    request.write(response)
    request.connection.close()
    await exchange.expect_clean_end(b"hello")


@group.parametrize(
    "http.no-content",
    "HTTP-6 RESP-4",
    "{} ends with no content",
    {
        "head": ("The response to a HEAD", "HEAD", 200, [("Content-Length", "50")]),
        "204": ("A 204", "POST", 204, []),
        "304": ("A 304 that has a content-length", "GET", 304, [("Content-Length", "50")]),
    },
)
async def check_no_content(context: CaseContext, method: str, status: int, headers: Pairs) -> None:
    exchange, request = await context.start_forwarded_exchange("", method=method)
    request.send_head(status, headers)
    await exchange.expect_clean_end(b"", status=status)


@group.case("http.burst", "HTTP-6 FLOW-1", "A burst of 2,000 events keeps its order")
async def check_burst(context: CaseContext) -> None:
    events = b"".join(b"data: %04d\n\n" % number for number in range(2000))
    exchange, request = await context.start_forwarded_exchange()
    request.start_chunked_response(headers=EVENT_STREAM)
    request.write(
        b"".join(request.encode_chunk(line + b"\n\n") for line in events.split(b"\n\n")[:-1])
    )
    request.finish()
    await exchange.expect_clean_end(events)


@group.parametrize(
    "http.large",
    "HTTP-6",
    "A response of 4 MiB of {} arrives exactly",
    {
        "text": ("text", lambda: make_text(4 * MIB).encode()),
        "binary": ("random bytes", lambda: make_random_bytes(4 * MIB)),
    },
)
async def check_large(context: CaseContext, make: Callable[[], bytes]) -> None:
    body = make()
    exchange, request = await context.start_forwarded_exchange()
    request.start_chunked_response()
    request.send(body[: 64 * KIB + 1])
    request.send(body[64 * KIB + 1 :])
    request.finish()
    await exchange.expect_clean_end(body)


@group.case("http.no-cookie-jar", "HTTP-7", "A cookie that the upstream set is not sent back")
async def check_no_cookie_jar(context: CaseContext) -> None:
    exchange, request = await context.start_forwarded_exchange(sessionId="one")
    request.respond(ANSWER, headers=[("Set-Cookie", "a=1; Path=/"), ("Set-Cookie", "b=2")])
    await exchange.expect_clean_end(ANSWER, rule="HTTP-6")
    request = await context.wait_for_upstream_request(context.send_request(sessionId="one"))
    context.expect_equal("cookie", request.get_header("cookie"), None, at=request.index)


@group.case(
    "http.no-sticky-headers", "HTTP-7", "The headers of one request are not sent with the next"
)
async def check_no_sticky_headers(context: CaseContext) -> None:
    headers = {"authorization": [f"Bearer {SECRET}"], "x-tenant": ["one"]}
    await context.assert_round_trip(context.send_request(headers=headers))
    request = await context.wait_for_upstream_request(context.send_request())
    for name in headers:
        context.expect_equal(name, request.get_header(name), None, at=request.index)


@group.parametrize(
    "http.no-retry",
    "HTTP-8",
    "A POST is not repeated after {}",
    {
        "close": ("a reused connection closes on it", lambda request: request.connection.close()),
        "reset": ("a reused connection is reset", lambda request: request.connection.reset()),
        "503": (
            "a 503 with retry-after",
            lambda request: request.respond(status=503, headers=[("Retry-After", "0")]),
        ),
    },
)
async def check_no_retry(context: CaseContext, respond: Callable[..., None]) -> None:
    await context.assert_round_trip(context.send_request())
    exchange, request = await context.start_forwarded_exchange()
    respond(request)
    await context.wait_until(
        lambda: exchange.ended or context.upstream_requests[2:], "a terminal frame", rule="RESP-4"
    )
    context.expect_request_count(2)


@group.parametrize(
    "http.idle",
    "HTTP-9",
    "A request succeeds after the upstream {}",
    {
        "closed": ("closed the idle connection", lambda connection: connection.close()),
        "reset": ("reset the idle connection", lambda connection: connection.reset()),
    },
)
async def check_idle(context: CaseContext, end: Callable[..., None]) -> None:
    request = await context.assert_round_trip(context.send_request(), rule="HTTP-6")
    request.connection.ignore_input()
    end(request.connection)
    await context.wait_for_quiescence()
    await context.assert_round_trip(context.send_request())


@group.case(
    "http.announced-close", "HTTP-9", "A connection is not reused after `connection: close`"
)
async def check_announced_close(context: CaseContext) -> None:
    exchange, first = await context.start_forwarded_exchange()
    first.respond(ANSWER, headers=[("Connection", "close")])
    await exchange.expect_clean_end(ANSWER, rule="HTTP-6")
    second = await context.assert_round_trip(context.send_request())
    if second.connection is first.connection:
        context.fail("a new connection", "the one that was to be closed", at=second.index)


@group.case(
    "http.silence",
    "HTTP-11",
    "A silence before the head, and one within a stream, are waited out",
    slow=True,
)
async def check_silence(context: CaseContext) -> None:
    before_head, request = await context.start_forwarded_exchange()
    within_body, stream = await context.start_streaming_exchange()
    await context.pause(5.5)  # A common default gives up after five seconds.
    request.respond(ANSWER)
    await before_head.expect_clean_end(ANSWER)
    stream.send(EVENT)
    stream.finish()
    await within_body.expect_clean_end(EVENT * 2)


@group.parametrize(
    "http.interim",
    "HTTP-12 HTTP-4",
    "{} is skipped",
    {
        "100": ("A 100 that was not asked for", [100]),
        "103": ("A series of 102 and 103 responses", [102, 103, 103]),
    },
)
async def check_interim(context: CaseContext, statuses: list[int]) -> None:
    exchange, request = await context.start_forwarded_exchange()
    for status in statuses:
        request.send_head(status)
    request.respond(ANSWER)
    head = await exchange.wait_for_head()
    exchange.require(head.status >= 200, "the final status", rule="HTTP-4")
    await exchange.expect_clean_end(ANSWER)


_CHUNKED_BODY = b"\r\n5\r\nhello\r\n0\r\n\r\n"
_SIZED_BODY = b"Content-Length: 5\r\n\r\nhello"
_STATUS_LINE = b"HTTP/1.1 200 OK\r\n"


@group.parametrize(
    "http.lenient",
    "HTTP-15",
    "A response with {} is relayed",
    {
        "empty-lines": (
            "empty lines before its status line",
            b"\r\n\r\n" + _STATUS_LINE + _SIZED_BODY,
        ),
        "no-reason": ("no reason phrase", b"HTTP/1.1 200\r\n" + _SIZED_BODY),
        "line-feeds": (
            "bare line feeds in its head",
            b"HTTP/1.1 200 OK\nContent-Length: 5\n\nhello",
        ),
        "large-head": (
            "a head of almost 256 KiB",
            _STATUS_LINE + b"X-Token: %b\r\n" % (b"t" * (255 * KIB)) + _SIZED_BODY,
        ),
        "length-twice": (
            "the same content-length twice",
            _STATUS_LINE + b"Content-Length: 5\r\n" + _SIZED_BODY,
        ),
        "chunked-twice": (
            "transfer-encoding: chunked twice",
            _STATUS_LINE + b"Transfer-Encoding: chunked\r\n" * 2 + _CHUNKED_BODY,
        ),
        "chunked-last": (
            "transfer-encoding: identity, chunked",
            _STATUS_LINE + b"Transfer-Encoding: identity, chunked\r\n" + _CHUNKED_BODY,
        ),
        "chunked-and-length": (
            "both chunked framing and a content-length",
            _STATUS_LINE + b"Content-Length: 2\r\nTransfer-Encoding: chunked\r\n" + _CHUNKED_BODY,
        ),
        "identity": (
            "transfer-encoding: identity",
            _STATUS_LINE + b"Transfer-Encoding: identity\r\n\r\nhello",
        ),
    },
    since="0.2",
)
async def check_lenient_parsing(context: CaseContext, response: bytes) -> None:
    exchange, request = await context.start_forwarded_exchange()
    request.write(response)
    request.connection.close()
    await exchange.expect_clean_end(b"hello")


@parametrize_transports(
    group,
    "http.target-keeps",
    "HTTP-1",
    "The upstream gets {} unchanged",
    {
        "empty-query": ("an empty query", "/v1?"),
        "empty-parameters": ("empty query parameters", "/v1?&a=1&&b=&"),
        "delimiters": ("delimiters inside a query", "/v1?a=?/:@&b==;c&next=http://a.test//x/../y"),
        "empty-path-parameter": ("a path that ends in a semicolon", "/v1/a;/b;"),
        "unreserved": (
            "needless and lower-case percent-encoding",
            "/v1/%41%7e%2f%3F%23?%41=%7e%23",
        ),
        "dotted-names": ("path segments that only begin with dots", "/v1/.well-known/..a/a../..."),
    },
    since="0.2",
)
async def check_target_keeps(context: CaseContext, transport: str, target: str) -> None:
    exchange = send_on_transport(context, transport, target=target)
    request = await context.wait_for_upstream_request(exchange)
    context.expect_equal("the path and query", request.target, target, at=request.index)


_STATEFUL_HEADERS = [
    ("Set-Cookie", "state=left-over; Path=/"),
    ("ETag", '"left-over"'),
    ("X-Request-Id", "left-over"),
]


@group.parametrize(
    "http.no-state-after",
    "HTTP-7",
    "Nothing is carried over from an exchange that {}",
    {
        "200": ("got a cacheable 200", 200, [("Cache-Control", "max-age=600")]),
        "308": ("got a permanent redirect", 308, [("Location", "/left-over")]),
        "401": ("got a 401", 401, [("WWW-Authenticate", "Bearer")]),
        "500": ("got a 500", 500, []),
    },
    since="0.2",
)
async def check_no_state_after(context: CaseContext, status: int, headers: Pairs) -> None:
    url = context.upstream.get_url("/v1/models")
    first = context.send_request(
        "", method="GET", url=url, headers={"x-api-key": ["left-over"], "cookie": ["a=left-over"]}
    )
    request: UpstreamRequest | None = await context.wait_for_upstream_request(first)
    while request:
        request.respond(b"first", status=status, headers=headers + _STATEFUL_HEADERS)
        status, request = 200, await context.wait_for_upstream_request_or_end(first, rule="RESP-4")
    second = await context.assert_round_trip(context.send_request("", method="GET", url=url), "")
    stale = [name for name in second.headers if "left-over" in str(second.headers[name])]
    context.expect_equal("headers from the earlier exchange", stale, [], at=second.index)
    context.expect_equal("the path", second.target, "/v1/models", rule="HTTP-1", at=second.index)


@group.case(
    "http.interim-many",
    "HTTP-12 HTTP-5",
    "150 interim responses are skipped, with their headers",
    since="0.2",
)
async def check_interim_many(context: CaseContext) -> None:
    exchange, request = await context.start_forwarded_exchange()
    for status in (100, 102, 103, 104, 199) * 30:
        request.send_head(status, [("X-Tag", "interim")])
    request.respond(ANSWER, headers=[("X-Tag", "final")])
    await exchange.expect_clean_end(ANSWER)
    head = await exchange.wait_for_head()
    context.expect_equal(
        "x-tag", head.headers.get("x-tag"), ["final"], rule="HTTP-5", at=head.index
    )


@group.case(
    "http.every-status",
    "HTTP-4 HTTP-8",
    "Every other status is relayed with its body, and its request is not repeated",
    since="0.2",
)
async def check_every_status(context: CaseContext) -> None:
    statuses = 202, 203, 206, 299, 305, 306, 402, 403, 408, 409, 413, 417, 425, 499, 504, 599
    for status in statuses:
        exchange, request = await context.start_forwarded_exchange()
        request.respond(ANSWER, status=status, headers=[("Retry-After", "0"), ("Location", "/a")])
        if await context.wait_for_upstream_request_or_end(exchange):
            context.fail(f"one POST for a {status}", "a second request", rule="HTTP-8")
        await exchange.expect_clean_end(ANSWER, status=status)


_STANDARD_REQUEST_HEADERS = {
    "accept-charset": "utf-8",
    "accept-language": "de",
    "cache-control": "no-cache",
    "content-encoding": "novelty",
    "content-language": "de",
    "date": "Thu, 01 Jan 2026 00:00:00 GMT",
    "forwarded": "for=192.0.2.1",
    "if-match": '"a"',
    "origin": "https://a.test",
    "referer": "https://a.test/b",
    "traceparent": "00-1-2-01",
    "via": "1.1 gateway",
    "x-forwarded-for": "192.0.2.1",
    "x-proxy-connection": "a",
}


@group.case(
    "http.standard-request-headers",
    "HTTP-2",
    "The upstream gets standard headers that clients like to manage",
    since="0.2",
)
async def check_standard_request_headers(context: CaseContext) -> None:
    headers = {name: [value] for name, value in _STANDARD_REQUEST_HEADERS.items()}
    await check_request_header(context, headers)


@group.case(
    "http.standard-response-headers",
    "HTTP-5",
    "The head has standard headers that proxies like to manage",
    since="0.2",
)
async def check_standard_response_headers(context: CaseContext) -> None:
    names = "Authorization Content-Location Date ETag Location Server Vary Via WWW-Authenticate"
    await check_response_header(context, [(name, 'a\t"b"  c') for name in names.split()])


@group.parametrize(
    "http.closing",
    "HTTP-9",
    "A connection is not reused after {}",
    {
        "token": ("`Connection: Close` in a list", b"HTTP/1.1 200 OK\r\nConnection: a, Close\r\n"),
        "error-status": ("a 500 that closes", b"HTTP/1.1 500 No\r\nConnection: close\r\n"),
        "http-1-0": ("an HTTP/1.0 response", b"HTTP/1.0 200 OK\r\n"),
    },
    since="0.2",
)
async def check_closing(context: CaseContext, head: bytes) -> None:
    exchange, first = await context.start_forwarded_exchange()
    first.write(head + _SIZED_BODY)
    await exchange.wait_for_end(rule="RESP-4")
    second = await context.assert_round_trip(context.send_request())
    if second.connection is first.connection:
        context.fail("a new connection", "the one that was to be closed", at=second.index)


@group.case(
    "http.idle-408",
    "HTTP-9",
    "A request succeeds after the upstream closed the idle connection with a 408",
    since="0.2",
)
async def check_idle_408(context: CaseContext) -> None:
    def close_with_408(connection: UpstreamConnection) -> None:
        connection.write_queue.write(b"HTTP/1.1 408 Timeout\r\nContent-Length: 0\r\n\r\n")
        connection.close()

    await check_idle(context, close_with_408)

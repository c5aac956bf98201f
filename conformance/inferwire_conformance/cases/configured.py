"""Headers and URLs that come from a session's settings, which the runtime does not normalize."""

from typing import Any

from ..harness import PROMPT, CaseContext
from ..harness.proxy import encode_basic_credentials
from .common import SECRET
from .group import CaseGroup
from .transports import assert_served, parametrize_transports

group = CaseGroup(since="0.2")

_Headers = dict[str, list[str]]


@group.parametrize(
    "http.framing-header",
    "HTTP-13",
    "A request with {} is served with its whole body",
    {
        "length": ("its own content-length", {"content-length": [str(len(PROMPT))]}),
        "chunked": ("transfer-encoding: chunked", {"transfer-encoding": ["chunked"]}),
        "close": ("connection: close", {"connection": ["close"]}),
        "hop-by-hop": (
            "several hop-by-hop headers",
            {"connection": ["keep-alive, te"], "keep-alive": ["timeout=5"], "te": ["trailers"]},
        ),
    },
)
async def check_framing_header(context: CaseContext, headers: _Headers) -> None:
    await assert_served(context, "http", headers=headers)


@parametrize_transports(
    group,
    "http.configured",
    "HTTP-14",
    "The upstream gets the configured {}",
    {
        "host": ("host", "host", "model.team.test"),
        "accept-encoding": ("accept-encoding", "accept-encoding", "identity"),
        "proxy-authorization": ("proxy-authorization", "proxy-authorization", "Basic YTpi"),
        "padded": ("key that has surrounding whitespace", "x-api-key", f"\t {SECRET} "),
        "non-ascii": ("non-ASCII value as UTF-8", "x-team", "é日本"),
    },
)
async def check_configured_header(
    context: CaseContext, transport: str, name: str, value: str
) -> None:
    request = await assert_served(context, transport, headers={name: [value]})
    actual = [received.encode("latin-1") for received in request.headers.get(name, [])]
    context.expect_equal(name, actual, [value.strip().encode()], at=request.index)


@parametrize_transports(
    group, "http.ipv6", "HTTP-1", "An IPv6 address is reached, and bracketed in host"
)
async def check_ipv6(context: CaseContext, transport: str) -> None:
    upstream = await context.open_upstream(host="[::1]")
    request = await assert_served(context, transport, upstream)
    context.expect_equal("host", request.get_header("host"), upstream.authority, at=request.index)


@group.parametrize(
    "http.normalized",
    "HTTP-16",
    "A URL with {} is normalized",
    {
        "dot-segments": ("dot segments", "/v0/../v1/./chat", "/v1/chat"),
        "last-dots": ("a final `..`", "/v1/a/..?q=/../", "/v1/?q=/../"),
        "last-dot": ("a final `.`", "/v1/.", "/v1/"),
        "above-root": ("dot segments above the root, and empty ones", "/../../a//../b", "/a/b"),
        "mixed": (
            "encoded and four-byte characters",
            "/a%20b c😀?%2F é",
            "/a%20b%20c%F0%9F%98%80?%2F%20%C3%A9",
        ),
        "space": ("spaces", "/my model?q=a b", "/my%20model?q=a%20b"),
        "non-ascii": ("non-ASCII characters", "/modèle?q=日", "/mod%C3%A8le?q=%E6%97%A5"),
    },
)
async def check_normalized_url(context: CaseContext, configured: str, target: str) -> None:
    request = await assert_served(context, "http", url=context.upstream.get_url(configured))
    context.expect_equal("the path and query", request.target, target, at=request.index)


@parametrize_transports(
    group,
    "http.userinfo",
    "HTTP-16",
    "A URL's user name and password {}",
    {
        "basic": (
            "become Basic authorization",
            {},
            encode_basic_credentials("m+e:p@s+s"),
        ),
        "header-wins": (
            "do not replace the request's authorization",
            {"authorization": [f"Bearer {SECRET}"]},
            f"Bearer {SECRET}",
        ),
    },
)
async def check_userinfo(
    context: CaseContext, transport: str, headers: _Headers, expected: str
) -> None:
    url = context.upstream.get_url("/v1", websocket=transport == "websocket")
    url = url.replace("://", "://m+e:p%40s+s@")
    request = await assert_served(context, transport, url=url, headers=headers)
    actual = request.get_header("authorization")
    context.expect_equal("authorization", actual, expected, at=request.index)


@group.parametrize(
    "ws.handshake-drops",
    "WS-18",
    "The handshake succeeds without the request's {}",
    {
        "subprotocol": ("subprotocols", {"sec-websocket-protocol": ["configured"]}),
        "extension": ("extensions", {"sec-websocket-extensions": ["configured"]}),
        "own-headers": (
            "key, version, connection and upgrade",
            {
                name: ["configured"]
                for name in ("sec-websocket-key", "sec-websocket-version", "connection", "upgrade")
            },
        ),
    },
    needs="websocket",
)
async def check_handshake_headers(context: CaseContext, headers: _Headers) -> None:
    request = await assert_served(context, "websocket", headers=headers)
    sent = [name for name in headers if "configured" in (request.get_header(name) or "")]
    context.expect_equal("headers with the request's value", sent, [], at=request.index)


@group.case(
    "ws.unrequested-subprotocol",
    "WS-18",
    "A handshake fails if the upstream selects a subprotocol",
    needs="websocket",
)
async def check_unrequested_subprotocol(
    context: CaseContext, headers: _Headers | None = None
) -> None:
    exchange, request = await context.start_handshake(headers=headers or {})
    request.accept_websocket([("Sec-WebSocket-Protocol", "chat")])
    await context.wait_until(lambda: exchange.head or exchange.ended, "a failure")
    exchange.require(not exchange.head or exchange.head.status != 101, "no 101 head")
    await exchange.expect_failure()


@group.parametrize(
    "fail.invalid",
    "FAIL-9",
    "A request with {} is rejected",
    {
        "header": (
            "an invalid header, which the message names,",
            {"headers": {"x-note": ["a\nb"]}},
            "x-note",
        ),
        "url": ("an unparsable URL", {"url": "http://[::1/v1"}, ""),
    },
)
async def check_invalid_request(context: CaseContext, start: dict[str, Any], name: str) -> None:
    exchange = context.send_request(**start)
    await context.expect_rejection(exchange)
    message = f"{exchange.error} {bytes(exchange.body)!r}".lower()
    exchange.require(name in message, f"a message that names {name}")


@group.case(
    "ws.configured-subprotocol-selected",
    "WS-18",
    "A handshake fails if the upstream selects a subprotocol that only the request lists",
    needs="websocket",
)
async def check_configured_subprotocol_selected(context: CaseContext) -> None:
    await check_unrequested_subprotocol(context, {"sec-websocket-protocol": ["chat"]})

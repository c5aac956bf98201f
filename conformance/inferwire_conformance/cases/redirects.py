"""Redirects, on both transports."""

from ..harness import ANSWER, PROMPT, CaseContext, ScriptedExchange, UpstreamRequest
from .common import MIB, SECRET, make_random_bytes
from .group import CaseGroup
from .tls import open_trusted_upstream
from .transports import parametrize_transports, send_on_transport

group = CaseGroup(since="0.2")

_CREDENTIALS = {"authorization": [f"Bearer {SECRET}"], "cookie": [f"session={SECRET}"]}
_KEYS = _CREDENTIALS | {name: [SECRET] for name in ("x-api-key", "api-key", "x-acme-pass")}
_STATUSES = 301, 302, 303, 307, 308


def _send_redirect(request: UpstreamRequest, location: str, status: int = 307) -> None:
    request.respond(b"<p>Moved</p>", status=status, headers=[("Location", location)])


def _expect_keys(context: CaseContext, request: UpstreamRequest) -> None:
    for name, values in _KEYS.items():
        context.expect_equal(name, request.headers.get(name), values, at=request.index)


async def _expect_redirect_or_failure(exchange: ScriptedExchange, status: int) -> None:
    await exchange.wait_for_end()
    is_relayed = exchange.head is not None and exchange.head.status == status
    exchange.require(exchange.failed or is_relayed, "a failure, or the redirect itself")


@group.parametrize(
    "redirect.credentials",
    "REDIRECT-2",
    "Authorization and cookie do not follow {} to another origin",
    {
        "307": ("a 307", 1, 307),
        "302": ("a 302", 1, 302),
        "second-hop": ("a further redirect after one", 2, 307),
    },
    since="0.1",
)
async def check_credentials(context: CaseContext, hop_count: int, status: int) -> None:
    other = await context.open_upstream()
    exchange, request = await context.start_forwarded_exchange(headers=_CREDENTIALS)
    for hop in range(hop_count):
        await request.expect_complete()
        _send_redirect(request, other.get_url(f"/moved/{hop}"), status)
        moved = await context.wait_for_upstream_request_or_end(exchange)
        if moved is None:
            return
        leaks = [name for name in moved.headers if SECRET in (moved.get_header(name) or "")]
        context.expect_equal("headers with a key at the other origin", leaks, [], at=moved.index)
        request = moved


@group.parametrize(
    "redirect.endless",
    "REDIRECT-4",
    "A redirect loop {} is abandoned",
    {"": ("on HTTP", "http")},
    since="0.1",
)
@group.parametrize(
    "redirect.endless",
    "REDIRECT-4",
    "A redirect loop {} is abandoned",
    {"websocket": ("on a handshake", "websocket")},
    needs="websocket",
)
async def check_loop(context: CaseContext, transport: str) -> None:
    exchange = send_on_transport(context, transport)
    for hop in range(101):
        request = await context.wait_for_upstream_request_or_end(exchange)
        if request is None:
            return
        await request.expect_complete()
        _send_redirect(request, f"/moved/{hop}")
    context.fail("the provider stops following redirects", "it followed 100 redirects")


@group.parametrize(
    "redirect.bad-location",
    "REDIRECT-4",
    "A location that is {} ends the exchange",
    {
        "scheme": ("not an HTTP URL", "data:text/plain,hello"),
        "malformed": ("not a URL at all", "http://[::1/"),
    },
    since="0.1",
)
async def check_bad_location(context: CaseContext, location: str) -> None:
    exchange, request = await context.start_forwarded_exchange()
    _send_redirect(request, location)
    await _expect_redirect_or_failure(exchange, 307)


@group.parametrize(
    "redirect.same-origin",
    "REDIRECT-5",
    "Within the origin, {}",
    {
        "307": ("a 307 keeps the method, body and keys", 307, "POST", "POST"),
        "308": ("a 308 keeps the method, body and keys", 308, "POST", "POST"),
        "301": ("a 301 turns a POST into a GET", 301, "POST", "GET"),
        "302": ("a 302 turns a POST into a GET", 302, "POST", "GET"),
        "302-put": ("a 302 keeps a PUT", 302, "PUT", "PUT"),
        "303": ("a 303 turns a PUT into a GET", 303, "PUT", "GET"),
    },
)
async def check_method(context: CaseContext, status: int, method: str, next_method: str) -> None:
    headers = _KEYS | {"content-type": ["application/json"]}
    exchange, request = await context.start_forwarded_exchange(method=method, headers=headers)
    _send_redirect(request, context.upstream.get_url("/moved"), status)
    keeps_body = next_method != "GET"
    moved = await context.assert_round_trip(exchange, PROMPT if keeps_body else "")
    expected = next_method, "/moved", "application/json" if keeps_body else None
    actual = moved.method, moved.target, moved.get_header("content-type")
    context.expect_equal("the method, path and content type", actual, expected, at=moved.index)
    _expect_keys(context, moved)


@group.case(
    "redirect.same-origin-relative",
    "REDIRECT-5",
    "Each relative location is resolved against the previous URL",
)
async def check_relative(context: CaseContext) -> None:
    exchange, request = await context.start_forwarded_exchange(target="/v1/chat?old=1")
    for location, target in (
        ("/v2/a/b", "/v2/a/b"),
        ("../c?new=1#part", "/v2/c?new=1"),
        (f"//{context.upstream.authority}/v3", "/v3"),
    ):
        _send_redirect(request, location)
        request = await context.wait_for_upstream_request(exchange)
        context.expect_equal("the path and query", request.target, target, at=request.index)
        await request.expect_complete(PROMPT.encode())


@group.case("redirect.same-origin-chain", "REDIRECT-5", "A chain of 20 redirects is followed")
async def check_chain(context: CaseContext) -> None:
    exchange = context.send_request()
    for hop in range(20):
        request = await context.wait_for_upstream_request(exchange)
        await request.expect_complete()
        _send_redirect(request, f"/moved/{hop}")
    await context.assert_round_trip(exchange)


@group.case(
    "redirect.same-origin-large-body",
    "REDIRECT-5",
    "A large body that arrived in several chunks is sent again in full",
)
async def check_large_body(context: CaseContext) -> None:
    part = make_random_bytes(MIB)
    exchange = context.start_exchange()
    await context.send_sequentially(exchange, [part, part[::-1]], end=True)
    request = await context.wait_for_upstream_request(exchange)
    await request.expect_complete()
    _send_redirect(request, "/moved")
    await context.assert_round_trip(exchange, part + part[::-1])


@group.parametrize(
    "redirect.relayed",
    "REDIRECT-5",
    "{} is relayed",
    {
        "no-location": ("A 302 with no location", 302, []),
        "300": ("A 300 with a location", 300, [("Location", "/moved")]),
        "201": ("A 201 with a location", 201, [("Location", "/moved")]),
    },
)
async def check_relayed(context: CaseContext, status: int, headers: list[tuple[str, str]]) -> None:
    exchange, request = await context.start_forwarded_exchange()
    request.respond(ANSWER, status=status, headers=headers)
    await context.wait_for_upstream_request_or_end(exchange)
    context.expect_request_count(1)
    await exchange.expect_clean_end(ANSWER, status=status)


@group.case(
    "redirect.relayed-other-origin",
    "REDIRECT-5 REDIRECT-6",
    "A redirect to another origin is relayed",
)
async def check_other_origin_relayed(context: CaseContext) -> None:
    other = await context.open_upstream()
    exchange, request = await context.start_forwarded_exchange()
    request.respond(ANSWER, status=307, headers=[("Location", other.get_url("/moved"))])
    if moved := await context.wait_for_upstream_request_or_end(exchange):
        context.fail(
            "no request to the other origin", "a request", rule="REDIRECT-6", at=moved.index
        )
    await exchange.expect_clean_end(ANSWER, status=307)


@group.case("redirect.same-origin-head", "REDIRECT-5", "Within the origin, a 303 keeps a HEAD")
async def check_head(context: CaseContext) -> None:
    exchange, request = await context.start_forwarded_exchange("", method="HEAD")
    request.respond(status=303, headers=[("Location", "/moved")])
    moved = await context.wait_for_upstream_request(exchange)
    context.expect_equal("the method", moved.method, "HEAD", at=moved.index)


async def _expect_not_followed(
    context: CaseContext,
    exchange: ScriptedExchange,
    request: UpstreamRequest,
    location: str,
    status: int = 307,
) -> None:
    """Redirect `request` to `location`, and check that no request arrives there."""
    _send_redirect(request, location, status)
    # Some clients repeat a failed handshake at its own URL, which RFC 9110 allows for a GET.
    for _ in range(5):
        moved = await context.wait_for_upstream_request_or_end(exchange)
        if moved is None:
            break
        if moved.target != request.target:
            leaks = [name for name in moved.headers if SECRET in (moved.get_header(name) or "")]
            observed = f"a {moved.method} there, with a key in: {', '.join(leaks) or 'no header'}"
            context.fail("no request to the other origin", observed, at=moved.index)
        _send_redirect(moved, location, status)
    await _expect_redirect_or_failure(exchange, status)


@group.parametrize(
    "redirect.cross-origin",
    "REDIRECT-6",
    "A {} to another port is not followed",
    {str(status): (str(status), status) for status in _STATUSES},
)
async def check_other_port(context: CaseContext, status: int) -> None:
    other = await context.open_upstream()
    exchange, request = await context.start_forwarded_exchange(headers=_KEYS)
    await _expect_not_followed(context, exchange, request, other.get_url("/moved"), status)


@group.parametrize(
    "redirect.cross-origin",
    "REDIRECT-6",
    "A redirect to {} is not followed",
    {
        "host": ("another host name on the same port", "http://localhost:{port}/moved"),
        "no-scheme": ("another origin, in a location with no scheme,", "//{other}/moved"),
        "userinfo": (
            "another origin, with the first as its user name,",
            "http://{own}@{other}/moved",
        ),
    },
)
async def check_location_form(context: CaseContext, template: str) -> None:
    own, other = context.upstream.authority, (await context.open_upstream()).authority
    location = template.format(own=own, other=other, port=own.rpartition(":")[2])
    exchange, request = await context.start_forwarded_exchange(headers=_KEYS)
    await _expect_not_followed(context, exchange, request, location)


@group.case(
    "redirect.cross-origin-downgrade",
    "REDIRECT-6",
    "A redirect from https to http is not followed",
    needs="ca-file",
)
async def check_downgrade(context: CaseContext) -> None:
    exchange = send_on_transport(
        context, "http", await open_trusted_upstream(context), headers=_KEYS
    )
    request = await context.wait_for_upstream_request(exchange, rule="TLS-1")
    await request.expect_complete(rule="TLS-1")
    await _expect_not_followed(context, exchange, request, context.upstream.get_url("/moved"))


@group.case(
    "redirect.cross-origin-second-hop",
    "REDIRECT-6",
    "A redirect to another origin is not followed after one within the origin",
)
async def check_second_hop(context: CaseContext) -> None:
    other = await context.open_upstream()
    exchange, request = await context.start_forwarded_exchange(headers=_KEYS)
    _send_redirect(request, "/first-hop")
    if moved := await context.wait_for_upstream_request_or_end(exchange):
        await moved.expect_complete(rule="REDIRECT-5")
        await _expect_not_followed(context, exchange, moved, other.get_url("/moved"))


@group.parametrize(
    "redirect.cross-origin-handshake",
    "REDIRECT-6",
    "A handshake does not follow a redirect to {} URL of another origin",
    {"http": ("an http", False), "ws": ("a ws", True)},
    needs="websocket",
)
async def check_handshake_other_origin(context: CaseContext, is_ws_location: bool) -> None:
    location = (await context.open_upstream()).get_url("/moved", websocket=is_ws_location)
    exchange, request = await context.start_handshake(headers=_KEYS)
    await _expect_not_followed(context, exchange, request, location)


@group.parametrize(
    "redirect.same-origin-handshake",
    "REDIRECT-7",
    "A handshake follows {} within the origin, with its keys",
    {
        "relative": ("a 307 to a relative location", 307, False),
        "absolute": ("a 302 to an http URL", 302, True),
    },
    needs="websocket",
)
async def check_handshake(context: CaseContext, status: int, is_absolute: bool) -> None:
    exchange, request = await context.start_handshake(headers=_KEYS)
    _send_redirect(request, context.upstream.get_url("/moved") if is_absolute else "/moved", status)
    moved = await context.wait_for_upstream_request(exchange)
    context.expect_equal("the path", moved.target, "/moved", at=moved.index)
    _expect_keys(context, moved)
    socket = moved.accept_websocket()
    await exchange.wait_for_head(101)
    exchange.send(PROMPT)
    await socket.expect_messages([PROMPT])


@parametrize_transports(
    group,
    "redirect.cross-origin-upgrade",
    "REDIRECT-6",
    "A redirect to https on the same host is not followed",
    needs="ca-file",
)
async def check_upgrade(context: CaseContext, transport: str) -> None:
    location = (await open_trusted_upstream(context)).get_url("/moved")
    exchange = send_on_transport(context, transport, headers=_KEYS)
    request = await context.wait_for_upstream_request(exchange)
    await request.expect_complete()
    await _expect_not_followed(context, exchange, request, location)


@group.case(
    "redirect.cross-origin-get", "REDIRECT-6", "A GET without a key stays within its origin too"
)
async def check_other_origin_get(context: CaseContext) -> None:
    location = (await context.open_upstream()).get_url("/moved")
    exchange, request = await context.start_forwarded_exchange("", method="GET")
    await _expect_not_followed(context, exchange, request, location, 302)


@group.case(
    "redirect.same-origin-chain-methods",
    "REDIRECT-5",
    "In a chain, each hop starts from the method and body of the previous one",
)
async def check_chain_methods(context: CaseContext) -> None:
    exchange, request = await context.start_forwarded_exchange(method="PATCH", headers=_KEYS)
    for hop, (status, method) in enumerate([(301, "PATCH"), (303, "GET"), (307, "GET")]):
        _send_redirect(request, location := f"/a%2Fb?hop={hop}&c=%20", status)
        request = await context.wait_for_upstream_request(exchange)
        await request.expect_complete(b"" if method == "GET" else PROMPT.encode())
        actual = request.method, request.target
        context.expect_equal("the method and path", actual, (method, location), at=request.index)
        _expect_keys(context, request)


@group.case(
    "redirect.same-origin-handshake-chain",
    "REDIRECT-7",
    "A handshake follows 20 redirects of every status within the origin",
    needs="websocket",
    long=True,
)
async def check_handshake_chain(context: CaseContext) -> None:
    exchange, request = await context.start_handshake(headers=_KEYS)
    for hop, status in enumerate(_STATUSES * 4):
        _send_redirect(request, f"/moved?hop={hop}", status)
        request = await context.wait_for_upstream_request(exchange)
        context.expect_equal("the path", request.target, f"/moved?hop={hop}", at=request.index)
        _expect_keys(context, request)
    request.accept_websocket()
    await exchange.wait_for_head(101)

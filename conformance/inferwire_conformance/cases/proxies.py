"""Proxies that the provider's environment variables name."""

from urllib.parse import quote

from ..harness import CaseContext, ScriptedExchange, UpstreamRequest
from ..harness.certificates import issue_authority, issue_certificate
from ..harness.proxy import ScriptedProxy, encode_basic_credentials
from ..harness.resources import ProcessResources
from ..harness.upstream import ScriptedUpstream
from .common import SECRET
from .group import CaseGroup
from .tls import expect_certificate_refused, open_trusted_upstream
from .transports import assert_served, parametrize_transports, send_on_transport

group = CaseGroup(since="0.2")

# Some clients never proxy a loopback host. This one is not loopback to them, needs no DNS, and
# reaches a listener on 127.0.0.1.
_HOST = "0.0.0.0"
_CREDENTIALS = f"me+:{SECRET}@/+%41"
_USERINFO = quote(_CREDENTIALS, safe=":+")


def _make_proxy_per_scheme(resources: ProcessResources) -> dict[str, str]:
    return resources.make_trust_environment() | {
        f"{scheme.upper()}_PROXY": f"http://{resources.reserve_listener(scheme)}"
        for scheme in ("http", "https")
    }


def _make_authenticated_proxy(resources: ProcessResources) -> dict[str, str]:
    url = f"http://{_USERINFO}@{resources.reserve_listener('proxy')}"
    return resources.make_trust_environment() | {"http_proxy": url, "https_proxy": url}


def _make_unreachable_proxy(resources: ProcessResources) -> dict[str, str]:
    url = f"http://{_USERINFO}@{resources.reserve_refusing_address()}"
    return {"http_proxy": url, "https_proxy": url}


def _make_http_proxy_with_exemptions(resources: ProcessResources) -> dict[str, str]:
    exempt_port = resources.reserve_listener("exempt").rpartition(":")[2]
    return resources.make_trust_environment() | {
        "HTTP_PROXY": f"http://{resources.reserve_listener('proxy')}",
        "NO_PROXY": f"team.test, .LOCALHOST,127.0.0.0/8,{_HOST}:{exempt_port}",
    }


def _make_conflicting_variables(resources: ProcessResources) -> dict[str, str]:
    return {
        "no_proxy": "host",
        "NO_PROXY": "*",
        "http_proxy": "",
        "https_proxy": resources.reserve_listener("proxy"),
        "HTTPS_PROXY": f"http://{resources.reserve_refusing_address()}",
    }


def _make_all_proxy(resources: ProcessResources) -> dict[str, str]:
    return dict.fromkeys(
        ("ALL_PROXY", "all_proxy"), f"socks5://{resources.reserve_refusing_address()}"
    )


async def _open_proxies(
    context: CaseContext, upstream: ScriptedUpstream
) -> dict[str, ScriptedProxy]:
    """Serve every proxy of the case's environment, and return them by listener name."""
    proxies = {}
    for name in context.resources.listeners.keys() - {"exempt"}:
        proxies[name] = await context.open_server(ScriptedProxy, listener=name)
        proxies[name].upstreams = [upstream]
    return proxies


def _expect_proxied(
    context: CaseContext,
    proxies: dict[str, ScriptedProxy],
    request: UpstreamRequest,
    name: str = "proxy",
) -> None:
    """Check that `request` came through the proxy `name`. Using another one breaks only PROXY-2."""
    used = [
        used_name
        for used_name, proxy in proxies.items()
        if request in proxy.requests or request.connection.peer_port in proxy.tunnel_ports
    ]
    if not used:
        context.fail("a request through the proxy", "a direct connection", at=request.index)
    context.expect_equal(
        "the scheme of the proxy used", used, [name], rule="PROXY-2", at=request.index
    )


@parametrize_transports(
    group,
    "proxy.http",
    "PROXY-1 PROXY-2",
    "A request without TLS goes through HTTP_PROXY",
    environment=_make_proxy_per_scheme,
)
async def check_http_proxy(context: CaseContext, transport: str) -> None:
    upstream = await context.open_upstream(host=_HOST)
    proxies = await _open_proxies(context, upstream)
    request = await assert_served(context, transport, upstream)
    _expect_proxied(context, proxies, request, "http")
    if request in proxies["http"].requests:
        target = request.target.replace("ws://", "http://", 1)
        expected = upstream.get_url(context.exchanges[0].target)
        context.expect_equal("the absolute URL", target, expected, at=request.index)


@parametrize_transports(
    group,
    "proxy.https",
    "PROXY-1 PROXY-2",
    "A request over TLS is tunnelled through HTTPS_PROXY",
    needs="ca-file",
    environment=_make_proxy_per_scheme,
)
async def check_https_proxy(context: CaseContext, transport: str) -> None:
    upstream = await open_trusted_upstream(context, _HOST)
    proxies = await _open_proxies(context, upstream)
    _expect_proxied(context, proxies, await assert_served(context, transport, upstream), "https")
    methods = {request.method for request in proxies["https"].requests}
    context.expect_equal("the methods that the proxy can read", methods, {"CONNECT"})


@group.case(
    "proxy.untrusted-certificate",
    "HTTP-10",
    "A certificate is verified inside a tunnel too",
    environment=_make_proxy_per_scheme,
)
async def check_tunnel_verification(context: CaseContext) -> None:
    tls = issue_certificate(issue_authority(), [_HOST]).make_server_context()
    upstream = await context.open_upstream(tls, host=_HOST)
    await _open_proxies(context, upstream)
    await expect_certificate_refused(context, send_on_transport(context, "http", upstream))


async def _expect_failure_without_bypass(
    context: CaseContext, transport: str, upstream: ScriptedUpstream
) -> None:
    exchange = send_on_transport(context, transport, upstream)
    await context.wait_until(lambda: exchange.ended or upstream.connections, "a failure")
    context.expect_equal("direct connections to the upstream", len(upstream.connections), 0)
    await exchange.expect_failure()
    _expect_no_password(exchange)


def _expect_no_password(exchange: ScriptedExchange) -> None:
    text = f"{exchange.head} {exchange.error} {bytes(exchange.body)!r}"
    secrets = SECRET, encode_basic_credentials(_CREDENTIALS).split()[1]
    is_leaked = any(secret in text for secret in secrets)
    exchange.require(not is_leaked, "no password of the proxy in the response", rule="PROXY-4")


@parametrize_transports(
    group,
    "proxy.unreachable",
    "PROXY-1 PROXY-4",
    "An unreachable proxy fails the request, and its password is not quoted",
    environment=_make_unreachable_proxy,
)
async def check_unreachable_proxy(context: CaseContext, transport: str) -> None:
    upstream = await context.open_upstream(host=_HOST)
    await _expect_failure_without_bypass(context, transport, upstream)


@group.case(
    "proxy.tunnel-refused",
    "PROXY-1 PROXY-4",
    "A 403 to CONNECT fails the request, and the proxy's password is not quoted",
    environment=_make_authenticated_proxy,
)
async def check_refused_tunnel(context: CaseContext) -> None:
    upstream = await open_trusted_upstream(context, _HOST)
    (await _open_proxies(context, upstream))["proxy"].connect_status = 403
    await _expect_failure_without_bypass(context, "http", upstream)


@parametrize_transports(
    group,
    "proxy.credentials-http",
    "PROXY-3",
    "The proxy's credentials are sent with a plain request",
    environment=_make_authenticated_proxy,
)
async def check_credentials(context: CaseContext, transport: str) -> None:
    upstream = await context.open_upstream(host=_HOST)
    proxies = await _open_proxies(context, upstream)
    proxies["proxy"].credentials = _CREDENTIALS
    _expect_proxied(context, proxies, await assert_served(context, transport, upstream))


@parametrize_transports(
    group,
    "proxy.credentials-tunnel",
    "PROXY-3 PROXY-4",
    "The proxy's credentials are sent with CONNECT, and not inside the tunnel",
    needs="ca-file",
    environment=_make_authenticated_proxy,
)
async def check_tunnel_credentials(context: CaseContext, transport: str) -> None:
    upstream = await open_trusted_upstream(context, _HOST)
    proxies = await _open_proxies(context, upstream)
    proxies["proxy"].credentials = _CREDENTIALS
    request = await assert_served(context, transport, upstream)
    _expect_proxied(context, proxies, request)
    leaks = request.headers.keys() & {"authorization", "proxy-authorization"}
    context.expect_equal(
        "credentials at the upstream", sorted(leaks), [], rule="PROXY-4", at=request.index
    )


@group.case(
    "proxy.loopback",
    "PROXY-2",
    "A loopback host is proxied too",
    environment=_make_proxy_per_scheme,
)
async def check_loopback(context: CaseContext) -> None:
    proxies = await _open_proxies(context, context.upstream)
    _expect_proxied(context, proxies, await assert_served(context, "http"), "http")


@group.case(
    "proxy.https-falls-back",
    "PROXY-2",
    "An https request uses HTTP_PROXY if no other is set",
    needs="ca-file",
    environment=_make_http_proxy_with_exemptions,
)
async def check_fallback(context: CaseContext) -> None:
    upstream = await open_trusted_upstream(context, _HOST)
    proxies = await _open_proxies(context, upstream)
    _expect_proxied(context, proxies, await assert_served(context, "http", upstream))


@group.case(
    "proxy.exemptions",
    "PROXY-2",
    "NO_PROXY exempts a domain, a CIDR range and one port of a host",
    environment=_make_http_proxy_with_exemptions,
)
async def check_exemptions(context: CaseContext) -> None:
    other_port = await context.open_upstream(host=_HOST)
    proxies = await _open_proxies(context, other_port)
    for host, listener in ("localhost", None), ("127.0.0.1", None), (_HOST, "exempt"):
        upstream = await context.open_upstream(host=host, listener=listener)
        await assert_served(context, "http", upstream)
        context.expect_equal(f"proxied requests for {host}", len(proxies["proxy"].requests), 0)
    _expect_proxied(context, proxies, await assert_served(context, "http", other_port))


@group.case(
    "proxy.precedence",
    "PROXY-2",
    "An empty http_proxy falls back to https_proxy (with no scheme), not to HTTPS_PROXY",
    environment=_make_conflicting_variables,
)
async def check_precedence(context: CaseContext) -> None:
    upstream = await context.open_upstream(host=_HOST)
    proxies = await _open_proxies(context, upstream)
    _expect_proxied(context, proxies, await assert_served(context, "http", upstream))


@group.case(
    "proxy.no-proxy-precedence",
    "PROXY-2",
    "no_proxy overrides NO_PROXY, and its entry `host` does not exempt localhost",
    environment=_make_conflicting_variables,
)
async def check_exemption_precedence(context: CaseContext) -> None:
    upstream = await context.open_upstream(host="localhost")
    proxies = await _open_proxies(context, upstream)
    _expect_proxied(context, proxies, await assert_served(context, "http", upstream))


@group.case(
    "proxy.all-proxy", "PROXY-2", "ALL_PROXY is ignored", environment=_make_all_proxy, long=True
)
async def check_all_proxy(context: CaseContext) -> None:
    await assert_served(context, "http", await context.open_upstream(host=_HOST))


@parametrize_transports(
    group,
    "proxy.tunnel-failed",
    "PROXY-1 PROXY-4",
    "No status of a failed CONNECT leads to a direct connection, or quotes the password",
    environment=_make_authenticated_proxy,
)
async def check_failed_tunnel(context: CaseContext, transport: str) -> None:
    upstream = await open_trusted_upstream(context, _HOST)
    proxy = (await _open_proxies(context, upstream))["proxy"]
    for status in 400, 405, 407, 502, 503:
        proxy.connect_status = status
        await _expect_failure_without_bypass(context, transport, upstream)


@parametrize_transports(
    group,
    "proxy.tunnel-verifies",
    "HTTP-10 TLS-2",
    "Inside a tunnel, a certificate {} is refused",
    {"authority": ("of an unknown authority", False), "name": ("for the proxy's host", True)},
    needs="ca-file",
    environment=_make_proxy_per_scheme,
)
async def check_tunnel_verifies(context: CaseContext, transport: str, is_trusted: bool) -> None:
    if is_trusted:
        certificate = issue_certificate(context.resources.authority, ["127.0.0.1"])
    else:
        certificate = issue_certificate(issue_authority(), [_HOST])
    upstream = await context.open_upstream(certificate.make_server_context(), host=_HOST)
    await _open_proxies(context, upstream)
    exchange = send_on_transport(context, transport, upstream)
    await expect_certificate_refused(context, exchange, "TLS-2" if is_trusted else "HTTP-10")


def _make_invalid_proxy(resources: ProcessResources) -> dict[str, str]:
    return {
        "http_proxy": f"http://{_USERINFO}@127.0.0.1:port",
        "https_proxy": f"pigeon://{_USERINFO}@{resources.reserve_refusing_address()}",
    }


@parametrize_transports(
    group,
    "proxy.invalid-url",
    "PROXY-4",
    "The error for an invalid proxy URL does not quote its password",
    environment=_make_invalid_proxy,
    long=True,
)
async def check_invalid_url(context: CaseContext, transport: str) -> None:
    context.ignore_should_rules()
    port = context.refusing_address.rpartition(":")[2]
    for scheme in ("http", "https") if transport == "http" else ("ws", "wss"):
        exchange = send_on_transport(context, transport, url=f"{scheme}://{_HOST}:{port}/")
        await exchange.wait_for_end(rule="RESP-4")
        _expect_no_password(exchange)

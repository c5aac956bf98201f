"""TLS: which certificates the provider accepts, and which it refuses."""

import functools
import ssl
from typing import Any

from ..harness import EVENT, EVENT_STREAM, CaseContext, ScriptedExchange
from ..harness.certificates import Certificate, issue_authority, issue_certificate
from ..harness.resources import ProcessResources
from ..harness.upstream import ScriptedUpstream
from .common import MIB, make_random_bytes
from .group import CaseGroup
from .transports import assert_served, parametrize_transports, send_on_transport

group = CaseGroup(needs="ca-file", since="0.2")


async def open_trusted_upstream(context: CaseContext, host: str = "127.0.0.1") -> ScriptedUpstream:
    """Serve an origin whose certificate is trusted, and names only `host`."""
    certificate = issue_certificate(context.resources.authority, [host.strip("[]")])
    return await context.open_upstream(certificate.make_server_context(), host=host)


async def expect_certificate_refused(
    context: CaseContext, exchange: ScriptedExchange, rule: str = "HTTP-10"
) -> None:
    """Check that `exchange` fails without a request. A request breaks HTTP-10, and `rule`."""
    request = await context.wait_for_upstream_request_or_end(exchange, rule="FAIL-1")
    if request:
        finding = "no request at the upstream", f"{request.method} {request.target}"
        if rule != "HTTP-10":
            context.add_finding(*finding, rule=rule)
        context.fail(*finding, rule="HTTP-10", at=request.index)
    await exchange.expect_failure(rule="FAIL-1")


@parametrize_transports(
    group,
    "http.untrusted-certificate",
    "HTTP-10 FAIL-1",
    "No request goes to an upstream of an unknown authority",
    since="0.1",
)
async def check_unknown_authority(context: CaseContext, transport: str) -> None:
    upstream = await context.open_upstream(
        issue_certificate(issue_authority()).make_server_context()
    )
    await expect_certificate_refused(context, send_on_transport(context, transport, upstream))


@group.case(
    "tls.self-signed", "HTTP-10", "A self-signed certificate for localhost is refused", needs=""
)
async def check_self_signed(context: CaseContext) -> None:
    tls = issue_certificate(None).make_server_context()
    upstream = await context.open_upstream(tls, host="localhost")
    await expect_certificate_refused(context, send_on_transport(context, "http", upstream))


@group.case("tls.issued-by-leaf", "HTTP-10", "A certificate whose issuer is not a CA is refused")
async def check_issuer_constraints(context: CaseContext) -> None:
    leaf = issue_certificate(context.resources.authority)
    upstream = await context.open_upstream(issue_certificate(leaf).make_server_context(leaf))
    await expect_certificate_refused(context, send_on_transport(context, "http", upstream))


@parametrize_transports(
    group,
    "tls.trusted",
    "TLS-1",
    "A trusted certificate for {} is accepted",
    {"address": ("an IPv4 address", "127.0.0.1"), "ipv6": ("an IPv6 address", "[::1]")},
    needs="ca-file",
)
async def check_trusted_address(context: CaseContext, transport: str, host: str) -> None:
    await assert_served(context, transport, await open_trusted_upstream(context, host))


@parametrize_transports(
    group,
    "tls.trusted-name",
    "TLS-1",
    "A host name is sent in SNI, and its trusted certificate is accepted",
    needs="ca-file",
)
async def check_trusted_name(context: CaseContext, transport: str) -> None:
    server_names: list[str | None] = []
    tls = issue_certificate(context.resources.authority, ["localhost"]).make_server_context()
    tls.sni_callback = lambda _socket, name, _context: server_names.append(name)
    await assert_served(context, transport, await context.open_upstream(tls, host="localhost"))
    context.expect_equal("the server name in SNI", server_names[-1], "localhost")


@group.parametrize(
    "tls.version",
    "TLS-1",
    "An upstream that has only {}, and an intermediate CA, is served",
    {"1-2": ("TLS 1.2", ssl.TLSVersion.TLSv1_2), "1-3": ("TLS 1.3", ssl.TLSVersion.TLSv1_3)},
)
async def check_version(context: CaseContext, version: ssl.TLSVersion) -> None:
    intermediate = issue_authority(context.resources.authority)
    tls = issue_certificate(intermediate).make_server_context(intermediate)
    tls.minimum_version = tls.maximum_version = version
    await assert_served(context, "http", await context.open_upstream(tls))


@group.case("tls.large-bodies", "TLS-1 HTTP-6", "A request and a response of 1 MiB cross TLS")
async def check_large_bodies(context: CaseContext) -> None:
    body, upstream = make_random_bytes(MIB), await open_trusted_upstream(context)
    exchange = context.send_request(body, url=upstream.get_url("/large"))
    request = await context.wait_for_upstream_request(exchange)
    await request.expect_complete(body)
    request.respond(body[::-1])
    await exchange.expect_clean_end(body[::-1], rule="HTTP-6")


@group.case("tls.truncated-stream", "FAIL-2 FLOW-2", "A stream over TLS is relayed until it breaks")
async def check_truncated_stream(context: CaseContext) -> None:
    exchange = send_on_transport(context, "http", await open_trusted_upstream(context))
    request = await context.wait_for_upstream_request(exchange, rule="TLS-1")
    await request.expect_complete(rule="TLS-1")
    request.start_chunked_response(headers=EVENT_STREAM)
    request.send(EVENT)
    await exchange.expect_body(EVENT, rule="FLOW-2")
    request.connection.close()
    await exchange.expect_failure()


@parametrize_transports(
    group,
    "tls.refused",
    "TLS-2 HTTP-10",
    "A trusted CA's certificate {} is refused",
    {
        "other-name": ("for another host name", "localhost", {"names": ["model.team.test"]}),
        "other-address": ("for another IP address", "127.0.0.1", {"names": ["127.0.0.2"]}),
        "common-name": (
            "whose common name matches, but not its alternative name,",
            "localhost",
            {"names": ["model.team.test"], "common_name": "localhost"},
        ),
        "expired": ("that has expired", "127.0.0.1", {"valid_days": (-7, -1)}),
        "not-yet-valid": ("that is not yet valid", "127.0.0.1", {"valid_days": (1, 7)}),
    },
    needs="ca-file",
)
async def check_invalid_certificate(
    context: CaseContext, transport: str, host: str, fields: dict[str, Any]
) -> None:
    tls = issue_certificate(context.resources.authority, **fields).make_server_context()
    exchange = send_on_transport(context, transport, await context.open_upstream(tls, host=host))
    await expect_certificate_refused(context, exchange, "TLS-2")


@group.case(
    "tls.refused-after-other-host",
    "TLS-2 HTTP-10",
    "A connection that was verified for one host is not used for another on the same port",
)
async def check_connection_reuse(context: CaseContext) -> None:
    upstream = await open_trusted_upstream(context)
    await assert_served(context, "http", upstream, rule="TLS-1")
    exchange = context.send_request(url=upstream.get_url("/v1").replace("127.0.0.1", "localhost"))
    await expect_certificate_refused(context, exchange, "TLS-2")


@group.case(
    "tls.configured-host", "HTTP-14", "A certificate is verified for the URL, not the host header"
)
async def check_configured_host(context: CaseContext) -> None:
    upstream = await open_trusted_upstream(context)
    await assert_served(context, "http", upstream, headers={"host": ["model.team.test"]})


_FILE_VARIABLES = "NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "CURL_CA_BUNDLE"


@functools.cache
def _get_authority(variable: str) -> Certificate:
    """Return the CA that only `variable` names in the environment of `_make_trust_variables`."""
    return issue_authority()


def _make_trust_variables(resources: ProcessResources) -> dict[str, str]:
    directory = resources.directory / "authorities"
    directory.mkdir()
    (directory / "corporate.pem").write_bytes(_get_authority("SSL_CERT_DIR").pem)
    environment = {"SSL_CERT_DIR": str(directory)}
    for variable in _FILE_VARIABLES:
        path = resources.directory / f"{variable}.pem"
        # The second certificate of a bundle counts too.
        path.write_bytes(issue_authority().pem + _get_authority(variable).pem)
        environment[variable] = str(path)
    return environment


@parametrize_transports(
    group,
    "tls.trusts",
    "TLS-3",
    "A CA in {} is trusted, while the other variables are set too",
    {
        variable.lower().replace("_", "-"): (variable, variable)
        for variable in (*_FILE_VARIABLES, "SSL_CERT_DIR")
    },
    needs="ca-file",
    environment=_make_trust_variables,
)
async def check_trust_variable(context: CaseContext, transport: str, variable: str) -> None:
    tls = issue_certificate(_get_authority(variable)).make_server_context()
    await assert_served(context, transport, await context.open_upstream(tls))


@group.parametrize(
    "tls.lenient",
    "TLS-3",
    "A trusted chain is accepted with {}",
    {
        "extensions": ("no key usage or key identifiers", {"is_strict": False}),
        "common-name": (
            "the host only in the common name",
            {"names": [], "common_name": "localhost"},
        ),
    },
)
async def check_lenient_verification(context: CaseContext, fields: dict[str, Any]) -> None:
    issuer = issue_authority(context.resources.authority, is_strict=fields.get("is_strict", True))
    tls = issue_certificate(issuer, **fields).make_server_context(issuer)
    await assert_served(context, "http", await context.open_upstream(tls, host="localhost"))


@parametrize_transports(
    group,
    "tls.refused-intermediate",
    "TLS-2 HTTP-10",
    "A certificate whose intermediate CA has expired is refused, each time",
    needs="ca-file",
)
async def check_expired_intermediate(context: CaseContext, transport: str) -> None:
    issuer = issue_certificate(
        context.resources.authority, (), is_authority=True, valid_days=(-7, -1)
    )
    upstream = await context.open_upstream(issue_certificate(issuer).make_server_context(issuer))
    for _ in range(2):
        exchange = send_on_transport(context, transport, upstream)
        await expect_certificate_refused(context, exchange, "TLS-2")

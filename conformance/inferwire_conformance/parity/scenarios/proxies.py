"""Proxy variables: their precedence and URL forms, exemptions, authentication and failures."""

from collections.abc import Iterator

import attrs

from ..authority import get_trusted_tls
from ..scenario import (
    ANSWERED,
    ANSWERED_DIRECTLY,
    CHAT,
    PROXY_PASSWORD,
    REMOTE_HOST,
    RETRYING,
    Behavior,
    Scenario,
    StatedDifference,
    expect,
    format_failure,
)
from .scripts import make_websocket_variant

PROXIED = expect(ANSWERED, f"{CHAT} via proxy")
_FIRST, _SECOND = "http://$proxy", "http://$second_proxy"


def make_proxy_scenario(
    name: str, rule: str, condition: str, scheme: str, alone: Behavior = PROXIED, **variables: str
) -> Scenario:
    """Return a scenario with an upstream on `scheme` that does not count as loopback."""
    return Scenario(
        name,
        rule,
        condition,
        alone,
        url=f"{scheme}://{REMOTE_HOST}:$port/v1",
        environment=variables,
        make_tls=get_trusted_tls if scheme == "https" else None,
    )


def _make_selection_scenarios() -> Iterator[Scenario]:
    for scheme in "http", "https":
        variable = f"{scheme.upper()}_PROXY"
        scenario = make_proxy_scenario(
            f"proxy.{scheme}",
            "PROXY-1",
            f"{variable} is set",
            scheme,
            PROXIED,
            **{variable: _FIRST},
        )
        yield scenario
        yield make_websocket_variant(scenario)
    for name, condition, scheme, alone, variables in (
        (
            "https-fallback",
            "the URL is https and only HTTP_PROXY is set",
            "https",
            PROXIED,
            {"HTTP_PROXY": _FIRST},
        ),
        (
            "http-fallback",
            "the URL is http and only HTTPS_PROXY is set",
            "http",
            PROXIED,
            {"HTTPS_PROXY": _FIRST},
        ),
        (
            "own-scheme-first",
            "HTTPS_PROXY and http_proxy differ",
            "https",
            PROXIED,
            {"HTTPS_PROXY": _FIRST, "http_proxy": _SECOND},
        ),
        (
            "lower-case-first",
            "http_proxy and HTTP_PROXY differ",
            "http",
            PROXIED,
            {"HTTP_PROXY": _SECOND, "http_proxy": _FIRST},
        ),
        (
            "empty-variable",
            "http_proxy is empty and HTTP_PROXY is set",
            "http",
            PROXIED,
            {"HTTP_PROXY": _FIRST, "http_proxy": ""},
        ),
        ("all-proxy", "only ALL_PROXY is set", "http", ANSWERED_DIRECTLY, {"ALL_PROXY": _FIRST}),
        (
            "all-proxy-socks",
            "ALL_PROXY names a SOCKS proxy",
            "https",
            ANSWERED_DIRECTLY,
            {"ALL_PROXY": "socks5://$closed"},
        ),
        ("no-scheme", "the proxy's URL has no scheme", "https", PROXIED, {"HTTPS_PROXY": "$proxy"}),
        (
            "untidy-url",
            "the proxy's URL has spaces around it and a path",
            "http",
            PROXIED,
            {"HTTP_PROXY": " HTTP://$proxy/path "},
        ),
        (
            "socks-scheme",
            "HTTPS_PROXY has the scheme socks5 and names an HTTP proxy",
            "https",
            PROXIED,
            {"HTTPS_PROXY": "socks5://$proxy"},
        ),
    ):
        rule = "ALONE-1" if name in ("untidy-url", "socks-scheme") else "PROXY-2"
        yield make_proxy_scenario(f"proxy.{name}", rule, condition, scheme, alone, **variables)
    for scheme in "http", "https":
        yield make_proxy_scenario(
            f"proxy.tls-for-{scheme}",
            "ALONE-1",
            f"the proxy for an {scheme} URL uses TLS",
            scheme,
            expect(ANSWERED, f"{CHAT} via tls_proxy"),
            **{f"{scheme.upper()}_PROXY": "https://$tls_proxy"},
        )
    yield Scenario(
        "proxy.loopback",
        "PROXY-2",
        "HTTP_PROXY is set and the upstream is on loopback",
        PROXIED,
        environment={"HTTP_PROXY": _FIRST},
    )
    scenario = make_proxy_scenario(
        "proxy.no-connect",
        "ALONE-1",
        "the proxy refuses CONNECT for an http URL",
        "http",
        HTTP_PROXY=_FIRST,
    )
    yield (scenario := attrs.evolve(scenario, connect_status=403))
    yield make_websocket_variant(scenario)


def _make_exemption_scenarios() -> Iterator[Scenario]:
    # Only "localhost" resolves to loopback everywhere, so it stands for every host name.
    for name, host, value, alone in (
        ("wildcard", REMOTE_HOST, "a.test,*", ANSWERED_DIRECTLY),
        ("address", REMOTE_HOST, f"a.test, {REMOTE_HOST}", ANSWERED_DIRECTLY),
        ("range", REMOTE_HOST, f"{REMOTE_HOST}/8", ANSWERED_DIRECTLY),
        ("port", REMOTE_HOST, f"{REMOTE_HOST}:$port", ANSWERED_DIRECTLY),
        ("other-port", REMOTE_HOST, f"{REMOTE_HOST}:1", PROXIED),
        ("name", "localhost", "LocalHost", ANSWERED_DIRECTLY),
        ("leading-dot", "localhost", ".localhost", ANSWERED_DIRECTLY),
        ("leading-wildcard", "localhost", "*.localhost", ANSWERED_DIRECTLY),
        ("partial-label", "localhost", "host", PROXIED),
    ):
        yield Scenario(
            f"no-proxy.{name}",
            "PROXY-2",
            f"NO_PROXY is {value.replace('$port', 'PORT')!r} and the host is {host}",
            alone,
            url=f"http://{host}:$port/v1",
            environment={"HTTP_PROXY": _FIRST, "NO_PROXY": value},
        )
    yield make_proxy_scenario(
        "no-proxy.empty-lower-case",
        "PROXY-2",
        "an empty no_proxy overrides NO_PROXY",
        "http",
        HTTP_PROXY=_FIRST,
        NO_PROXY="*",
        no_proxy="",
    )


def _make_authentication_scenarios() -> Iterator[Scenario]:
    credentials = f"corp\\zoë:{PROXY_PASSWORD}@"
    url = f"http://corp%5Czo%C3%AB:{PROXY_PASSWORD}%40@$proxy"
    refusal = "proxy refused with 407"
    for scheme, refused in ("http", format_failure(407)), ("https", RETRYING):
        variable = f"{scheme.upper()}_PROXY"
        scenario = make_proxy_scenario(
            f"proxy.password-{scheme}",
            "PROXY-3",
            f"the proxy for an {scheme} URL needs a password",
            scheme,
            PROXIED,
            **{variable: url},
        )
        yield (scenario := attrs.evolve(scenario, proxy_credentials=credentials))
        yield make_websocket_variant(scenario)
        yield attrs.evolve(
            scenario,
            name=f"proxy.wrong-password-{scheme}",
            condition=f"the proxy for an {scheme} URL rejects the password",
            alone=expect(refused, refusal),
            proxy_credentials="user:another",
        )


def _make_failure_scenarios() -> Iterator[Scenario]:
    yield make_proxy_scenario(
        "proxy.unreachable",
        "PROXY-1",
        "the proxy refuses connections",
        "https",
        expect(RETRYING),
        HTTPS_PROXY=f"http://user:{PROXY_PASSWORD}@$closed",
    )
    scenario = make_proxy_scenario(
        "proxy.connect-refused",
        "PROXY-1",
        "the proxy answers CONNECT with 403",
        "https",
        expect(RETRYING, "proxy refused with 403"),
        HTTPS_PROXY=_FIRST,
    )
    yield attrs.evolve(scenario, connect_status=403)
    scenario = make_proxy_scenario(
        "proxy.untrusted-tls",
        "ALONE-1",
        "the proxy's certificate is not trusted",
        "http",
        expect(RETRYING),
        HTTP_PROXY="https://$tls_proxy",
    )
    yield attrs.evolve(scenario, trusts_authority=False)
    yield make_proxy_scenario(
        "proxy.invalid-url",
        "ALONE-1",
        "the proxy's URL cannot be parsed",
        "https",
        expect(format_failure(None)),  # The runtime rejects it even when it has a provider.
        HTTPS_PROXY=f"http://user:{PROXY_PASSWORD}@[invalid",
    )
    scenario = make_proxy_scenario(
        "proxy.unsupported-scheme",
        "ALONE-1",
        "the proxy's URL has the scheme ftp",
        "https",
        ANSWERED_DIRECTLY,
        HTTPS_PROXY="ftp://$closed",
    )
    reason = "the runtime bypasses a proxy that the user configured, and a provider need not"
    yield attrs.evolve(scenario, difference=StatedDifference(reason, expect(format_failure(400))))


def make_scenarios() -> Iterator[Scenario]:
    yield from _make_selection_scenarios()
    yield from _make_exemption_scenarios()
    yield from _make_authentication_scenarios()
    yield from _make_failure_scenarios()

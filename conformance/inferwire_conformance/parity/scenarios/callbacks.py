"""The application's `network.*` callbacks, and the settings that no frame carries to a provider."""

from collections.abc import Iterator

import attrs

from ..scenario import (
    ANSWERED,
    ANSWERED_DIRECTLY,
    CHAT,
    HANDSHAKE,
    MESSAGE,
    PROXY_PASSWORD,
    REMOTE_HOST,
    RETRYING,
    WEBSOCKET,
    Scenario,
    StatedDifference,
    expect,
)
from .proxies import PROXIED, make_proxy_scenario

_RESOLVE_HTTP = f"resolveProxy url=http://{REMOTE_HOST}:$port/v1/chat/completions"
_RESOLVE_HTTPS = f"resolveProxy url=https://{REMOTE_HOST}:$port/"
_AUTHENTICATE = "authenticateBasic previousRejected={} proxy=http://$proxy realm=proxy"
_VIA_PROXY = f"{CHAT} via proxy"


def _make_resolution_scenarios() -> Iterator[Scenario]:
    for name, answer, outcome, requests in (
        ("proxy", "PROXY $proxy", ANSWERED, [_VIA_PROXY]),
        ("tls-proxy", "HTTPS $tls_proxy", ANSWERED, [f"{CHAT} via tls_proxy"]),
        ("direct", "DIRECT", ANSWERED, [CHAT]),
        ("no-answer", "", ANSWERED, [f"{CHAT} via second_proxy"]),
        ("list", "SOCKS5 $second_proxy; PROXY $closed; proxy $proxy", ANSWERED, [_VIA_PROXY]),
        ("invalid-list", "SOCKS $proxy", RETRYING, []),
        ("error", None, RETRYING, []),
    ):
        result = "an error" if answer is None else repr(answer.replace("$", ""))
        scenario = make_proxy_scenario(
            f"network.{name}",
            "PROXY-5",
            f"network.resolveProxy returns {result}",
            "http",
            expect(outcome, _RESOLVE_HTTP, *requests),
            HTTP_PROXY="http://$second_proxy",
        )
        callbacks = {"resolveProxy": [None if answer is None else {"proxy": answer}]}
        yield attrs.evolve(scenario, callbacks=callbacks, shares_link=True)

    callbacks = {"resolveProxy": [{"proxy": "PROXY $proxy"}]}
    scenario = make_proxy_scenario(
        "network.websocket",
        "PROXY-5",
        "network.resolveProxy names a proxy for a WebSocket",
        "https",
        expect(ANSWERED, _RESOLVE_HTTPS, f"{HANDSHAKE} via proxy", MESSAGE),
    )
    yield attrs.evolve(scenario, provider=WEBSOCKET, callbacks=callbacks, shares_link=True)
    yield Scenario(
        "network.loopback",
        "PROXY-5",
        "network.resolveProxy is registered and the upstream is on loopback",
        callbacks=callbacks,
        shares_link=True,
    )


def _make_authentication_scenarios() -> Iterator[Scenario]:
    right = {"username": "user", "password": PROXY_PASSWORD}
    first, second = _AUTHENTICATE.format(False), _AUTHENTICATE.format(True)
    for name, result, results, alone in (
        ("password", "the password", [right], expect(ANSWERED, first, _VIA_PROXY)),
        (
            "second-password",
            "a wrong password, then the right one",
            [{**right, "password": "wrong"}, right],
            expect(ANSWERED, first, second, _VIA_PROXY),
        ),
        ("no-password", "nothing", [{}], expect(RETRYING, first, "proxy refused with 407")),
    ):
        scenario = make_proxy_scenario(
            f"network.{name}",
            "PROXY-5",
            f"network.authenticateBasic returns {result}",
            "https",
            alone,
            HTTPS_PROXY="http://$proxy",
        )
        yield attrs.evolve(
            scenario,
            proxy_credentials=f"user:{PROXY_PASSWORD}",
            callbacks={"authenticateBasic": results},
            shares_link=True,
        )


def _make_limit_scenarios() -> Iterator[Scenario]:
    url = f"http://{REMOTE_HOST}:$port/v1"
    yield Scenario(
        "limit.network-callbacks",
        "ALONE-1",
        "the application chooses the proxy, and the provider has its own link",
        expect(ANSWERED, _RESOLVE_HTTP, _VIA_PROXY),
        url=url,
        callbacks={"resolveProxy": [{"proxy": "PROXY $proxy"}]},
        difference=StatedDifference("it cannot see the application's callbacks", ANSWERED_DIRECTLY),
    )
    yield Scenario(
        "limit.settings-proxy",
        "ALONE-1",
        "the runtime's settings.json names the proxy",
        PROXIED,
        url=url,
        make_files=lambda: {"settings.json": '{"proxyUrl": "http://$proxy"}'},
        difference=StatedDifference("no frame carries the runtime's settings", ANSWERED_DIRECTLY),
    )
    yield Scenario(
        "limit.runtime-environment",
        "ALONE-1",
        "only the runtime's environment names the proxy",
        PROXIED,
        url=url,
        runtime_environment={"HTTP_PROXY": "http://$proxy"},
        difference=StatedDifference(
            "no frame carries the runtime's environment", ANSWERED_DIRECTLY
        ),
    )


def make_scenarios() -> Iterator[Scenario]:
    yield from _make_resolution_scenarios()
    yield from _make_authentication_scenarios()
    yield from _make_limit_scenarios()

"""Redirects, on both transports."""

from collections.abc import Iterator

from ..scenario import (
    ANSWERED,
    CHAT,
    HANDSHAKE,
    MESSAGE,
    RECOVERED,
    RESPONSES,
    WEBSOCKET,
    Scenario,
    Script,
    expect,
    format_failure,
)
from .scripts import respond_with


def _redirect_to(location: str, status: int = 307) -> Script:
    return respond_with(status, [("Location", location)])


def make_scenarios() -> Iterator[Scenario]:
    for status in 301, 302, 303, 307, 308:
        yield Scenario(
            f"redirect.{status}",
            "REDIRECT-5",
            f"the upstream redirects with {status} within its origin",
            expect(ANSWERED, CHAT, f"{'POST' if status > 303 else 'GET'} /moved"),
            [_redirect_to("/moved", status)],
        )
    for name, location, target in (
        ("absolute", "http://$upstream/moved?a=1", "/moved?a=1"),
        ("relative", "../v2/moved#top", "/v1/v2/moved"),
        ("scheme-relative", "//$upstream/moved", "/moved"),
    ):
        yield Scenario(
            f"redirect.{name}",
            "REDIRECT-5",
            f"a redirect within the origin has a location that is {name}",
            expect(ANSWERED, CHAT, f"POST {target}"),
            [_redirect_to(location)],
        )
    yield Scenario(
        "redirect.20-times",
        "REDIRECT-5",
        "the upstream redirects 20 times",
        expect(ANSWERED, CHAT, "POST /moved (20 times)"),
        [_redirect_to("/moved")] * 20,
    )
    yield Scenario(
        "redirect.21-times",
        "REDIRECT-5",
        "the upstream redirects 21 times",
        expect(RECOVERED, CHAT, "POST /moved (20 times)", CHAT),
        [_redirect_to("/moved")] * 21,
        faulty_upstream=True,
    )
    for name, rule, condition, status, location in (
        ("other-port", "REDIRECT-6", "a 307 leads to another port", 307, "http://$other/moved"),
        ("other-port-302", "REDIRECT-6", "a 302 leads to another port", 302, "http://$other/moved"),
        (
            "other-host",
            "REDIRECT-6",
            "a 308 leads to another host name",
            308,
            "http://localhost:$port/moved",
        ),
        (
            "other-scheme",
            "REDIRECT-5",
            "a 307 leads from http to https",
            307,
            "https://$upstream/moved",
        ),
        ("not-http", "REDIRECT-4", "a 307 leads to an ftp URL", 307, "ftp://$closed/moved"),
        ("300", "REDIRECT-5", "the upstream responds with 300", 300, "/moved"),
    ):
        yield Scenario(
            f"redirect.{name}",
            rule,
            condition,
            expect(format_failure(status), CHAT),
            [_redirect_to(location, status)],
        )
    yield Scenario(
        "redirect.no-location",
        "REDIRECT-5",
        "a 307 has no location",
        expect(format_failure(307), CHAT),
        [respond_with(307)],
        faulty_upstream=True,
    )
    yield Scenario(
        "redirect.other-port-anthropic",
        "REDIRECT-6",
        "a 307 leads a request with x-api-key to another port",
        expect(format_failure(307), "POST /v1/messages"),
        [_redirect_to("http://$other/v1/messages")],
        url="http://$upstream",
        provider={"type": "anthropic"},
        session={"model": "claude-sonnet-4.5"},
    )
    for status in 302, 307, 308:
        yield Scenario(
            f"redirect.{status}-ws",
            "REDIRECT-7",
            f"a WebSocket handshake is redirected with {status} within its origin",
            expect(ANSWERED, HANDSHAKE, "UPGRADE /v2/responses", MESSAGE),
            [_redirect_to("/v2/responses", status)],
            provider=WEBSOCKET,
        )
    for name, scheme in ("other-port-ws", "http"), ("other-port-ws-scheme", "ws"):
        yield Scenario(
            f"redirect.{name}",
            "REDIRECT-6",
            f"a WebSocket handshake is redirected to another port's {scheme} URL",
            expect(ANSWERED, HANDSHAKE, RESPONSES),
            [_redirect_to(f"{scheme}://$other/v1/responses")],
            provider=WEBSOCKET,
        )

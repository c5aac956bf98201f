"""Configured headers and URLs."""

from collections.abc import Iterator

from ...harness.proxy import encode_basic_credentials
from ..context import ModelCall
from ..scenario import (
    ANSWERED,
    ANSWERED_DIRECTLY,
    API_KEY,
    CHAT,
    RETRYING,
    Scenario,
    StatedDifference,
    expect,
    format_failure,
)
from .scripts import make_websocket_variant, respond_with

_REJECTED_AT_ONCE = StatedDifference(
    "a provider may reject an invalid request at once, where the runtime retries it (FAIL-9)",
    expect(format_failure(400)),
)


async def _answer_complete_body(call: ModelCall) -> None:
    await (call.answer() if call.request.body.endswith(b"}") else respond_with(400)(call))


def _make_header_scenario(name: str, rule: str, header: str, value: str) -> Scenario:
    return Scenario(
        f"header.{name}",
        rule,
        f"the session configures the header {header}: {value!r}",
        expect(ANSWERED, f"{CHAT} [{header.lower()}: {value.strip()}]"),
        provider={"headers": {header: value}},
        shown_headers=[header.lower()],
    )


def _make_header_scenarios() -> Iterator[Scenario]:
    for name, rule, header, value, websocket_rule in (
        ("custom", "HTTP-2", "X-Tenant", "acme, east", "WS-1"),
        ("empty", "HTTP-2", "X-Tenant", "", None),
        ("user-agent", "HTTP-2", "User-Agent", "gateway/1.0", None),
        ("cookie", "HTTP-2", "Cookie", "session=1; theme=dark", None),
        ("origin", "HTTP-2", "Origin", "https://app.test", "WS-1"),
        ("host", "HTTP-14", "Host", "model.team.test", "HTTP-14"),
        ("accept-encoding", "HTTP-14", "Accept-Encoding", "identity", None),
        ("proxy-authorization", "HTTP-14", "Proxy-Authorization", "Basic YTpi", None),
        ("padded", "HTTP-14", "X-Tenant", " acme ", None),
        ("latin-1", "HTTP-14", "X-User", "Zoë", None),
        ("non-latin", "HTTP-14", "X-User", "山田", "HTTP-14"),
    ):
        yield (scenario := _make_header_scenario(name, rule, header, value))
        if websocket_rule:
            yield make_websocket_variant(scenario, websocket_rule)

    for header, value in (
        ("Connection", "close"),
        ("Keep-Alive", "timeout=5"),
        ("TE", "trailers"),
        ("Transfer-Encoding", "chunked"),
        ("Expect", "100-continue"),
    ):
        yield Scenario(
            f"header.{header.lower()}",
            "HTTP-13",
            f"the session configures the header {header}: {value!r}",
            provider={"headers": {header: value}},
        )

    yield Scenario(
        "header.padded-key",
        "HTTP-14",
        "the key ends with a space",
        provider={"apiKey": f"{API_KEY} "},
    )
    for name, condition, provider in (
        ("key", "the key contains a line break", {"apiKey": f"{API_KEY}\nX"}),
        ("value", "a configured header contains a line break", {"headers": {"X-A": "1\r\nX-B: 2"}}),
        ("name", "a configured header's name contains a space", {"headers": {"X Tenant": "1"}}),
    ):
        yield Scenario(
            f"header.invalid-{name}",
            "FAIL-9",
            condition,
            expect(RETRYING),
            provider=provider,
            difference=_REJECTED_AT_ONCE,
        )
    yield Scenario(
        "header.wrong-content-length",
        "ALONE-1",
        "the session configures a content-length that is too small",
        expect(format_failure(400), CHAT),
        [_answer_complete_body],
        provider={"headers": {"Content-Length": "5"}},
        difference=StatedDifference(
            "the runtime truncates the body, and a provider must not (BODY-1)", ANSWERED_DIRECTLY
        ),
    )
    yield Scenario(
        "header.no-cookie-jar",
        "HTTP-7",
        "an earlier response set a cookie",
        expect([format_failure(400), ANSWERED], *[f"{CHAT} [no cookie]"] * 2),
        [respond_with(400, [("Set-Cookie", "session=1; Path=/")])],
        shown_headers=["cookie"],
    )


def _make_url_scenarios() -> Iterator[Scenario]:
    suffix = "/chat/completions"
    for name, rule, path, target in (
        ("escapes", "HTTP-1", "/a%2Fb/%7e/%c3%a9", "/a%2Fb/%7e/%c3%a9"),
        ("empty-segments", "HTTP-1", "//a//v1", "//a//v1"),
        ("punctuation", "HTTP-1", "/a:b@c,d;e=f+g", "/a:b@c,d;e=f+g"),
        ("query", "HTTP-1", "/v1?b=2&a=%2F&b=1+1&c=", "/v1?b=2&a=%2F&b=1+1&c="),
        ("dot-segments", "HTTP-16", "/a/../b/./%2e%2E/v1", "/v1"),
        ("space", "HTTP-16", "/my model", "/my%20model"),
        ("non-ascii", "HTTP-16", "/modèle?région=日", "/mod%C3%A8le?r%C3%A9gion=%E6%97%A5"),
    ):
        yield Scenario(
            f"url.{name}",
            rule,
            f"the base URL ends with {path}",
            expect(ANSWERED, f"POST {target}{suffix}"),
            url=f"http://$upstream{path}",
        )
    yield Scenario(
        "url.fragment",
        "HTTP-1",
        "the URL has a fragment",
        expect(ANSWERED, f"POST /v1{suffix}"),
        url=f"http://$upstream/v1{suffix}#",
    )
    yield Scenario(
        "url.upper-case",
        "HTTP-16",
        "the URL's scheme and host are in upper case",
        expect(ANSWERED, f"{CHAT} [host: localhost:$port]"),
        url="HTTP://LOCALHOST:$port/v1",
        shown_headers=["host"],
    )
    yield Scenario(
        "url.userinfo-and-key",
        "HTTP-16",
        "the URL has a password and the session has a key",
        url=f"http://user:{API_KEY}@$upstream/v1",
    )
    for scenario in (
        Scenario(
            "url.userinfo",
            "HTTP-16",
            "the URL has a password",
            expect(ANSWERED, f"{CHAT} [authorization: {encode_basic_credentials('user:p@ss')}]"),
            url="http://user:p%40ss@$upstream/v1",
            provider={"apiKey": ""},
            shown_headers=["authorization"],
        ),
        Scenario(
            "url.ipv6",
            "HTTP-16",
            "the host is an IPv6 address",
            expect(ANSWERED, f"{CHAT} [host: [::1]:$port]"),
            url="http://[::1]:$port/v1",
            listen_host="::1",
            shown_headers=["host"],
        ),
    ):
        yield scenario
        yield make_websocket_variant(scenario)
    yield Scenario(
        "url.no-scheme",
        "FAIL-9",
        "the base URL has no scheme",
        expect(RETRYING),
        url="$upstream/v1",
        difference=_REJECTED_AT_ONCE,
    )


def make_scenarios() -> Iterator[Scenario]:
    yield from _make_header_scenarios()
    yield from _make_url_scenarios()
